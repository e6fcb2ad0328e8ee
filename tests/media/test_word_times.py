"""The aligner's decisions, on made-up scores. tests/align has the real model."""

import tracemalloc
from itertools import chain, pairwise
from string import ascii_lowercase

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.media.align import path
from gateway.media.align.path import Emissions, find_words
from gateway.media.align.spelling import spell
from gateway.media.align.times import FRAME_S, word_times

TOKENS = "_ " + ascii_lowercase
ALPHABET = {letter: TOKENS.index(letter) for letter in ascii_lowercase}
WORDS = st.text("abcdefghijklm", min_size=3, max_size=8)
OTHER_WORDS = st.text("nopqrstuvwxyz", min_size=3, max_size=8)


def emissions(frames):
    """Each character is the token that the model is sure of in one frame."""
    scores = np.full((len(frames), len(TOKENS)), -15, np.float32)
    scores[np.arange(len(frames)), [TOKENS.index(token) for token in frames]] = 0
    return Emissions(scores, blank=0, space=1)


def said(words, pause=6):
    """Return the frames of these words, and the span of each."""
    frames, spans = "_" * pause, []
    for word in words:
        letters = "__".join(word)
        spans.append((len(frames), len(frames) + len(letters)))
        frames += f"{letters}_ {'_' * pause}"
    return frames, spans


def spelled(words):
    return [spell(word, ALPHABET) for word in words]


def timed(frames, words, loud=None):
    loud = np.zeros(2 * len(frames), bool) if loud is None else loud
    return word_times(emissions(frames), spelled(words), loud, len(frames) * FRAME_S)


def near(spans, within_s=0.035):
    return [pytest.approx((a * FRAME_S, b * FRAME_S), abs=within_s) for a, b in spans]


@pytest.mark.parametrize(
    ("word", "letters"),
    [
        ("Hello,", "hello"),
        ("\u201cwon\u2019t\u201d", "wont"),
        ("well-known", "wellknown"),
        ("Caf\u00e9", "cafe"),
        ("Cafe\u0301", "cafe"),
        ("Stra\u00dfe", "strasse"),
        ("\u0141\u00f3d\u017a", "lodz"),
        ("\ufb01ne", "fine"),
        ("U.S.", "us"),
    ],
)
def test_a_word_is_spelled_in_the_models_letters(word, letters):
    assert spell(word, ALPHABET).letters == tuple(map(ALPHABET.get, letters))


def test_an_accent_is_kept_for_a_model_that_writes_it():
    assert spell("E\u0301", {"e": 1, "\u00e9": 2}).letters == (2,)


@pytest.mark.parametrize(
    ("word", "spoken"),
    [
        ("$4,500", "four thousand five hundred dollars"),
        ("2014", "twenty fourteen"),
        ("2005", "two thousand five"),
        ("1000000", "one million"),
        ("3:30", "three thirty"),
        ("007", "zero zero seven"),
        ("%", "percent"),
        ("R&D", "r and d"),
        ("COVID-19", "covid nineteen"),
    ],
)
def test_a_numeral_has_no_letters_and_about_its_spoken_length(word, spoken):
    spelling = spell(word, ALPHABET)
    assert not spelling.letters
    assert spelling.length == pytest.approx(len(spoken.replace(" ", "")), rel=0.3, abs=3)


@settings(max_examples=30)
@given(st.lists(WORDS, min_size=1, max_size=25), st.integers(0, 40))
def test_words_are_found_where_they_were_said(words, pause):
    frames, spans = said(words, pause)
    assert find_words(emissions(frames), spelled(words)).spans == spans


@settings(max_examples=30)
@given(st.lists(WORDS, min_size=4, max_size=9), st.lists(OTHER_WORDS, max_size=6), st.data())
def test_speech_that_the_text_lacks_moves_no_word(words, dropped, data):
    at = data.draw(st.integers(0, len(words)))
    frames, spans = said(words[:at] + dropped + words[at:])
    assert timed(frames, words) == near(spans[:at] + spans[at + len(dropped) :])


@settings(max_examples=30)
@given(st.lists(WORDS, min_size=4, max_size=9), st.lists(OTHER_WORDS, max_size=12), st.data())
def test_words_that_nobody_said_move_no_other(words, invented, data):
    at = data.draw(st.integers(0, len(words)))
    frames, spans = said(words, pause=12)
    times = timed(frames, words[:at] + invented + words[at:])
    assert times[:at] + times[at + len(invented) :] == near(spans)


@settings(max_examples=60)
@given(
    st.lists(WORDS, min_size=1, max_size=6),
    st.lists(st.tuples(st.integers(0, 6), st.text(max_size=4) | st.just("12")), max_size=8),
    st.integers(0, 8),
    st.integers(0, 99),
)
def test_times_rise_and_stay_inside_the_piece(spoken, additions, pause, seed):
    frames, words = said(spoken, pause)[0], list(spoken)
    for at, word in additions:
        words.insert(at, word)
    times = timed(frames, words, np.random.default_rng(seed).random(2 * len(frames)) < 0.9)
    if times is not None:
        edges = [0, *chain(*times), len(frames) * FRAME_S]
        assert len(times) == len(words)
        assert all(one <= other for one, other in pairwise(edges))
        assert all(start < end for start, end in times)


@settings(max_examples=20)
@given(st.lists(WORDS | st.just("5"), max_size=8), st.integers(0, 99))
def test_the_path_does_not_depend_on_the_blocks(words, seed):
    scores = np.random.default_rng(seed).uniform(-9, 0, (90, len(TOKENS))).astype(np.float32)
    heard = Emissions(scores - scores.max(axis=1, keepdims=True), 0, 1)
    whole = find_words(heard, spelled(words))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path, "_BLOCK_FRAMES", 7)
        assert find_words(heard, spelled(words)) == whole


def test_numerals_in_a_row_each_get_their_own_speech():
    spoken = "we saw seven nineteen eighty four two million dollars there".split()  # noqa: SIM905
    frames, spans = said(spoken)
    grouped = *spans[:3], (spans[3][0], spans[5][1]), (spans[6][0], spans[8][1]), spans[9]
    assert timed(frames, ["we", "saw", "7", "1984", "$2,000,000", "there"]) == near(grouped)


def test_a_text_of_only_a_numeral_gets_the_speech():
    frames, spans = said(["forty", "two"], pause=10)
    assert timed(frames, ["42."]) == near([(spans[0][0], spans[1][1])])


def test_a_numeral_does_not_take_a_passage_that_the_text_lacks():
    frames, _ = said(["please", "take", "five", *["unwritten"] * 12, "before", "lunch"])
    start_s, end_s = timed(frames, ["please", "take", "5", "before", "lunch"])[2]
    assert end_s - start_s < 1


def test_an_abbreviation_gets_the_whole_word():
    frames, spans = said(["down", "baker", "street", "again"])
    assert timed(frames, ["down", "Baker", "St.", "again"]) == near(spans)


def test_a_words_edges_move_out_to_those_of_its_sound():
    frames, _ = said(["hello"], pause=30)
    loud = np.zeros(2 * len(frames), bool)
    loud[50:105] = True
    assert timed(frames, ["hello"], loud) == [(0.5, 1.05)]


@pytest.mark.parametrize(
    "text",
    ["purple zebras juggle", "no", "\u4f60\u597d \u4e16\u754c", "\u2026", "the " * 500],
    ids=["other words", "letters that occur", "other script", "punctuation", "far too long"],
)
def test_a_text_that_is_not_what_is_said_has_no_times(text):
    spoken = "nobody objected so we will meet again next week in the library".split()  # noqa: SIM905
    assert timed(said(spoken)[0], text.split()) is None


def test_a_short_phrase_that_the_model_misspells_has_times():
    frames, spans = said(["tot", "marn"])
    assert timed(frames, ["Good", "morning."]) == near(spans, within_s=0.06)


def test_words_for_a_sound_without_speech_have_no_times():
    assert timed("_" * 200, ["Thank", "you."]) is None


def test_a_long_piece_needs_no_table_of_all_frames_and_states():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list(ascii_lowercase), 5)) for _ in range(400)]
    frames, spans = said(words, pause=2)
    tracemalloc.start()
    try:
        found = find_words(emissions(frames), spelled(words))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.spans == spans
    assert peak < len(frames) * 10 * len(words)
