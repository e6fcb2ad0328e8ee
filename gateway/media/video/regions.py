"""Measure the regions that change in a few frames: where they are, and what they show. No I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gateway.media.video.change import TILE

Frames = NDArray[np.uint8]  # frames x (Y, Cb, Cr) x rows x columns
Flags = NDArray[np.bool_]
T = TypeVar("T", bound=np.generic)

CLEAR_CHANGE = 22  # levels
_THRESHOLDS = (CLEAR_CHANGE, 33, 50, 75)
_MAX_RESTLESS = 0.1  # of the tiles
_FAINTEST_PRINT = 44  # levels
_ROW_GAP, _MIN_COLUMN_GAP, _MAX_COLUMN_GAP = 6, 8, 32  # pixels that part two regions
_SUBPIXELS = 4


class Box(NamedTuple):
    """A rectangle of pixels, without its right and bottom edges."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def padded(self, across: int, down: int) -> "Box":
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)


def crop(array: NDArray[T], box: Box) -> NDArray[T]:
    """Return the part of the last two axes that lies in the box."""
    left, top, right, bottom = (max(0, edge) for edge in box)
    return array[..., top:bottom, left:right]


def to_planes(picture: Image.Image) -> NDArray[np.uint8]:
    ycbcr = picture if picture.mode == "YCbCr" else picture.convert("YCbCr")
    return np.stack([np.asarray(band) for band in ycbcr.split()])


def difference(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return each pixel's largest difference in any plane."""
    largest: NDArray[np.uint8] = (np.maximum(one, other) - np.minimum(one, other)).max(axis=-3)
    return largest


def changed_pixels(frames: Frames, pairs: Sequence[tuple[int, int]] = ()) -> Flags:
    """Return the pixels that differ in each pair, or from frame to frame.

    Noise and shake are everywhere, so the threshold rises until few tiles change repeatedly.
    """
    pairs = pairs or list(pairwise(range(len(frames))))
    levels = np.stack([difference(frames[first], frames[second]) for first, second in pairs])
    for threshold in _THRESHOLDS:
        changed = levels > threshold
        tiles = change_counts(changed) > 1
        for axis in (0, 1):
            tiles = np.logical_or.reduceat(tiles, range(0, tiles.shape[axis], TILE), axis)
        if tiles.mean() <= _MAX_RESTLESS:
            break
    return changed


def change_counts(changed: Flags) -> NDArray[np.uint8]:
    """Return how many of a few steps changed each pixel."""
    return np.asarray(changed.view(np.uint8).sum(axis=0, dtype=np.uint8))


def any_pixel(flags: Flags) -> Flags:
    """Return whether each step has a set pixel."""
    return any_along(flags, (1, 2))


def any_along(flags: Flags, axis: int | tuple[int, ...]) -> Flags:
    return np.asarray(flags.any(axis=axis))


def runs(flags: Flags, gap: float = 0) -> list[tuple[int, int]]:
    """Return the start and end of each run of set flags, bridging gaps of at most `gap`."""
    at = np.flatnonzero(flags)
    if not at.size:
        return []
    ends = np.flatnonzero(np.diff(at) > gap + 1)
    return list(
        zip(at[np.r_[0, ends + 1]].tolist(), (at[np.r_[ends, -1]] + 1).tolist(), strict=True)
    )


def find_boxes(flags: Flags) -> Iterator[Box]:
    """Yield a tight box round each cluster of set pixels, by cutting along empty lines (XY-cut)."""
    pending = [Box(0, 0, flags.shape[1], flags.shape[0])]
    while pending:
        box = pending.pop()
        parts = []
        for top, bottom in runs(any_along(crop(flags, box), 1), _ROW_GAP):
            band = box._replace(top=box.top + top, bottom=box.top + bottom)
            gap = min(max(_MIN_COLUMN_GAP, 1.5 * band.height), _MAX_COLUMN_GAP)
            for left, right in runs(any_along(crop(flags, band), 0), gap):
                parts.append(band._replace(left=box.left + left, right=box.left + right))
        if parts == [box]:
            yield box
        else:
            pending += parts


def edge_density(frames: Frames, box: Box) -> NDArray[np.float64]:
    """Return how many full edges a row crosses in a width of one box height, in each frame.

    Print has two to four, or fewer if it is small.
    """
    luma = crop(frames[:, 0], box).astype(np.int16)
    if luma.shape[2] < 2:
        return np.zeros(len(frames))
    contrast = np.maximum(np.ptp(luma, axis=(1, 2)), _FAINTEST_PRINT)
    return np.asarray(np.abs(np.diff(luma)).mean(axis=(1, 2)) * box.height / contrast)


def stands_out(frames: Frames, box: Box) -> bool:
    """Return True if the box has far more edges than the rows above or below it."""
    reach = max(2, box.height // 3)
    above = box._replace(top=box.top - 1 - reach, bottom=box.top - 1)
    below = box._replace(top=box.bottom + 1, bottom=box.bottom + 1 + reach)
    inside, *outside = (
        np.abs(np.diff(luma.astype(np.int16))).mean() if luma.size else 0
        for luma in (crop(frames[:, 0], part) for part in (box, above, below))
    )
    return bool(inside > 2 * min(outside))


def sideways_shifts(frames: Frames, box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return how far the box's content moves right at each step, and the correlation after that."""
    luma = crop(frames[:, 0], box).astype(np.float32)
    edges = luma[..., 2:] - luma[..., :-2]
    length = 2 * edges.shape[2]
    spectra = np.fft.rfft(edges, length)
    joint = (spectra[1:] * spectra[:-1].conj()).sum(axis=1)
    correlations = np.fft.irfft(joint, length * _SUBPIXELS) * _SUBPIXELS
    norms = np.sqrt((edges**2).sum(axis=(1, 2))) + 1
    shifts = (correlations.argmax(axis=1) / _SUBPIXELS + length / 2) % length - length / 2
    return shifts, correlations.max(axis=1) / (norms[1:] * norms[:-1])


def on_and_off(crops: Frames) -> Flags | None:
    """Return which crops show one state, if all that varies is how strongly one shape shows."""
    values = crops.reshape(len(crops), -1).astype(np.float32)
    values -= values.mean(axis=0)
    farthest = values[(values**2).sum(axis=1).argmax()]
    shape = (values @ farthest) @ values
    strength = values @ shape / (np.linalg.norm(shape) + 1e-6)
    if (strength**2).sum() <= 0.85 * (values**2).sum():
        return None
    shown: Flags = strength > (strength.min() + strength.max()) / 2
    return shown
