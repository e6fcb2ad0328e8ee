"""Convert HDR and wide-gamut pictures to sRGB, by the code points of ITU-T H.273.

Cameras record highlights several times brighter than paper white. A plain conversion clips
them, and an overcast sky or a lit screen turns blank, so they are rolled off instead.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Colours = NDArray[np.floating]  # any shape that ends in R, G and B

PQ, HLG = 16, 18
_BT709, BT2020, _DCI_P3, _DISPLAY_P3 = 1, 9, 11, 12
_P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_PRIMARIES = {
    _BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    _DCI_P3: _P3,
    _DISPLAY_P3: _P3,
}
_D65 = (0.3127, 0.329)
_PAPER_WHITE_NITS = 203  # ITU-R BT.2408
_KNEE = 0.6  # of paper white; everything darker is left as it is
_GRID = 65


def needs_conversion(transfer: int, primaries: int) -> bool:
    """Return True for an HDR transfer function, or known primaries other than sRGB's."""
    return transfer in (PQ, HLG) or (primaries in _PRIMARIES and primaries != _BT709)


def to_srgb(picture: Image.Image, transfer: int, primaries: int) -> Image.Image:
    """Return the picture in sRGB. It must be RGB, RGBX or RGBA, with the source's signal."""
    if not needs_conversion(transfer, primaries):
        return picture
    return picture.filter(_lookup_table(transfer, primaries if primaries in _PRIMARIES else BT2020))


@cache
def _lookup_table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    steps = np.linspace(0, 1, _GRID, dtype=np.float32)
    signal = np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], axis=-1)
    to_bt709 = np.linalg.inv(_to_xyz(_BT709)) @ _to_xyz(primaries)
    light = (_linear_light(signal, transfer) @ to_bt709.T).clip(0)
    if transfer in (PQ, HLG):
        # One gain for all three channels. Rolled off apart, a bright orange would turn yellow.
        peak = light.max(axis=-1, keepdims=True).clip(_KNEE)
        over = (peak - _KNEE) / (1 - _KNEE)
        light *= (_KNEE + (1 - _KNEE) * over / (1 + over)) / peak
    light = light.clip(0, 1)
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_GRID, srgb.astype(np.float32))


def _linear_light(signal: Colours, transfer: int) -> Colours:
    """Return linear light, where 1 is paper white, by the curves of ITU-R BT.2100 and sRGB."""
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return np.asarray(share * 10_000 / _PAPER_WHITE_NITS)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        luminance = (scene @ _to_xyz(BT2020)[1])[..., None]
        return np.asarray(scene * luminance**0.2 * 1000 / _PAPER_WHITE_NITS)
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_xyz(primaries: int) -> Colours:
    """Return the matrix from linear RGB with these primaries to CIE XYZ."""
    *colours, white = ((x / y, 1, (1 - x - y) / y) for x, y in (*_PRIMARIES[primaries], _D65))
    columns = np.transpose(colours)
    return np.asarray(columns * np.linalg.solve(columns, white))
