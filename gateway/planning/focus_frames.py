"""Choose the frames around the times that a question names, beside a video's overview. No I/O.

Each time gets `MIN_FRAMES` before the overview gets more than its reserve. Beyond that, the times
take at most half of the frames that the overview could use. Frames are added in even numbers,
so a model that reads them in pairs still gets the overview's pairs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise

from gateway.media.timestamps import nearest
from gateway.media.types import Focus, VideoInfo

MIN_FRAMES = 8
STEP_MS = 500
_MOMENT_FRAMES = 16
_RANGE_FRAMES = 128
_SCANNED_RANGE_FRAMES = 32  # the overview of a whole scan already has each change in the range
_CLOSE_MS = 1000
_SAME_MS = 50

Samples = dict[int, int]  # positions among a `VideoSpec`'s samples, by time in rising order


def frames_wanted(focus: Focus, every: Sequence[Focus], info: VideoInfo, cap: float) -> int:
    """Return how many frames to add for one of `every` time, if the context allows."""
    if focus.is_brief:
        return _MOMENT_FRAMES
    most = _SCANNED_RANGE_FRAMES if info.groups and info.scanned >= info.offered else _RANGE_FRAMES
    share = int(min(most, cap / 2)) // sum(not each.is_brief for each in every)
    return min((focus.end_ms - focus.start_ms) // STEP_MS, max(MIN_FRAMES, share))


def frames_across(focus: Focus, added: int, info: VideoInfo) -> int:
    """Return how many frames a range should have in all: more than the overview alone gives it."""
    from_overview = len(focus.among(info.times_ms)) // 2
    return min((focus.end_ms - focus.start_ms) // STEP_MS, added + from_overview)


def is_covered(focus: Focus, times_ms: Sequence[int], wanted: int) -> bool:
    """Return True if frames at these times show the moment, or put `wanted` across the range."""
    inside = focus.among(times_ms)
    if focus.is_brief:
        close = any(abs(time - focus.middle_ms) <= _CLOSE_MS for time in inside)
        return close and len(inside) >= MIN_FRAMES
    longest_ms = max(
        after - before for before, after in pairwise([focus.start_ms, *inside, focus.end_ms])
    )
    return len(inside) >= wanted and longest_ms * wanted <= 2 * (focus.end_ms - focus.start_ms)


def samples_of(info: VideoInfo, clips: Sequence[VideoInfo]) -> Samples:
    """Return the overview's samples, and those of the clips that are not at the same moments."""
    found, times = {time: at for at, time in enumerate(info.times_ms)}, list(info.times_ms)
    clip_times = (time for clip in clips for time in clip.times_ms)
    for at, time in enumerate(clip_times, len(info.times_ms)):
        if abs(times[nearest(times, time)] - time) >= _SAME_MS:
            found[time] = at
            times.insert(bisect_left(times, time), time)
    return {time: found[time] for time in times}


def share_out(wanted: Sequence[int], count: int, overview: int) -> list[int]:
    """Return how many of `count` frames each time gets, if the overview could use `overview`."""
    if count < MIN_FRAMES + 2:
        reserve, step = min(count - 1, 2 if 5 < count <= MIN_FRAMES else 1), 1
    else:
        reserve, step = max(2, count // 16 * 2), 2
    least = sum(min(MIN_FRAMES, each) for each in wanted)
    left = min(count - min(reserve, overview), max(least, count // 2, count - overview))
    shares = [0] * len(wanted)
    while left >= step and (short := [at for at, n in enumerate(shares) if n < wanted[at]]):
        shares[min(short, key=shares.__getitem__)] += step
        left -= step
    return shares


def focus_times(
    focus: Focus, count: int, samples: Samples, taken: Sequence[int], info: VideoInfo
) -> list[int]:
    """Return the times of up to `count` more frames for one time. `taken` is in rising order."""
    present = focus.among(taken)
    free = sorted(set(focus.among(list(samples))).difference(present))
    if not (free and count):
        return []
    if not focus.is_brief:
        return _between_pairs(_even(focus, count, free), taken, info)
    chosen = sorted(free, key=lambda time: (abs(time - focus.middle_ms), -time))[:count]
    is_odd = len(chosen) % 2 and len(chosen) + len(present) > MIN_FRAMES
    return chosen[:-1] if is_odd else chosen


def _even(focus: Focus, count: int, free: list[int]) -> list[int]:
    """Return `count` of the free times, from the start of the range to its end."""
    if count >= len(free):
        return free
    chosen, at = [], -1
    for number in range(count):
        share = number / (count - 1) if count > 1 else 0.5
        tick = focus.start_ms + share * (focus.end_ms - focus.start_ms)
        at = min(max(nearest(free, tick), at + 1), len(free) - count + number)
        chosen.append(free[at])
    return chosen


def _between_pairs(times: list[int], taken: Sequence[int], info: VideoInfo) -> list[int]:
    """Drop a frame wherever an odd number would part two close neighbours of the overview."""
    sent = set(taken)
    pairs = ([info.times_ms[at] for at in group] for group in info.groups if len(group) == 2)
    starts = sorted(a for a, b in pairs if a in sent and b in sent and b - a <= _CLOSE_MS)
    runs = [list(run) for _, run in groupby(times, lambda time: bisect_right(starts, time))]
    if len(runs) == 1 and len(times) < MIN_FRAMES:  # too few to give one up
        return times
    return [time for run in runs for time in run[: len(run) // 2 * 2]]
