"""Sharing a video among cores changes no pixel."""

import threading
from itertools import chain

import numpy as np
import pytest

from gateway.media.video import split
from gateway.media.video.index import Index
from gateway.media.video.pyav_reader import PyavReader
from gateway.media.video.split import Spare, parts_for, together
from gateway.models.omni import Omni
from tests.support import media

GIB, HD, UHD = 2**30, 1920 * 1080, 3840 * 2160


@pytest.mark.parametrize(
    ("count", "group", "step", "pixels", "spare", "parts"),
    [
        (1800, 30, 15, HD, Spare(4, 4 * GIB), 4),
        (1800, 30, 15, HD, Spare(16, 4 * GIB), 6),  # more would mostly read the file again
        (1800, 30, 15, HD, Spare(1, 4 * GIB), 1),
        (1800, 30, 15, UHD, Spare(16, 4 * GIB), 2),
        (1800, 30, 15, HD, Spare(16, GIB // 2), 1),
        (1800, 1800, 15, HD, Spare(16, 4 * GIB), 1),
        (18_000, 60, 60, HD, Spare(16, 4 * GIB), 1),  # key frames alone
        (60, 30, 15, HD, Spare(16, 4 * GIB), 1),
    ],
)
def test_a_video_is_split_only_where_that_pays_and_fits(count, group, step, pixels, spare, parts):
    numbers = range(count)
    index = Index(numbers, numbers, [n - n % group for n in numbers], count, pixels)
    frames = list(numbers[::step])
    found = parts_for(index, frames, spare)
    assert (len(found), list(chain(*found))) == (parts, frames)
    assert {len(part) for part in found} == {len(frames) // parts}


@pytest.mark.parametrize(
    "clip",
    [
        {"options": {"g": "20", "bf": "3"}, "rotation": 90},
        {"options": {"x264-params": "keyint=24:open-gop=1:b-adapt=0:scenecut=0"}},
        {"options": {"x264-params": "keyint=24:intra-refresh=1"}},
        {"options": {"g": "20"}, "container": "mpegts"},
        {"options": {"g": "20", "bf": "2"}, "container": "avi"},
        {"options": {"g": "20"}, "codec": "libx265", "pix_fmt": "yuv420p10le"},
    ],
)
def test_the_pictures_are_the_same_however_many_cores_decode_them(tmp_path, monkeypatch, clip):
    monkeypatch.setattr(split, "_LEAST_PACKETS", 1)
    path, frames = tmp_path / "clip", list(range(0, 100, 7))
    options = tuple(clip["options"].items())
    path.write_bytes(media.video(4, fps=25, **clip | {"options": options}))
    alone, shared = (PyavReader(path, Omni(), Spare(cores, 4 * GIB)) for cores in (1, 3))
    assert len(parts_for(shared.index, frames, Spare(3, 4 * GIB))) == 3
    one, many = (dict(reader.pictures(frames, 0)) for reader in (alone, shared))
    assert sorted(one) == sorted(many) == frames
    assert all(np.array_equal(one[frame], many[frame]) for frame in frames)


def test_parts_run_at_the_same_time():
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(together([(meeting.wait() for _ in "ab") for _ in "abc"])) == [0, 0, 1, 1, 2, 2]


def test_a_part_that_fails_ends_them_all():
    with pytest.raises(ZeroDivisionError):
        list(together([iter(int, 1), (1 // n for n in (1, 0))]))
