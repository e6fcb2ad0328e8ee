"""What always changes, such as a clock, is ignored, and everything else still counts."""

import io
import math
import random
from functools import cache

import numpy as np
import pytest
from PIL import Image

from gateway.core.request import SequenceClock
from gateway.families.omni import Omni
from gateway.media.files import hash_file
from gateway.media.types import DecodeBudget, Overlay, SamplingSpec
from gateway.media.video.analyse import analyse_sequence, analyse_video
from gateway.media.video.change import find_changes
from gateway.media.video.index import read_index
from gateway.media.video.overlays import learn_overlays
from gateway.media.video.readers import PyavReader
from tests.support import footage, scenes
from tests.support.media import part
from tests.support.scenes import blinking, caption, clock, layered, shape

PARCEL = shape((420, 250, 436, 266), "magenta", lambda time: 6 <= time < 8)
WORDS = ["storms", "close", "northern", "roads", "while", "markets", "rally", "on", "Monday"]
CURSOR = (131, 100, 132, 118)


def words(seed, count):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def ticker(pen, time):
    pen.rectangle((0, 330, 640, 360), "navy")
    caption(lambda _: words(0, 30), (-round(45 * time), 334))(pen, time)


def subtitles(hold_s, count=5, prefix=""):
    return caption(lambda time: prefix + words(time // hold_s, count), (320, 300), "ma")


def ball(across, down):
    def box(time):
        x, y = 400 + across(time), 280 + down(time)
        return x, y, x + 10, y + 10

    return shape(box, "black")


@pytest.fixture
def analyse(tmp_path):
    def run(video, fps=2, budget=DecodeBudget(), overview=False, **options):  # noqa: B008
        (path := tmp_path / "video").write_bytes(video)
        spec = SamplingSpec(Omni(), fps, **{"prune": True} | options)
        reader = PyavReader(path, read_index(path), spec.family, budget)
        return analyse_video(reader, spec, 3600, tmp_path / "out", overview=overview)

    return run


def filmed(*layers, seconds=16, fps=4, paper=None):
    return scenes.encode(layered(*layers, paper=paper), seconds, fps=fps)


@cache
def clock_minute():
    visitor = shape((100, 120, 150, 300), "navy", lambda time: 41 <= time < 44)
    return filmed(clock(), PARCEL, visitor, seconds=60, fps=2)


def change_times(info):
    return sorted(info.times_ms[group[0]] / 1000 for group in info.groups)


def test_a_minute_with_a_clock_costs_only_its_events_and_says_so(send):
    (seen,), notes = send(part("video", clock_minute()))
    assert {6, 8, 41, 44} <= set(seen.times)
    assert len(seen.times) <= 20
    assert "what always changes at the top left of the picture" in notes
    assert "prune: false" in notes


def test_nothing_is_ignored_without_pruning(analyse):
    info = analyse(clock_minute(), fps=0.2, prune=False)
    assert (info.overlays, info.notes) == ((), ())


OVERLAYS = {
    "tenths of a second": [clock((628, 352), "rd", tenths=True)],
    "a ticker and a clock": [ticker, clock()],
    "a recording light": [blinking((600, 20, 612, 32), "red", 2)],
    "a cursor": [blinking(CURSOR, "black", 1)],
}


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_costs_no_frames(analyse, name):
    times = change_times(analyse(filmed(*OVERLAYS[name], PARCEL)))
    assert {0, 6, 8, 15} <= set(times)
    assert len(times) <= 5  # the encoder may disturb the picture once


def test_a_digit_beside_a_cursor_counts(analyse):
    total = caption(lambda time: "Total 41" if time < 11 else "Total 47", (128, 99), "ra")
    info = analyse(filmed(total, blinking(CURSOR, "black", 1), paper="white"))
    assert change_times(info) == [0, 11, 15]


@pytest.mark.parametrize("at", [(200, 300), (196, 8)], ids=["below", "on its line"])
def test_subtitles_count_beside_a_clock(analyse, at):
    info = analyse(filmed(caption(lambda time: words(time // 2, 5), at), clock()))
    assert set(range(0, 16, 2)) <= set(change_times(info))
    assert len(info.overlays) == 1


def test_something_that_crosses_a_clock_counts_and_does_not_widen_it(analyse):
    def box(time):
        return 40 * (time - 6), 0, 40 * (time - 6) + 50, 90

    info = analyse(filmed(shape(box, "navy", lambda time: 6 <= time < 11), clock()))
    assert change_times(info) == [0, 6, 7, 8, 9, 10, 11, 15]
    assert [overlay.left > 80 for overlay in info.overlays] == [True]


SUBJECTS = {
    "subtitles that change each second": subtitles(1),
    "subtitles of which one word changes": subtitles(1, 1, "The next word is "),
    "captions of one word at a time": subtitles(0.5, 1),
    "a counter": caption(lambda time: f"Count: {int(time / 1.5)}", (12, 8)),
    "typing": caption(lambda time: words(0, 9)[: int(8 + 2 * time)] + "|", (12, 8)),
    "a progress bar": shape(lambda time: (20, 340, 20 + 9 * time, 350), "lime"),
    "a pendulum": ball(lambda time: 14 * math.sin(math.pi * time), lambda time: 0),
    "a wide swing": ball(lambda time: 90 * (-1) ** int(2 * time), lambda time: 0),
    "a bouncing ball": ball(lambda time: 0, lambda time: 20 * abs(math.sin(3 * time))),
    "a mouth": shape(
        lambda time: (400, 280, 416, 281 + random.Random(time).randrange(9)), "maroon"
    ),
    "a light that stops blinking": shape(
        (600, 20, 612, 32), "red", lambda time: time % 1 < 0.5 and not 5 < time < 10
    ),
}


@pytest.mark.parametrize("name", SUBJECTS)
def test_what_may_be_the_subject_is_no_overlay(analyse, name):
    assert analyse(filmed(SUBJECTS[name])).overlays == ()


def test_a_short_clip_has_no_overlays(analyse):
    assert analyse(clock_minute(), end_s=10).overlays == ()


@pytest.mark.parametrize("options", [{"max_frames": 9}, {"fps": 0.1, "exact": True}])
def test_sparse_samples_give_an_overlay_that_covers_every_digit(analyse, options):
    info = analyse(clock_minute(), **options)
    draw = layered(clock())
    seconds = (Image.fromarray(draw(time)).resize(info.size) for time in range(0, 60, 3))
    assert len(list(find_changes(seconds, info.overlays))) == 1


def test_sparse_samples_of_subtitles_are_not_taken_for_a_ticker(analyse):
    assert analyse(filmed(subtitles(2), seconds=30, fps=2), fps=0.25).overlays == ()


def test_a_cursor_that_sparse_samples_miss_is_learnt_for_a_dense_scan(analyse):
    video = filmed(blinking(CURSOR, "black", 1), seconds=32, fps=2, paper="white")
    assert len(analyse(video, max_frames=8, exact=True, overview=True).overlays) == 1


def test_the_overlays_are_the_same_on_any_number_of_cores(analyse):
    many = analyse(clock_minute(), fps=0.3, budget=DecodeBudget(4, 2**32))
    assert many.overlays == analyse(clock_minute(), fps=0.3).overlays != ()


@pytest.mark.parametrize("fps", [2, 1, 1 / 3])
def test_a_clock_is_learnt_from_a_clients_own_frames(tmp_path, fps):
    draw, jpegs = layered(clock()), []
    for frame in range(32):
        Image.fromarray(draw(frame / fps)).save(out := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(out.getvalue())
    (tmp_path / "frames").write_bytes(b"".join(jpegs))
    source = hash_file(tmp_path / "frames", tuple(map(len, jpegs)))
    spec = SamplingSpec(Omni(), 2, prune=True)
    info = analyse_sequence(source, SequenceClock(fps), spec, 10**7, tmp_path / "out")
    assert sorted(info.groups) == [(0, 1), (30, 31)]


@pytest.mark.parametrize("speed", [0, 40], ids=["still", "busy"])
def test_footage_with_no_overlay_is_not_decoded_again(speed):
    draw, bursts = layered(PARCEL), iter(["unread"])

    def read(samples):
        return (Image.fromarray(np.roll(draw(at / 2), speed * at, axis=1)) for at in samples)

    assert learn_overlays(range(0, 60_000, 500), read, bursts) == ()
    assert list(bursts) == ["unread"]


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


def test_a_clock_is_learnt_where_the_encoder_disturbs_its_other_print(analyse, tmp_path):
    camera = footage.Camera((1280, 720), key_every_s=1, constant_rate=True, clock=True)
    footage.record(path := tmp_path / "camera.mp4", minutes=10, events=0, seed=6, camera=camera)
    assert len(analyse(path.read_bytes(), max_frames=32, overview=True).overlays) == 1
