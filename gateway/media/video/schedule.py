"""Schedule a dense scan: its samples within a budget of work, and its segments. No I/O.

Work is counted in decoded pixels, from the index alone, so a file always gets the same schedule.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.media.video.index import PacketIndex
from gateway.media.video.sampling import SamplingGrid, choose_samples

SAMPLE = np.dtype([("time_ms", "<i8"), ("frame", "<i4")])
Samples = NDArray[np.void]

SEGMENT_PIXELS = 3_000_000_000  # a few seconds of one core
_MIN_FRAME_PIXELS = 100_000  # a smaller frame costs no less
_SCREENING_PIXELS = 1_000_000  # screening a sample costs about as much as decoding these
_TICKS_AT_ONCE = 2048
_PROBE_PAIRS, _PAIR_MS = 12, 400
_PAIR_SPACING = 0.01  # of the clip. More would slow busy footage that has one key frame
_SAMPLES_PER_OVERVIEW_FRAME, _OVERVIEW_FRAMES = 64, (32, 128)


class Schedule(NamedTuple):
    samples: Samples
    interval_ms: int
    work: NDArray[np.int64]  # up to and including each sample


def schedule_scan(
    index: PacketIndex, asked: SamplingGrid, sparse: SamplingGrid, max_pixels: int
) -> Schedule | None:
    """Return the densest schedule within the budget, or None if `sparse` is as dense as that."""
    grid = asked
    while grid.interval_ms < sparse.interval_ms:
        if grid.count * _SCREENING_PIXELS <= max_pixels:
            # Leaving the ticks saves decoding, but lets a brief event fall between two samples.
            samples = _samples(index, grid, exact=grid is asked)
            work = _work(index, samples).cumsum()
            if work[-1] <= max_pixels:
                return Schedule(samples, grid.interval_ms, work)
        grid = replace(grid, interval_ms=2 * grid.interval_ms)
    return None


def split_scan(index: PacketIndex, schedule: Schedule) -> list[tuple[int, int]]:
    """Return each segment's first and last sample. The last is the next segment's first.

    A segment starts at the first sample of a GOP, so little is decoded twice.
    """
    entries = _at(index.entries, schedule.samples["frame"])
    openings = np.flatnonzero(np.diff(entries) > 0) + 1
    _, firsts = np.unique(schedule.work[openings] // SEGMENT_PIXELS, return_index=True)
    cuts = [at for at in openings[firsts].tolist() if schedule.work[at] >= SEGMENT_PIXELS]
    bounds = sorted({0, *cuts, len(entries) - 1})
    return list(zip(bounds, bounds[1:] or bounds, strict=False))


def probe_pairs(index: PacketIndex, grid: SamplingGrid) -> list[tuple[int, int]]:
    """Return pairs of frames a moment apart, spread over the clip's time and cheap to decode.

    A frame that stays on screen, as in a screen recording, is paired with itself.
    """
    times, entries = index.times_ms, index.entries
    pairs: list[tuple[int, int]] = []
    free, stop = (bisect_left(times, ms) for ms in (grid.start_ms, grid.end_ms))
    span_ms = grid.end_ms - grid.start_ms
    for number in range(_PROBE_PAIRS):
        shown = bisect_right(times, grid.start_ms + span_ms * (number + 0.5) / _PROBE_PAIRS) - 1
        until_ms = times[shown + 1] if shown + 1 < len(times) else index.duration_ms
        if until_ms - times[shown] >= 2 * max(grid.interval_ms, _PAIR_MS):
            pairs.append((shown, shown))
        elif shown >= free:
            # The GOP's first frame, or a little further on where a GOP has several pairs.
            first = bisect_left(entries, entries[shown], free, shown)
            second = bisect_left(times, times[first] + _PAIR_MS)
            if second < stop:
                pairs.append((first, second))
                free = bisect_right(times, times[second] + span_ms * _PAIR_SPACING)
    return pairs


def overview_frames(index: PacketIndex, schedule: Schedule, max_frames: int) -> int:
    """Return how many even samples to store beside the changes. They show slow change."""
    least, most = _OVERVIEW_FRAMES
    wanted = len(schedule.samples) // _SAMPLES_PER_OVERVIEW_FRAME
    # With more frames than GOPs, the overview would decode much of the video a second time.
    gops = len(np.unique(_at(index.entries, schedule.samples["frame"])))
    return min(max_frames, max(least, min(wanted, gops, most)))


def packets_needed(index: PacketIndex, samples: Samples) -> NDArray[np.int32]:
    """Return how many packets must be decoded for each sample, if it is the only one."""
    frames = samples["frame"]
    needed: NDArray[np.int32] = _at(index.packets, frames) - _at(index.entries, frames) + 1
    return needed


def _samples(index: PacketIndex, grid: SamplingGrid, *, exact: bool) -> Samples:
    """Choose the samples a stretch at a time, since hours of them are too many for lists."""
    step_ms = _TICKS_AT_ONCE * grid.interval_ms
    starts = range(grid.start_ms, grid.start_ms + grid.count * grid.interval_ms, step_ms)
    stretches = (replace(grid, start_ms=ms, end_ms=min(ms + step_ms, grid.end_ms)) for ms in starts)
    chosen = chain.from_iterable(choose_samples(index, each, exact=exact) for each in stretches)
    return np.fromiter(chosen, SAMPLE)


def _work(index: PacketIndex, samples: Samples) -> NDArray[np.int64]:
    """Return what each sample costs, in pixels, once those before it are decoded."""
    decoded_to = np.maximum.accumulate(_at(index.packets, samples["frame"]), dtype=np.int64)
    packets = np.minimum(np.diff(decoded_to, prepend=-1), packets_needed(index, samples))
    work: NDArray[np.int64] = packets * max(index.pixels, _MIN_FRAME_PIXELS) + _SCREENING_PIXELS
    return work


def _at(column: Sequence[int], frames: NDArray[np.int32]) -> NDArray[np.int32]:
    values: NDArray[np.int32] = np.asarray(column)[frames]
    return values
