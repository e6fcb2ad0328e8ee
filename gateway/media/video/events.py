"""Choose which samples of a dense scan to store, and which frames show each event. No I/O.

An event is a change in tiles that seldom change at about that time. So a parcel that appears
counts for more than a moment of a party, and a waving tree for nothing.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.core.media import Size
from gateway.media.types import Overlay
from gateway.media.video.change import Change
from gateway.media.video.screen import TILES, Tiles

# One record for each sample in which something changed, with a bit for each tile.
_BITS = "u1", TILES * TILES // 8
CHANGED_SAMPLE = np.dtype([("sample", "<i4"), ("tiles", *_BITS), ("clear", *_BITS)])
ChangedSamples = NDArray[np.void]

_BIN = 120  # samples. A tile's changes are counted over three of these
_MAX_EVENT_CHANGES = 72  # in those three, for a tile whose change can be an event
_EVENT_MS = 3500  # changes this close to an event's sample belong to it, if they touch it
_RARE_ENOUGH = 0.125  # of the weight of an event's rarest tile, for its other tiles
_NEARBY_MS = 30_000  # events this close together give way to others
_BACKGROUND_FRAMES = 5
_CLEAR_LEVELS, _FAINTEST = 8, 0.1
_CONTEXT_GROUPS, _MIN_CONTEXT_GAP_MS = 12, 120_000
_USUALLY = 0.4  # of the pairs, for a part of the picture that always moves
_SPECK, _SMALL_PART, _LARGE_PART = 0.002, 0.08, 0.22  # of the picture


class Event(NamedTuple):
    """A change that stands out, at the sample in which it does so most."""

    sample: int
    time_ms: int
    score: float
    tiles: Tiles


def mostly_still(pairs: Iterator[Tiles], count: int) -> bool:
    """Judge a video by the changes within `count` pairs of frames. Takes only as many as it must.

    A part that always moves, such as a tree or a speaker, does not make a video busy.
    """
    seen: list[Tiles] = []
    for tiles in pairs:
        seen.append(tiles)
        if sum(each.mean() > _LARGE_PART for each in seen) > count / 2:
            return False
    if not seen:
        return False
    moving = _dilate(_dilate(np.stack(seen))).mean(axis=0) >= _USUALLY
    still = np.mean([(tiles & ~moving).mean() <= _SPECK for tiles in seen])
    # The larger that part, the stiller the rest must be.
    area = moving.mean()
    return bool(area <= _LARGE_PART and still >= (0.5 if area <= _SMALL_PART else 0.8))


def outside_overlays(
    changed: ChangedSamples, overlays: Sequence[Overlay], size: Size
) -> ChangedSamples:
    """Return the samples that changed in a tile which no overlay touches, with only such tiles."""
    counts = np.ones((TILES, TILES), bool)
    across, down = TILES / size.width, TILES / size.height
    for left, top, right, bottom in overlays:
        rows = slice(int(top * down), math.ceil(bottom * down))
        counts[rows, int(left * across) : math.ceil(right * across)] = False
    masked = changed.copy()
    for bits in (masked["tiles"], masked["clear"]):
        bits &= np.packbits(counts)
    kept: ChangedSamples = masked[masked["tiles"].any(axis=1)]
    return kept


def with_few_doubtful(
    changed: ChangedSamples, costs: NDArray[np.integer], packets: int
) -> ChangedSamples:
    """Return the samples with a clear change, and the largest others that cost few `packets`.

    Most changes that barely pass the noise are noise, and each must be decoded again to tell.
    """
    keep = np.count_nonzero(changed["clear"], axis=1) > 0
    doubtful = np.flatnonzero(~keep)
    cost = costs[changed["sample"][doubtful]]
    area = np.bitwise_count(changed["tiles"][doubtful]).sum(axis=1, dtype=np.int64)
    order = np.lexsort((cost, -area))
    keep[doubtful[order][cost[order].cumsum() <= packets]] = True
    kept: ChangedSamples = changed[keep]
    return kept


def find_events(changed: ChangedSamples, times_ms: NDArray[np.int64], limit: int) -> list[Event]:
    """Return up to `limit` events, the clearest first. `times_ms` has every sample's time."""
    samples, counts = changed["sample"], _counts_by_bin(changed)
    scores = np.zeros(len(changed))
    for number, rows in _bins(changed):
        rarity = _rarity(counts, number) * _unpack(changed[rows])
        area = np.count_nonzero(rarity, axis=(1, 2))
        scores[rows] = rarity.max(axis=(1, 2)) * np.log2(2 + area)
    times = times_ms[samples]
    events: list[Event] = []
    while len(events) < limit and scores.any():
        at = int(scores.argmax())
        sample, time_ms = int(samples[at]), int(times[at])
        near = _within(times, time_ms, _EVENT_MS)
        weights, own = _unpack(changed[near]) * _rarity(counts, sample // _BIN), at - near.start
        # A car that passes at that moment, as cars often do, is no part of the event.
        maps = weights >= _RARE_ENOUGH * weights[own].max()
        events.append(Event(sample, time_ms, float(scores[at]), maps[own]))
        scores[near][_connected(maps, own)] = 0
        scores[_within(times, time_ms, _NEARBY_MS)] *= 0.5
    return events


def _within(times_ms: NDArray[np.int64], time_ms: int, reach_ms: int) -> slice:
    return slice(*times_ms.searchsorted((time_ms - reach_ms, time_ms + reach_ms + 1)))


def _connected(maps: Tiles, at: int) -> list[int]:
    """Return the maps that the change in one leads to, going forwards and backwards in time.

    So a person who walks is one event, and something else across the picture is another.
    """
    found, wider = [at], _dilate(_dilate(maps))
    for others in (range(at + 1, len(maps)), range(at - 1, -1, -1)):
        reached = wider[at].copy()
        for other in others:
            if (maps[other] & reached).any():
                found.append(other)
                reached |= wider[other]
    return found


def samples_to_store(
    changed: NDArray[np.integer], events: Sequence[Event], costs: NDArray[np.integer], limit: int
) -> list[int]:
    """Return the samples of the events, and up to `limit` more for the other changes.

    An event's sample may show that something has gone, so the one before it is stored too. Where
    the changes are too many, each share of them gives the one that `costs` least to decode.
    """
    chosen = {event.sample + step for event in events for step in (-1, 0, 1)}
    others = np.union1d(changed, changed + 1)
    if len(others) > limit:
        shares = np.array_split(changed, min(limit, len(changed)))
        others = np.array([share[costs[share].argmin()] for share in shares])
    return sorted(sample for sample in chosen.union(others.tolist()) if 0 <= sample < len(costs))


def with_context(changes: Sequence[Change], times_ms: Sequence[int]) -> list[Change]:
    """Return the changes, and a few frames from long quiet stretches that count as changes."""
    gap_ms = max(_MIN_CONTEXT_GAP_MS, (times_ms[-1] - times_ms[0]) / _CONTEXT_GROUPS)
    result = []
    for change, until in zip(changes, [c.sample for c in changes[1:]] + [-1], strict=True):
        start_ms, end_ms = times_ms[change.sample], times_ms[until]
        parts = max(1, math.ceil((end_ms - start_ms) / gap_ms))
        ticks = (start_ms + (end_ms - start_ms) * part / parts for part in range(1, parts))
        quiet = sorted({bisect_right(times_ms, tick) - 1 for tick in ticks} - {change.sample})
        result += [change, *(Change(frame, change.thumbnail.copy()) for frame in quiet)]
    return result


def key_frames(
    events: Sequence[Event],
    changes: Sequence[Change],
    times_ms: Sequence[int],
    overview_ms: Sequence[int],
    interval_ms: int,
) -> list[int]:
    """Return the stored frame that best shows each event, the most telling first.

    That is the one which differs most from the scene before. A change that lasts, such as a new
    slide, also gets a frame from after it. An event with no change but of light is dropped.
    """
    changed_ms, ranked = [times_ms[change.sample] for change in changes], []
    reach_ms = max(_EVENT_MS, 2 * interval_ms)
    for event in events:
        first = bisect_left(changed_ms, event.time_ms - reach_ms)
        near = changes[first : bisect_right(changed_ms, event.time_ms + reach_ms)]
        if not near:
            continue
        earlier = overview_ms[: max(1, bisect_left(overview_ms, event.time_ms - reach_ms))]
        before = (changes[bisect_right(changed_ms, t) - 1] for t in earlier[-_BACKGROUND_FRAMES:])
        background = np.median([change.thumbnail for change in before], axis=0)
        levels = [_difference(change.thumbnail - background, event.tiles) for change in near]
        if event.tiles.mean() > _LARGE_PART and max(levels) < _CLEAR_LEVELS / 2:
            continue
        clarity = min(1, max(_FAINTEST, max(levels) / _CLEAR_LEVELS))
        best, last = near[int(np.argmax(levels))], near[-1]
        ranked.append((-event.score * clarity, best.sample))
        after = last.thumbnail.astype(np.float32)
        others = best, changes[max(0, first - 1)]
        lasting = min(_difference(after - other.thumbnail, event.tiles) for other in others)
        if lasting >= _CLEAR_LEVELS / 2:
            ranked.append((-event.score * clarity / 2, last.sample))
    return [frame for _, frame in sorted(ranked)]


def _difference(planes: NDArray[np.floating], tiles: Tiles) -> float:
    """Return the mean size of a difference between thumbnails in these tiles, apart from light."""
    _, height, width = planes.shape
    inside = tiles[np.arange(height) * TILES // height][:, np.arange(width) * TILES // width]
    levels = np.abs(planes - np.median(planes, axis=(1, 2), keepdims=True)).max(axis=0)
    return float(levels[inside].sum() / max(1, inside.sum()))


def _bins(changed: ChangedSamples) -> Iterator[tuple[int, slice]]:
    numbers, firsts, counts = np.unique(
        changed["sample"] // _BIN, return_index=True, return_counts=True
    )
    for number, first, count in zip(numbers.tolist(), firsts, counts, strict=True):
        yield number, slice(first, first + count)


def _counts_by_bin(changed: ChangedSamples) -> dict[int, NDArray[np.uint16]]:
    """Count the changes in and beside each tile, so that the rim of a tree is part of it."""
    return {
        number: _dilate(_unpack(changed[rows])).sum(axis=0, dtype=np.uint16)
        for number, rows in _bins(changed)
    }


def _rarity(counts: dict[int, NDArray[np.uint16]], number: int) -> NDArray[np.float32]:
    """Return the weight of a change in each tile, for the samples of this bin."""
    nearby = counts[number] + counts.get(number - 1, 0) + counts.get(number + 1, 0)
    weights: NDArray[np.float32] = (nearby <= _MAX_EVENT_CHANGES) / nearby.clip(1).astype("f4")
    return weights


def _unpack(changed: ChangedSamples) -> Tiles:
    return np.unpackbits(changed["tiles"], axis=1).reshape(-1, TILES, TILES).view(bool)


def _dilate(maps: Tiles) -> Tiles:
    """Add each tile's eight neighbours, in a stack of maps."""
    for _ in ("rows", "columns"):
        wider = maps.copy()
        wider[:, 1:] |= maps[:, :-1]
        wider[:, :-1] |= maps[:, 1:]
        maps = wider.swapaxes(1, 2)
    return maps
