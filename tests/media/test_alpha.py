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
    flat = flatten(picture, background := choose_background([picture]))
    shown = [flat.getpixel((20 + 40 * index, 30)) for index in range(len(colours))]
    assert min(max(abs(level - background) for level in colour) for colour in shown) >= 60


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


@pytest.mark.parametrize("grid", ["#ccc", "#e1e1e1", "#eee", "white"])
def test_a_charts_labels_are_not_lost_for_its_pale_grid(grid):
    chart = Image.new("RGBA", (800, 500))
    draw = ImageDraw.Draw(chart)
    for y in range(50, 450, 50):
        draw.line((60, y, 760, y), grid)
        draw.text((20, y), str(y), "black")
    draw.line((60, 400, 400, 100, 760, 300), "#1f77b4", 3)
    assert choose_background([chart]) >= 128


def test_a_light_screenshot_with_rounded_corners_stays_on_white():
    screenshot = Image.new("RGBA", (400, 300))
    ImageDraw.Draw(screenshot).rounded_rectangle((0, 0, 399, 299), 16, "#fafafa")
    assert choose_background([screenshot]) == WHITE
