"""Text that the model copies from an escaped prompt arrives as the user wrote it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.escape import SpecialTokenEscaper
from gateway.core.events import TextDelta
from gateway.core.request import Message, Text
from gateway.families.omni import Omni
from gateway.parsing.unescape import unescape
from tests.fuzz.targets import copied_text
from tests.support.reading import NO_THINKING, events_of, pieces, read, reader_for
from tests.support.replies import TIDE, ask, markup
from tests.support.stand_in import delta, stream_response

SPACE = "\u200b"
TEXTS = [
    "<s>old</s> <image> <|im_end|> <SPECIAL_12> /srv/think/no_think </thinking>",
    "<think>a</think> <tool_response>" + markup("Oban", 2).strip(),
    f"<s> <{SPACE}s> <{SPACE * 2}s> a{SPACE}b <{SPACE}b> </{SPACE}think> <{SPACE}/think> <{SPACE}",
    '<s> "<\\u200bs>" "<\\\\u200bs>" "\\u003c\\u200Bs\\u003e"',
]
any_text = pytest.mark.parametrize("text", TEXTS, ids=["tokens", "markup", "spaces", "spelled"])
any_size = pytest.mark.parametrize("size", [1, 3, 1000])


def shown(text):
    """Return a file's text as the model sees it, and the escapes of that prompt."""
    escaper = SpecialTokenEscaper(Omni(), ["image"], obey_switch=True)
    (part,) = escaper.content(Message("user", (Text(text, quoted=True),))).parts
    return part.text, escaper.escapes


def reply(raw, escapes, size, fields, reason="stop"):
    deltas = [{"content": fragment} for fragment in pieces(raw, size)]
    return read(reader_for(fields, escapes=escapes), deltas, reason)


@any_text
@any_size
def test_a_copy_in_the_reasoning_and_the_answer_is_restored_and_stays_text(text, size):
    copy, escapes = shown(text)
    got = reply(f"{copy}\n</think>\n{copy}", escapes, size, {"tools": [TIDE]})
    assert got["reasoning"] == text
    assert got["content"] == text
    assert got["tool_calls"] == []


def as_json(value, style):
    text = json.dumps(value, ensure_ascii=style != "raw")
    spelled = {"php": {"/": "\\/"}, "go": {"<": "\\u003c", ">": "\\u003e"}}.get(style, {})
    return text.translate(str.maketrans(spelled))


@any_text
@any_size
@pytest.mark.parametrize("style", ["raw", "ascii", "php", "go"])
def test_a_copy_in_json_is_restored_in_keys_and_values(text, size, style):
    copy, escapes = shown(text)
    written, meant = as_json({copy: [copy]}, style), {text: [text]}
    structured = {"response_format": {"type": "json_object"}}
    assert json.loads(reply(written, escapes, size, structured)["content"]) == meant
    call = f'<tool_call>{{"name": "get_tide", "arguments": {written}}}</tool_call>'
    got = reply(call, escapes, size, NO_THINKING | {"tools": [TIDE]})
    assert got["tool_calls"][0]["arguments"] == meant
    named = {"tools": [TIDE], "tool_choice": {"function": {"name": "get_tide"}}}
    assert reply(written, escapes, size, named)["tool_calls"][0]["arguments"] == meant


@pytest.mark.parametrize("text", [TEXTS[0], "</think> </tool_call>", *TEXTS[2:]])
@any_size
def test_a_copy_in_a_markup_value_is_restored(text, size):
    copy, escapes = shown(text)
    got = reply(markup(copy, 2), escapes, size, NO_THINKING | {"tools": [TIDE]})
    assert got["tool_calls"][0]["arguments"] == {"port": text, "days": 2}


@any_text
@any_size
def test_a_copy_that_the_server_parsed_is_restored(text, size):
    copy, escapes = shown(text)
    deltas = [{field: each} for field in ("reasoning", "content") for each in pieces(copy, size)]
    deltas += [
        {"tool_calls": [{"index": 0, "function": {"name": "get_tide", "arguments": fragment}}]}
        for fragment in pieces(json.dumps({"port": copy}), size)
    ]
    got = read(reader_for({"tools": [TIDE]}, parser=True, escapes=escapes), deltas)
    assert got["reasoning"] == text
    assert got["content"] == text
    assert got["tool_calls"][0]["arguments"] == {"port": text}


ODD_NAMES = {"<s>": {"type": "integer"}, "tags": {"type": "array", "items": {"enum": ["</s>"]}}}
ODD_TOOL = {"function": {"name": "strike<s>", "parameters": {"properties": ODD_NAMES}}}


@pytest.mark.parametrize(
    "call",
    [
        "<function=strike<_s>>\n<parameter=<_s>>\n4\n</parameter>\n"
        "<parameter=tags>\n['<\\u200b/s>']\n</parameter>\n</function>",
        '<tool_call>{"name": "strike<_s>", "arguments": {"<_s>": "4", "tags": ["<_/s>"]}}',
    ],
    ids=["markup", "JSON"],
)
@any_size
def test_escaped_names_and_enum_values_match_their_schema_again(call, size):
    escaper = SpecialTokenEscaper(Omni(), [], obey_switch=True)
    escaper.tools([ODD_TOOL])
    fields = NO_THINKING | {"tools": [ODD_TOOL]}
    got = reply(call.replace("<_", f"<{SPACE}"), escaper.escapes, size, fields)
    assert got["tool_calls"] == [{"name": "strike<s>", "arguments": {"<s>": 4, "tags": ["</s>"]}}]


def test_a_space_that_this_prompt_was_not_given_stays():
    text = f"<{SPACE}/s> <{SPACE * 2}s> /{SPACE}think"
    assert reply(text, shown("<s>")[1], 1, NO_THINKING)["content"] == text


def test_the_users_own_space_stays_if_the_model_does_not_double_it():
    text = f"<{SPACE}s>"
    assert reply(text, shown(text)[1], 1, NO_THINKING)["content"] == text


@pytest.mark.parametrize("parts", [["<im", "/think", "age>"], ["<", "/think", ">"]])
def test_a_word_that_formed_around_a_deleted_switch_is_restored(parts):
    escaper = SpecialTokenEscaper(Omni(), ["image"], obey_switch=True)
    sent = escaper.content(Message("user", tuple(map(Text, parts)), listed=True))
    copy = "".join(part.text for part in sent.parts).replace("/think", "")
    assert unescape(copy, escaper.escapes) == parts[0] + parts[2]


@any_size
def test_a_stop_string_matches_the_restored_text(size):
    copy, escapes = shown("<s>one</s>two")
    assert reply(copy, escapes, size, NO_THINKING | {"stop": "</s>"})["content"] == "<s>one"


@pytest.mark.parametrize(("field", "fields"), [("content", NO_THINKING), ("reasoning", {})])
@pytest.mark.parametrize("length", range(2, 9))
def test_a_reply_cut_inside_an_escaped_word_holds_no_space(field, fields, length):
    copy, escapes = shown("</think>")
    got = reply(copy[:length], escapes, 1, fields, "length")
    assert got[field] == copy[:length].replace(SPACE, "")


def test_only_a_possible_escaped_word_is_delayed():
    parser = reader_for(NO_THINKING, escapes=shown("<s>")[1])
    chunk = parser.feed({"choices": [{"delta": {"content": f"<b>a/b\\n <{SPACE}s"}}]})
    assert events_of(chunk) == [TextDelta("<b>a/b\\n ")]


WORDS = [
    *("<", ">", "/", "s", "think", "no_think", "image", "tool_call", "<s>", "</think>", ",", " "),
    *(SPACE, SPACE, "\\u200b", "\\", "\\u003c", "\\u003e", "|im_end|"),
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=14).map("".join))
def test_escaping_is_reversible(text):
    copied_text(text.encode(), None)


COPIED = f"<s>old</s> <{SPACE}s> in /srv/think"


@pytest.fixture
def copying(gateway, backend):
    """A gateway whose model copies the user's text into its reasoning, its answer and a call."""

    def answer(request):
        body = backend.requests[-1]
        content = body["messages"][-1]["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        raw = f"{text}</think>{text}\n{markup(text, 1)}"
        chunks = []
        for fragment, finish in [*((each, None) for each in pieces(raw, 2)), ("", "stop")]:
            for index in range(body.get("n", 1)):
                chunks.append(delta(finish, content=fragment))
                chunks[-1]["choices"][0]["index"] = index
        return stream_response(request, [*chunks, "[DONE]"])

    backend.answer = answer
    return gateway


@pytest.mark.parametrize("stream", [False, True])
def test_every_choice_of_a_chat_reply_is_restored(copying, stream):
    messages = [{"role": "user", "content": COPIED}]
    call = "get_tide", {"port": COPIED, "days": 1}
    got = ask(copying, stream=stream, n=2, messages=messages, tools=[TIDE])
    assert got == [(COPIED, COPIED, [call], "tool_calls")] * 2


def test_a_stored_response_is_restored(copying):
    tool = {"type": "function", **TIDE["function"]}
    with copying.sdk() as sdk:
        made = sdk.responses.create(model="omni", input=COPIED, tools=[tool])
        reasoning, message, call = sdk.responses.retrieve(made.id).output
    assert reasoning.content[0].text == COPIED
    assert message.content[0].text == COPIED
    assert json.loads(call.arguments)["port"] == COPIED
