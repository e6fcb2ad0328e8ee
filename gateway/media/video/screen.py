"""Find the tiles that change from one sample of a dense scan to the next.

This is the cheap test that every sample gets, on a small square copy of the decoded frame. It
errs towards change: `change` has the last word, on the few frames that are then stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from gateway.media.video.picture import display_transpose

TILES = 40  # on each side of the frame, whatever its shape
Tiles = NDArray[np.bool_]
Pixels = NDArray[np.uint8]  # planes x rows x columns
Levels = NDArray[np.int16]

FINE, _COARSE = 8 * TILES, 2 * TILES  # pixels on each side
_REFRESH = 16  # samples over which slow change adds up
_LIGHT_TILES = 8  # on each side of a cell: light varies no faster than this across the picture
_MAX_LIGHT = 8  # levels by which light may drift or flicker unseen
_NOISE_PEAK_RATIO = 2.5  # the worst tile of pure noise, over the upper quartile
_NOISE_DECAY = 0.98  # from one sample to the next
_CLEAR_MARGIN = 0.6  # of the noise. A block that an encoder refreshes stays under this
NO_TILES = np.zeros((TILES, TILES), bool)


class Screened(NamedTuple):
    """What changed in one frame."""

    frame: int
    tiles: Tiles  # upright
    clear: Tiles  # those of them whose change is well above the noise
    noisy: bool  # there is more noise than the thresholds allow for


class _Comparison:
    """Compares each sample with a reference, at one resolution."""

    def __init__(self, first: Pixels, floor: float, shimmer: float, max_noise: float) -> None:
        self._floor = floor  # levels that never count
        self._shimmer = shimmer  # the share of a tile's contrast that compression adds or takes
        self._max_noise = max_noise
        self._noise = np.zeros((len(first), 1, 1))
        self._reference = first.copy()
        self._difference = np.empty(first.shape, np.int16)  # allocating costs more than filling

    def changed(self, now: Pixels) -> tuple[Tiles, Tiles]:
        """Return the tiles that changed, and those that did so clearly."""
        np.subtract(now, self._reference, out=self._difference, dtype=np.int16)
        self._noise *= _NOISE_DECAY
        peaks = np.maximum(self._difference.max(axis=(1, 2)), -self._difference.min(axis=(1, 2)))
        if (peaks <= self._floor + self._noise.ravel()).all():  # as most samples are
            return NO_TILES, NO_TILES
        lowest, highest = _tile_extremes(self._difference)
        light = _light((lowest + highest) // 2)
        change = np.maximum(highest - light, light - lowest)
        noise = _NOISE_PEAK_RATIO * _quantile(change.reshape(len(change), 1, 1, -1), 0.75)
        # Encoders freeze noise between key frames, so one comparison can understate it.
        self._noise = np.maximum(np.minimum(noise, self._max_noise), self._noise)
        # Light moves bright pixels by more than its average, and dark ones by less.
        excess = change - np.abs(light) // 2 - (self._floor + self._noise)
        if excess.max() > 0:
            # An edge in only one of the pictures is the change itself, and excuses nothing.
            excess -= self._shimmer * np.minimum(_contrast(now), _contrast(self._reference))
        return (excess > 0).any(axis=0), (excess > _CLEAR_MARGIN * self._noise).any(axis=0)

    @property
    def saturated(self) -> bool:
        return bool(self._noise.max() >= self._max_noise)

    def update(self, now: Pixels, tiles: Tiles) -> None:
        """Take these tiles of the sample into the reference."""
        side = now.shape[1] // TILES
        np.copyto(self._reference, now, where=tiles.repeat(side, 1).repeat(side, 0))


def screen_frames(frames: Iterable[tuple[int, av.VideoFrame]]) -> Iterator[Screened]:
    """Yield what changed in each of the numbered frames. In the first, nothing has."""
    scalers, transpose = (VideoReformatter(), VideoReformatter()), None
    comparisons: list[_Comparison] = []
    for count, (number, frame) in enumerate(frames):
        fine, coarse = _shrink(frame, scalers)
        if not comparisons:
            # Finely in brightness, for print. Coarsely and in colour, for faint objects.
            comparisons = [_Comparison(fine, 4, 0.1, 24), _Comparison(coarse, 4, 0.06, 6)]
            transpose = display_transpose(frame)
        tiles, clear = np.logical_or(comparisons[0].changed(fine), comparisons[1].changed(coarse))
        renewed = tiles if count % _REFRESH else np.ones_like(tiles)
        if renewed.any():
            comparisons[0].update(fine, renewed)
            comparisons[1].update(coarse, renewed)
        noisy = any(each.saturated for each in comparisons) or (tiles.any() and not clear.any())
        yield Screened(number, _upright(tiles, transpose), _upright(clear, transpose), bool(noisy))


def _upright(tiles: Tiles, transpose: Image.Transpose | None) -> Tiles:
    if transpose is None:
        return tiles
    return np.array(Image.fromarray(tiles.view(np.uint8)).transpose(transpose), bool)


def _shrink(frame: av.VideoFrame, scalers: Sequence[VideoReformatter]) -> tuple[Pixels, Pixels]:
    area = Interpolation.AREA
    fine = scalers[0].reformat(frame, FINE, FINE, "yuv420p", interpolation=area, threads=1)
    coarse = scalers[1].reformat(fine, _COARSE, _COARSE, "yuv444p", interpolation=area, threads=1)
    return _pixels(fine.planes[0])[None], np.stack([_pixels(plane) for plane in coarse.planes])


def _pixels(plane: VideoPlane) -> Pixels:
    """Return a view of the plane, without the padding of its rows."""
    rows = np.asarray(plane, np.uint8).reshape(plane.height, plane.line_size)
    return rows[:, : plane.width]


def _light(differences: Levels) -> Levels:
    """Return the median difference of each tile's cell, as far as light can explain it."""
    planes, cells = len(differences), TILES // _LIGHT_TILES
    by_cell = differences.reshape(planes, cells, _LIGHT_TILES, cells, _LIGHT_TILES).swapaxes(2, 3)
    light = _quantile(by_cell.reshape(planes, cells, cells, -1), 0.5).clip(-_MAX_LIGHT, _MAX_LIGHT)
    return light.repeat(_LIGHT_TILES, 2).repeat(_LIGHT_TILES, 1)


def _quantile(values: Levels, share: float) -> Levels:
    return np.sort(values)[..., int(values.shape[-1] * share)]


def _contrast(pixels: Pixels) -> Pixels:
    lowest, highest = _tile_extremes(pixels)
    contrast: Pixels = highest - lowest
    return contrast


def _tile_extremes(planes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each tile's lowest and highest value. NumPy is quick only across whole rows."""

    def extreme(reducer: np.ufunc) -> NDArray[Any]:
        tiles = planes
        for _ in ("rows", "columns"):
            strips = tiles.reshape(len(tiles), TILES, -1, tiles.shape[2])
            tiles = np.ascontiguousarray(reducer.reduce(strips, axis=2).swapaxes(1, 2))
        return tiles

    return extreme(np.minimum), extreme(np.maximum)
