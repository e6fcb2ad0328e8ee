"""Find the samples in which something changed. No I/O.

Each sample is compared with the last one that changed, so slow change adds up until it counts.
Light is taken out first, as long as it is slight and gradual. What remains is judged tile by
tile, in brightness and colour: coarsely for faint objects, and finely for print. Noise is
everywhere and change is somewhere, so the typical tile sets the bar for the others. Every
threshold has a cap: when all of the picture moves, that is not noise. Overlays are left out
of every step.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gateway.media.types import Overlay

Planes = NDArray[np.floating]  # Y, Cb and Cr, each rows x columns, in levels from 0 to 255
T = TypeVar("T", bound=np.generic)

TILE = 16  # pixels
LIGHT_CELL = 128  # pixels: light varies no faster than this across the picture
MAX_DRIFT = 32  # levels of light since the last change
MAX_FLICKER = 8  # levels of light from one sample to the next
GAINS = (0.75, 1.33)  # the least and most by which light may scale a picture
MAX_SHADING = 12  # levels by which a part may drift from the whole
_PLANE_LIMITS = np.array([1, 0.4, 0.4], np.float32).reshape(3, 1, 1)  # colour drifts less
_EDGE = 24  # levels of contrast in a tile
_OVERLAY_CONTRAST = 100  # levels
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


class _Mask:
    """Where the overlays are at each scale. A value that one touches is left out."""

    def __init__(self, size: tuple[int, int], overlays: Sequence[Overlay]) -> None:
        width, height = self.size = (-(-size[0] // TILE) * TILE, -(-size[1] // TILE) * TILE)
        across, down = width / size[0], height / size[1]
        self._boxes = [
            (max(0, left) * across, max(0, top) * down, right * across, bottom * down)
            for left, top, right, bottom in overlays
        ]
        self.visible = self.fill(np.ones((1, height // 8, width // 8), bool), _COARSE, 0)[0]
        tiles = self.visible.reshape(height // TILE, 2, -1, 2)
        self.visible_tiles = tiles.any(axis=(1, 3))
        # Compression spreads an overlay's changes faintly over the tiles that it shares.
        self.least_contrast = ~tiles.all(axis=(1, 3)) * np.float32(_OVERLAY_CONTRAST)

    def fill(self, planes: NDArray[T], scale: _Scale, value: float) -> NDArray[T]:
        """Set the overlays to `value`, in place."""
        for box in self._boxes:
            left, top, right, bottom = (edge / scale.pixels for edge in box)
            planes[:, int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = value
        return planes


class _Pyramid:
    """One picture at each scale, computed when first needed. Overlays are black."""

    def __init__(self, picture: Image.Image, eighth: Image.Image | None, mask: _Mask) -> None:
        self.mask = mask
        self._picture = picture
        self._levels: dict[_Scale, NDArray[np.uint8]] = {}
        self._planes: dict[_Scale, Planes] = {}
        self._contrasts: dict[_Scale, Planes] = {}
        if eighth and picture.size == mask.size:
            planes = np.asarray(eighth).transpose(2, 0, 1).copy()
            self._levels[_COARSE] = mask.fill(planes, _COARSE, 0)

    @cached_property
    def _bands(self) -> tuple[Image.Image, ...]:
        picture = self._picture
        ycbcr = picture if picture.mode == "YCbCr" else picture.convert("YCbCr")
        if ycbcr.size != self.mask.size:
            ycbcr = ycbcr.resize(self.mask.size, Image.Resampling.NEAREST)
        return ycbcr.split()

    def levels(self, scale: _Scale) -> NDArray[np.uint8]:
        if scale not in self._levels:
            # JPEG stores colour at half size.
            bands = self._bands[:1] if scale is _FULL else self._bands
            reduced = np.stack([np.asarray(band.reduce(scale.pixels)) for band in bands])
            self._levels[scale] = self.mask.fill(reduced, scale, 0)
        return self._levels[scale]

    def planes(self, scale: _Scale) -> Planes:
        if scale not in self._planes:
            self._planes[scale] = self.levels(scale).astype(np.float32)
        return self._planes[scale]

    def contrast(self, scale: _Scale) -> Planes:
        if scale not in self._contrasts:
            levels = self.levels(scale)
            highest = _reduce_tiles(levels, scale, np.maximum).astype(np.float32)
            lowest = _reduce_tiles(self.mask.fill(levels.copy(), scale, 255), scale, np.minimum)
            spread = (highest - lowest).clip(0)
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


def find_changes(
    pictures: Iterable[Image.Image],
    overlays: Sequence[Overlay] = (),
    eighths: Iterable[Image.Image | None] | None = None,
) -> Iterator[Change]:
    """Yield the samples that changed outside the overlays, starting with the first.

    It holds three pictures at a time. `eighths` are the same in YCbCr, at an eighth of the size.
    They show most changes, so with them most pictures of a busy video are never loaded.
    """
    reference = previous = None
    # Encoders freeze noise between key frames, so one comparison can understate it.
    known_noise: Noise = {}
    for sample, current in enumerate(_pyramids(pictures, eighths or repeat(None), overlays)):
        if reference is None or previous is None or _lighting_changed(current, reference, previous):
            changed, known_noise = True, {}
        else:
            changed, known_noise = _differs(current, reference, known_noise)
        if changed:
            reference = current
            yield Change(sample, current.levels(_COARSE))
        previous = current


def _pyramids(
    pictures: Iterable[Image.Image],
    eighths: Iterable[Image.Image | None],
    overlays: Sequence[Overlay],
) -> Iterator[_Pyramid]:
    mask = None
    for picture, eighth in zip(pictures, eighths, strict=False):
        mask = mask or _Mask(picture.size, overlays)
        yield _Pyramid(picture, eighth, mask)


def _lighting_changed(current: _Pyramid, reference: _Pyramid, previous: _Pyramid) -> bool:
    """Return True for a cut, a switched light, a large object, or light that drifted far."""
    # When the two are one picture, the lower limit decides.
    for before, levels in {reference: MAX_DRIFT, previous: MAX_FLICKER}.items():
        shift = _cell_medians(current.planes(_COARSE) - before.planes(_COARSE), current.mask)
        if (np.abs(shift) > levels * _PLANE_LIMITS).any():
            return True
    return False


def _differs(current: _Pyramid, reference: _Pyramid, known_noise: Noise) -> tuple[bool, Noise]:
    """Return whether the picture changed, and the noise estimate, which only stills update."""
    lighting = _fit_lighting(current.planes(_COARSE), reference.planes(_COARSE), current.mask)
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
    current.mask.fill(np.abs(residue, out=residue), scale, 0)
    change = _reduce_tiles(residue, scale, np.maximum)
    # An edge in only one of the pictures is the change itself, and excuses nothing.
    contrast = np.minimum(current.contrast(scale), reference.contrast(scale))
    unexplained = (change - scale.shimmer * contrast)[:, current.mask.visible_tiles]
    noise = (_NOISE_PEAK_RATIO * _quantile(unexplained, 0.9)).clip(0, scale.max_noise)
    if known_noise is not None:
        noise = np.maximum(noise, _NOISE_DECAY * known_noise)
    edges = contrast[0] > _EDGE
    at_edges = (change[0][edges] / contrast[0][edges])[None]
    # Among few edges, the changed one would set its own bar.
    shimmer = _quantile(at_edges, 0.9).clip(0, _MAX_SHIMMER) if edges.sum() > 40 else 0
    contrast = np.maximum(contrast, current.mask.least_contrast)
    allowed = scale.floor + noise + (scale.shimmer + shimmer) * contrast
    return float((change / allowed).max()), noise


def _fit_lighting(now: Planes, before: Planes, mask: _Mask) -> _Lighting:
    """Fit a gain to each plane, ignoring outliers, and then an offset to each cell."""
    x, y = (planes[:, ::2, ::2][:, mask.visible[::2, ::2]].copy() for planes in (before, now))
    gain, offset = np.ones((3, 1), np.float32), _quantile(y - x, 0.5).reshape(3, 1)
    for _ in range(2):
        weights = 1 / (1 + (y - gain * x - offset) ** 2 / 4)
        weights /= weights.sum(axis=1, keepdims=True)
        mean_x, mean_y = ((weights * v).sum(axis=1, keepdims=True) for v in (x, y))
        spread, joint = ((weights * (x - mean_x) * v).sum(axis=1, keepdims=True) for v in (x, y))
        gain = ((joint + 1) / (spread + 1)).clip(*GAINS)
        offset = mean_y - gain * mean_x
    gains, offsets = gain.reshape(3, 1, 1), offset.reshape(3, 1, 1)
    shading = _cell_medians(now - gains * before - offsets, mask)
    return _Lighting(gains, offsets + shading.clip(-MAX_SHADING, MAX_SHADING))


def _reduce_tiles(planes: NDArray[T], scale: _Scale, reducer: np.ufunc) -> NDArray[T]:
    """Reduce each tile to one value. Rows and then columns is far quicker than both at once."""
    side = TILE // scale.pixels
    rows = reducer.reduce(planes.reshape(len(planes), -1, side, planes.shape[2]), axis=2)
    tiles: NDArray[T] = rows[:, :, ::side]
    for column in range(1, side):
        tiles = reducer(tiles, rows[:, :, column::side])
    return tiles


def _quantile(planes: Planes, share: float) -> Planes:
    if not planes.size:
        return np.zeros((len(planes), 1, 1), np.float32)
    ordered = np.sort(planes.reshape(len(planes), -1))
    return ordered[:, int(ordered.shape[1] * share)].reshape(-1, 1, 1)


def _cell_medians(coarse: Planes, mask: _Mask) -> Planes:
    """Return each cell's median outside the overlays, or 0 if too little is. Mutates `coarse`."""
    mask.fill(coarse, _COARSE, np.inf)
    down, across = (max(1, round(n * _COARSE.pixels / LIGHT_CELL)) for n in coarse.shape[1:])
    height, width = coarse.shape[1] // down, coarse.shape[2] // across
    cells = coarse[:, : down * height, : across * width].reshape(3, down, height, across, width)
    ordered = np.sort(cells.swapaxes(2, 3).reshape(3, down * across, -1))
    counts = np.isfinite(ordered[0]).sum(axis=1)
    medians = ordered[:, np.arange(down * across), counts // 2]
    return np.where(4 * counts > height * width, medians, 0).reshape(3, down, across)


@lru_cache(maxsize=64)
def _interpolation_weights(length: int, cells: int) -> Planes:
    """Return the weights that interpolate between the cells' centres."""
    positions = (np.arange(length) + 0.5) * cells / length - 0.5
    weights = [np.interp(positions, np.arange(cells), one_cell) for one_cell in np.eye(cells)]
    return np.stack(weights, axis=1, dtype="f4", casting="same_kind")
