"""Sharing a video among cores changes no pixel."""

import threading
from itertools import chain

import numpy as np
import pytest

from gateway.families.omni import Omni
from gateway.media.types import DecodeBudget
from gateway.media.video import decode
from gateway.media.video.decode import merge_parallel, split_frames
from gateway.media.video.index import PacketIndex, read_index
from gateway.media.video.readers import PyavReader
from tests.support import media

GIB, HD, UHD = 2**30, 1920 * 1080, 3840 * 2160


@pytest.mark.parametrize(
    ("count", "group", "step", "pixels", "budget", "shards"),
    [
        (1800, 30, 15, HD, DecodeBudget(4, 4 * GIB), 4),
        (1800, 30, 15, HD, DecodeBudget(16, 4 * GIB), 6),  # more would mostly read the file again
        (1800, 30, 15, HD, DecodeBudget(1, 4 * GIB), 1),
        (1800, 30, 15, UHD, DecodeBudget(16, 4 * GIB), 2),
        (1800, 30, 15, HD, DecodeBudget(16, GIB // 2), 1),
        (1800, 1800, 15, HD, DecodeBudget(16, 4 * GIB), 1),
        (18_000, 60, 60, HD, DecodeBudget(16, 4 * GIB), 1),  # key frames alone
        (60, 30, 15, HD, DecodeBudget(16, 4 * GIB), 1),
    ],
)
def test_a_video_is_split_only_where_that_pays_and_fits(count, group, step, pixels, budget, shards):
    numbers = range(count)
    index = PacketIndex(numbers, numbers, [n - n % group for n in numbers], count, pixels)
    frames = list(numbers[::step])
    found = split_frames(index, frames, budget)
    assert len(found) == shards
    assert list(chain(*found)) == frames
    assert {len(shard) for shard in found} == {len(frames) // shards}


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
    monkeypatch.setattr(decode, "_MIN_PACKETS", 1)
    path, frames = tmp_path / "clip", list(range(0, 100, 7))
    options = tuple(clip["options"].items())
    path.write_bytes(media.video(4, fps=25, **clip | {"options": options}))
    index = read_index(path)
    alone, shared = (PyavReader(path, index, Omni(), DecodeBudget(n, 4 * GIB)) for n in (1, 3))
    assert len(split_frames(shared.index, frames, DecodeBudget(3, 4 * GIB))) == 3
    one, many = (dict(reader.pictures(frames, 0)) for reader in (alone, shared))
    assert sorted(one) == sorted(many) == frames
    assert all(np.array_equal(one[frame], many[frame]) for frame in frames)


def test_shards_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=60)
    shards = [(barrier.wait() for _ in "ab") for _ in "abc"]
    assert sorted(merge_parallel(shards)) == [0, 0, 1, 1, 2, 2]


def test_a_shard_that_fails_ends_them_all():
    with pytest.raises(ZeroDivisionError):
        list(merge_parallel([iter(int, 1), (1 // n for n in (1, 0))]))
