"""What always changes, such as a clock, is ignored, and everything else still counts."""

import numpy as np
import pytest
from PIL import Image

from gateway.media.types import Overlay
from gateway.media.video.change import find_changes
from tests.support import scenes


def flickering(box, count=8, size=(640, 360)):
    """Yield a room in drifting light, with noise in `box` and a faint visitor in sample 5."""
    random = np.random.default_rng(3)
    for sample in range(count):
        pixels = scenes.room() * (1 + sample / 100)
        if sample == 5:
            pixels[250:276, 420:436] -= 16
        picture = Image.fromarray(pixels.astype(np.uint8)).resize(size)
        shape = (box.bottom - box.top, box.right - box.left, 3)
        picture.paste(Image.fromarray(random.integers(0, 256, shape, np.uint8)), box[:2])
        yield picture


@pytest.mark.parametrize(
    "box", [Overlay(21, 13, 150, 37), Overlay(0, 290, 640, 360), Overlay(0, 0, 417, 360)]
)
def test_no_change_in_an_overlay_counts_or_hides_another(box):
    assert [change.sample for change in find_changes(flickering(box), [box])] == [0, 5, 6]


def test_a_thumbnail_does_not_show_an_overlay():
    box = Overlay(21, 13, 150, 37)
    plain = Image.fromarray(scenes.room().astype(np.uint8))
    (one,), (other,) = (find_changes([p], [box]) for p in (plain, next(flickering(box))))
    assert (one.thumbnail == other.thumbnail).all()


def test_nothing_changes_under_an_overlay_that_covers_the_frame():
    box = Overlay(0, 0, 640, 360)
    assert [change.sample for change in find_changes(flickering(box), [box])] == [0]
