"""How densely to sample a video. One scan serves every backend that might get the request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.chat.wishes import VideoWishes
from gateway.config.settings import VideoSettings
from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import Probed
from gateway.fit.video import frame_cap
from gateway.models.base import Family

MIN_FPS = 1e-5


@dataclass(frozen=True)
class Scan:
    """What to decode."""

    family: Family
    fps: float  # the rate that the client or the operator wants
    backend_fps: float = math.inf  # the most that a backend can use
    max_frames: int = 256
    start_s: float = 0
    end_s: float | None = None
    exact: bool = False
    fps_asked: bool = False
    prune: bool = False


@dataclass(frozen=True)
class Order:
    """A scan, and what is wanted of it. Only the scan sets what is decoded and cached."""

    scan: Scan
    max_frames: int
    soundtrack: bool
    notes: tuple[str, ...]  # on wishes that were not granted


def orders_for(
    media: Sequence[Probed],
    wishes: VideoWishes,
    settings: VideoSettings,
    backends: Sequence[Capabilities],
) -> dict[str, Order]:
    """An order for each video, by its part's path."""
    videos = [entry for entry in media if entry.kind == "video"]
    return {v.part.param: _order(v, wishes, settings, backends, v is videos[0]) for v in videos}


def _order(
    video: Probed,
    wishes: VideoWishes,
    settings: VideoSettings,
    backends: Sequence[Capabilities],
    first: bool,
) -> Order:
    notes = []
    fps, max_fps = wishes.fps or settings.fps, max(settings.max_fps, settings.fps)
    if fps > max_fps:
        notes.append(f"fps was lowered from {fps:g} to this gateway's limit of {max_fps:g}.")
    frames = wishes.max_frames or settings.max_frames
    if frames > settings.max_frames:
        notes.append(
            f"max_frames was lowered from {frames} to this gateway's limit of "
            f"{settings.max_frames}."
        )
    as_mp4 = [backend.needs_mp4(first=first) for backend in backends]
    pairs = list(zip(backends, as_mp4, strict=True))
    frames = int(min(frames, settings.max_frames, max(frame_cap(*pair) for pair in pairs)))
    # A client that sends its own frames has chosen them.
    usually = settings.prune and not video.part.stored.frame_bytes
    prune = (usually if wishes.prune is None else wishes.prune) and not all(as_mp4)
    scan = Scan(
        family=backends[0].family,
        fps=max(MIN_FPS, min(fps, max_fps)),
        backend_fps=max((mp4 and backend.server_fps) or math.inf for backend, mp4 in pairs),
        max_frames=(settings.max_scan_frames or settings.max_frames) if prune else frames,
        start_s=wishes.start_s,
        end_s=wishes.end_s,
        # An MP4 can carry only even times, so uneven samples would be labelled wrongly.
        exact=settings.sampling == "exact" or all(as_mp4),
        fps_asked=wishes.fps is not None,
        prune=prune,
    )
    soundtrack = settings.soundtrack if wishes.soundtrack is None else wishes.soundtrack
    return Order(scan, frames, soundtrack, tuple(notes))
