"""A backend's traits, with vLLM's defaults wherever no source says otherwise."""

from dataclasses import dataclass, replace
from functools import cached_property

from gateway.config.traits import Traits
from gateway.models import FAMILIES
from gateway.models.base import KINDS, Family, Kind

VLLM_ITEM_LIMIT = 999
VLLM_NUM_FRAMES = 32
VLLM_MAX_AUDIO_S = 600
VLLM_DECODED_BYTES = 715_827_880


@dataclass(frozen=True)
class Capabilities:
    name: str
    family: Family
    max_model_len: int | None
    limits: dict[Kind, int]
    reasoning_parser: bool
    tool_parser: bool
    request_media_kwargs: bool
    video_pruning_rate: float
    server_fps: float | None
    server_frames: int
    max_frames: int | None
    max_audio_s: float
    thinking: bool | None
    thinking_budget: bool
    raw_tokens: bool  # rebuild the text from token ids, because parsers would change it
    trusted_context: int | None
    thinking_off_above: int | None
    max_decoded_bytes: int  # 0 for no cap
    video_as_images: bool

    def needs_mp4(self, *, first: bool) -> bool:
        """Request kwargs apply to every video, so only the first can have its own frame times."""
        return not (self.video_as_images or (first and self.request_media_kwargs))

    @cached_property
    def shape(self) -> str:
        """Equal for backends that would get the same plan."""
        return repr(replace(self, name=""))


def resolve(name: str, traits: Traits) -> Capabilities:
    family = FAMILIES[traits.family or "generic"]
    limits = {kind: VLLM_ITEM_LIMIT if kind in family.kinds else 0 for kind in KINDS}
    limits.update({kind: n for kind in KINDS if (n := getattr(traits.limits, kind)) is not None})
    parser, cap = bool(traits.reasoning_parser), traits.max_decoded_bytes
    return Capabilities(
        name=name,
        family=family,
        max_model_len=traits.max_model_len,
        limits=limits,
        reasoning_parser=parser,
        # Unknown means yes for these two: a server says no with a 400, which we learn from.
        tool_parser=traits.tool_parser is not False,
        request_media_kwargs=traits.request_media_kwargs is not False,
        video_pruning_rate=traits.video_pruning_rate or 0.0,
        server_fps=traits.server_video.fps,
        server_frames=traits.server_video.num_frames or VLLM_NUM_FRAMES,
        max_frames=traits.max_frames,
        max_audio_s=traits.max_audio_s or VLLM_MAX_AUDIO_S,
        thinking=(family.opens_thought or None) if traits.thinking is None else traits.thinking,
        thinking_budget=parser if traits.thinking_budget is None else traits.thinking_budget,
        raw_tokens=bool(traits.raw_tokens) and (parser or traits.tool_parser is not False),
        trusted_context=traits.trusted_context,
        thinking_off_above=traits.thinking_off_above,
        max_decoded_bytes=VLLM_DECODED_BYTES if cap is None else cap,
        video_as_images=bool(traits.video_as_images),
    )
