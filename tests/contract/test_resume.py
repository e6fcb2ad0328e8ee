"""Streams that are cut on real vLLM, and that real vLLM continues."""

import pytest

from tests.support import media
from tests.support.continuing import HEADER
from tests.support.cuts import CASES, SLACK, assert_resumes, cut_fleet, streamed
from tests.support.media import part, user

TURN = "<think>\nOne two {digest}\n</think>\nThree four five six"


@pytest.fixture(scope="module")
def fleet(vllm):
    with cut_fleet(vllm.entry, vllm.entry) as (gateway, first, second):
        first.how = "error"
        yield gateway, first, second


@pytest.mark.launch("parsers", "recipe")  # one for each content format
@pytest.mark.parametrize("name", CASES)
def test_a_reply_that_is_cut_anywhere_is_the_same(fleet, name):
    (gateway, first, _), (fields, turn) = fleet, CASES[name]
    assert_resumes(gateway, first, turn, slack=SLACK[name], **fields)


@pytest.mark.launch("bare", "parsers", "recipe")
def test_with_no_token_ids_the_servers_own_text_is_continued(vllm):
    entry = vllm.entry | {"raw_tokens": False}
    with cut_fleet(entry, entry) as (gateway, first, _):
        first.how = "error"
        for fields, turn in map(CASES.get, ("reasoning", "calls", "the client's prefill")):
            turn = turn.replace("\n</think>", "</think>")  # 0.35's parser drops that newline
            assert_resumes(gateway, first, turn, slack=None, **fields)


def test_the_media_is_the_same_and_so_is_the_usage(fleet):
    gateway, first, _ = fleet
    messages = [user(part("image", media.image(64, 48)), part("video", media.video(1)))]
    first.after = None
    whole = streamed(gateway, TURN, messages=messages)
    first.after = first.events - 5
    cut = streamed(gateway, TURN, messages=messages)
    assert "resumed" in cut["notes"]
    assert (cut["choices"], cut["usage"]) == (whole["choices"], whole["usage"])


def test_an_engines_own_error_is_resumed(fleet):
    gateway, first, _ = fleet
    first.after = None
    whole = streamed(gateway, TURN)
    cut = streamed(
        gateway, TURN, vllm_xargs={"fail_after": whole["usage"]["completion_tokens"] - 3}
    )
    assert "resumed" in cut["notes"]
    assert (cut["choices"], cut["usage"]) == (whole["choices"], whole["usage"])


@pytest.mark.launch("bare")
def test_completions(fleet):
    gateway, first, _ = fleet
    ask = {"path": "/v1/completions", "prompt": f"{HEADER}Count"}
    assert_resumes(gateway, first, "Count" + " one two\n" * 9, **ask)


@pytest.mark.launch("parsers")
def test_a_grammar_is_resumed_only_in_the_reasoning(fleet):
    gateway, first, _ = fleet
    turn, asked = '<think>\nOne two three</think>{"a": [1, 2]}', {"type": "json_object"}
    first.after = 3
    assert (
        streamed(gateway, turn, response_format=asked)["choices"][0]["content"] == '{"a": [1, 2]}'
    )
    first.after = 8
    assert "grammar" in streamed(gateway, turn, response_format=asked)["error"]["message"]
