"""Which frames are sampled, and that the shortcuts in decoding them change no pixel."""

from itertools import accumulate, pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.families.omni import Omni
from gateway.media.timestamps import exact_period
from gateway.media.types import SamplingSpec
from gateway.media.video.decode import decode_fully, decode_sparsely, runs_for
from gateway.media.video.index import PacketIndex, read_index
from gateway.media.video.picture import FrameConverter
from gateway.media.video.sampling import choose_samples, grid_for
from tests.support import media


def sample(index, *, fps=2, max_frames=256, exact=False):
    scan = SamplingSpec(Omni(), fps, max_frames=max_frames, exact=exact)
    grid = grid_for(index, scan)
    return choose_samples(index, grid, exact=exact), grid


def index_of(gaps_ms, group, pixels=1920 * 1080):
    *times, end = accumulate(gaps_ms, initial=0)
    numbers = list(range(len(times)))
    return PacketIndex(times, numbers, [number - number % group for number in numbers], end, pixels)


def decoded(index, samples):
    return sum(map(len, runs_for(index, [each.frame for each in samples])))


@given(
    st.lists(st.sampled_from([8, 33, 33, 33, 34, 40, 100, 700, 5000]), min_size=1, max_size=300),
    st.integers(1, 100),
    st.sampled_from([0.2, 1, 2, 3, 30]),
    st.integers(1, 64),
    st.booleans(),
)
def test_samples_are_true_within_limits_and_evenly_spread(gaps, group, fps, max_frames, exact):
    index = index_of(gaps, group)
    samples, grid = sample(index, fps=fps, max_frames=max_frames, exact=exact)
    assert 1 <= len(samples) <= max_frames
    assert samples[0].time_ms == 0
    assert index.duration_ms - samples[-1].time_ms <= 2 * grid.interval_ms
    for before, after in pairwise(samples):
        assert grid.interval_ms / 2 <= after.time_ms - before.time_ms <= 2 * grid.interval_ms
    shown_until = [*index.times_ms[1:], index.duration_ms]
    assert all(index.times_ms[s.frame] <= s.time_ms < shown_until[s.frame] for s in samples)


def test_a_long_video_is_sampled_from_key_frames():
    index = index_of([1000 / 30] * 18_000, group=60)
    samples, _ = sample(index)
    assert len(samples) == 256
    assert decoded(index, samples) < 300


def test_fast_sampling_decodes_less_than_exact():
    index = index_of([1000 / 30] * 1800, group=30)
    fast, exact = (decoded(index, sample(index, exact=exact)[0]) for exact in (False, True))
    assert fast == 547
    assert exact == 960


def test_samples_stay_on_the_ticks_where_leaving_them_saves_nothing():
    samples, _ = sample(index_of([100] * 100, group=1000))
    assert [each.time_ms for each in samples] == list(range(0, 10_000, 500))


def test_a_small_video_is_sampled_evenly():
    samples, _ = sample(index_of([50] * 200, group=20, pixels=320 * 180))
    assert [each.time_ms for each in samples] == list(range(0, 10_000, 500))


def test_every_period_is_one_that_vllm_labels_exactly():
    periods = [exact_period(period) for period in range(1, 20_000)]
    assert all(int(1000 / (1000 / period)) == period for period in periods)
    assert periods != list(range(1, 20_000))


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {"g": "30", "bf": "3"}),
        ("mp4", "libx264", {"x264-params": "keyint=24:open-gop=1:b-adapt=0:scenecut=0"}),
        ("mpegts", "libx264", {"g": "20"}),
        ("avi", "libx264", {"g": "20", "bf": "0"}),
        ("mp4", "libx265", {"x265-params": "log-level=none:keyint=24"}),
        ("mp4", "libx265", {"x265-params": "log-level=none:keyint=48:temporal-layers=3"}),
        ("webm", "libvpx-vp9", {"g": "20", "deadline": "realtime"}),
        ("mpegts", "mpeg2video", {"g": "15", "bf": "2"}),
        ("avi", "mpeg4", {"g": "15", "bf": "2"}),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_sparse_decoding_gives_the_pixels_of_a_full_decode(
    tmp_path, container, codec, options, exact
):
    path = tmp_path / "clip"
    options = tuple(options.items())
    path.write_bytes(media.video(4, fps=25, container=container, codec=codec, options=options))
    with av.open(str(path)) as file:
        truth = [frame.to_ndarray() for frame in file.decode(video=0)]
    index = read_index(path)
    frames = [each.frame for each in sample(index, fps=1.7, exact=exact)[0]]
    for pictures in (decode_sparsely(path, index, frames), decode_fully(path, index, frames, 0)):
        got = {frame: picture.to_ndarray() for frame, picture in pictures}
        assert sorted(got) == frames
        assert all(np.array_equal(got[frame], truth[frame]) for frame in frames)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "yuv444p"])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
@pytest.mark.parametrize("matrix", [("ITU709", 1), ("ITU601", 6)])
def test_scaling_before_converting_keeps_a_colour(pix_fmt, levels, matrix):
    colour = (200, 90, 40)
    frame = av.VideoFrame.from_ndarray(np.full((720, 1280, 3), colour, np.uint8), "rgb24")
    frame = frame.reformat(format=pix_fmt, dst_colorspace=matrix[0], dst_color_range=levels)
    frame.colorspace = matrix[1]
    converted = np.asarray(FrameConverter(frame, None, Omni()).convert(frame), int)
    assert np.abs(converted - colour).max() <= 2
