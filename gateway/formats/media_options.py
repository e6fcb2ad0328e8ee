"""Read the `gateway` field, and vLLM's own spellings of the same options, out of a request."""

from gateway.core.errors import InvalidRequestError
from gateway.core.options import NO_GATEWAY_OPTIONS, GatewayOptions
from gateway.core.request import DEFAULT_CLOCK, Json, SequenceClock
from gateway.formats.fields import optional, required, validated

_VIDEO = "media_io_kwargs.video"
# These describe a client's JPEG sequence as a whole, and its frame times make them redundant.
_REDUNDANT = {"total_num_frames", "duration"}
# Every top-level field that is read below. Most requests have none, and skip the reading.
_FIELDS = {"gateway", "media_io_kwargs", "mm_processor_kwargs", "use_audio_in_video"}


def parse_options(
    fields: Json, notes: list[str], *, has_sequence: bool
) -> tuple[GatewayOptions, SequenceClock, Json]:
    """Return the options, the clock for JPEG sequences, and the media kwargs left to forward.

    The fields that are read are removed from `fields`.
    """
    if _FIELDS.isdisjoint(fields):
        return NO_GATEWAY_OPTIONS, DEFAULT_CLOCK, {}
    given = optional(fields.pop("gateway", None), dict, "gateway") or {}
    io = optional(fields.pop("media_io_kwargs", None), dict, "media_io_kwargs") or {}
    processor = optional(fields.pop("mm_processor_kwargs", None), dict, "mm_processor_kwargs") or {}
    video = optional(io.pop("video", None), dict, _VIDEO) or {}

    fps = _limit(video.pop("fps", None), f"{_VIDEO}.fps")
    frames = _limit(video.pop("num_frames", None), f"{_VIDEO}.num_frames")
    soundtrack = processor.pop("use_audio_in_video", fields.pop("use_audio_in_video", None))
    clock = DEFAULT_CLOCK
    if has_sequence:
        clock, fps = SequenceClock(fps or 1.0, _indices(video.pop("frames_indices", None))), None
    if unused := sorted(video.keys() - _REDUNDANT):
        notes.append(
            f"{_VIDEO}: {', '.join(unused)[:200]} not applied; the gateway decodes the video."
        )

    implied = {
        "fps": fps,
        "max_frames": frames and max(1, int(frames)),
        "soundtrack": optional(soundtrack, bool, "mm_processor_kwargs.use_audio_in_video"),
    }
    if implied := {key: value for key, value in implied.items() if value is not None}:
        given["video"] = implied | (optional(given.get("video"), dict, "gateway.video") or {})
    forwarded = {"media_io_kwargs": io, "mm_processor_kwargs": processor}
    options = validated(GatewayOptions, given, "gateway") if given else NO_GATEWAY_OPTIONS
    return options, clock, {key: value for key, value in forwarded.items() if value}


def _limit(value: object, param: str) -> float | None:
    """Return a positive limit, or None for vLLM's "no limit" of -1, which leaves the gateway's."""
    if value is None or value == -1:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-6 <= value <= 1e9:
        raise InvalidRequestError(f"{param} must be a positive number, or -1.", param)
    return float(value)


def _indices(value: object) -> tuple[int, ...] | None:
    param = f"{_VIDEO}.frames_indices"
    if value is None:
        return None
    indices = [required(index, int, param) for index in required(value, list, param)]
    if indices != sorted(indices) or not all(0 <= index < 2**40 for index in indices):
        raise InvalidRequestError(f"{param} must be frame numbers in rising order.", param)
    return tuple(indices)
