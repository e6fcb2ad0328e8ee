"""How a frame budget is shared between a video's overview and the times in the question."""

from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.core.request import Media
from gateway.media.types import AnalysedMedia, Focus
from gateway.planning.parts import ScaleFactor
from gateway.planning.video import lay_out_video
from tests.support.plans import FILE, backend, dense_scan, sparse_scan, video

HOUR_MS = 3_600_000
SCANS = {
    "sparse": sparse_scan(),
    "unpruned": sparse_scan(pruned=False),
    "dense": dense_scan(range(100, 3500, 100)),
}
scans = st.sampled_from(list(SCANS)).map(SCANS.get)


def moment(seconds):
    return Focus(seconds * 1000, seconds * 1000)


def clip_for(focus):
    if focus.is_brief:
        times = range(max(0, focus.middle_ms - 5000), min(HOUR_MS, focus.middle_ms + 5001), 500)
    else:
        times = range(
            focus.start_ms, focus.end_ms, max(500, (focus.end_ms - focus.start_ms) // 192)
        )
    return replace(video(len(times))[0], times_ms=tuple(times))


def laid_out(info, *focus, cap=256, share=1, mp4=False, **capabilities):
    """Return the planned video and its notes."""
    chosen = backend(**capabilities)
    clips = {chosen.family.frame_geometry: tuple(map(clip_for, focus))}
    item = AnalysedMedia(Media("v", FILE), info, max_frames=cap, focus=focus, focus_clips=clips)
    *notes, planned = lay_out_video(item, info, chosen, ScaleFactor(share), mp4=mp4)
    return planned, notes


@seed(17)
@given(
    scans,
    st.integers(0, 3600),
    st.integers(10, 256),
    st.booleans(),
    st.sampled_from([0, 0.5]),
)
def test_a_moment_gets_eight_frames_and_the_overview_some(info, seconds, cap, mp4, rate):
    planned, _ = laid_out(info, moment(seconds), cap=cap, mp4=mp4, video_pruning_rate=rate)
    times = planned.spec.source_times_ms
    near = [time for time in times if abs(time - seconds * 1000) <= 5000]
    assert len(near) >= 8
    assert min(abs(time - seconds * 1000) for time in near) <= 500
    assert len(near) < len(times) <= (min(cap, 32) if mp4 else cap)
    assert all(before < after for before, after in pairwise(times))


ranges = st.builds(
    lambda start, length: Focus(start * 1000, min(3600, start + length) * 1000),
    st.integers(0, 3590),
    st.integers(0, 1800),
)


@seed(17)
@given(scans, st.lists(ranges, min_size=1, max_size=8), st.integers(1, 256), st.booleans())
def test_any_times_stay_within_the_budget_and_in_order(info, focus, cap, mp4):
    planned, _ = laid_out(info, *focus, cap=cap, mp4=mp4)
    times = planned.spec.source_times_ms
    assert 0 < len(times) <= cap
    assert all(before < after for before, after in pairwise(times))


@seed(17)
@given(st.lists(ranges, min_size=1, max_size=3), st.integers(48, 256))
def test_the_pairs_of_a_dense_scan_stay_pairs(focus, cap):
    info = SCANS["dense"]
    times = laid_out(info, *focus, cap=cap)[0].spec.frames.times_ms
    pairs = set(zip(times[::2], times[1::2], strict=False))
    for first, second in ([info.times_ms[at] for at in group] for group in info.groups):
        if first in times and not any(each.among([first, second]) for each in focus):
            assert (first, second) in pairs


def test_an_event_inside_a_long_range_stays_a_pair():
    times = laid_out(SCANS["dense"], Focus(130_000, 1_130_000))[0].spec.frames.times_ms
    assert [times.index(ms) % 2 for ms in range(200_000, 1_200_000, 100_000)] == [0] * 10


@seed(17)
@given(st.lists(ranges | st.sampled_from([moment(1), moment(3599)]), min_size=1, max_size=4))
def test_the_overview_loses_nothing_while_there_is_room(focus):
    info = SCANS["dense"]
    picks = laid_out(info, *focus)[0].spec.frames.picks
    assert {at for group in info.groups for at in group} <= set(picks)


def test_a_still_hours_focus_is_noted_and_loses_nothing():
    planned, notes = laid_out(SCANS["dense"], moment(2467))
    assert sum(note.loss for note in notes) == 0
    assert notes[-1].text.endswith("points to: 16 within 5 s of 41:07.")
    assert planned.caption == "[Extra frames show 41:07 (2467 s).]\n"


@pytest.mark.parametrize(("cap", "near"), [(1, 1), (2, 1), (4, 3), (8, 6), (9, 8), (32, 16)])
def test_a_small_budget_is_shared(cap, near):
    planned, notes = laid_out(SCANS["sparse"], moment(2467), cap=cap, video_as_images=True)
    times = planned.spec.frames.times_ms
    assert 2_467_000 in times
    assert (len(moment(2467).among(times)), len(times)) == (near, cap)
    assert [note.loss for note in notes if "points to" in note.text] == [max(0, 1 - near / 8)]


def test_three_times_get_eight_frames_each_of_32():
    focus = moment(100), moment(1000), moment(3000)
    times = laid_out(SCANS["sparse"], *focus, cap=32)[0].spec.frames.times_ms
    assert all(len(each.among(times)) >= 8 for each in focus)
    assert len(times) == 32


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("share", [1, 0.25])
def test_a_long_range_is_denser_than_the_rest(scan, share):
    half = Focus(0, HOUR_MS // 2)
    times = laid_out(SCANS[scan], half, share=share)[0].spec.frames.times_ms
    assert 0.6 < len(half.among(times)) / len(times) < 0.95


def test_an_mp4_lists_each_frames_true_time():
    planned, notes = laid_out(SCANS["unpruned"], moment(2467), mp4=True, server_video={"fps": 0.5})
    number = planned.spec.source_times_ms.index(2_467_000) + 1
    assert f" {number} at 2467, {number + 1} at 2467.5," in planned.caption
    assert planned.spec.frames.period_ms == 2000
    assert "gives each frame's true time" in notes[-1].text
