"""Open audio and video files with FFmpeg, and pick the streams that a player would."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition, Stream

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.joins import CLOCK_JUMP_S, FileRange, Recording

# Self-contained formats only. Playlists and the like name other files, which must stay closed.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,"
    "mov,mp3,mpeg,mpegts,mpegvideo,mxf,ogg,rm,w64,wav,wv,yuv4mpegpipe"
)
_NOT_THE_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails
_MOVING_FRAMES = 3
_BRIEF = 0.1  # of the longest track
_SMALL = 0.25  # of the largest track's area
_STREAM_HEADING = re.compile(r"^ *Stream #0:(\d+)", re.MULTILINE)
_CROP = re.compile(r"^ *Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)$", re.MULTILINE | re.IGNORECASE)
_TRUNCATION_SLACK_S = 1  # headers are often out by a few frames


class Crop(NamedTuple):
    """The pixels that a container hides on each side of a frame, before any rotation."""

    left: int
    right: int
    top: int
    bottom: int


@contextmanager
def open_media(
    recording: Recording, *, ignore_length: bool = False, hwaccel: HWAccel | None = None
) -> Iterator[InputContainer]:
    """Open a recording with FFmpeg, and turn its errors inside the block into `MediaError`.

    With `ignore_length`, a WAV is read to its end, whatever its header says.
    """
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    if ignore_length:
        options["ignore_length"] = "1"
    url = str(recording)
    if isinstance(recording, FileRange):
        url = f"subfile,,start,{recording.start},end,{recording.end},,:{recording.path}"
        options["protocol_whitelist"] = "subfile,file"
    try:
        with av.open(
            url, container_options=options, metadata_errors="replace", hwaccel=hwaccel
        ) as container:
            yield container
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise MediaError(f"The file cannot be decoded: {error.strerror}.") from None


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams that can be decoded. Cover art and thumbnails do not count."""
    decodable = (s for s in container.streams.video if s.codec_context is not None)
    return [stream for stream in decodable if not stream.disposition & _NOT_THE_VIDEO]


def audio_streams(container: InputContainer) -> list[av.AudioStream]:
    """Return the audio streams that can be decoded, from the one that a player would play."""
    decodable = (s for s in container.streams.audio if s.codec_context is not None)
    return sorted(decodable, key=lambda stream: Disposition.default not in stream.disposition)


def main_video_stream(container: InputContainer, recording: Recording) -> av.VideoStream | None:
    """Return the stream to show: a moving one, then the default, then the first that is not small.

    Few containers count their frames, so a recording with several is read once to find out.
    """
    streams = video_streams(container)
    if len(streams) < 2:
        return next(iter(streams), None)
    moving = _moving_streams(recording)
    small = _SMALL * max(s.width * s.height for s in streams if s.index in moving or not moving)

    def preference(stream: av.VideoStream) -> tuple[bool, ...]:
        is_default = Disposition.default in stream.disposition
        return stream.index in moving, is_default, stream.width * stream.height > small

    return max(streams, key=preference)


def _moving_streams(recording: Recording) -> set[int]:
    """Return the indices of the video streams that are neither a still nor a brief preview."""
    seen: dict[int, tuple[int, float, float]] = {}  # a count of frames, the first and last time
    with open_media(recording) as container:
        for packet in packets(container, *video_streams(container)):
            time_s = (packet.pts or 0) * float(packet.time_base)
            count, first_s, _ = seen.get(packet.stream_index, (0, time_s, time_s))
            seen[packet.stream_index] = count + 1, first_s, time_s
    spans_s = {i: last - first for i, (n, first, last) in seen.items() if n >= _MOVING_FRAMES}
    longest_s = max(spans_s.values(), default=0)
    return {index for index, span_s in spans_s.items() if span_s >= _BRIEF * longest_s}


def start_time_s(stream: Stream) -> float | None:
    """Return the file's own time at which the stream starts, if it is known."""
    if stream.start_time is None:
        return None
    return float(stream.start_time * (stream.time_base or 0))


def container_crop(container: InputContainer, stream: av.VideoStream) -> Crop | None:
    """Return MP4's clean aperture or Matroska's pixel crop, which decoders do not apply.

    PyAV shows a stream's side data only in FFmpeg's description of the file.
    """
    with _log_level(av.logging.INFO):
        description = container.dumps_format()  # type: ignore[attr-defined]
    _, *sections = _STREAM_HEADING.split(description)
    described = dict(zip(sections[::2], sections[1::2], strict=True))
    found = _CROP.search(described.get(str(stream.index), ""))
    return Crop(*map(int, found.groups())) if found else None


def packets(container: InputContainer, *streams: Stream) -> Iterator["av.Packet[Any]"]:
    """Yield the streams' packets, up to where the file ends or becomes unreadable."""
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.InvalidDataError, av.EOFError):
        return


class LogHints:
    """What FFmpeg reports about a file only in its log."""

    ended_early = False
    length_guessed = False


@contextmanager
def capture_hints() -> Iterator[LogHints]:
    """Capture FFmpeg's log in the block, and fill in the hints when it ends.

    Do not use it around a video decoder, whose threads may deadlock.
    """
    hints = LogHints()
    with _log_level(av.logging.WARNING), av.logging.Capture() as records:
        yield hints
    for _, _, message in records:
        hints.ended_early |= "ended prematurely" in message or "partial file" in message
        hints.length_guessed |= "Estimating duration" in message


@contextmanager
def _log_level(level: int) -> Iterator[None]:
    av.logging.set_level(level)
    av.logging.set_skip_repeated(False)
    try:
        yield
    finally:
        av.logging.set_level(None)


def max_gap_s(container: InputContainer) -> float:
    """Return the longest gap in timestamps that is a real pause, and not a clock jump.

    Only broadcast formats have clocks that jump.
    """
    return CLOCK_JUMP_S if container.format.name in ("mpegts", "mpeg") else math.inf


def declared_duration_s(stream: Stream, first_s: float) -> float:
    """Return the duration that the header declares for a stream that starts at `first_s`, or 0."""
    # A stream that starts too late for FFmpeg's probe is given the whole file's start and length.
    if first_s > (start_time_s(stream) or 0) + _TRUNCATION_SLACK_S:
        return 0
    return float((stream.duration or 0) * (stream.time_base or 0))


def missing_s(played_s: float, declared_s: float) -> float:
    """Return how much of its declared length a recording lacks, or 0 if that is only a little."""
    return declared_s - played_s if declared_s > played_s + _TRUNCATION_SLACK_S else 0


def truncation_note(played_s: float, declared_s: float, ended_early: bool) -> tuple[str, ...]:
    """Return a note if the file ends earlier than it should, or else nothing."""
    if missing_s(played_s, declared_s):
        return (f"the file is cut off: {played_s:.1f} s of its {declared_s:.1f} s can be played.",)
    return (f"the file is cut off: {played_s:.1f} s can be played.",) if ended_early else ()


def duration_limit_error(max_duration_s: float) -> MediaLimitError:
    """Return the error for media that lasts longer than `media.max_duration_s`."""
    return MediaLimitError(
        f"It lasts longer than the limit of {max_duration_s:g} s (media.max_duration_s). "
        "Choose a clip with start_s and end_s."
    )
