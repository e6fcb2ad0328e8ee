"""Choose which frames to sample. No I/O.

Time is cut into intervals around evenly spaced ticks, and each gives one sample. Exact sampling
takes the frame at the tick. Fast sampling takes the frames that need the least decoding
in total, and stays near the ticks where leaving them saves nothing. Either way, neighbours are
between half an interval and two intervals apart.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

from gateway.core.errors import EmptyClipError
from gateway.media.timestamps import exact_period, nearest
from gateway.media.types import SamplingSpec
from gateway.media.video.index import PacketIndex

# Moving a sample by a whole interval must save this much decoding, so small videos stay even.
_DRIFT_PIXELS = 4 * 1920 * 1080
_SLACK_MS = 0.5  # containers round their timestamps
_JUST_AFTER_MS = 50


class Sample(NamedTuple):
    """A chosen frame, and the time that the model is told."""

    time_ms: int
    frame: int  # a position in the index


@dataclass(frozen=True)
class SamplingGrid:
    """Evenly spaced ticks over a clip. Each gives one sample."""

    start_ms: int
    end_ms: float
    interval_ms: int
    offered: int  # how many ticks there would be with no limit on frames

    @property
    def count(self) -> int:
        return _tick_count(self.end_ms - self.start_ms, self.interval_ms)

    @property
    def ticks(self) -> list[int]:
        return [self.start_ms + tick * self.interval_ms for tick in range(self.count)]


def grid_for(index: PacketIndex, spec: SamplingSpec) -> SamplingGrid:
    """Return the grid for the clip, at the highest rate that the spec's limits allow."""
    start_ms = round(spec.start_s * 1000)
    end_ms = min(index.duration_ms, math.inf if spec.end_s is None else spec.end_s * 1000)
    if start_ms and start_ms >= index.duration_ms:
        raise EmptyClipError(
            f"start_s is {spec.start_s:g}, but the video lasts {index.duration_ms / 1000:g} s."
        )
    start_ms = max(start_ms, round(index.times_ms[0]))  # sound may start before the picture
    span_ms = end_ms - start_ms
    # Sampling faster than the video's own frames would only repeat them.
    own_gap_ms = 0 if spec.repeat else round(index.shortest_gap_ms)
    wanted_ms = exact_period(max(1, round(1000 / spec.fps), own_gap_ms))
    interval_ms = exact_period(max(wanted_ms, math.ceil(1000 / spec.backend_fps)))
    if _tick_count(span_ms, interval_ms) > spec.max_frames:
        interval_ms = exact_period(math.ceil(span_ms / spec.max_frames))
    return SamplingGrid(start_ms, end_ms, interval_ms, _tick_count(span_ms, wanted_ms))


def choose_samples(index: PacketIndex, grid: SamplingGrid, *, exact: bool) -> list[Sample]:
    """Return a sample for each tick: the frame at the tick, or else the cheapest to decode."""
    if exact:
        return [_at_tick(index, grid, tick) for tick in grid.ticks]
    # The cheapest way to reach each candidate, one tick at a time.
    first, *rest = grid.ticks
    paths = [_Path(0.0, _at_tick(index, grid, first), None)]
    for tick in rest:
        candidates = _candidates(index, grid, tick)
        if tick == rest[-1]:  # an early last sample would leave the end of the video unseen
            candidates = [sample for sample in candidates if sample.time_ms >= tick]
        paths = [_best_path_to(sample, tick, paths, index, grid) for sample in candidates]
    samples = []
    path: _Path | None = min(paths, key=lambda p: p.cost)
    while path:
        samples.append(path.sample)
        path = path.before
    return samples[::-1]


class _Path(NamedTuple):
    """A choice of samples up to some tick, as a linked list with its total cost."""

    cost: float
    sample: Sample
    before: "_Path | None"


def _tick_count(span_ms: float, interval_ms: int) -> int:
    return max(1, math.ceil(span_ms / interval_ms - 0.25))


def _at_tick(index: PacketIndex, grid: SamplingGrid, tick: int) -> Sample:
    """Return the frame that starts at the tick or just after it, or else the one on screen."""
    times = index.times_ms
    frame = bisect_left(times, tick - _SLACK_MS)
    latest_ms = min(tick + _JUST_AFTER_MS, tick + grid.interval_ms / 4, grid.end_ms)
    if frame < len(times) and times[frame] < latest_ms:
        return Sample(max(tick, round(times[frame])), frame)
    return Sample(tick, max(0, frame - 1))


def _candidates(index: PacketIndex, grid: SamplingGrid, tick: int) -> list[Sample]:
    """Return the frames near a tick that are closest to it or cheapest to decode."""
    times, half = index.times_ms, grid.interval_ms / 2
    low = bisect_left(times, tick - half)
    high = bisect_left(times, min(tick + half, grid.end_ms))
    window = range(low, high)
    if not window:
        return [_at_tick(index, grid, tick)]
    keys = [frame for frame in window if index.packets[frame] == index.entries[frame]]
    closest = min(reversed(window), key=lambda frame: abs(times[frame] - tick))
    frames = {closest, min(window, key=index.packets.__getitem__)}
    if keys:
        frames.add(keys[nearest([times[key] for key in keys], tick)])
    samples = [Sample(round(times[frame]), frame) for frame in sorted(frames)]
    # The frame at the tick is always far enough from the sample before, so there is always a path.
    return [*samples, _at_tick(index, grid, tick)]


def _best_path_to(
    sample: Sample, tick: int, paths: list[_Path], index: PacketIndex, grid: SamplingGrid
) -> _Path:
    """Extend the path from which `sample` costs least, in packets decoded and in drift."""
    packet, entry = index.packets[sample.frame], index.entries[sample.frame]
    shown_ms = round(index.times_ms[sample.frame])
    # A frame's own time is the truer label, so a held one counts as further off than it is.
    off_ms = abs(sample.time_ms - tick) + 2 * abs(sample.time_ms - shown_ms)
    drift = _DRIFT_PIXELS / index.pixels * off_ms / grid.interval_ms

    def cost_after(path: _Path) -> float:
        if sample.time_ms - path.sample.time_ms < grid.interval_ms / 2:
            return math.inf
        decoded_to = max(index.packets[path.sample.frame], entry - 1)
        return path.cost + max(0, packet - decoded_to) + drift

    before = min(paths, key=cost_after)
    return _Path(cost_after(before), sample, before)
