"""Scale images of over 8 bits a sample to 8 bits, by the range that their values use.

Sensors store 10, 12 or 14 bits in a 16-bit sample and seldom say so. At face value such a picture
is almost black. Integers of 32 bits and floats have no fixed white at all.
"""

import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

Samples = NDArray[np.float32] | NDArray[np.uint16]

_FULL = 65_535
_WHITES = (1, *(2**bits - 1 for bits in range(8, 15)), _FULL)
_PARTIAL = _WHITES[-2]  # the largest value of a sensor that does not fill 16 bits
_STUCK_PIXELS = 0.001  # of the picture
_DEEP_COLOUR = re.compile(r"((?:RGB[AX]?|LA);16)([BLN])")


class Levels(NamedTuple):
    """The sample values that become black and white."""

    black: float
    white: float

    @property
    def is_usual(self) -> bool:
        return self in ((0, 1), (0, 255), (0, _FULL))


def deep_samples(image: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> Samples | None:
    """Return the samples of a decoded image, or None if Pillow's own 8 bits will do.

    Of 16-bit colour Pillow keeps the high bytes. `reopen` gives the image again, not yet decoded,
    so that the low bytes can be read too.
    """
    if image.mode.startswith("I;16"):
        return np.asarray(image, np.uint16)
    if _is_deep_grey(image):
        return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    high = np.asarray(image)
    if np.count_nonzero(high[..., :3] > _PARTIAL >> 8) > _STUCK_PIXELS * high.size:
        return None
    with reopen() as again:
        if again.tile[0].args == "LA;16B":  # Pillow has no other byte order for grey with alpha
            again.tile = [again.tile[0]._replace(args="RGBA")]
            return np.asarray(again).view(">u2")[..., [0, 0, 0, 1]].astype(np.uint16)
        again.tile = [tile._replace(args=_other_byte(tile.args)) for tile in again.tile]
        return np.asarray(high.astype(np.uint16) << 8 | np.asarray(again), np.uint16)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep(image: Image.Image) -> bool:
    """Return True for over 8 bits a sample. For colour, that shows only until it is decoded."""
    tiles = getattr(image, "tile", ())
    return _is_deep_grey(image) or any(_DEEP_COLOUR.search(str(tile.args)) for tile in tiles[:1])


def choose_levels(samples: Samples) -> Levels:
    """Return the smallest usual range that holds the samples, or their own if it is far less."""
    values = samples[..., :3] if samples.ndim == 3 else samples
    low, peak = float(values.min()), float(values.max())
    if peak == _FULL and np.count_nonzero(values == peak) < _STUCK_PIXELS * values.size:
        rest = float(values.max(where=values < peak, initial=values.min()))
        peak = rest if low < rest <= _PARTIAL else peak
    if low < 0:
        # One value far below the others marks missing data. Many negative values are a signal.
        second = float(values.min(where=values > low, initial=values.max()))
        if second < min(-0.05 * peak, peak):
            return Levels(second, peak)
        if low < peak <= 0:
            return Levels(low, peak)
        low = 0
    white = next((white for white in _WHITES if peak <= white * 1.001), peak)
    # A picture that fills its 16 bits is seldom a measurement, and may be dull on purpose.
    narrow = white / (16 if white == _FULL else 4)
    return Levels(low, peak) if 0 < peak - low < narrow else Levels(0, white)


def to_eight_bit(samples: Samples, transparent: object = None) -> Image.Image:
    """Return the samples as an 8-bit image. `transparent` is a PNG's colour key."""
    black, white = choose_levels(samples)
    scaled = samples.astype(np.float32)  # the only copy: the rest is done in place
    scaled.clip(black, white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    picture = Image.fromarray(np.rint(scaled, out=scaled).astype(np.uint8))
    if picture.mode == "RGBA":
        alpha = samples[..., 3]
        opaque = next(level for level in _WHITES[1:] if alpha.max() <= level)
        picture.putalpha(Image.fromarray(np.rint(alpha * (255 / opaque)).astype(np.uint8)))
    elif transparent is not None:
        picture.putalpha(Image.fromarray(np.atleast_3d(samples != transparent).any(axis=2)))
    return picture


def _other_byte(args: object) -> str | tuple[object, ...]:
    """Return a decoder's arguments with the byte order of its raw mode reversed."""
    if isinstance(args, tuple):
        return (_other_byte(args[0]), *args[1:])
    big = ("B", "N") if sys.byteorder == "big" else ("B",)
    return _DEEP_COLOUR.sub(lambda mode: mode[1] + ("L" if mode[2] in big else "B"), str(args))
