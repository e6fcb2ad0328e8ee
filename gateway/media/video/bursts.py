"""Choose bursts of close frames, and recognise clocks, tickers and blinking in one. No I/O.

A region must change at least once a second, and fit one of those patterns. Motion of any other
kind may be the video's subject, however small it is.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from gateway.media.video.index import PacketIndex
from gateway.media.video.regions import (
    CLEAR_CHANGE,
    Box,
    Flags,
    Frames,
    any_along,
    any_pixel,
    changed_pixels,
    crop,
    difference,
    edge_density,
    find_boxes,
    on_and_off,
    runs,
    sideways_shifts,
    stands_out,
)

Kind = Literal["clock", "ticker", "light", "cursor"]

MAX_REGIONS = 64
_BURST_MS, _STEP_MS = 4200, 200  # four ticks of a clock, and both states of a fast cursor
_MIN_STEPS = 6
_PLACES = (1 / 6, 1 / 2, 5 / 6)
_MAX_HOLD_MS = 1100
_CLOSE_MS = 600  # frames further apart cannot show that a digit holds for a second
_MAX_HEIGHT = 0.12  # of the frame's shorter side
_MIN_PRINT_HEIGHT = 4  # pixels
_PRINT_DENSITY = 0.9
_ONE_DIGIT, _FOUR_DIGITS = 1.4, 3.5  # widths, in heights
_SAME_PRINT = 0.6  # correlation


class Burst(NamedTuple):
    """A few seconds of frames that are close together."""

    times_ms: Sequence[float]
    frames: Frames


class Region(NamedTuple):
    """The part of an overlay that changed in a burst."""

    kind: Kind
    box: Box


def video_bursts(index: PacketIndex, start_ms: float, end_ms: float) -> Iterator[dict[float, int]]:
    """Yield each burst's times, with the frame that is on screen at each."""
    times, span_ms = index.times_ms, end_ms - start_ms
    for place in _PLACES:
        first_ms = start_ms + place * span_ms - _BURST_MS / 2
        frame = max(0, bisect_right(times, first_ms) - 1)
        key_ms = times[bisect_left(index.entries, index.entries[frame], hi=frame)]
        # Starting at a key frame saves decoding, if the bursts stay apart.
        if key_ms >= max(start_ms, first_ms - span_ms / 3 + _BURST_MS):
            first_ms = key_ms
        ticks = (first_ms + step for step in range(0, _BURST_MS + 1, _STEP_MS))
        yield {tick: max(0, bisect_right(times, tick + 1) - 1) for tick in ticks}


def sequence_bursts(times_ms: Sequence[int], clip: range) -> Iterator[dict[float, int]]:
    """Yield each burst's times and frames, for a sequence. Nothing is known between its frames."""
    for place in _PLACES:
        frame = clip[max(0, round(place * len(clip)) - _MIN_STEPS // 2 - 1)]
        burst: dict[float, int] = {}
        while frame in clip and (len(burst) <= _MIN_STEPS or max(burst) - min(burst) < _BURST_MS):
            burst[times_ms[frame]] = frame
            frame = bisect_left(times_ms, times_ms[frame] + _STEP_MS - 1, frame + 1)
        yield burst


def recognise(burst: Burst) -> list[Region]:
    """Return the regions of a burst that behave as overlays do."""
    if len(burst.frames) < _MIN_STEPS:
        return []
    changed = changed_pixels(burst.frames)
    counts = changed.sum(axis=0, dtype=np.uint8)
    boxes = [_full_height(box, counts > 0) for box in islice(find_boxes(counts > 1), MAX_REGIONS)]
    restless = [box for box in boxes if _keeps_changing(crop(changed, box), burst.times_ms)]
    thin = [box for box in restless if is_thin(box, burst.frames)]
    lines = [Region(kind, box) for box in thin if (kind := _line_kind(burst, changed, box))]
    others = [box for box in restless if all(box != line.box for line in lines)]
    lights = [
        Region("cursor" if _is_cursor(box) else "light", box)
        for box in others
        if is_small(box, burst.frames) and _is_alone(box, others) and _blinks(burst, box)
    ]
    return lines + lights


def is_thin(box: Box, frames: Frames) -> bool:
    return box.height <= _MAX_HEIGHT * int(min(frames.shape[2:]))


def is_small(box: Box, frames: Frames) -> bool:
    """Return True for a box no larger than a short word, such as REC."""
    return is_thin(box, frames) and box.width <= max(6 * box.height, 16)


def is_print(frames: Frames, box: Box, share: float = 0.8) -> bool:
    """Return True if the box holds a line of print in this share of the frames."""
    return (
        box.height >= _MIN_PRINT_HEIGHT
        and bool(np.mean(edge_density(frames, box) >= _PRINT_DENSITY) >= share)
        and stands_out(frames, box)
    )


def has_print(frames: Frames, box: Box) -> bool:
    """Return True if some stretch of a box, which may be long, is print in half the frames."""
    length = 6 * box.height
    return any(
        is_print(frames, box._replace(left=left, right=min(left + length, box.right)), share=0.5)
        for left in range(box.left, box.right - 2 * box.height, length)
    )


def follows_print(frames: Frames, box: Box) -> bool:
    """Return True if a line of print leads up to the box, as a clock's slower digits do."""
    return is_print(frames, box._replace(left=box.left - 3 * box.height, right=box.left))


def keeps_its_print(frames: Frames, box: Box) -> bool:
    """Return True if the box shows the same print throughout, though perhaps not in one place."""
    return bool(np.quantile(sideways_shifts(frames, box)[1], 0.2) >= _SAME_PRINT)


def _full_height(box: Box, ever_changed: Flags) -> Box:
    """Extend the box over the rows that changed only once, such as the top bar of a digit."""
    rows = any_along(ever_changed[:, box.left : box.right], 1)
    touching = [run for run in runs(rows, 2) if run[0] < box.bottom and box.top < run[1]]
    return box._replace(top=touching[0][0], bottom=touching[-1][1])


def _keeps_changing(changed: Flags, times_ms: Sequence[float]) -> bool:
    """Return True if something changes in each second, or at each step if those are longer."""
    steps = any_pixel(changed)
    longest_ms = max((times_ms[end] - times_ms[start] for start, end in runs(~steps)), default=0)
    expected = min(len(steps), (times_ms[-1] - times_ms[0]) // 1000)
    return longest_ms < _MAX_HOLD_MS and bool(steps.sum() >= 0.75 * expected)


def _line_kind(burst: Burst, changed: Flags, box: Box) -> Kind | None:
    if box.height < _MIN_PRINT_HEIGHT:
        return None
    if _scrolls(burst, box):
        return "ticker"
    own = crop(changed, box)
    return "clock" if _counts_on(burst, own, box) and _ticks(burst, own, box) else None


def _counts_on(burst: Burst, changed: Flags, box: Box) -> bool:
    """Return True if each change brings a new look, unlike a cursor after some text."""
    looks = crop(burst.frames, box)[np.r_[True, any_pixel(changed)]]
    return bool(any_pixel(difference(looks[2:], looks[:-2]) > CLEAR_CHANGE).mean() > 0.6)


def _ticks(burst: Burst, changed: Flags, box: Box) -> bool:
    """Return True if only the last few characters of a line change. A subtitle changes more."""
    height, width = burst.frames.shape[2:]
    widths = changed.any(axis=1).sum(axis=1)
    step_ms = float(np.median(np.diff(burst.times_ms)))
    off_centre = abs(box.left + box.right - width) > width / 5
    if step_ms > _MAX_HOLD_MS and not (off_centre and _near_top_or_bottom(box, height)):
        return False  # with frames this far apart, only its place tells a clock from a counter
    # Fractions of a second take more digits, and change at every step.
    fractions = np.mean(widths > 0) > 0.8 and (step_ms < _CLOSE_MS or off_centre)
    widest = (_FOUR_DIGITS if fractions else _ONE_DIGIT) * box.height
    if np.median(widths[widths > 0]) <= widest and follows_print(burst.frames, box):
        return True
    # Where digits differ in width, a tick moves the rest of the line.
    if not off_centre or box.width < 2 * box.height or not is_print(burst.frames, box):
        return False
    shifts, likeness = sideways_shifts(burst.frames, box)
    moved = (shifts != 0) & (abs(shifts) < box.height / 2) & (likeness >= _SAME_PRINT)
    return bool(moved.any() and np.mean((moved | (widths <= widest))[widths > 0]) > 0.7)


def _scrolls(burst: Burst, box: Box) -> bool:
    """Return True for a long line of print that moves sideways at one speed."""
    height, width = burst.frames.shape[2:]
    if box.width < width / 4 or not _near_top_or_bottom(box, height):
        return False
    shifts, likeness = sideways_shifts(burst.frames, box)
    moving = (shifts != 0) & (likeness >= 0.7 * _SAME_PRINT)
    # A video may have fewer frames than the burst has steps.
    if moving.sum() < 3 or (moving | (likeness > 0.95)).mean() < 0.8:
        return False
    usual = np.median(shifts[moving])
    steady = np.mean(abs(shifts[moving] - usual) <= 0.55 * abs(usual)) >= 0.8
    return bool(steady) and has_print(burst.frames, box)


def _is_alone(box: Box, boxes: list[Box]) -> bool:
    """Return True if no other box is near or of the same size. Each end of a swing blinks too."""
    reach = 4 * max(box.width, box.height)
    return not any(
        other.overlaps(box.padded(reach, reach))
        or math.dist((box.width, box.height), (other.width, other.height)) < reach / 16
        for other in boxes
        if other is not box
    )


def _blinks(burst: Burst, box: Box) -> bool:
    """Return True if one shape comes and goes at a steady rate."""
    shown = on_and_off(crop(burst.frames, box))
    if shown is None or np.median(np.diff(burst.times_ms)) > _MAX_HOLD_MS:
        return False
    switches = np.flatnonzero(shown[1:] != shown[:-1])
    periods = switches[2:] - switches[:-2]
    return len(periods) > 0 and bool(np.ptp(periods) <= 1)


def _is_cursor(box: Box) -> bool:
    """Return True for a bar or an underscore, either of which is too thin to hide a character."""
    short, long = sorted((box.width, box.height))
    return short <= 4 and long >= 2 * short


def _near_top_or_bottom(box: Box, height: int) -> bool:
    return box.bottom < height / 3 or box.top > height * 2 / 3
