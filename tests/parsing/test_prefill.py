"""A reply that continues the client's own assistant message."""

import pytest

from tests.support.lossy import Lossy
from tests.support.reading import NO_THINKING, pieces, read, reader_for
from tests.support.replies import TIDE, ask, markup

OPEN = "<think>\nSeven boxes of six make"
RAW = " forty-two.\n</think>\nThere are 42."


def continuing(prefill, **fields):
    messages = [{"role": "user", "content": "Eggs?"}, {"role": "assistant", "content": prefill}]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    return {"messages": messages, **flags, **fields}


def said(fields, message, size=1, *, parser=True, reason="stop"):
    deltas = [{key: each} for key, text in message.items() for each in pieces(text, size)]
    got = read(reader_for(fields, parser=parser), deltas, reason)
    return got["reasoning"], got["content"]


@pytest.mark.parametrize(
    ("parser", "message"),
    [
        (False, {"content": RAW}),
        (False, {"reasoning": " forty-two.\n", "content": "\nThere are 42."}),
        (True, {"reasoning": " forty-two.\n", "content": "\nThere are 42."}),
        (True, {"content": RAW}),
        (True, {"reasoning": RAW}),
        (True, {"reasoning_content": " forty-two.\n</think>\nThere", "content": " are 42."}),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("switch", [{}, NO_THINKING])
def test_the_rest_of_open_reasoning_is_reasoning_in_whichever_field(parser, message, size, switch):
    got = said(continuing(OPEN, **switch), message, size, parser=parser)
    assert got == ("forty-two.", "There are 42.")


@pytest.mark.parametrize(
    "prefill",
    [
        "<think>",
        f"\n{OPEN}",
        f"<think></think>{OPEN}",
        f"So.\n{OPEN}",
        [{"type": "text", "text": OPEN}],
    ],
)
def test_reasoning_may_be_opened_in_several_ways(prefill):
    got = said(continuing(prefill), {"content": RAW}, parser=False)
    assert got == ("forty-two.", "There are 42.")


def test_content_alone_from_a_parser_is_the_answer():
    assert said(continuing(OPEN), {"content": "\nThere are 42."}) == ("", "There are 42.")


def test_continued_reasoning_that_is_cut_off_stays_reasoning():
    got = said(continuing(OPEN), {"content": " forty"}, parser=False, reason="length")
    assert got == ("forty", "")


@pytest.mark.parametrize(
    "prefill", ["It is", f"{OPEN}.</think>It is", "The tag <think> is", "```\n<think>\nIt is"]
)
@pytest.mark.parametrize("text", [" 42.", "\n\n42.", " </think> or <think>"])
@pytest.mark.parametrize("field", ["content", "reasoning"])
def test_a_continued_answer_arrives_untouched(prefill, text, field):
    assert said(continuing(prefill), {field: text}) == ("", text)


def test_an_echoed_prefill_is_parsed_with_its_continuation():
    got = said(continuing(OPEN, echo=True), {"content": OPEN + RAW}, parser=False)
    assert got == ("Seven boxes of six make forty-two.", "There are 42.")


@pytest.fixture(scope="module")
def lossy(module_start):
    return module_start(Lossy())


@pytest.mark.parametrize(
    ("prefill", "raw", "reply"),
    [
        (OPEN, RAW, ("forty-two.", "There are 42.", [], "stop")),
        (OPEN, "</think>\n42.", ("", "42.", [], "stop")),
        ("It is", " 42.", ("", " 42.", [], "stop")),
        (f"{OPEN}.</think>", "42.", ("", "42.", [], "stop")),
        (
            OPEN,
            " it.</think>" + markup("Oban", 2),
            ("it.", "", [("get_tide", {"port": "Oban", "days": 2})], "tool_calls"),
        ),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_continuation_is_rebuilt_from_token_ids(lossy, prefill, raw, reply, stream):
    fields = continuing(prefill, tools=[TIDE], vllm_xargs={"reply": raw})
    assert ask(lossy, stream=stream, **fields) == [reply]
