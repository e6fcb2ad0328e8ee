"""Open audio and video files with FFmpeg, and pick the streams that a player would."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from gateway.core.errors import MediaError, MediaLimitError

S = TypeVar("S", bound=Stream)
# Self-contained formats only. Playlists and the like name other files, which must stay closed.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,"
    "mov,mp3,mpeg,mpegts,mpegvideo,mxf,ogg,rm,w64,wav,wv,yuv4mpegpipe"
)
_CLOCK_JUMP_S = 300
_TRUNCATION_SLACK_S = 1  # headers are often out by a few frames


@contextmanager
def open_media(path: Path, *, ignore_length: bool = False) -> Iterator[InputContainer]:
    """Open a file with FFmpeg, and turn its errors inside the block into `MediaError`.

    With `ignore_length`, a WAV is read to the end of the file, whatever its header says.
    """
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    if ignore_length:
        options["ignore_length"] = "1"
    try:
        with av.open(str(path), container_options=options, metadata_errors="replace") as container:
            yield container
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise MediaError(f"The file cannot be decoded: {error.strerror}.") from None


def video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the video stream that a player would show. Cover art does not count."""
    return _default_stream(
        [s for s in container.streams.video if Disposition.attached_pic not in s.disposition]
    )


def audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the audio stream that a player would play."""
    return _default_stream(list(container.streams.audio))


def _default_stream(streams: list[S]) -> S | None:
    playable = [stream for stream in streams if stream.codec_context is not None]
    return max(playable, key=lambda s: Disposition.default in s.disposition, default=None)


def packets(container: InputContainer, stream: Stream) -> Iterator["av.Packet[Any]"]:
    """Yield the stream's packets, up to where the file ends or becomes unreadable."""
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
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
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as records:
            yield hints
    finally:
        av.logging.set_level(None)
    for _, _, message in records:
        hints.ended_early |= "ended prematurely" in message or "partial file" in message
        hints.length_guessed |= "Estimating duration" in message


def max_gap_s(container: InputContainer) -> float:
    """Return the longest gap in timestamps that is a real pause, and not a clock jump.

    Only broadcast formats have clocks that jump.
    """
    return _CLOCK_JUMP_S if container.format.name in ("mpegts", "mpeg") else math.inf


def declared_duration_s(stream: Stream) -> float:
    """Return the duration that the header declares, or 0."""
    return float((stream.duration or 0) * (stream.time_base or 0))


def truncation_note(played_s: float, declared_s: float, ended_early: bool) -> tuple[str, ...]:
    """Return a note if the file ends earlier than it should, or else nothing."""
    if declared_s > played_s + _TRUNCATION_SLACK_S:
        return (f"the file is cut off: {played_s:.1f} s of its {declared_s:.1f} s can be played.",)
    return (f"the file is cut off: {played_s:.1f} s can be played.",) if ended_early else ()


def duration_limit_error(max_duration_s: float) -> MediaLimitError:
    """Return the error for media that lasts longer than `media.max_duration_s`."""
    return MediaLimitError(
        f"It lasts longer than the limit of {max_duration_s:g} s (media.max_duration_s). "
        "Choose a clip with start_s and end_s."
    )
