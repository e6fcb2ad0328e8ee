"""Chat's older functions, custom tools and allowed tools."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion

from gateway.formats.chat.decode import decode_chat
from gateway.formats.custom_tools import GRAMMAR_NOTE, custom_input
from tests.support.calls import CITY, GRAMMAR, PATCH, call_markup, offered, replying
from tests.support.faults import streams
from tests.support.schemas import check
from tests.support.stand_in import delta

ASK = {"role": "user", "content": "Go"}
WEATHER, TIDE = ({"name": name, "parameters": CITY} for name in ("weather", "tide"))
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, TIDE)]
CUSTOM = {"type": "custom", "custom": {"name": "patch", "description": "Edits files."}}
OBAN = call_markup("weather", city="Oban")
FUNCTION_CALL = {"name": "weather", "arguments": '{"city": "Oban"}'}


def allowed(mode, *tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(tools)}}


@pytest.fixture(params=[False, True], ids=["non-streaming", "streaming"])
def complete(request, gateway):
    """Asks through the SDK, whose type for a chunk lacks custom calls and so is not enforced."""

    def complete(script, model="omni", **fields):
        fields |= {"model": model, "messages": [ASK], "extra_body": replying(script)}
        if not request.param:
            completion = sdk.chat.completions.create(**fields)
            check(completion.to_dict(), "ChatCompletion", ChatCompletion)
            return completion.choices
        state = ChatCompletionStreamState()
        for chunk in sdk.chat.completions.create(**fields, stream=True):
            check(chunk.to_dict(warnings=False), "ChatChunk")
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices

    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0) as sdk:
        yield complete


@pytest.mark.parametrize("model", ["omni", "strict"])
@pytest.mark.parametrize("choice", [openai.omit, "auto", {"name": "weather"}])
def test_functions_get_a_function_call_back(complete, model, choice):
    choices = complete(OBAN, model, functions=[WEATHER, TIDE], function_call=choice, n=2)
    assert [c.message.function_call.to_dict() for c in choices] == [FUNCTION_CALL] * 2
    assert [c.finish_reason for c in choices] == ["function_call"] * 2
    assert not any(c.message.tool_calls for c in choices)


def test_functions_get_only_the_first_of_several_calls(complete):
    (choice,) = complete(OBAN + call_markup("tide", city="Cork"), functions=[WEATHER, TIDE])
    assert choice.message.function_call.to_dict() == FUNCTION_CALL


def test_functions_that_are_not_called_get_a_plain_answer(complete):
    (choice,) = complete("Rain.", functions=[WEATHER])
    assert choice.message.function_call is None
    assert choice.finish_reason == "stop"


def test_a_backends_null_function_call_does_not_hide_ours(gateway, backend):
    text = delta(content=f"</think>{OBAN}", function_call=None)
    backend.answer = streams(text, delta("stop", function_call=None), "[DONE]")
    events = gateway.chat(model="omni", functions=[WEATHER], stream=True).events
    assert FUNCTION_CALL in [event["choices"][0]["delta"].get("function_call") for event in events]


@pytest.mark.parametrize(
    ("given", "sent"),
    [("none", "none"), ({"name": "tide"}, {"type": "function", "function": {"name": "tide"}})],
)
def test_function_call_is_sent_as_tool_choice(gateway, strict, given, sent):
    gateway.chat(model="strict", functions=[WEATHER, TIDE], function_call=given)
    assert list(offered(strict)) == ["weather", "tide"]
    assert strict.requests[-1]["tool_choice"] == sent
    assert not strict.requests[-1].keys() & {"functions", "function_call"}


def test_functions_beside_tools_join_them_with_a_note(gateway, backend):
    reply = gateway.chat(model="omni", tools=TOOLS[:1], functions=[WEATHER, TIDE], **replying(OBAN))
    assert len(backend.requests[-1]["tools"]) == 2
    assert reply.json["choices"][0]["message"]["tool_calls"][0]["function"] == FUNCTION_CALL
    assert "functions was merged into tools" in reply.notes


def test_past_function_calls_and_their_results_are_sent_as_tools(gateway, backend):
    turns = [
        {"role": "assistant", "content": None, "function_call": FUNCTION_CALL},
        {"role": "function", "name": "weather", "content": "Rain"},
    ]
    assert gateway.chat(ASK, *turns, *turns, model="omni").notes == ""
    sent = backend.requests[-1]["messages"][1:]
    calls, results = [message["tool_calls"][0] for message in sent[::2]], sent[1::2]
    assert [call["function"] for call in calls] == [FUNCTION_CALL] * 2
    assert [(result["role"], result["content"]) for result in results] == [("tool", "Rain")] * 2
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in calls]
    assert calls[0]["id"] != calls[1]["id"]


@pytest.mark.parametrize("function_call", [FUNCTION_CALL, None, {"name": "", "arguments": ""}])
def test_a_function_call_that_is_empty_or_a_copy_adds_no_call(gateway, backend, function_call):
    call = {"id": "c", "type": "function", "function": FUNCTION_CALL}
    answer = {"role": "assistant", "tool_calls": [call], "function_call": function_call}
    gateway.chat(ASK, answer, model="omni")
    assert backend.requests[-1]["messages"][1]["tool_calls"] == [call]


@pytest.mark.parametrize("model", ["omni", "strict"])
def test_a_custom_call_comes_back_as_one_beside_a_function_call(complete, model):
    (choice,) = complete(call_markup("patch", input=PATCH) + OBAN, model, tools=[*TOOLS, CUSTOM])
    custom, function = (call.to_dict(warnings=False) for call in choice.message.tool_calls)
    assert custom["type"] == "custom"
    assert custom["custom"] == {"name": "patch", "input": PATCH}
    assert function["function"]["arguments"] == FUNCTION_CALL["arguments"]
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"input": "{\\"a\\": 1}"}', '{"a": 1}'),
        ('{"patch": "a"}', "a"),
        ("{}", ""),
        ('{"input": "a", "path": "b"}', '{"input": "a", "path": "b"}'),
        ('{"input": "a\\ud83d"}', "a\\ud83d"),
    ],
)
def test_a_custom_calls_input_loses_nothing_that_the_model_wrote(arguments, text):
    assert custom_input(arguments) == text


def test_a_grammar_is_shown_to_the_model_and_said_not_to_be_enforced(gateway, backend):
    custom = CUSTOM["custom"] | {"format": {"type": "grammar", "grammar": GRAMMAR}}
    assert gateway.chat(model="omni", tools=[CUSTOM | {"custom": custom}]).notes == GRAMMAR_NOTE
    assert offered(backend)["patch"]["description"].startswith("Edits files.")
    assert offered(backend)["patch"]["description"].endswith(GRAMMAR["definition"])


def test_tool_choice_can_name_a_custom_tool(gateway, strict):
    choice = {"type": "custom", "custom": {"name": "patch"}}
    gateway.chat(model="strict", tools=[*TOOLS, CUSTOM], tool_choice=choice)
    assert strict.requests[-1]["tool_choice"] == {"type": "function", "function": {"name": "patch"}}


def test_a_past_custom_call_is_sent_as_the_model_wrote_it(gateway, backend):
    call = {"id": "c", "type": "custom", "custom": {"name": "patch", "input": PATCH}}
    gateway.chat(ASK, {"role": "assistant", "tool_calls": [call]}, model="omni")
    (sent,) = backend.requests[-1]["messages"][1]["tool_calls"]
    assert sent["type"] == "function"
    assert json.loads(sent["function"]["arguments"]) == {"input": PATCH}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_the_allowed_tools_are_offered(complete, strict, mode):
    choice = allowed(mode, {"type": "function", "function": {"name": "weather"}}, CUSTOM)
    (reply,) = complete(OBAN, "strict", tools=[*TOOLS, CUSTOM], tool_choice=choice)
    assert list(offered(strict)) == ["weather", "patch"]
    assert strict.requests[-1]["tool_choice"] == mode
    assert reply.message.tool_calls[0].function.name == "weather"


@pytest.mark.parametrize(
    ("choice", "restricted"), [(allowed("auto", TOOLS[0]), True), ("auto", False)]
)
def test_allowed_tools_forbid_the_others(choice, restricted):
    body = {"messages": [ASK], "tools": TOOLS, "tool_choice": choice}
    assert decode_chat(json.dumps(body).encode(), 2**20).tools.restricted is restricted


@pytest.mark.parametrize("keys", [{}, {"description": None}])
def test_a_tool_with_no_description_gets_an_empty_one(gateway, backend, keys):
    gateway.chat(model="omni", tools=[{"type": "function", "function": WEATHER | keys}])
    assert offered(backend)["weather"]["description"] == ""


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"functions": [{"parameters": CITY}]}, "functions[0].name"),
        ({"functions": [WEATHER], "function_call": {"name": "tide"}}, "function_call"),
        ({"functions": [WEATHER], "function_call": "always"}, "function_call"),
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools[0].custom.name"),
        (
            {"tools": [{"type": "custom", "custom": {"name": "a", "format": {"type": "xml"}}}]},
            "tools[0].custom.format.type",
        ),
        ({"tools": [TOOLS[0], {"type": "custom", "custom": {"name": "weather"}}]}, "tools[1]"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools"}}, "tool_choice.allowed_tools"),
        ({"tools": TOOLS, "tool_choice": allowed("any", *TOOLS)}, "tool_choice.allowed_tools.mode"),
        (
            {"tools": TOOLS, "tool_choice": allowed("auto", CUSTOM)},
            "tool_choice.allowed_tools.tools[0]",
        ),
        ({"tools": TOOLS, "tool_choice": allowed("required")}, "tool_choice"),
    ],
)
def test_a_bad_tool_field_is_named(gateway, fields, param):
    assert gateway.chat(model="omni", **fields).error == (400, "invalid_request", param)
