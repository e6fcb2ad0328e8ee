"""What a search makes of a model's words: its spans, their windows, and the times in its notes."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.events import Segment
from gateway.flows.search.prompts import with_file_times
from gateway.flows.search.spans import TimeSpan, choose_windows, merged, padded, read_spans
from gateway.flows.search.transcript import fit_transcript
from tests.support.searching import spans

HOUR = TimeSpan(0, 3600)
ANY_TIME = st.one_of(
    st.floats(), st.floats(-100, 4000), st.integers(), st.text(max_size=8), st.none(), st.booleans()
)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (spans((10, 20.5)), [(10, 20.5)]),
        (f"Sure!\n```json\n{spans((10, 20))}\n```", [(10, 20)]),
        ('[{"end_s": 20, "start_s": 10, "why": "a van"}]', [(10, 20)]),
        (spans((20, 10)), [(10, 20)]),
        (spans((10, 10)), [(10, 10)]),
        (spans((-5, 20), (3590, 1e300)), [(0, 20), (3590, 3600)]),
        (spans(("41:07", "0:41:30.5"), ("12 s", "14")), [(2467, 2490.5), (12, 14)]),
        (spans((10, 20), (30, 40))[:-8], [(10, 20)]),
        (spans((-20, -10), (4000, 4100)), []),
        (spans((float("nan"), 20), (10, float("inf")), (10, 10**400)), []),
        (spans((True, 20), (None, 20), ([1], 20), ("soon", 20)), []),
        ('{"start_s": ' + "[" * 990 + "}", []),
        ("{" * 100_000, []),
    ],
    ids=lambda value: str(value)[:40],
)
def test_spans_are_read_generously_and_lie_in_the_video(reply, expected):
    assert read_spans(reply, HOUR).spans == expected


def test_an_empty_list_is_no_mistake():
    assert read_spans(spans(), HOUR).unusable == 0


def test_a_time_beyond_a_clock_that_starts_at_0_is_the_files_own():
    named = read_spans(spans((10, 20), (1050, 1060)), TimeSpan(1000, 1100), origin_s=1000)
    assert named.spans == [(1010, 1020), (1050, 1060)]


@pytest.mark.parametrize(
    ("span", "expected"),
    [((50, 50), (45, 55)), ((50, 80), (48, 82)), ((0, 1), (0, 10)), ((3600, 3600), (3590, 3600))],
)
def test_a_brief_span_is_padded_within_the_video(span, expected):
    assert padded(TimeSpan(*span), HOUR) == expected


def test_spans_that_touch_are_merged_and_keep_the_models_order():
    named = [TimeSpan(*pair) for pair in ((90, 95), (10, 20), (15, 30), (90, 95), (12, 13))]
    assert merged(named) == [(90, 95), (10, 30)]


def test_under_the_cap_the_first_spans_get_a_window_each_before_any_gets_two():
    named = [TimeSpan(1000, 1300), TimeSpan(10, 20), TimeSpan(50, 60)]
    assert choose_windows(named, 100, 2) == [(10, 20), (1100, 1200)]


def test_a_span_too_long_for_the_cap_is_examined_where_it_changes_and_then_evenly():
    windows = choose_windows([HOUR], 100, 4, [2467, 2470, 30])
    assert windows == [(0, 100), (900, 1000), (2400, 2500), (2700, 2800)]


@given(
    pairs=st.lists(st.tuples(ANY_TIME, ANY_TIME), max_size=30),
    start_s=st.integers(0, 3000),
    longest_s=st.floats(0.05, 119),
    most=st.integers(1, 20),
    hints_s=st.lists(st.floats(0, 3600), max_size=10),
)
def test_any_reply_gives_separate_short_windows_in_the_clip(
    pairs, start_s, longest_s, most, hints_s
):
    clip = TimeSpan(start_s, 3600)
    named = merged([padded(span, clip) for span in read_spans(spans(*pairs), clip).spans])
    windows = choose_windows(named, longest_s, most, hints_s)
    assert len(windows) <= most
    assert all(0 < window.length_s <= longest_s + 0.002 for window in windows)
    assert all(start_s <= window.start_s and window.end_s <= 3600 for window in windows)
    assert all(first.end_s <= second.start_s for first, second in pairwise(windows))
    if len(windows) < most:
        assert sum(w.length_s for w in windows) == pytest.approx(
            sum(span.length_s for span in named), abs=0.05
        )


@given(st.one_of(st.text(), st.text('{}[]":,0123456789.e-_spantrd ')))
def test_any_text_is_read_without_an_error(reply):
    assert all(0 <= s.start_s <= s.end_s <= 3600 for s in read_spans(reply, HOUR).spans)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("At 4.50 seconds, a van.", "At 4.50 seconds [= 1004.5 s in the video], a van."),
        ("00:12: a van", "00:12 [= 1012 s in the video]: a van"),
        ("from 3 to 5 s", "from 3 [= 1003 s in the video] to 5 s [= 1005 s in the video]"),
        ("It waits for 5 s.", None),
        ("At 1010 s, 3 seals and 2 signs.", None),
        ("The clock shows 14:00:10, then 12:30.", None),
    ],
)
def test_a_time_on_a_windows_own_clock_gets_the_files_beside_it(said, expected):
    assert with_file_times(said, TimeSpan(1000, 1016)) == (expected or said)


def lecture(pieces=480):
    said = {301: "and here the Treaty of Utrecht was signed"}
    usual = "and here the speaker goes on " * 12
    return [Segment(30 * n, 30 * n + 30, said.get(n, usual)) for n in range(pieces)]


def starts(transcript):
    return [int(line[1:].partition("-")[0]) for line in transcript.text.splitlines()[1:-1]]


def test_a_transcript_that_fits_is_whole():
    transcript, kept = fit_transcript(lecture(4), 1000)
    assert kept == 4
    assert starts(transcript) == [0, 30, 60, 90]


def test_a_long_transcript_keeps_the_windows_the_questions_words_and_some_of_every_hour():
    question, windows = "Where is the utrecht treaty?", [TimeSpan(3335, 3340)]
    transcript, _ = fit_transcript(lecture(), 2000, question, windows)
    assert transcript.tokens <= 2000
    assert {3330, 9030} <= set(starts(transcript))
    assert max(after - before for before, after in pairwise(starts(transcript))) < 1800
