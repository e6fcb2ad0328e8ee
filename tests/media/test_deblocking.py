"""Only frames that pruning would keep anyway skip deblocking, and they stay near the exact ones."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.cost.figures import psnr
from gateway.core.media import Size
from gateway.families.omni import Omni
from gateway.media.types import DecodeBudget
from gateway.media.video import deblocking, decode
from gateway.media.video.index import PacketIndex, read_index
from gateway.media.video.readers import PyavReader
from tests.support.media import part, user
from tests.support.stand_in import StandIn

SIZE, FPS, STEP = (448, 256), 30, 10
FLOOR_DB = 35


class Small(Omni):
    """A family that shrinks `SIZE` as much as Omni shrinks 1080p."""

    def frame_size(self, source):
        return Size(160, 90)


@cache
def scene(size, text):
    """Return a picture twice as wide as `size`, with detail at every scale."""
    rng, whole = np.random.default_rng(0), (2 * size[0], size[1])
    layers = (rng.integers(0, 256, (size[1] // n, size[0] // n, 3), np.uint8) for n in (48, 8, 2))
    coarse, middle, fine = (Image.fromarray(layer).resize(whole) for layer in layers)
    picture = Image.blend(coarse, Image.blend(middle, fine, 0.4), 0.3)
    for top in range(0, size[1], 14) if text else ():
        ImageDraw.Draw(picture).text((0, top), f"Stock of item {top}: {top**2} left. " * 8, "white")
    return picture


@cache
def clip(
    settings,
    *,
    count=61,
    moves=range(999),
    speed=2,
    noise=0,
    text=False,
    size=SIZE,
    codec="libx264",
):
    """Return a video of a camera that pans during `moves`."""
    rng, out, left = np.random.default_rng(0), io.BytesIO(), 0.0
    with av.open(out, "w", "mp4") as file:
        options = {f"{codec[3:]}-params": f"scenecut=0:{settings}", "preset": "veryfast"}
        stream = file.add_stream(codec, FPS, options)
        (stream.width, stream.height), stream.codec_context.thread_count = size, 1
        for number in range(count):
            # It zooms too, or the encoder would only copy blocks.
            left += speed * size[0] / 190 * (number in moves)
            box = left, 0, left + size[0] - left / 3, size[1] - left / 3 * size[1] / size[0]
            picture = scene(size, text).resize(size, Image.Resampling.BILINEAR, box)
            planes = av.VideoFrame.from_image(picture).to_ndarray(format="yuv420p")
            if noise:
                planes = (planes + rng.normal(0, noise, planes.shape)).clip(0, 255).astype("u1")
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(deblocking, "_MIN_SHARE_OF_KEY", 0)  # so that every clip is tried

    def read(data, *, skip=True, cores=1, start=0, family=Small):
        (path := tmp_path / "clip.mp4").write_bytes(data)
        index, budget = read_index(path), DecodeBudget(cores, 2**32)
        reader = PyavReader(path, index, family(), budget, skip_deblocking=skip)
        return dict(reader.pictures(list(range(start, len(index.packets), STEP)), 0))

    return read


def errors_db(read, data, **how):
    """Return the PSNR of each frame that differs from the exact one."""
    quick, exact = read(data, **how), read(data, skip=False, **how)
    assert sorted(quick) == sorted(exact)
    each = {frame: psnr(np.asarray(quick[frame]), np.asarray(exact[frame])) for frame in exact}
    return {frame: db for frame, db in each.items() if db < np.inf}


MOVING = {
    "a phone's": ("keyint=30:bframes=0:qp=20", {}),
    "a long GOP": ("keyint=99:bframes=3:qp=24", {}),
    "few bits": ("keyint=15:bframes=0:qp=36", {}),
    "noise": ("keyint=30:bframes=0:qp=28", {"noise": 5}),
    "text": ("keyint=30:bframes=0:qp=28", {"text": True}),
}


@pytest.mark.parametrize("name", MOVING)
def test_a_moving_picture_is_not_deblocked_and_stays_above_the_floor(read, name):
    settings, content = MOVING[name]
    errors = errors_db(read, clip(settings, **content))
    assert len(errors) >= 4
    assert min(errors.values()) >= FLOOR_DB


def test_a_long_gop_with_few_bits_is_deblocked_since_it_would_fall_below_the_floor(
    read, monkeypatch
):
    data = clip("keyint=99:bframes=0:qp=40")
    assert not errors_db(read, data)
    monkeypatch.setattr(deblocking, "_MAX_DRIFT", np.inf)
    assert min(errors_db(read, data).values()) < FLOOR_DB


def test_a_still_picture_is_deblocked_however_noisy(read, monkeypatch):
    data = clip("keyint=30:bframes=0:qp=28", moves=range(0), noise=8)
    assert not errors_db(read, data)
    monkeypatch.setattr(deblocking, "_MOVED_SHARE", -1)
    assert errors_db(read, data)


def test_the_last_frame_of_a_movement_is_deblocked(read):
    assert sorted(errors_db(read, clip("keyint=99:bframes=0:qp=20", moves=range(31)))) == [10, 20]


@pytest.mark.parametrize(
    ("settings", "codec", "family"),
    [
        ("keyint=30:bframes=0:qp=20", "libx264", Omni),
        ("keyint=32:bframes=3:b-adapt=0:open-gop=1:qp=20", "libx264", Small),
        ("keyint=30:bframes=0:qp=20:interlaced=1", "libx264", Small),
        ("keyint=30:bframes=0:qp=20:log-level=none", "libx265", Small),
    ],
    ids=["little scaling", "open GOPs", "interlacing", "HEVC"],
)
def test_other_videos_are_deblocked(read, settings, codec, family):
    assert not errors_db(read, clip(settings, codec=codec), family=family)


def test_the_pictures_are_the_same_however_many_cores_decode_them(read, monkeypatch):
    monkeypatch.setattr(decode, "_MIN_PACKETS", 1)
    monkeypatch.setattr(deblocking, "SECTION_PACKETS", 60)
    data = clip("keyint=20:bframes=0:qp=20", count=120, moves=(*range(15), *range(31, 120)))
    assert sorted(errors_db(read, data)) == [70, 90, 110]
    assert read(data, cores=4) == read(data)


def test_a_section_after_one_that_was_given_up_has_the_right_frames(read, monkeypatch):
    monkeypatch.setattr(deblocking, "SECTION_PACKETS", 60)
    errors = errors_db(read, clip("keyint=60:bframes=0:qp=20", count=120, moves=range(60, 120)))
    assert sorted(errors) == [70, 80, 90, 100, 110]
    assert min(errors.values()) >= FLOOR_DB


def test_the_earliest_frame_comes_first_even_if_only_later_ones_skip_deblocking(read, monkeypatch):
    monkeypatch.setattr(deblocking, "SECTION_PACKETS", 30)
    data = clip("keyint=30:bframes=0:qp=20", moves=range(30, 99))
    assert 45 in errors_db(read, data, start=5)
    assert next(iter(read(data, start=5))) == 5


@pytest.mark.parametrize(
    ("packet_bytes", "still"),
    [([9000, 700, 90, 800], True), ([9000, 90, 5000, 90], False), ([9000], False)],
)
def test_small_packets_after_a_key_frame_show_a_still_picture(packet_bytes, still):
    assert deblocking.looks_still(packet_bytes) is still


def test_gops_that_are_shown_out_of_turn_are_not_tried():
    def sections(packets):
        index = PacketIndex(range(20), packets, [n - n % 10 for n in packets], 20, pixels=1)
        return deblocking.sections(index, [9, 19], least_pixels=1)

    assert sections(range(20)) == [{range(10): {9: 9}, range(10, 20): {19: 19}}]
    assert sections([*range(10, 20), *range(10)]) == []


def test_it_is_skipped_by_default_and_either_setting_turns_that_off(start):
    data = clip("keyint=99:bframes=0:qp=20", count=6, noise=3, size=(1920, 1080), speed=6)

    def sent(**settings):
        backend = StandIn()
        start(backend, media={"video": {"fps": 7.5} | settings}).chat(user(part("video", data)))
        return np.asarray(backend.seen[0].pictures[1])

    deblocked = sent(skip_deblocking=False)
    assert FLOOR_DB < psnr(sent(), deblocked) < np.inf
    assert np.array_equal(sent(sampling="exact"), deblocked)
