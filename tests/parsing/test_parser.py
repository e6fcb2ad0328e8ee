"""Parsing replies. The expected values in replies.jsonl are model-labelled."""

import copy
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.sse import EventSplitter
from gateway.core.errors import BackendError, ToolChoiceError
from gateway.core.events import TextDelta
from gateway.parsing import buffers
from tests.fuzz.targets import reply
from tests.support.reading import NO_THINKING, REPLY_WORDS, events_of, pieces, read, reader_for
from tests.support.replies import TIDE, markup

LINES = (Path(__file__).parent.parent / "data/replies.jsonl").read_text("utf-8").split("\n")
CASES = {case["id"]: case for case in map(json.loads, filter(None, LINES))}


def as_deltas(message, size):
    names = [name for name in ("reasoning", "reasoning_content") if message.get(name)]
    for fragment in pieces(message[names[0]] if names else "", size):
        yield dict.fromkeys(names, fragment)
    yield from ({"content": fragment} for fragment in pieces(message.get("content") or "", size))
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {
            "tool_calls": [call | {"index": index, "function": {"name": call["function"]["name"]}}]
        }
        for fragment in pieces(call["function"]["arguments"], size):
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


@pytest.mark.parametrize("name", CASES)
def test_a_case_comes_out_right_however_it_is_chunked(name):
    case, backend = CASES[name], CASES[name]["backend"]
    ways = [(backend.get("deltas"), "delta")]
    if message := backend.get("message"):
        ways = [
            ([message], "message"),
            *((list(as_deltas(message, n)), "delta") for n in (1, 2, 7)),
        ]
    expected = {key: "" if value is None else value for key, value in case["expect"].items()}
    for deltas, key in ways:
        parser = reader_for(case["request"], parser=case["backend_parsers"]["reasoning"])
        got = read(parser, deltas, backend["finish_reason"], key)
        # As JSON, because in Python True equals 1.
        assert json.dumps(got) == json.dumps(expected)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(REPLY_WORDS), max_size=20).map("".join), st.integers(0, 2**16 - 1))
def test_chunking_never_changes_the_result(text, way):
    reply(way.to_bytes(2) + text.encode(), None)


@given(st.text(" \n\t<>/`abé"), st.integers(1, 5), st.sampled_from([{}, {"tools": [TIDE]}]))
def test_ordinary_text_passes_byte_for_byte(text, size, tools):
    deltas = [{"content": fragment} for fragment in pieces(text, size)]
    assert read(reader_for(NO_THINKING | tools), deltas)["content"] == text


def test_text_is_not_delayed_by_more_than_a_possible_tag():
    parser = reader_for(NO_THINKING | {"tools": [TIDE]})
    chunk = parser.feed({"choices": [{"delta": {"content": "One, two,<tool"}}]})
    assert events_of(chunk) == [TextDelta("One, two,")]


@pytest.mark.parametrize(
    "quote", ["````\n```\n%s```\n````", "~~~\n```\n%s~~~", "```md\n```xml\n%s```", "Like `%s`."]
)
@pytest.mark.parametrize("size", [1, 1000])
def test_a_quoted_call_is_never_run(quote, size):
    text = quote % markup("Oban", 2)
    got = read(reader_for(NO_THINKING | {"tools": [TIDE]}), as_deltas({"content": text}, size))
    assert got["content"] == text
    assert got["tool_calls"] == []


def test_markup_with_windows_line_breaks_gives_the_same_values():
    text = markup("a\nb", 2).replace("\n", "\r\n")
    got = read(reader_for(NO_THINKING | {"tools": [TIDE]}), [{"content": text}])
    assert got["tool_calls"] == [tide(port="a\r\nb", days=2)]


def test_a_call_on_one_line_is_parsed():
    text = "<tool_call><function=get_tide><parameter=days>3</parameter></function></tool_call>"
    got = read(reader_for(NO_THINKING | {"tools": [TIDE]}), [{"content": text}])
    assert got["tool_calls"] == [{"name": "get_tide", "arguments": {"days": 3}}]


def test_a_megabyte_argument_arrives_intact():
    port = "x</y>\n" * 175_000
    deltas = [{"content": fragment} for fragment in pieces(markup(port, 1), 500)]
    got = read(reader_for(NO_THINKING | {"tools": [TIDE]}), deltas)
    assert got["tool_calls"][0]["arguments"]["port"] == port


def work_of(action):
    """Count the characters handed to the parser's functions: a cost that needs no clock."""
    total = 0

    def count(frame, event, _):
        nonlocal total
        if event == "call" and "/gateway/parsing/" in frame.f_code.co_filename:
            owner = frame.f_locals.get("self")
            values = (*frame.f_locals.values(), *getattr(owner, "__dict__", {}).values())
            total += 1 + sum(len(value) for value in values if isinstance(value, str))

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return total


@pytest.mark.parametrize("size", [50, 10**7], ids=["streaming", "non-streaming"])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: markup("x</y>\n" * n, 1),
        lambda n: hermes(port='x"{\n' * n),
        lambda n: "<think></think>" * (n // 3),
        lambda n: "<tool_call> " * (n // 3),
        lambda n: " " * 6 * n,
        lambda n: markup('</parameter>\n<parameter name="days">' * (n // 6), 1),
        lambda n: hermes(port="C:\\dir " * n).replace("\\\\", "\\"),
    ],
    ids=["argument", "JSON argument", "think tags", "openers", "spaces", "wrong tags", "paths"],
)
def test_work_is_linear_in_the_length(make, size):
    def work(count):
        deltas = [{"content": fragment} for fragment in pieces(make(count), size)]
        return work_of(lambda: read(reader_for(NO_THINKING | {"tools": [TIDE]}), deltas))

    assert work(12_000) < 4.6 * work(3000)


def hermes(name="get_tide", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def tide(**arguments):
    return {"name": "get_tide", "arguments": arguments}


@pytest.mark.parametrize(
    ("text", "content", "calls", "reason"),
    [
        (f"Wait.\n{hermes(days='2')}\n{hermes()}", "Wait.", [tide(days=2), tide()], "tool_calls"),
        (hermes(port='}</tool_call>"\\'), "", [tide(port='}</tool_call>"\\')], "tool_calls"),
        (hermes(port="a").removesuffix("\n</tool_call>"), "", [tide(port="a")], "tool_calls"),
        (hermes(days=1).replace("}}", "}"), "", [tide(days=1)], "tool_calls"),
        (hermes(port="a\nb").replace("\\n", "\n"), "", [tide(port="a\nb")], "tool_calls"),
        (hermes("other"), "", [{"name": "other", "arguments": {}}], "tool_calls"),
        (
            '<tool_call>{"arguments": "{\\"days\\": 1}", "name": "get_tide"}',
            "",
            [tide(days=1)],
            "tool_calls",
        ),
        (hermes(days=1) + hermes(port="Oban")[:-19], "", [tide(days=1)], "length"),
        (f"```\n{hermes()}\n```", None, [], "stop"),
        ("The tag is <tool_call>", None, [], "stop"),
        ('<tool_call>{"tide": 1}</tool_call>', None, [], "stop"),
        ('<tool_call>{"name": "get"tide"}</tool_call>', None, [], "stop"),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_hermes_calls_are_parsed(text, content, calls, reason, size):
    got = read(reader_for(NO_THINKING | {"tools": [TIDE]}), as_deltas({"content": text}, size))
    expected = text if content is None else content
    assert got["content"] == expected
    assert got["tool_calls"] == calls
    assert got["finish_reason"] == reason


NAMED = {"type": "function", "function": {"name": "get_tide"}}


@pytest.mark.parametrize(
    ("choice", "text", "reason"),
    [
        ("required", '[{"name": "get_tide", "parameters": {"days": 1}}]', "tool_calls"),
        (NAMED, '{"days": 1}', "stop"),
        (NAMED, hermes("other") + hermes(days=1), "stop"),
    ],
)
@pytest.mark.parametrize("reasoning", ["", "Hm.</think>\n"])
def test_a_forced_call_is_parsed_in_any_form(choice, text, reason, reasoning):
    parser = reader_for({"tools": [TIDE], "tool_choice": choice})
    got = read(parser, as_deltas({"content": reasoning + text}, 3))
    assert got["content"] == ""
    assert got["tool_calls"] == [tide(days=1)]
    assert got["finish_reason"] == reason


@pytest.mark.parametrize(
    ("choice", "text"), [("required", "No."), (NAMED, hermes("other")), (NAMED, '{"days": 1}')]
)
def test_a_call_that_could_not_be_forced_is_checked(choice, text):
    fields = NO_THINKING | {"tools": [TIDE], "tool_choice": choice}
    with pytest.raises(ToolChoiceError, match="--tool-call-parser"):
        read(reader_for(fields, tool_parser=False), [{"content": text}])
    cut = read(reader_for(fields, tool_parser=False), [{"content": text}], "length")
    assert cut["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("fields", "text", "content"),
    [
        ({"stop": "END"}, "Not the END.</think>One END two", "One "),
        ({"stop": ["\n"]}, "A\nB\n</think>\n\nOne\ntwo", "One"),
        ({"stop": ["abcd", "bc"]}, "</think>abcd", "a"),
        ({"stop": "END", "include_stop_str_in_output": True}, "</think>One END two", "One END"),
        ({"stop": "END"}, "</think>Ends in EN", "Ends in EN"),
        ({"stop": "END", "tools": [TIDE]}, "</think>One END" + markup("Oban", 1), "One "),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_stop_strings_act_on_the_answer_alone(fields, text, content, size):
    got = read(reader_for(fields), as_deltas({"content": text}, size))
    assert got["content"] == content
    assert got["tool_calls"] == []
    assert got["finish_reason"] == "stop"
    assert got["reasoning"] == text.partition("</think>")[0].strip()


@pytest.mark.parametrize("text", ["Fine, " + "!" * 300, "<unk>" * 20 + ".", "!" * 40, "<unk>" * 4])
@pytest.mark.parametrize("field", ["content", "reasoning"])
def test_a_run_of_token_zero_is_reported_once_and_kept(text, field):
    parser, load_test = reader_for({}), reader_for({"ignore_eos": True})
    assert read(parser, as_deltas({field: text}, 5), "length")["reasoning"] == text
    read(load_test, as_deltas({field: text}, 5), "length")
    assert (len(parser.runs), len(load_test.runs)) == (1, 0)


def test_a_short_run_within_text_is_not_degenerate():
    text = "Yes" + "!" * 60 + " The token is <unk>."
    read(parser := reader_for(NO_THINKING), [{"content": text}])
    assert parser.runs == []


@pytest.mark.parametrize(("copy_it", "content"), [(False, ""), (True, "Hmm, so")])
def test_unclosed_reasoning_becomes_the_answer_only_on_request(copy_it, content):
    fields = {"chat_template_kwargs": {"force_nonempty_content": copy_it}}
    parser = reader_for(fields)
    got = read(parser, as_deltas({"content": "Hmm, so"}, 2))
    assert got["reasoning"] == "Hmm, so"
    assert got["content"] == content
    assert "no answer" in parser.notes[0]


def test_a_call_to_a_tool_that_is_not_allowed_is_left_out_with_a_note():
    other = {"type": "function", "function": {"name": "other"}}
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}
    parser = reader_for(NO_THINKING | {"tools": [TIDE, other], "tool_choice": choice})
    got = read(parser, [{"content": hermes("other") + hermes(days=1)}])
    assert got["tool_calls"] == [tide(days=1)]
    assert "does not allow" in parser.notes[0]


def test_numbers_that_json_lacks_stay_words():
    call = {"index": 0, "function": {"name": "get_tide", "arguments": '{"a": NaN, "b": 1e999}'}}
    got = read(reader_for({"tools": [TIDE]}), [{"tool_calls": [call]}], "tool_calls")
    assert got["tool_calls"] == [tide(a="NaN", b="1e999")]


def test_a_missing_choice_is_a_broken_reply():
    with pytest.raises(BackendError, match="ended before"):
        read(reader_for({"n": 2}), [{"content": "Only one."}])


def test_held_text_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_HELD_CHARS", 1000)
    with pytest.raises(BackendError, match="without ending a tool call"):
        read(reader_for({"tools": [TIDE]}), [{"content": markup("x" * 2000, 1)}])


@pytest.mark.parametrize(("max_tokens", "prompt_tokens"), [(9, 10), (None, 4087)])
def test_a_call_reported_as_finished_at_the_limit_is_dropped_with_a_note(max_tokens, prompt_tokens):
    call = {"index": 0, "id": "a", "function": {"name": "get_tide", "arguments": '{"port": "Ob"}'}}
    parser = reader_for({"tools": [TIDE], "max_tokens": max_tokens}, parser=True)
    got = read(
        parser,
        [{"tool_calls": [call]}],
        "tool_calls",
        usage={"completion_tokens": 9, "prompt_tokens": prompt_tokens},
    )
    assert got["tool_calls"] == []
    assert got["finish_reason"] == "length"
    assert "cut off" in parser.notes[-1]


def test_a_reasoning_field_shows_a_parser_that_we_did_not_know_of():
    got = read(reader_for({}), [{"reasoning": "Hm."}, {"content": "Yes."}])
    assert got["reasoning"] == "Hm."
    assert got["content"] == "Yes."


@pytest.mark.parametrize("reason", [None, "abort", "error"])
def test_a_broken_reply_is_never_a_success(reason):
    with pytest.raises(BackendError):
        read(reader_for({}), [{"content": "Half"}], reason)


@pytest.mark.parametrize(
    "choices", [[1], [{"index": 5}], [{"delta": "text"}], [{"delta": {"content": 4}}], "text"]
)
@pytest.mark.parametrize("fields", [{}, NO_THINKING])
def test_a_malformed_chunk_is_the_backends_fault(choices, fields):
    with pytest.raises(BackendError):
        reader_for(fields).feed({"choices": copy.deepcopy(choices)})


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_events_are_split_on_bytes(size):
    stream = ': ping\n\ndata: {"a": "\u2028"}\r\n\r\ndata:1\ndata: 2\n\ndata: cut'.encode()
    splitter = EventSplitter()
    events = [event for fragment in pieces(stream, size) for event in splitter.feed(fragment)]
    assert events == ['{"a": "\u2028"}'.encode(), b"1\n2"]


@given(
    st.lists(st.sampled_from([b"data: {}\n\n", b"data: {1}\n", b"\n", b"data: ", b": a\n", b"{}"]))
)
def test_a_read_that_looks_like_a_complete_event_may_end_an_earlier_one(parts):
    by_byte = EventSplitter()
    truth = [event for byte in pieces(b"".join(parts), 1) for event in by_byte.feed(byte)]
    for reads in (parts, [b"".join(parts[:-1]), *parts[-1:]]):
        splitter = EventSplitter()
        assert [event for read in reads for event in splitter.feed(read)] == truth
