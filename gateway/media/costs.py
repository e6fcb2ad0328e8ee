"""Estimate the seconds that a job takes on one core, from what is known before it runs.

An estimate only orders the queues, and a key is charged for the true time. So the rates are rough:
they need to tell a photo from a film, and a short film from a long one.
"""

from contextlib import suppress

from gateway.core.media import StoredFile
from gateway.media.types import AudioSpec, ImageSpec, SamplingSpec, VideoSpec
from gateway.workers.queue import SMALL_S

SCAN_SEGMENT_S = 3
_OPENING_S = 0.04  # for FFmpeg to open a file
_PICTURE_S = 0.002


def size_of(file: StoredFile) -> int:
    """Return the file's bytes, or 0 if it is gone, which its job will report."""
    with suppress(OSError):
        return file.path.stat().st_size
    return 0


def copying_s(size: int) -> float:
    """Return the time to parse, copy or index so many bytes."""
    return size / 200e6


def probing_s(size: int, *, is_image: bool) -> float:
    return _PICTURE_S if is_image else _OPENING_S + size / 1e9


def indexing_s(size: int) -> float:
    return _OPENING_S + copying_s(size)


def text_s(size: int) -> float:
    return size / 5e6


def document_s(size: int) -> float:
    return 0.1 + size / 2e6


def page_s(size: int) -> float:
    """Return the time to open a document for one page, which is always tried as a small job."""
    return min(SMALL_S, document_s(size))


def recording_s(size: int) -> float:
    """Return the time to decode an audio file, whose length only that shows."""
    return _OPENING_S + size / 5e6


def sound_s(duration_s: float) -> float:
    return _OPENING_S + duration_s / 300


def frames_s(count: float, size: float) -> float:
    """Return the time to store so many frames, out of `size` bytes of video."""
    return 0.02 * count + size / 5e6


def sampling_s(sampling: SamplingSpec, duration_s: float, size: int) -> float:
    """Return the time to sample a clip of a video. An animation's duration is infinite."""
    length_s = max(0, min(duration_s, sampling.end_s or duration_s) - sampling.start_s)
    share = length_s / duration_s if length_s < duration_s else 1
    return frames_s(min(length_s * sampling.fps, sampling.max_frames), share * size)


def rendering_s(spec: ImageSpec | VideoSpec | AudioSpec) -> float:
    if isinstance(spec, AudioSpec):
        return copying_s(2 * spec.samples)
    if isinstance(spec, VideoSpec):
        return len(spec.frames.picks) * (0.005 if spec.shrunk_to else 0.0002)
    # However large, one picture is tried as a small job.
    return min(SMALL_S, _PICTURE_S + spec.size.area / 200e6)


def aligning_s(duration_s: float) -> float:
    return duration_s / 10
