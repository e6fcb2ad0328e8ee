"""Joining the deltas that are waiting changes nothing but their number."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.parsing.merge import merge_deltas
from tests.support.reading import REPLY_WORDS, read, reader_for
from tests.support.stand_in import delta


def chunk(text="a", **fields):
    plain = delta(content=text)
    plain["choices"][0] |= fields
    return plain


def test_neighbours_of_one_kind_are_joined_in_order():
    chunks = [delta(reasoning="a"), delta(reasoning="b"), chunk("c"), chunk("c"), chunk("d")]
    assert merge_deltas(chunks) == [delta(reasoning="ab"), chunk("ccd")]


@pytest.mark.parametrize(
    "other",
    [
        chunk(logprobs={"content": [{"token": "a", "logprob": 0}]}),
        chunk(token_ids=[97]),
        chunk(finish_reason="stop"),
        chunk(""),  # a run of these shows a faulty kernel
        chunk(["a"]),
        delta(refusal="a"),
        delta(content="a", reasoning="a"),
        delta(tool_calls=[{"index": 0, "function": {"arguments": "1"}}]),
        {"choices": [chunk()["choices"][0]] * 2},
        *({"choices": odd} for odd in ([], None, "a", [1], [{"delta": "a"}], [{"delta": None}])),
    ],
)
def test_what_belongs_to_one_token_is_never_joined_even_if_it_repeats(other):
    chunks = [chunk(), other, copy.deepcopy(other), chunk()]
    assert merge_deltas(copy.deepcopy(chunks)) == chunks


@pytest.mark.parametrize("other", [chunk("b", index=1), chunk("b") | {"usage": {"n": 2}}])
def test_chunks_that_differ_in_more_than_their_text_stay_apart(other):
    assert merge_deltas([chunk(), copy.deepcopy(other)]) == [chunk(), other]


@given(st.lists(st.sampled_from([w for w in REPLY_WORDS if w != "<unk>"]), max_size=30))
def test_a_reply_parses_the_same_when_joined(words):
    merged = [each["choices"][0]["delta"] for each in merge_deltas(list(map(chunk, words)))]
    assert len(merged) == min(1, len(words))
    assert read(reader_for({}), merged) == read(reader_for({}), [{"content": w} for w in words])
