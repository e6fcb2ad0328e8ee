"""What a backend can do, as one source tells it: the operator, the server or a profile."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from gateway.models import FAMILIES
from gateway.validation import Options, suggest

Rate = Annotated[float, Field(ge=0.01, le=1e9)]


def _known_family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"unknown family {name!r}; {suggest(name, list(FAMILIES))}")
    return name


class Limits(Options):
    image: NonNegativeInt | None = None
    video: NonNegativeInt | None = None
    audio: NonNegativeInt | None = None


class ServerVideo(Options):
    fps: PositiveFloat | None = None
    num_frames: PositiveInt | None = None


class Speed(Options):
    """In tokens a second."""

    prefill_tps: Rate | None = None
    decode_tps: Rate | None = None  # of one request alone
    peak_tps: Rate | None = None  # of all requests together, on a full server


class Traits(Options):
    """`None` means that this source does not say."""

    family: Annotated[str, AfterValidator(_known_family)] | None = None
    max_model_len: PositiveInt | None = None
    limits: Limits = Limits()
    reasoning_parser: bool | None = None
    tool_parser: bool | None = None
    request_media_kwargs: bool | None = None
    video_pruning_rate: Annotated[float, Field(ge=0, lt=1)] | None = None
    server_video: ServerVideo = ServerVideo()
    max_frames: PositiveInt | None = None
    max_audio_s: PositiveFloat | None = None
    thinking: bool | None = None
    thinking_budget: bool | None = None
    raw_tokens: bool | None = None
    trusted_context: PositiveInt | None = None
    thinking_off_above: NonNegativeInt | None = None
    max_decoded_bytes: NonNegativeInt | None = None
    video_as_images: bool | None = None
    prefix_caching: bool | None = None
    max_in_flight: PositiveInt | None = None
    speed: Speed = Speed()

    def over(self, weaker: "Traits") -> "Traits":
        """These traits, with `weaker` filling in whatever they leave unsaid."""
        merged = weaker.model_dump(include=set(Traits.model_fields), exclude_none=True)
        for key, value in self.model_dump(
            include=set(Traits.model_fields), exclude_none=True
        ).items():
            merged[key] = merged[key] | value if isinstance(value, dict) else value
        return Traits.model_validate(merged)
