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
    change_counts,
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
_MIN_STEPS, _MIN_TICKS = 6, 3
_PLACES = (1 / 6, 1 / 2, 5 / 6)
_MAX_HOLD_MS = 1100
_CLOSE_MS = 600  # frames further apart cannot show that a digit holds for a second
_MAX_LINE_HEIGHT, _MAX_LIGHT_HEIGHT = 0.16, 0.1  # of the frame's shorter side
_MIN_PRINT_HEIGHT, _MAX_CURSOR_WIDTH, _MIN_LIGHT_AREA = 4, 16, 6  # pixels
_PRINT_DENSITY = 0.9
_ONE_DIGIT, _FOUR_DIGITS, _FAST_DIGITS = 1.4, 3.5, 6  # widths, in heights
_SAME_PRINT = 0.6  # correlation


class Burst(NamedTuple):
    """A few seconds of frames that are close together."""

    times_ms: Sequence[float]
    frames: Frames

    @property
    def step_ms(self) -> float:
        return float(np.median(np.diff(self.times_ms)))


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
    counts = change_counts(changed)
    boxes = [_full_height(box, counts > 0) for box in islice(find_boxes(counts > 1), MAX_REGIONS)]
    restless = [box for box in boxes if _keeps_changing(crop(changed, box), burst.times_ms)]
    thin = [box for box in restless if is_thin(box, burst.frames)]
    lines = {box: line for box in thin if (line := _as_line(burst, changed, box))}
    others = [box for box in restless if box not in lines]
    lights = [
        Region("cursor" if _is_cursor(box) else "light", box)
        for box in others
        if may_be_light(box, burst.frames) and _is_alone(box, others) and _blinks(burst, box)
    ]
    return [*lines.values(), *lights]


def is_thin(box: Box, frames: Frames) -> bool:
    return box.height <= _MAX_LINE_HEIGHT * int(min(frames.shape[2:]))


def may_be_light(box: Box, frames: Frames) -> bool:
    """Return True for a box larger than a speck, and no larger than a word such as REC."""
    low = box.height <= _MAX_LIGHT_HEIGHT * int(min(frames.shape[2:]))
    narrow = box.width <= max(6 * box.height, _MAX_CURSOR_WIDTH)
    return low and narrow and box.width * box.height >= _MIN_LIGHT_AREA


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


def is_nudged(frames: Frames, box: Box) -> bool:
    """Return True if the box shows the same print throughout, at times a little to one side."""
    shifts, likeness = sideways_shifts(frames, box)
    same = likeness >= _SAME_PRINT
    return bool(same.mean() >= 0.8 and (same & (shifts != 0)).any())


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


def _as_line(burst: Burst, changed: Flags, box: Box) -> Region | None:
    """Return the box as a ticker or a clock, if it is one."""
    if box.height < _MIN_PRINT_HEIGHT:
        return None
    if _scrolls(burst, box):
        return Region("ticker", box)
    if _ticks_and_moves(burst, crop(changed, box), box):
        return Region("clock", box)
    digits = _busiest_part(changed, box)
    return Region("clock", digits) if _ticks(burst, crop(changed, digits), digits) else None


def _busiest_part(changed: Flags, box: Box) -> Box:
    """Return the columns that change most often, without any slower print beside them."""
    own = crop(changed, box)
    counts = own.any(axis=1).sum(axis=0)
    parts = runs(counts >= min(_MIN_TICKS, counts.max()), box.height)
    # By pixels, since an encoder can disturb one edge of the print more often than it ticks.
    left, right = max(parts, key=lambda part: int(own[:, :, part[0] : part[1]].sum()))
    return box._replace(left=box.left + left, right=box.left + right)


def _counts_on(burst: Burst, changed: Flags, box: Box) -> bool:
    """Return True if each change brings a new look, unlike a cursor after some text."""
    looks = crop(burst.frames, box)[np.r_[True, any_pixel(changed)]]
    new = any_pixel(difference(looks[2:], looks[:-2]) > CLEAR_CHANGE)
    return bool(new.sum() > 0.6 * len(new))


def _ticks(burst: Burst, changed: Flags, box: Box) -> bool:
    """Return True if only the last few characters of a line change. A subtitle changes more."""
    return (
        box.width <= _FAST_DIGITS * box.height
        and _may_be_clock(burst, changed, box)
        and bool(_few_digits(burst, changed, box)[any_pixel(changed)].mean() >= 0.5)
        and follows_print(burst.frames, box)
    )


def _ticks_and_moves(burst: Burst, changed: Flags, box: Box) -> bool:
    """Return True for a clock whose digits differ in width, so that a tick moves its line."""
    frames = burst.frames
    if not (_off_centre(box, frames) and _may_be_clock(burst, changed, box)):
        return False
    if box.width < 2 * box.height or not is_print(frames, box):
        return False
    shifts, likeness = sideways_shifts(frames, box)
    moved = (shifts != 0) & (abs(shifts) < box.height / 2) & (likeness >= _SAME_PRINT)
    ticks = (moved | _few_digits(burst, changed, box))[any_pixel(changed)]
    return bool(moved.any() and ticks.mean() > 0.7)


def _may_be_clock(burst: Burst, changed: Flags, box: Box) -> bool:
    # With frames over a second apart, only its place tells a clock from a counter.
    in_corner = _off_centre(box, burst.frames) and _near_top_or_bottom(box, burst.frames)
    return (
        (burst.step_ms <= _MAX_HOLD_MS or in_corner)
        and _keeps_changing(changed, burst.times_ms)
        and _counts_on(burst, changed, box)
    )


def _few_digits(burst: Burst, changed: Flags, box: Box) -> Flags:
    """Return whether each step changes no more columns than a clock's tick does."""
    widths = any_along(changed, 1).sum(axis=1)
    # Fractions of a second take more digits, and change at every step.
    telling = burst.step_ms < _CLOSE_MS or _off_centre(box, burst.frames)
    fractions = telling and np.mean(widths > 0) > 0.8
    return np.asarray(widths <= (_FOUR_DIGITS if fractions else _ONE_DIGIT) * box.height)


def _scrolls(burst: Burst, box: Box) -> bool:
    """Return True for a long line of print that moves sideways at one speed."""
    if box.width < burst.frames.shape[3] / 4 or not _near_top_or_bottom(box, burst.frames):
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
    if shown is None or burst.step_ms > _MAX_HOLD_MS:
        return False
    switches = np.flatnonzero(shown[1:] != shown[:-1])
    periods = switches[2:] - switches[:-2]
    return len(periods) > 0 and bool(np.ptp(periods) <= 1)


def _is_cursor(box: Box) -> bool:
    """Return True for a bar or an underscore, either of which is too thin to hide a character."""
    short, long = sorted((box.width, box.height))
    return short <= 4 and long >= 2 * short


def _off_centre(box: Box, frames: Frames) -> bool:
    width: int = frames.shape[3]
    return abs(box.left + box.right - width) > width / 5


def _near_top_or_bottom(box: Box, frames: Frames) -> bool:
    height: int = frames.shape[2]
    return box.bottom < height / 3 or box.top > height * 2 / 3
