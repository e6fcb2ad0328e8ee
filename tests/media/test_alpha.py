"""The background that transparent pictures are flattened onto."""

import pytest
from PIL import Image, ImageDraw

from gateway.media.alpha import WHITE, choose_background, flatten


def bars(*colours, outline=None):
    """A bar of each colour, 40 pixels apart, on transparent black."""
    picture = Image.new("RGBA", (200, 60))
    for index, colour in enumerate(colours):
        box = (10 + 40 * index, 10, 30 + 40 * index, 50)
        ImageDraw.Draw(picture).rectangle(box, colour, outline, 2)
    return picture


@pytest.mark.parametrize(
    "colours",
    [
        ["white"],
        ["yellow"],
        ["#ddd"],
        ["#ffffff60"],
        ["black", "white"],
        ["black", "black", "black", "white"],
        ["black", "grey", "white"],
        ["navy", "white", "red"],
    ],
)
def test_every_colour_stands_out_from_the_background(colours):
    picture = bars(*colours)
    grey = flatten(picture, choose_background([picture])).convert("L")
    levels = [grey.getpixel((20 + 40 * index, 30)) for index in range(len(colours))]
    assert min(abs(level - grey.getpixel((0, 0))) for level in levels) >= 60


@pytest.mark.parametrize(
    "picture",
    [
        bars("black"),
        bars("red", "blue"),
        bars("white", outline="black"),
        bars(),
        bars().convert("L"),
    ],
    ids=["black", "colours", "white with a border", "empty", "opaque"],
)
def test_the_background_is_white_where_white_hides_nothing(picture):
    assert choose_background([picture]) == WHITE


def test_frames_share_a_background_that_suits_them_all():
    assert choose_background([bars(), bars("white"), bars("black")]) == 128
