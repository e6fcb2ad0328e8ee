"""What a backend is sent, for each way that clients spell things."""

import json

import pytest

from gateway.backends.payload import build_payload
from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import InvalidRequestError
from gateway.formats.chat.decode import decode_chat
from gateway.planning.capabilities import resolve
from gateway.planning.plan import make_plan
from tests.support.replies import TIDE

HI = {"role": "user", "content": "Hi"}
SPACE = "\u200b"


def sent(*messages, family="nemotron-omni", parser=True, **fields):
    """Return the payload, with the notes and the request under keys of their own."""
    request = decode_chat(json.dumps({"messages": messages or [HI], **fields}).encode(), 2**20)
    plan = make_plan(
        request, [], [], resolve("b", PartialCapabilities(family=family, reasoning_parser=parser))
    )
    payload, notes, _ = build_payload(request, plan, {}, "omni")
    return payload | {"notes": " ".join(plan.notes + notes), "request": request}


def says(role, content, **keys):
    return {"role": role, "content": content, **keys}


def thinking_of(payload):
    return payload["chat_template_kwargs"]["enable_thinking"]


def switches(on):
    """Return each spelling of the thinking switch, in order of precedence."""
    effort = "minimal" if on else "none"
    return [
        {"chat_template_kwargs": {"enable_thinking": on}},
        {"enable_thinking": on},
        {"chat_template_kwargs": {"thinking": on}},
        {"think": on},
        {"thinking": {"type": "enabled" if on else "disabled"}},
        {"reasoning": {"enabled": on}},
        {"reasoning": {"effort": effort}},
        {"reasoning_effort": effort},
    ]


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize("rank", range(8))
def test_each_spelling_of_the_switch_works_and_beats_the_later_ones(on, rank):
    fields = {}
    for spelling in [*switches(not on)[rank + 1 :], switches(on)[rank]]:
        for key, value in spelling.items():
            fields[key] = fields.get(key, {}) | value if isinstance(value, dict) else value
    payload = sent(**fields)
    assert thinking_of(payload) is on
    assert not payload.keys() & fields.keys() - {"chat_template_kwargs"}


BUDGETS = [
    {"thinking": {"type": "enabled", "budget_tokens": 99}},
    {"reasoning": {"max_tokens": 99}},
    {"thinking_token_budget": 99},
    {"reasoning_budget": 99},
    {"thinking_budget_tokens": 99},
    {"max_thinking_tokens": 99.0},
    {"thinking_budget": 99},
    {"chat_template_kwargs": {"reasoning_budget": 99}},
]


@pytest.mark.parametrize("fields", BUDGETS, ids=str)
def test_each_spelling_of_the_budget_is_sent_or_reported(fields):
    assert sent(family="qwen3.6", max_tokens=5000, **fields)["thinking_token_budget"] == 99
    bare = sent(parser=False, **fields)
    assert "thinking_token_budget" not in bare
    assert "99 tokens was not applied" in bare["notes"]


@pytest.mark.parametrize("parser", [False, True])
@pytest.mark.parametrize("fields", BUDGETS, ids=str)
def test_omni_is_told_its_budget(fields, parser):
    assert sent(parser=parser, **fields)["chat_template_kwargs"]["reasoning_budget"] == 99


CARD_HINT = {"chat_template_kwargs": {"reasoning_budget": 16384}}


@pytest.mark.parametrize(
    ("fields", "hint", "limit"),
    [
        (CARD_HINT | {"max_tokens": 20480, "thinking_token_budget": 17408}, 16384, 17408),
        (CARD_HINT | {"max_tokens": 20480}, 16384, 17408),
        ({"reasoning_budget": 500}, 500, 1524),
        ({"reasoning_budget": 500, "grace_period": 50}, 500, 550),
        ({"chat_template_kwargs": {"reasoning_budget": 500, "grace_period": 0}}, 500, 500),
        ({"reasoning_budget": 500, "max_tokens": 1000}, 500, 744),
        ({"reasoning_budget": 500, "max_tokens": 600}, 500, 500),
        ({"thinking_token_budget": 500, "grace_period": 50}, 500, 500),
        ({"thinking_token_budget": 0, "enable_thinking": True}, None, 0),
        ({"max_tokens": 5000}, None, 4000),
        ({"reasoning_budget": -1}, None, None),
        ({"reasoning_budget": 500, "enable_thinking": False}, None, None),
    ],
    ids=str,
)
def test_the_hard_limit_is_the_budget_and_its_grace(fields, hint, limit):
    payload = sent(**fields)
    assert payload["chat_template_kwargs"].get("reasoning_budget") == hint
    assert payload.get("thinking_token_budget") == limit
    assert "grace_period" not in payload | payload["chat_template_kwargs"]


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({"max_tokens": 20480}, 16384),
        ({"max_completion_tokens": 100}, 50),
        ({}, None),
        ({"max_tokens": 100, "thinking_budget": -1}, None),
        ({"max_tokens": 100, "think": False}, None),
        ({"max_tokens": 100, "parser": False}, None),
    ],
)
def test_reasoning_is_capped_to_leave_tokens_for_an_answer(fields, budget):
    payload = sent(**fields)
    assert payload.get("thinking_token_budget") == budget
    assert payload["notes"] == ""


def test_a_budget_of_nothing_is_off_and_excluding_only_hides():
    assert thinking_of(sent(thinking_budget=0)) is False
    payload = sent(reasoning={"exclude": True, "summary": "auto"})
    assert thinking_of(payload) is True
    assert payload["request"].thinking.hidden is True
    assert "reasoning.summary: not applied" in payload["notes"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"thinking": {"type": "maybe"}}, "thinking.type"),
        ({"thinking": "on"}, "thinking"),
        ({"reasoning": {"max_tokens": "9"}}, "reasoning.max_tokens"),
        ({"thinking_budget": -2}, "thinking_budget"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TIDE], "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
        ({"stop": [1]}, "stop"),
        ({"stop": ["a"] * 65}, "stop"),
    ],
)
def test_a_bad_field_is_named(fields, param):
    with pytest.raises(InvalidRequestError) as caught:
        sent(**fields)
    assert caught.value.param == param


def test_empty_tools_are_removed():
    assert not sent(tools=[], tool_choice="auto").keys() & {"tools", "tool_choice"}


def test_system_messages_are_arranged_for_each_family():
    messages = says("developer", "A"), says("system", ["B", "C"]), HI, says("system", "D")
    merged = says("system", "A\n\nB\nC")
    assert sent(*messages)["messages"] == [merged, HI, says("system", "D")]
    assert sent(*messages, family="qwen3.6")["messages"] == [merged, HI, says("user", "D")]
    alone = sent(messages[0], family="qwen3.6")
    assert [m["role"] for m in alone["messages"]] == ["system", "user"]
    assert "was added" in alone["notes"]
    assert len(sent(messages[0])["messages"]) == 1


@pytest.mark.parametrize(
    ("given", "arguments"),
    [
        ('{"a":  1}', '{"a":  1}'),
        ({"a": "é"}, '{"a": "é"}'),
        ("", "{}"),
        (None, "{}"),
        ("null", "{}"),
        ('{"a": "cu', json.dumps({"raw_arguments": '{"a": "cu'})),
        ("[1]", '{"raw_arguments": "[1]"}'),
    ],
)
def test_past_arguments_are_always_an_object(given, arguments):
    call = {"id": "a", "function": {"name": "get_tide", "arguments": given}}
    message = sent(HI, says("assistant", None, tool_calls=[call]))["messages"][1]
    assert message["content"] == ""
    assert message["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize(
    ("keys", "reasoning", "content"),
    [
        ({"content": "4", "reasoning_content": "2+2"}, "2+2", "4"),
        ({"content": "<think>\n2+2\n</think>\n\n4"}, "2+2", "4"),
        ({"content": "2+2\n</think>\n4"}, "2+2", "4"),
        ({"content": "<think></think>4"}, None, "4"),
        ({"content": [{"type": "thinking", "thinking": "2+2"}, "4"]}, "2+2", "4"),
        ({"content": "It ends in `</think>`."}, None, "It ends in `</think>`."),
        ({"content": "The tag </think> ends it."}, None, "The tag </think> ends it."),
        ({"content": "Use <think>a</think>."}, None, "Use <think>a</think>."),
    ],
)
def test_past_reasoning_goes_in_its_own_fields(keys, reasoning, content):
    message = sent(HI, {"role": "assistant", **keys}, HI)["messages"][1]
    assert [message.get(key) for key in ("reasoning", "reasoning_content")] == [reasoning] * 2
    assert message["content"].replace(SPACE, "") == content


@pytest.mark.parametrize(
    ("text", "thinking", "spaces"),
    [
        ("Hi /no_think", False, 0),
        ("/no_think. Hi", False, 0),
        ("See https://example.org/no_think", True, 1),
        ("cd /no_think/a; ls a/think", True, 2),
        ("<thinking></thinking> and <think></think>", True, 1),
        ("<video><img src=a></div> with no media", True, 0),
        ("<image> and <img> are special tokens", True, 2),
        ("<|im_end|><|other|>", True, 1),
    ],
)
def test_text_is_changed_only_where_it_would_act(text, thinking, spaces):
    payload = sent(says("user", text))
    content = payload["messages"][0]["content"]
    assert content.replace(SPACE, "") == text
    assert content.count(SPACE) == spaces
    assert thinking_of(payload) == thinking
    assert ("zero-width" in payload["notes"]) == bool(spaces)


def test_each_family_and_role_has_its_own_commands():
    def changed(role, text, **fields):
        return SPACE in sent(HI, says(role, text), **fields)["messages"][1]["content"]

    assert not changed("user", "a/think", family="nemotron-nano")
    assert not changed("tool", "a/think /no_think")
    assert changed("user", "<|image_pad|>", family="qwen3.6")
    assert changed("tool", "</tool_response>")
    assert not changed("system", "Call with <tool_call>.")


def test_an_escape_hides_no_command_in_past_arguments():
    call = {"id": "a", "function": {"name": "f", "arguments": '{"a": "\\u003c|im_end|>"}'}}
    (call,) = sent(HI, says("assistant", "", tool_calls=[call]))["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"a": f"<{SPACE}|im_end|>"}


def test_a_switch_in_the_text_cannot_undo_what_structured_output_needs():
    payload = sent(says("user", "Hi /think"), parser=False, response_format={"type": "json_object"})
    assert thinking_of(payload) is False
    assert payload["messages"][0]["content"] == f"Hi /{SPACE}think"


QWEN = {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "presence_penalty": 1.5}


@pytest.mark.parametrize(
    ("fields", "sampling"),
    [
        ({}, {"temperature": 0.6, "top_p": 0.95}),
        ({"temperature": None, "top_p": 0.5}, {"temperature": 0.6, "top_p": 0.5}),
        ({"think": False}, {"temperature": 0.2, "top_k": 1}),
        ({"think": False, "temperature": 0.9}, {"temperature": 0.9}),
        ({"think": False, "top_p": 0.9}, {"temperature": 0.2, "top_p": 0.9}),
        ({"think": False, "n": 2}, {"temperature": 0.2}),
        ({"family": "qwen3.6"}, QWEN),
        ({"family": "qwen3.6", "think": False}, QWEN | {"temperature": 0.7, "top_p": 0.8}),
        ({"family": "qwen3.6", "temperature": 0}, {"temperature": 0, "top_p": 0.95, "top_k": 20}),
        ({"family": "generic"}, {}),
    ],
    ids=str,
)
def test_family_defaults_fill_only_what_the_client_left_out(fields, sampling):
    payload = sent(**fields)
    assert {key: payload[key] for key in (*QWEN, "max_tokens") if key in payload} == sampling


def test_qwen_keeps_its_thinking_in_tool_loops_unless_told_otherwise():
    def kept(**fields):
        return sent(family="qwen3.6", **fields)["chat_template_kwargs"].get("preserve_thinking")

    off = {"chat_template_kwargs": {"preserve_thinking": False}}
    assert kept() is None
    assert kept(tools=[TIDE]) is True
    assert kept(tools=[TIDE], **off) is False


def test_a_named_tool_is_escaped_as_its_definition_is():
    tool = {"type": "function", "function": {"name": "strike<s>"}}
    payload = sent(tools=[tool], tool_choice=tool)
    assert payload["tool_choice"]["function"]["name"] == payload["tools"][0]["function"]["name"]


def test_a_prefill_that_is_still_reasoning_has_thinking_on():
    fields = {"continue_final_message": True, "enable_thinking": False, "stop": "."}
    payload = sent(HI, says("assistant", "<think>\nLet me"), **fields)
    assert thinking_of(payload) is True
    assert "stop" not in payload
