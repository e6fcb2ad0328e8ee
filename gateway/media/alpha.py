"""Flatten transparent pictures onto a background against which their content stands out.

A model takes no alpha channel, and on any fixed background lettering of that shade would vanish.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WHITE = 255
# Grey levels, in order of preference. Mid grey shows black and white lettering together.
_BACKGROUNDS = (WHITE, 0, 128)
_LAST_RESORTS = (191, 64)  # on these, white or black lettering is dim
_CLEAR_CONTRAST = 82  # in grey levels; below it, a pixel is partly hidden
_LEAST_CONTRAST = 16  # below it, a pixel is lost
_NEGLIGIBLE = 0.01  # of the outline
_FRINGE = 0.03  # of the outline; lossy edges hold this much of any one shade
_CORNER = 0.1  # of the shorter side


def choose_background(pictures: Iterable[Image.Image]) -> int:
    """Return the grey level that hides least of these pictures: white, unless they are light.

    Pass several frames of a video to get one background for all of it.
    """
    outline = sum(map(_outline_histogram, pictures), np.zeros(256))

    def harm(background: int) -> tuple[bool, bool, float]:
        # A chart's few labels must not be lost for the sake of its long, pale grid lines.
        contrasts = abs(np.arange(256) - background)
        loses_some = outline[contrasts < _LEAST_CONTRAST].sum() > _FRINGE * outline.sum()
        hidden = outline @ (1 - contrasts / _CLEAR_CONTRAST).clip(0)
        return loses_some, background in _LAST_RESORTS, max(hidden, _NEGLIGIBLE * outline.sum())

    return min(_BACKGROUNDS + _LAST_RESORTS, key=harm)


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
    if _is_opaque_but_for_corners(alpha):
        return np.zeros(256)
    padded = np.pad(alpha, 1, "edge")
    clearest = alpha.copy()
    for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        np.minimum(clearest, neighbour, out=clearest)
    touching = (alpha > 0) & (clearest < 255)
    weights = alpha[touching].astype(np.uint16) * (255 - clearest[touching])
    grey = np.asarray(rgba.convert("L"))[touching]
    return np.bincount(grey, weights, minlength=256).astype(np.float64)


def _is_opaque_but_for_corners(alpha: NDArray[np.uint8]) -> bool:
    """Return True for a picture such as a window's screenshot, whose outline is no content."""
    corner = max(1, round(_CORNER * min(alpha.shape)))
    return bool((alpha[corner:-corner] == 255).all() and (alpha[:, corner:-corner] == 255).all())
