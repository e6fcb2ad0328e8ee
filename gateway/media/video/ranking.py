"""Rank a video's changes, so that any prefix of the ranking uses a frame budget best. No I/O.

The group whose removal loses least is removed, repeatedly. The loss is high when a group differs
from both of its neighbours, as a brief event does, and when it would leave a long gap.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from gateway.media.video.change import GAINS, MAX_DRIFT, Change

Group = tuple[int, ...]
FramePreview = NDArray[np.uint8]
_NOISE, _CLEAR = 6, 40  # levels in a thumbnail
_FAINTEST = 0.1
_USUAL_FRAMES = 128  # what Omni's card gives for a video
_MIN_FAINT_FRAMES = 16


def rank_groups(
    changes: Iterable[Change], count: int, width: int, times_ms: Sequence[int] = ()
) -> tuple[Group, ...]:
    """Group each change with the `width - 1` samples after it, and rank the groups.

    The most important comes first. The last of the `count` samples always has a group.
    Samples that are not evenly spaced need their `times_ms`.
    """
    groups: list[Group] = []
    thumbnails: list[FramePreview] = []
    for sample, thumbnail in changes:
        if groups and sample <= groups[-1][-1]:
            thumbnails[-1] = thumbnail
        else:
            groups.append(tuple(range(sample, min(sample + width, count))))
            thumbnails.append(thumbnail)
    # Without its last frames, the model would not know how long the last scene lasts.
    if groups[-1][-1] < count - 1:
        groups.append(tuple(range(max(count - width, groups[-1][-1] + 1), count)))
        thumbnails.append(thumbnails[-1])
    starts = [times_ms[group[0]] if times_ms else group[0] for group in groups]
    return tuple(groups[at] for at in _by_importance(starts, thumbnails))


def promote(groups: Sequence[Group], frames: Iterable[int]) -> tuple[Group, ...]:
    """Rank the groups of these frames next after the first and last group, each frame first.

    A plan for very few frames takes only the first of a group.
    """
    group_of = {frame: group for group in groups for frame in group}
    ranked = {group: group for group in groups[:2]}
    for frame in frames:
        group = group_of[frame]
        ranked.setdefault(group, (frame, *(other for other in group if other != frame)))
    return (*ranked.values(), *(group for group in groups if group not in ranked))


def with_few_faint(groups: Sequence[Group], changes: Sequence[Change]) -> tuple[Group, ...]:
    """Drop the lowest groups whose change is faint, until a usual video's frames are left.

    An encoder that is short of bits disturbs a still picture all the time, and hours of that would
    fill any budget.
    """
    clear = {b.sample for a, b in pairwise(changes) if _difference(a.thumbnail, b.thumbnail) >= 1}
    faint = [group for group in groups[2:] if clear.isdisjoint(group)]
    others = sum(map(len, groups)) - sum(map(len, faint))
    room = max(_USUAL_FRAMES - others, _MIN_FAINT_FRAMES)
    sizes = accumulate(map(len, faint))
    dropped = {group for group, size in zip(faint, sizes, strict=True) if size > room}
    return tuple(group for group in groups if group not in dropped)


def _by_importance(starts: list[int], thumbnails: list[FramePreview]) -> list[int]:
    """Return the groups' positions: the first and last, then the rest by falling loss."""
    last = len(starts) - 1
    before, after = list(range(-1, last)), list(range(1, last + 2))

    @cache
    def between(one: int, other: int) -> float:
        return _difference(thumbnails[one], thumbnails[other])

    def loss(at: int) -> float:
        difference = min(between(at, before[at]), between(at, after[at]))
        return difference * (starts[after[at]] - starts[before[at]])

    losses = {at: loss(at) for at in range(1, last)}
    queue = sorted((value, at) for at, value in losses.items())
    removed = []
    while queue:
        value, at = heapq.heappop(queue)
        if losses.get(at) != value:
            continue
        del losses[at]
        removed.append(at)
        after[before[at]], before[after[at]] = after[at], before[at]
        for other in (before[at], after[at]):
            if other in losses:
                losses[other] = loss(other)
                heapq.heappush(queue, (losses[other], other))
    return [*sorted({0, last}), *reversed(removed)]


def _difference(one: FramePreview, other: FramePreview) -> float:
    """Score a difference: under 1 for lighting, then from 1 for a speck to 4 for everything.

    The range is narrow, so that no stretch of the video can starve the rest.
    """
    if one is other:
        return 0
    x, y = (planes.reshape(3, -1).astype(np.float32) for planes in (one, other))
    shift = y.mean(axis=1, keepdims=True) - x.mean(axis=1, keepdims=True)
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    gain = ((x * y).sum(axis=1, keepdims=True) + 1) / ((x * x).sum(axis=1, keepdims=True) + 1)
    rest = y - gain.clip(*GAINS) * x + shift - shift.clip(-MAX_DRIFT, MAX_DRIFT)
    amount = np.abs(rest).max(axis=0)
    if (peak := float(amount.max())) < _CLEAR:
        return max(_FAINTEST, (peak / _CLEAR) ** 2)
    return 1 + 3 * min(1, math.sqrt((amount - _NOISE).clip(0).mean() / 16))
