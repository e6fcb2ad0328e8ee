"""Work out how much of a video one call can hold, before it is planned. No I/O."""

from bisect import bisect_right

from gateway.core.media import SAMPLE_RATE
from gateway.core.request import Request
from gateway.flows.search.spans import TimeSpan
from gateway.media.types import AnalysedMedia, VideoInfo
from gateway.planning.budget import PIXEL_BYTES, SAMPLE_BYTES
from gateway.planning.capabilities import Capabilities
from gateway.planning.video import frame_cap, video_tokens


def video_of(item: AnalysedMedia) -> VideoInfo:
    assert isinstance(item.info, VideoInfo), "only videos are searched"
    return item.info


def clip_of(item: AnalysedMedia, request: Request) -> TimeSpan:
    """Return the stretch of a video that the request is about."""
    asked_s = item.part.options.end_s or request.options.video.end_s or 0
    end_s = video_of(item).duration_ms / 1000
    return TimeSpan(item.start_s, asked_s if item.start_s < asked_s < end_s else end_s)


def frames_that_fit(
    item: AnalysedMedia, backend: Capabilities, room: int, most: int, sound_s_a_frame: float = 0
) -> int:
    """Return how many of a video's frames, up to `most`, fit in `room` tokens with their sound."""
    info = video_of(item.for_family(backend.family))
    most = int(min(most, frame_cap(backend, backend.needs_mp4(first=True))))
    if backend.max_decoded_bytes:
        frame_bytes = info.size.area * PIXEL_BYTES + sound_s_a_frame * SAMPLE_RATE * SAMPLE_BYTES
        most = min(most, int(backend.max_decoded_bytes / frame_bytes))

    def cost(count: int) -> int:
        # Each digit of a time is a token, so every frame is given the longest.
        times_ms = (info.duration_ms,) * count
        samples = round(count * sound_s_a_frame * SAMPLE_RATE)
        sound = backend.family.audio_tokens(samples) if samples else 0
        return video_tokens(info, times_ms, backend) + sound

    fitting = bisect_right(range(1, most + 1), room, key=cost)
    return max(min(2, most), fitting - fitting % backend.family.frames_fused, 1)


def frame_rate(item: AnalysedMedia, clip: TimeSpan, asked_fps: float) -> float:
    """Return the rate at which windows will be sampled: a video has no more than its own."""
    own_fps = 1.01 * (video_of(item).offered + 1) / max(clip.length_s, 1e-3)
    return min(asked_fps, own_fps)


def longest_window_s(
    item: AnalysedMedia, backend: Capabilities, room: int, fps: float, most_frames: int
) -> float:
    """Return the longest window that a backend takes at this frame rate, with nothing thinned."""
    if backend.needs_mp4(first=True) and backend.server_fps:
        fps = min(fps, backend.server_fps)
    has_sound = item.sound and not item.sound.silent and backend.limits["audio"]
    frames = frames_that_fit(item, backend, room, most_frames, 1 / fps if has_sound else 0)
    # Samples are a whole number of milliseconds apart, which can make them a little denser.
    return frames * max(1, min(1000 / fps, round(1000 / fps))) / 1000
