"""Make the tables by which the GPU scales a frame and converts its colours. No I/O.

A tap is a byte's offset and its weight. The filters are FFmpeg's, so that a frame comes out as it
does in software.
"""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.core.media import Size

TAP = np.dtype([("offset", "<u4"), ("weight", "<f4")])
Taps = NDArray[np.void]  # planes x taps x output positions
Floats = NDArray[np.floating]
Filter = Literal["bicubic", "area"]
_SHARPNESS = 0.6  # of FFmpeg's bicubic filter
# The shares of red and blue in brightness, by the matrix's code point in ITU-T H.273.
_BT601 = (0.299, 0.114)
LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.3, 0.11),
    5: _BT601,
    6: _BT601,
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
KEEP_COLOURS = np.eye(4, dtype=np.float32) * np.array([1, 1, 1, 0], np.float32)


class FramePart(NamedTuple):
    """The part of a frame to scale. Its planes are NV12's or P010's: Y, then Cb and Cr in pairs."""

    left: int
    top: int
    size: Size
    row_bytes: int
    sample_bytes: int


def scaling_taps(source: FramePart, size: Size, kind: Filter) -> tuple[Taps, Taps]:
    """Return the taps of each output row, and those of each column."""
    step = source.sample_bytes
    luma, chroma = _both_planes(source.top, source.size.height, size.height, kind)
    rows = _table([(at * source.row_bytes, weights) for at, weights in (luma, chroma, chroma)])
    (y, y_weights), (c, c_weights) = _both_planes(source.left, source.size.width, size.width, kind)
    columns = _table(
        [(y * step, y_weights), (2 * c * step, c_weights), ((2 * c + 1) * step, c_weights)]
    )
    if step == 1:
        return rows, columns
    # The kernel reads bytes, so a 16-bit sample is two taps.
    low, high = columns, columns.copy()
    low["weight"] /= 256
    high["offset"] += 1
    return rows, np.concatenate([low, high], axis=1)


@cache
def to_rgb(matrix: int, *, full_range: bool) -> NDArray[np.float32]:
    """Return what a level of Y, of Cb and of Cr adds to R, G and B, and then their offsets."""
    red, blue = LUMA_WEIGHTS[matrix]
    green = 1 - red - blue
    black, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    mix = np.zeros((4, 4), np.float32)
    mix[0, :3] = 255 / luma_span
    mix[1, :3] = np.array([0, -blue / green, 1]) * 2 * (1 - blue) * 255 / chroma_span
    mix[2, :3] = np.array([1, -red / green, 0]) * 2 * (1 - red) * 255 / chroma_span
    mix[3] = -np.array([black, 128, 128]) @ mix[:3]
    return mix


_Window = tuple[NDArray[np.int64], Floats]  # samples and their weights, each taps x positions


def _both_planes(start: int, length: int, scaled: int, kind: Filter) -> tuple[_Window, _Window]:
    """Return the windows of brightness and of colour along one axis.

    Colour stays at half size, as in software, so each two positions share a window.
    """
    weigh, reach = _FILTERS[kind]
    ratio = length / scaled
    taps = int(np.ceil(2 * reach * max(1, ratio))) + 1

    def window(first: int, count: int, positions: NDArray[np.int64]) -> _Window:
        step = count / (positions[-1] + 1)
        centres = (positions + 0.5) * step - 0.5
        samples = np.ceil(centres - taps / 2).astype(np.int64) + np.arange(taps)[:, None]
        weights = weigh(np.abs(samples - centres), max(1, step))
        return first + samples.clip(0, count - 1), weights / weights.sum(axis=0)

    positions = np.arange(scaled)
    return window(start, length, positions), window(start // 2, (length + 1) // 2, positions // 2)


def _bicubic(distance: Floats, stretch: float) -> Floats:
    x = distance / stretch
    near = (2 - _SHARPNESS) * x**3 + (_SHARPNESS - 3) * x**2 + 1
    far = -_SHARPNESS * (x - 1) * (x - 2) ** 2
    return np.where(x < 1, near, far * (x < 2))


def _area(distance: Floats, stretch: float) -> Floats:
    overlap: Floats = np.clip((stretch + 1) / 2 - distance, 0, 1)
    return overlap


# Each with how far it reaches, in output pixels.
_FILTERS: dict[Filter, tuple[Callable[[Floats, float], Floats], float]] = {
    "bicubic": (_bicubic, 2),
    "area": (_area, 0.5),
}


def _table(planes: list[_Window]) -> Taps:
    table = np.empty((len(planes), *planes[0][0].shape), TAP)
    table["offset"], table["weight"] = zip(*planes, strict=True)
    return table
