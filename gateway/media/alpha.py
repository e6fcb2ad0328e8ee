"""Flatten transparent pictures onto a background against which their content stands out.

A model takes no alpha channel, and on any fixed background lettering of that shade would vanish.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WHITE = 255
# Grey levels, in order of preference. Mid grey shows black and white lettering together.
_BACKGROUNDS = (WHITE, 0, 128, 191, 64)
_CLEAR_CONTRAST = 82  # in grey levels; below it, a pixel is partly hidden
_NEGLIGIBLE = 0.01  # of the outline


def choose_background(pictures: Iterable[Image.Image]) -> int:
    """Return the grey level that hides least of these pictures: white, unless they are light.

    Pass several frames of a video to get one background for all of it.
    """
    outline = sum(map(_outline_histogram, pictures), np.zeros(256))
    levels = np.arange(256)

    def hidden(background: int) -> float:
        closeness = (1 - abs(levels - background) / _CLEAR_CONTRAST).clip(0)
        return float(max(outline @ closeness, _NEGLIGIBLE * outline.sum()))

    return min(_BACKGROUNDS, key=hidden)


def flatten(picture: Image.Image, background: int) -> Image.Image:
    """Return the picture composited on this grey level, in RGB. An opaque mode is left as it is."""
    if not picture.has_transparency_data:
        return picture
    ground = Image.new("RGBA", picture.size, (background, background, background, 255))
    return Image.alpha_composite(ground, picture.convert("RGBA")).convert("RGB")


def _outline_histogram(picture: Image.Image) -> NDArray[np.float64]:
    """Count, by grey level, the visible pixels that touch the background or let it through.

    Only these can merge with it: a white shape with a black border shows well on white.
    """
    if not picture.has_transparency_data:
        return np.zeros(256)
    rgba = picture if picture.mode == "RGBA" else picture.convert("RGBA")
    alpha = np.asarray(rgba.getchannel("A"))
    padded = np.pad(alpha, 1, "edge")
    clearest = alpha.copy()
    for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        np.minimum(clearest, neighbour, out=clearest)
    touching = (alpha > 0) & (clearest < 255)
    weights = alpha[touching].astype(np.uint16) * (255 - clearest[touching])
    grey = np.asarray(rgba.convert("L"))[touching]
    return np.bincount(grey, weights, minlength=256).astype(np.float64)
