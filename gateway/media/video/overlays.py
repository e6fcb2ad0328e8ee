"""Learn a video's overlays: the regions that always change, such as a clock. No I/O.

1. A survey of a few stored samples looks for a thin region that keeps changing. Most videos have
   none, and cost nothing more.
2. Bursts of close frames show whether it is a clock, a ticker or something that blinks.
3. The survey shows whether it lasts for the whole video, and how far its slower parts reach.

In doubt, a region is no overlay: that costs frames, where the opposite would lose events.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gateway.core.media import Size
from gateway.media.timestamps import spread
from gateway.media.types import Overlay
from gateway.media.video.bursts import (
    MAX_REGIONS,
    Burst,
    Region,
    follows_print,
    has_print,
    is_nudged,
    is_thin,
    may_be_light,
    recognise,
)
from gateway.media.video.regions import (
    CLEAR_CHANGE,
    Box,
    Flags,
    Frames,
    any_pixel,
    change_counts,
    changed_pixels,
    crop,
    difference,
    find_boxes,
    on_and_off,
    runs,
    to_planes,
)

ReadSamples = Callable[[Sequence[int]], Iterable[Image.Image]]

MIN_DURATION_MS = 15_000
MAX_OVERLAYS = 8
_PAIRS = 16  # in a survey
_ABOUT_A_SECOND_MS = 900
_GOLDEN_RATIO = 1.618
_BUSY = 0.1  # the share of pixels that change
_MAX_LIGHT_SAMPLES = 256
_CLOCK_REACH = 7  # heights, from the last digit of HH:MM:SS to the first
_MIN_STALL = 6  # samples


class _Survey(NamedTuple):
    """Pairs of samples from all through a video, and the pixels in which they differ."""

    frames: Frames
    changed: Flags  # from each frame to the next
    in_pairs: Flags  # within each pair, whose samples are a second apart if any are that close


def learn_overlays(
    times_ms: Sequence[int], read: ReadSamples, bursts: Iterable[Burst], *, thorough: bool = False
) -> tuple[Overlay, ...]:
    """Return the overlays of a video whose stored samples have these times.

    `bursts` is read only as far as needed. With `thorough`, a still video gets one burst in any
    case, since a cursor can be in the same state in every sample.
    """
    if len(times_ms) < 3 or times_ms[-1] - times_ms[0] < MIN_DURATION_MS:
        return ()
    survey = _survey(_survey_pairs(times_ms), read)
    if survey is None:
        return ()
    candidates = list(_candidates(survey))
    if not candidates and not (thorough and any_pixel(survey.in_pairs).mean() < 0.5):
        return ()
    regions = _confirmed(map(recognise, bursts), candidates, survey)
    height, width = survey.frames.shape[2:]
    boxes = [
        _extent(region, survey)
        for region in regions[:MAX_OVERLAYS]
        if _lasts(region, survey, len(times_ms), read)
    ]
    return tuple(
        Overlay(max(0, left), max(0, top), min(width, right), min(height, bottom))
        for left, top, right, bottom in sorted(boxes)
    )


def overlay_notes(overlays: Sequence[Overlay], size: Size) -> tuple[str, ...]:
    """Return the note that tells the client where changes were ignored, if anywhere."""
    places = list(dict.fromkeys(_place(overlay, size) for overlay in overlays))
    if not places:
        return ()
    return (
        f"pruning ignores what always changes at the {' and the '.join(places)} of the picture, "
        "such as a clock, a cursor or a ticker. Set prune: false to keep those changes.",
    )


def _place(overlay: Overlay, size: Size) -> str:
    row = ("top", "", "bottom")[3 * (overlay.top + overlay.bottom) // (2 * size.height)]
    column = ("left", "", "right")[3 * (overlay.left + overlay.right) // (2 * size.width)]
    return f"{row} {column}".strip() or "centre"


def _survey_pairs(times_ms: Sequence[int]) -> list[tuple[int, int]]:
    """Return pairs from the first sample to the last, unevenly, so that no rhythm is missed."""
    last = len(times_ms) - 1
    second = math.ceil(_ABOUT_A_SECOND_MS * last / (times_ms[-1] - times_ms[0]))
    pairs = set()
    for number in range(_PAIRS):
        gap = second + number % 2 * (second // 2)
        jitter = (number * _GOLDEN_RATIO % 1 - 0.5) / 2 if 0 < number < _PAIRS - 1 else 0
        first = round((number + jitter) * (last - gap) / (_PAIRS - 1))
        pairs.add((first, first + gap))
    return sorted(pairs)


def _survey(pairs: list[tuple[int, int]], read: ReadSamples) -> _Survey | None:
    """Read the pairs' samples, or return None as soon as they show busy footage."""
    samples = sorted({sample for pair in pairs for sample in pair})
    first_of = {samples.index(second): samples.index(first) for first, second in pairs}
    planes, busy = [], 0
    for at, picture in enumerate(read(samples)):
        planes.append(to_planes(picture))
        if at in first_of:
            levels = difference(planes[first_of[at]][:, ::8, ::8], planes[at][:, ::8, ::8])
            busy += bool(np.mean(levels > CLEAR_CHANGE) > _BUSY)
            if busy > len(pairs) / 2:
                return None
    frames = np.stack(planes)
    return _Survey(frames, changed_pixels(frames), changed_pixels(frames, list(first_of.items())))


def _candidates(survey: _Survey) -> Iterator[Box]:
    """Yield the thin regions that blink, or have print that differs in most pairs."""
    frames, pairs = survey.frames, len(survey.in_pairs)
    in_many_pairs = change_counts(survey.in_pairs) >= max(1, pairs // 4)
    for box in islice(find_boxes(in_many_pairs), MAX_REGIONS):
        restless = is_thin(box, frames) and _mostly_differs(box, survey)
        if restless and (follows_print(frames, box) or has_print(frames, box)):
            yield box
    switches = change_counts(survey.changed)
    # The higher count parts a cursor from the text that was typed beside it.
    for least in (max(2, pairs // 3), max(2, pairs // 2)):
        boxes = list(islice(find_boxes(switches >= least), MAX_OVERLAYS + 1))
        # Among many, some speck of a shaking picture always seems to blink.
        for box in boxes if len(boxes) <= MAX_OVERLAYS else ():
            if may_be_light(box, frames) and on_and_off(crop(frames, box)) is not None:
                yield box


def _mostly_differs(box: Box, survey: _Survey) -> bool:
    return bool(any_pixel(crop(survey.in_pairs, box)).mean() >= 0.7)


def _confirmed(
    bursts: Iterator[list[Region]], candidates: list[Box], survey: _Survey
) -> list[Region]:
    """Return the regions that have enough evidence, reading bursts while any question is open."""
    seen_in: dict[Region, set[int]] = {}

    def is_confirmed(region: Region) -> bool:
        # A cursor rests in one place after another, and hides next to nothing.
        if region.kind == "cursor" or len(seen_in[region]) > 1:
            return True
        return region.kind != "light" and _mostly_differs(_extent(region, survey), survey)

    for number, regions in enumerate(bursts):
        for region in regions:
            same = [known for known in seen_in if _is_same(known, region)]
            box = reduce(Box.union, (known.box for known in same), region.box)
            numbers = {number}.union(*(seen_in.pop(known) for known in same))
            seen_in[Region(region.kind, box)] = numbers
        extents = [_extent(region, survey) for region in seen_in]
        explained = all(any(map(box.overlaps, extents)) for box in candidates)
        if (explained and all(map(is_confirmed, seen_in))) or (number and not seen_in):
            break
    return list(filter(is_confirmed, seen_in))


def _is_same(one: Region, other: Region) -> bool:
    # A ticker's text may be anywhere along its rows.
    box = one.box.union(other.box._replace(top=one.box.top, bottom=one.box.bottom))
    return one.kind == other.kind and other.box.overlaps(box if one.kind == "ticker" else one.box)


def _lasts(region: Region, survey: _Survey, count: int, read: ReadSamples) -> bool:
    """Return False if the region stops changing, or a light changes its look. Those are events."""
    if region.kind == "cursor":
        return True
    if region.kind != "light":
        return not _stalls(~any_pixel(crop(survey.changed, _extent(region, survey))))
    pictures = read(spread(count, min(count, _MAX_LIGHT_SAMPLES)))
    crops = np.stack([to_planes(picture.crop(region.box)) for picture in pictures])
    if not (difference(crops[1:], crops[:-1]) > CLEAR_CHANGE).any():
        return True
    shown = on_and_off(crops)
    return shown is not None and not _stalls(shown) and not _stalls(~shown)


def _stalls(in_state: Flags) -> bool:
    """Return True if one stay in a state lasts far longer than nearly all the others."""
    *others, longest = sorted(end - start for start, end in runs(in_state)) or [0]
    usual = others[len(others) * 9 // 10] if others else 0
    return longest >= _MIN_STALL and longest > 4 * usual


def _extent(region: Region, survey: _Survey) -> Box:
    """Return the region with its slower parts, and a margin for the ringing of compression."""
    box = region.box
    if region.kind in ("cursor", "light"):
        margin = 2 if region.kind == "cursor" else 4
        return box.padded(margin, margin)
    counts = crop(survey.changed, box.padded(0, box.height // 2)).any(axis=2).sum(axis=0)
    rows = np.flatnonzero(counts >= len(survey.changed) / 4) + max(0, box.top - box.height // 2)
    box = box._replace(
        top=int(rows.min(initial=box.top)), bottom=int(rows.max(initial=box.bottom - 1)) + 1
    )
    margin = 3 + box.height // 8
    counts = _changes_along(box, margin, survey.changed)
    often = counts >= max(2, len(survey.changed) // 10)
    if region.kind == "ticker":
        return _joined(box, often, 4 * box.height).padded(box.height, margin)
    columns = np.arange(len(counts))
    slower = (columns < box.left) & (columns >= box.left - _CLOCK_REACH * box.height)
    faster = (columns >= box.left) & (columns < box.right + 3 * box.height)
    # Samples that are whole minutes apart never show the tens of seconds change.
    box = box._replace(left=max(0, box.left - box.height))
    clock = _joined(
        box, slower & (counts > 0) | faster & (counts >= len(survey.changed) / 4), box.height
    )
    line = _joined(clock, often, 1.5 * box.height)
    # Digits that differ in width move the rest of their line. A subtitle beside them is not that.
    for part in (line._replace(right=clock.left), line._replace(left=clock.right)):
        if part.width > 2 and is_nudged(survey.frames, part.padded(box.height, 0)):
            clock = clock.union(part)
    return clock.padded(margin + box.height // 4, margin)


def _changes_along(box: Box, margin: int, changed: Flags) -> NDArray[np.int_]:
    """Count each column's changes in the box's rows, but not those of things that cross them."""
    rows = box._replace(left=0, right=changed.shape[2])
    above = rows._replace(top=box.top - 2 * margin, bottom=box.top - margin)
    below = rows._replace(top=box.bottom + margin, bottom=box.bottom + 2 * margin)
    inside, over, under = (crop(changed, part).any(axis=1) for part in (rows, above, below))
    counts: NDArray[np.int_] = (inside & ~over & ~under).sum(axis=0)
    return counts


def _joined(box: Box, columns: Flags, gap: float) -> Box:
    """Widen the box over the columns that can be reached from it across gaps of at most `gap`."""
    columns = columns.copy()
    columns[box.left : box.right] = True
    left, right = next(run for run in runs(columns, gap) if run[1] > box.left)
    return box._replace(left=left, right=right)
