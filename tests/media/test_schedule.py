"""A dense scan's samples and segments, and the seeks that start each segment."""

import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.families.omni import Omni
from gateway.media.types import SamplingSpec
from gateway.media.video import decode, schedule
from gateway.media.video.decode import decode_in_order, decode_sparsely, runs_for
from gateway.media.video.index import read_index
from gateway.media.video.sampling import grid_for
from gateway.media.video.schedule import overview_frames, probe_pairs, schedule_scan, split_scan
from gateway.media.video.stored_index import index_file, load_index, save_index
from tests.media.test_sampling import index_of
from tests.support import media

GAPS = st.lists(st.sampled_from([8, 33, 33, 34, 100, 700, 5000]), min_size=1, max_size=300)


def grids(index, **spec):
    spec = SamplingSpec(Omni(), **{"fps": 2} | spec)
    return grid_for(index, replace(spec, max_frames=sys.maxsize)), grid_for(index, spec)


def decoded_pixels(index, samples):
    return sum(map(len, runs_for(index, samples["frame"].tolist()))) * index.pixels


@given(GAPS, st.integers(1, 100), st.integers(10**6, 10**9))
def test_a_schedule_is_in_order_and_within_its_budget(gaps, group, budget):
    index = index_of(gaps, group)
    asked, sparse = grids(index, max_frames=2)
    if found := schedule_scan(index, asked, sparse, budget):
        assert decoded_pixels(index, found.samples) <= budget
        assert asked.interval_ms <= found.interval_ms < sparse.interval_ms
        assert (np.diff(found.samples["time_ms"]) > 0).all()
        assert (np.diff(found.samples["frame"]) >= 0).all()


@given(GAPS, st.integers(1, 400), st.floats(0, 0.99))
def test_probe_pairs_are_distinct_frames_of_the_clip_in_order(gaps, group, share):
    index = index_of(gaps, group)
    asked, _ = grids(index, start_s=int(index.duration_ms * share) / 1000)
    frames = [frame for pair in probe_pairs(index, asked) if pair[0] != pair[1] for frame in pair]
    assert frames == sorted(set(frames))
    assert all(asked.start_ms <= index.times_ms[frame] < asked.end_ms for frame in frames)


@pytest.mark.parametrize("group", [15, 60, 250])
def test_an_hour_is_sampled_evenly_in_short_segments_that_share_little(group):
    index = index_of([1000 / 30] * 108_000, group)
    found = schedule_scan(index, *grids(index), 10**12)
    assert found.samples["time_ms"].tolist() == list(range(0, 3_600_000, 500))
    segments = split_scan(index, found)
    assert (segments[0][0], segments[-1][1]) == (0, 7199)
    assert all(before[1] == after[0] for before, after in pairwise(segments))
    costs = [decoded_pixels(index, found.samples[first : last + 1]) for first, last in segments]
    assert max(costs) < 1.25 * schedule.SEGMENT_PIXELS
    assert sum(costs) < 1.02 * decoded_pixels(index, found.samples)


def test_a_sparser_scan_moves_to_key_frames():
    index = index_of([1000 / 30] * 108_000, group=60)
    found = schedule_scan(index, *grids(index), 10**10)
    assert found.interval_ms == 2000
    assert decoded_pixels(index, found.samples) == 1800 * index.pixels


def test_the_probe_of_an_hour_decodes_little():
    index = index_of([1000 / 30] * 108_000, group=250)
    pairs = probe_pairs(index, grids(index)[0])
    assert len(pairs) == 12
    assert sum(map(len, runs_for(index, [second for _, second in pairs]))) <= 12 * 14


def test_the_probe_counts_a_held_frame_for_as_long_as_it_is_shown():
    index = index_of(([33] * 120 + [53_000]) * 10, group=250)
    pairs = probe_pairs(index, grids(index)[0])
    assert sum(first == second for first, second in pairs) >= 10


def test_the_probe_of_a_single_gop_goes_past_its_opening_but_not_far():
    index = index_of([1000 / 30] * 108_000, group=108_000)
    starts_s = [index.times_ms[first] / 1000 for first, _ in probe_pairs(index, grids(index)[0])]
    assert 30 < starts_s[1] < starts_s[-1] < 450


@pytest.mark.parametrize(("group", "frames"), [(250, 112), (1800, 60), (108_000, 32)])
def test_the_overview_keeps_to_key_frames_where_it_can(group, frames):
    index = index_of([1000 / 30] * 108_000, group)
    assert overview_frames(index, schedule_scan(index, *grids(index), 10**12), 256) == frames


CLIPS = [
    {"options": (("g", "20"), ("bf", "3"))},
    {"options": (("x264-params", "keyint=24:open-gop=1:b-adapt=0:scenecut=0"),)},
    {"options": (("g", "20"),), "container": "mpegts", "start_s": 5000},
    {"options": (("g", "20"),), "container": "matroska"},
    {"options": (("g", "20"),), "container": "avi", "codec": "mpeg4"},
    {"options": (("g", "20"),), "container": "mpeg", "codec": "mpeg2video"},
]
FRAMES = [3, 410, 433, 880]


@pytest.fixture
def clip_path(tmp_path):
    def clip_path(**clip):
        (path := tmp_path / "clip").write_bytes(media.video(36, fps=25, **clip))
        return path

    return clip_path


@pytest.mark.parametrize("clip", CLIPS, ids=str)
def test_a_seek_finds_the_frames_that_reading_on_finds(clip_path, clip, monkeypatch):
    seeks, seek = [], decode.PacketReader._seek
    monkeypatch.setattr(decode.PacketReader, "_seek", lambda *a: seeks.append(a) or seek(*a))
    index = read_index(path := clip_path(**clip))
    found = [media.number_on(frame.to_image()) for _, frame in decode_sparsely(path, index, FRAMES)]
    assert found == FRAMES
    assert seeks


def test_a_seek_that_misses_falls_back_to_reading_from_the_start(clip_path):
    index = read_index(path := clip_path(**CLIPS[0]))
    wrong = replace(index, seek_points=[point._replace(pts=0) for point in index.seek_points])
    found = [media.number_on(frame.to_image()) for _, frame in decode_sparsely(path, wrong, FRAMES)]
    assert found == FRAMES


def test_frames_come_in_order_where_key_frames_are_no_entry_points(clip_path):
    index = read_index(path := clip_path(options=(("x264-params", "keyint=24:intra-refresh=1"),)))
    frames = list(range(100, 400, 13))
    found = [(at, media.number_on(f.to_image())) for at, f in decode_in_order(path, index, frames)]
    assert found == list(zip(frames, frames, strict=True))


def test_a_stored_index_is_the_one_that_was_read(clip_path, tmp_path):
    path = clip_path(**CLIPS[0])
    path.write_bytes(path.read_bytes() + media.video(1, pixel_aspect=2, sound="tones"))
    save_index(index := index_file(path), tmp_path / "index")
    assert load_index(tmp_path / "index") == index
