"""Words laid over speech spans, and the cues that are made of them."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.planning.cues import build_cues
from gateway.planning.words import TimedSpan, estimate_times, split_words, with_times

URL = "https://example.com/reports/2024/quarterly-review_final.pdf?lang=en"
THAI = "วันนี้อากาศดีมากเราจึงไปเที่ยวที่น้ำตกใกล้บ้านกับเพื่อนที่มหาวิทยาลัย"
CHINESE = "今天的会议主要讨论下一季度的预算安排。请各部门在星期五之前提交「详细」报告。"
TOKENS = "a", "Yes.", "well,", "2,350,000", "?", "x" * 60, URL, THAI, CHINESE, "e" + "\u0301" * 50


def cues_of(text, *spans):
    words = estimate_times(split_words(text), [TimedSpan(*span) for span in spans])
    return build_cues(words, 0, spans[-1][1] + 0.3)


def timed(cues):
    return [(round(cue.start_s, 1), round(cue.end_s, 1), cue.text) for cue in cues]


@st.composite
def speech_spans(draw):
    spans, at = [], 0
    for _ in range(draw(st.integers(1, 8))):
        start_s = at + draw(st.floats(0, 2.9))
        spans.append((start_s, at := start_s + draw(st.floats(0.3, 20)), draw(st.booleans())))
    return spans


@given(
    st.lists(st.sampled_from(TOKENS) | st.text(max_size=8), max_size=60).map(" ".join),
    speech_spans(),
)
def test_any_text_on_any_speech_keeps_every_rule(text, spans):
    cues = cues_of(text, *spans)
    shown = [line for cue in cues for line in cue.lines]
    assert "".join("".join(shown).split()) == "".join(text.split())
    assert all(0 < len(line) <= 42 for line in shown)
    assert all(len(cue.lines) <= 2 for cue in cues)
    assert all(0 < cue.end_s - cue.start_s <= 7 for cue in cues)
    assert all(before.end_s <= after.start_s for before, after in pairwise(cues))
    for cue in cues:
        for share in range(11):
            moment = cue.start_s + (cue.end_s - cue.start_s) * share / 10
            assert any(start_s - 0.4 <= moment <= end_s + 0.4 for start_s, end_s, _ in spans)


def test_each_sentence_lands_in_its_own_span_however_fast_it_is_said():
    cues = cues_of("No. We shall have to think again. Fine, go on.", (1, 2), (3, 4.2), (5.5, 7))
    assert timed(cues) == [
        (1, 2, "No."),
        (3, 4.2, "We shall have to think again."),
        (5.5, 7, "Fine, go on."),
    ]


def test_a_numeral_takes_as_long_as_it_is_spoken():
    cues = cues_of("$2,350,000 was all that they could raise this year", (0, 3), (4, 6.5))
    assert cues[0].text == "$2,350,000"


def test_a_title_ends_no_sentence():
    assert len(cues_of("We then met Dr. Patel and J. Smith at home.", (0, 5))) == 1


def test_a_doubtful_span_gets_words_only_if_they_fit_nowhere_else():
    assert timed(cues_of("Hello there.", (0, 1, True), (2, 3))) == [(2, 3, "Hello there.")]
    assert cues_of("Hello there. " * 5, (0, 3, True), (4, 5))[0].start_s == 0


def test_an_opening_tune_gets_no_words():
    cues = cues_of(
        "Welcome back to the show. Today we talk about bridges.", (0, 9, True), (9.3, 13)
    )
    assert cues[0].start_s == 9.3


def test_cues_and_lines_break_at_punctuation_or_before_a_conjunction():
    text = (
        "The supplier missed the deadline again, so we had to postpone the launch. The old "
        "bridge will stay closed until the engineers have made a survey."
    )
    assert [cue.lines for cue in cues_of(text, (0, 9))] == [
        ("The supplier missed the deadline again,", "so we had to postpone the launch."),
        ("The old bridge will stay closed", "until the engineers have made a survey."),
    ]


def test_a_cue_ends_early_where_that_saves_a_bad_line_break():
    text = "Go by all means, my dear, only put on a white gown, Ms. Tilney always wears white."
    assert all(line[-1] in ",." for cue in cues_of(text, (0, 5)) for line in cue.lines)


def test_cues_have_two_frames_between_them():
    first, second = cues_of("This is the first sentence. This is the second one.", (0, 6))
    assert second.start_s - first.end_s == pytest.approx(0.08, abs=0.002)


def test_a_brief_cue_lingers():
    assert timed(cues_of("Yes.", (1, 1.3))) == [(1, 1.6, "Yes.")]


def test_a_url_breaks_between_its_parts():
    (cue,) = cues_of(URL, (0, 5))
    assert cue.text == URL
    assert cue.lines[0][-1] in "/-"


def test_chinese_breaks_after_its_full_stop_and_takes_two_columns():
    cues = cues_of(CHINESE * 2, (0, 16))
    assert {cue.text[-1] for cue in cues} == {"。"}
    assert max(len(line) for cue in cues for line in cue.lines) <= 21


def test_no_line_of_thai_starts_with_a_mark_or_ends_with_a_leading_vowel():
    lines = [line for cue in cues_of(THAI * 9, (0, 30)) for line in cue.lines]
    assert all(line[0].isalpha() and line[0] not in "ะาำ" for line in lines)
    assert all(line[-1] not in "เแโใไ" for line in lines)


def test_few_words_for_a_long_sound_show_where_it_starts_and_stops():
    assert timed(cues_of("Some words.", (2, 30))) == [(2, 9, "Some"), (23, 30, "words.")]


def test_thousands_of_words_for_a_moment_of_sound_do_not_overlap():
    cues = cues_of("word " * 5000, (1, 1.05))
    assert all(a.start_s < a.end_s <= b.start_s for a, b in pairwise(cues))
    assert sum(len(cue.text.split()) for cue in cues) == 5000


def test_an_aligned_word_is_not_stretched_over_silence():
    spans = [TimedSpan(0, 2), TimedSpan(4, 5)]
    words = with_times(split_words("In 2014. Then"), [(0, 0.5), (0.5, 4.2), (4.2, 5)], spans)
    assert words[1].end_s == pytest.approx(2.1)


@pytest.mark.parametrize(("text", "end_s"), [("notice.", 1.1), ("$2,000", 1.6)])
def test_only_a_numeral_lasts_through_a_short_pause(text, end_s):
    (word,) = with_times(split_words(text), [(0.4, 1.6)], [TimedSpan(0, 1), TimedSpan(1.3, 3)])
    assert word.end_s == pytest.approx(end_s)
