"""Find the samples in which something changed. No I/O.

Each sample is compared with the last one that changed, so slow change adds up until it counts.
Light is taken out first, as long as it is slight and gradual. What remains is judged tile by
tile, in brightness and colour: coarsely for faint objects, and finely for print. Noise is
everywhere and change is somewhere, so the typical tile sets the bar for the others. Every
threshold has a cap: when all of the picture moves, that is not noise.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Planes = NDArray[np.floating]  # Y, Cb and Cr, each rows x columns, in levels from 0 to 255

TILE = 16  # pixels
LIGHT_CELL = 128  # pixels: light varies no faster than this across the picture
MAX_DRIFT = 32  # levels of light since the last change
MAX_FLICKER = 8  # levels of light from one sample to the next
GAINS = (0.75, 1.33)  # the least and most by which light may scale a picture
MAX_SHADING = 12  # levels by which a part may drift from the whole
_PLANE_LIMITS = np.array([1, 0.4, 0.4], np.float32).reshape(3, 1, 1)  # colour drifts less
_EDGE = 24  # levels of contrast in a tile
_MAX_SHIMMER = 0.1  # of a tile's contrast, when compression has disturbed every edge
_NOISE_PEAK_RATIO = 2  # the worst tile of pure noise, over the 90th percentile
_NOISE_DECAY = 0.98  # of the noise, from one sample to the next
_BORDERLINE = 0.5  # of the threshold
_MAX_PIXEL_NOISE = 6  # levels of noise, above which single pixels say nothing


class _Scale(NamedTuple):
    """A resolution at which pictures are compared, with its thresholds."""

    pixels: int  # averaged into one value, on each side
    floor: float  # levels that never count
    shimmer: float  # the share of a tile's contrast that compression adds or takes anywhere
    max_noise: float  # levels


_COARSE, _FINE, _FULL = _Scale(8, 4, 0.06, 6), _Scale(2, 3.5, 0.1, 24), _Scale(1, 8, 0.14, 48)


class Change(NamedTuple):
    """A sample that differs from the previous change, with a thumbnail for ranking it."""

    sample: int
    thumbnail: NDArray[np.uint8]


class _Pyramid:
    """One picture at each scale, computed when first needed."""

    def __init__(self, picture: Image.Image) -> None:
        width, height = (-(-side // TILE) * TILE for side in picture.size)
        ycbcr = picture if picture.mode == "YCbCr" else picture.convert("YCbCr")
        self._bands = ycbcr.resize((width, height), Image.Resampling.NEAREST).split()
        self._planes: dict[_Scale, Planes] = {}
        self._contrasts: dict[_Scale, Planes] = {}

    def planes(self, scale: _Scale) -> Planes:
        if scale not in self._planes:
            # JPEG stores colour at half size.
            bands = self._bands[:1] if scale is _FULL else self._bands
            reduced = [np.asarray(band.reduce(scale.pixels)) for band in bands]
            self._planes[scale] = np.stack(reduced, dtype="f4")
        return self._planes[scale]

    def contrast(self, scale: _Scale) -> Planes:
        if scale not in self._contrasts:
            planes = self.planes(scale)
            highest = _reduce_tiles(planes, scale, np.maximum)
            spread = highest - _reduce_tiles(planes, scale, np.minimum)
            # Colour bleeds at edges in brightness too.
            self._contrasts[scale] = np.maximum(spread, spread[0] / 2)
        return self._contrasts[scale]


class _Lighting(NamedTuple):
    """A change of lighting between two pictures."""

    gain: Planes
    offsets: Planes  # one for each cell

    def apply(self, planes: Planes) -> Planes:
        count, height, width = planes.shape
        lit = planes * self.gain[:count]
        for plane, cells in zip(lit, self.offsets, strict=False):
            down = _interpolation_weights(height, cells.shape[0])
            across = _interpolation_weights(width, cells.shape[1])
            plane += down @ cells @ across.T
        return lit.clip(0, 255, out=lit)


Noise = dict[_Scale, Planes]  # the level of each plane


def find_changes(pictures: Iterable[Image.Image]) -> Iterator[Change]:
    """Yield the samples that changed, starting with the first. Holds three pictures at a time."""
    reference = previous = None
    # Encoders freeze noise between key frames, so one comparison can understate it.
    known_noise: Noise = {}
    for sample, current in enumerate(map(_Pyramid, pictures)):
        if reference is None or previous is None or _lighting_changed(current, reference, previous):
            changed, known_noise = True, {}
        else:
            changed, known_noise = _differs(current, reference, known_noise)
        if changed:
            reference = current
            yield Change(sample, current.planes(_COARSE).astype(np.uint8))
        previous = current


def _lighting_changed(current: _Pyramid, reference: _Pyramid, previous: _Pyramid) -> bool:
    """Return True for a cut, a switched light, a large object, or light that drifted far."""
    now = current.planes(_COARSE)
    return any(
        (np.abs(_cell_medians(now - before.planes(_COARSE))) > levels * _PLANE_LIMITS).any()
        for before, levels in ((previous, MAX_FLICKER), (reference, MAX_DRIFT))
    )


def _differs(current: _Pyramid, reference: _Pyramid, known_noise: Noise) -> tuple[bool, Noise]:
    """Return whether the picture changed, and the noise estimate, which only stills update."""
    lighting = _fit_lighting(current.planes(_COARSE), reference.planes(_COARSE))
    noise = dict(known_noise)
    for scale in (_COARSE, _FINE, _FULL):
        ratio, noise[scale] = _change_ratio(
            current, reference, lighting, scale, known_noise.get(scale)
        )
        if ratio > 1:
            return True, known_noise
        # One stroke of a small digit is clear only at full size, which costs the most.
        if scale is _FINE and (ratio < _BORDERLINE or noise[scale][0] > _MAX_PIXEL_NOISE):
            break
    return False, noise


def _change_ratio(
    current: _Pyramid,
    reference: _Pyramid,
    lighting: _Lighting,
    scale: _Scale,
    known_noise: Planes | None,
) -> tuple[float, Planes]:
    """Return the largest change in any tile as a share of its threshold, and the noise."""
    residue = lighting.apply(reference.planes(scale))
    residue -= current.planes(scale)
    change = _reduce_tiles(np.abs(residue, out=residue), scale, np.maximum)
    # An edge in only one of the pictures is the change itself, and excuses nothing.
    contrast = np.minimum(current.contrast(scale), reference.contrast(scale))
    noise = (_NOISE_PEAK_RATIO * _quantile(change - scale.shimmer * contrast, 0.9)).clip(
        0, scale.max_noise
    )
    if known_noise is not None:
        noise = np.maximum(noise, _NOISE_DECAY * known_noise)
    edges = contrast[0] > _EDGE
    at_edges = (change[0][edges] / contrast[0][edges])[None]
    # Among few edges, the changed one would set its own bar.
    shimmer = _quantile(at_edges, 0.9).clip(0, _MAX_SHIMMER) if edges.sum() > 40 else 0
    allowed = scale.floor + noise + (scale.shimmer + shimmer) * contrast
    return float((change / allowed).max()), noise


def _fit_lighting(now: Planes, before: Planes) -> _Lighting:
    """Fit a gain to each plane, ignoring outliers, and then an offset to each cell."""
    x, y = (planes[:, ::2, ::2].reshape(3, -1) for planes in (before, now))
    gain, offset = np.ones((3, 1), np.float32), _quantile(y - x, 0.5).reshape(3, 1)
    for _ in range(2):
        weights = 1 / (1 + (y - gain * x - offset) ** 2 / 4)
        weights /= weights.sum(axis=1, keepdims=True)
        mean_x, mean_y = ((weights * v).sum(axis=1, keepdims=True) for v in (x, y))
        spread, joint = ((weights * (x - mean_x) * v).sum(axis=1, keepdims=True) for v in (x, y))
        gain = ((joint + 1) / (spread + 1)).clip(*GAINS)
        offset = mean_y - gain * mean_x
    gains, offsets = gain.reshape(3, 1, 1), offset.reshape(3, 1, 1)
    shading = _cell_medians(now - gains * before - offsets).clip(-MAX_SHADING, MAX_SHADING)
    return _Lighting(gains, offsets + shading)


def _reduce_tiles(planes: Planes, scale: _Scale, reducer: np.ufunc) -> Planes:
    """Reduce each tile to one value. Rows and then columns is far quicker than both at once."""
    side = TILE // scale.pixels
    rows = reducer.reduce(planes.reshape(len(planes), -1, side, planes.shape[2]), axis=2)
    tiles: Planes = rows[:, :, ::side]
    for column in range(1, side):
        tiles = reducer(tiles, rows[:, :, column::side])
    return tiles


def _quantile(planes: Planes, share: float) -> Planes:
    ordered = np.sort(planes.reshape(len(planes), -1))
    return ordered[:, int(ordered.shape[1] * share)].reshape(-1, 1, 1)


def _cell_medians(coarse: Planes) -> Planes:
    down, across = (max(1, round(n * _COARSE.pixels / LIGHT_CELL)) for n in coarse.shape[1:])
    height, width = coarse.shape[1] // down, coarse.shape[2] // across
    cells = coarse[:, : down * height, : across * width].reshape(3, down, height, across, width)
    return _quantile(cells.swapaxes(2, 3).reshape(-1, height, width), 0.5).reshape(3, down, across)


@lru_cache(maxsize=64)
def _interpolation_weights(length: int, cells: int) -> Planes:
    """Return the weights that interpolate between the cells' centres."""
    positions = (np.arange(length) + 0.5) * cells / length - 0.5
    weights = [np.interp(positions, np.arange(cells), one_cell) for one_cell in np.eye(cells)]
    return np.stack(weights, axis=1, dtype="f4", casting="same_kind")
