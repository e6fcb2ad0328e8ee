"""Thinking, sampling and formats for providers' models: real litellm, against servers on loopback.

Each server refuses what its provider documents that it refuses. For OpenAI, litellm does that.
"""

import pytest
from aiohttp import web

from tests.support.replies import TIDE
from tests.support.serving import WebServer, running_gateway
from tests.support.stand_in import StandIn, delta, error_response

SONNET, OPUS, FABLE = "claude-sonnet-4-5", "claude-opus-4-6", "claude-fable-5"
PRO, FLASH, GEMINI_3 = "gemini-2.5-pro", "gemini-2.5-flash", "gemini-3.1-pro-preview"
MODELS = {
    "openai": ("gpt-4o", "gpt-5", "gpt-5.1", "o3"),
    "anthropic": (SONNET, OPUS, FABLE),
    "gemini": (PRO, FLASH, GEMINI_3),
    "hosted_vllm": ("omni",),
}
OFF, ON = {"enable_thinking": False}, {"enable_thinking": True}
DESCRIBED = TIDE | {"function": TIDE["function"] | {"description": "Tides."}}
BOTH = {"tools": [DESCRIBED], "response_format": {"type": "json_object"}}


def claude_refuses(body):
    thinking = body.get("thinking", {})
    budget = thinking.get("budget_tokens")
    return (
        body["max_tokens"] > (64_000 if body["model"] == SONNET else 128_000)
        or body.keys() >= {"temperature", "top_p"}
        or body.get("temperature", 1) > 1
        or (thinking and (body.get("temperature", 1) != 1 or body.get("top_p", 1) < 0.95))
        or (budget and not 1024 <= budget < body["max_tokens"])
        or (budget and body.get("tool_choice", {}).get("type") in ("any", "tool"))
    )


def gemini_refuses(model, body):
    config = body.get("generationConfig", {})
    least, most = (128, 32_768) if model == PRO else (0, 24_576)
    budget = config.get("thinkingConfig", {}).get("thinkingBudget", least)
    return not least <= budget <= most or ("tools" in body and "response_mime_type" in config)


class Providers(WebServer):
    def __init__(self):
        super().__init__(
            [
                web.post("/chat/completions", self._openai),
                web.post("/v1/messages", self._claude),
                web.post("/models/{model}:generateContent", self._gemini),
            ]
        )
        self.bodies = []

    async def _openai(self, request):
        self.bodies.append(await request.json())
        choice = {"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}
        return web.json_response(delta() | {"choices": [choice]})

    async def _claude(self, request):
        self.bodies.append(body := await request.json())
        if claude_refuses(body):
            return error_response(400, "invalid_request_error")
        call = {"type": "tool_use", "id": "1", "name": "get_tide", "input": {}}
        content = call if "tools" in body else {"type": "text", "text": "Hello."}
        reply = {"id": "1", "type": "message", "role": "assistant", "model": body["model"]}
        reply |= {"content": [content], "stop_reason": "end_turn"}
        return web.json_response(reply | {"usage": {"input_tokens": 9, "output_tokens": 3}})

    async def _gemini(self, request):
        self.bodies.append(body := await request.json())
        if gemini_refuses(request.match_info["model"], body):
            return error_response(400, "INVALID_ARGUMENT")
        answer = {"content": {"role": "model", "parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
        return web.json_response({"candidates": [answer], "usageMetadata": usage})


@pytest.fixture(scope="module")
def fleet():
    server = Providers().start()
    entries = [
        {"litellm_model": f"{provider}/{model}", "url": server.url, "api_key": "any"}
        | {"name": model, "serves": model}
        for provider, models in MODELS.items()
        for model in models
    ]
    try:
        with running_gateway(backends=entries) as gateway:
            yield gateway, server
    finally:
        server.stop()


@pytest.fixture
def sent(fleet):
    def sent(model, **fields):
        """Return the last body that the provider got, and the notes of a reply that succeeded."""
        fleet[1].bodies.clear()
        notes = fleet[0].chat(model=model, **fields).notes
        return fleet[1].bodies[-1], notes

    return sent


def thinking_in(body):
    """The budget or the effort, wherever this provider has it."""
    gemini = body.get("generationConfig", {}).get("thinkingConfig", {})
    places = (
        body.get("reasoning_effort"),
        body.get("thinking", {}).get("budget_tokens"),
        body.get("output_config", {}).get("effort"),
        gemini.get("thinkingBudget"),
        gemini.get("thinkingLevel"),
    )
    return next((each for each in places if each is not None), None)


@pytest.mark.parametrize(
    ("model", "fields", "thinking"),
    [
        ("gpt-5", {}, None),
        ("gpt-5", ON, "medium"),
        ("gpt-5", {"reasoning_effort": "low"}, "low"),
        ("o3", {"reasoning": {"effort": "high"}}, "high"),
        ("gpt-5.1", OFF, "none"),
        ("gpt-5.1", OFF | {"reasoning_effort": "high"}, "none"),
        ("gpt-4o", OFF, None),
        ("omni", {"reasoning_effort": "minimal"}, None),
        (SONNET, OFF, None),
        (SONNET, {"reasoning_effort": "high"}, 4096),
        (SONNET, {"reasoning_effort": "low", "max_tokens": 20_480}, 1024),
        (SONNET, {"reasoning_effort": "high", "max_tokens": 3000}, 2400),
        (SONNET, {"thinking": {"type": "enabled", "budget_tokens": 9000}}, 9000),
        (SONNET, {"chat_template_kwargs": {"reasoning_budget": 3000}}, 3000),
        (SONNET, {"thinking_token_budget": -1}, 2048),
        (OPUS, {"reasoning_effort": "max"}, "max"),
        (OPUS, ON | {"max_tokens": 1000}, "medium"),
        (FLASH, OFF, 0),
        (FLASH, {"reasoning_budget": 50}, 50),
        (PRO, {"reasoning_budget": 30_000}, 30_000),
        (GEMINI_3, {"reasoning_effort": "high"}, "high"),
    ],
)
def test_thinking_that_a_model_takes_is_sent_with_no_note(sent, model, fields, thinking):
    body, notes = sent(model, **fields)
    assert thinking_in(body) == thinking
    assert notes == ""


@pytest.mark.parametrize(
    ("model", "fields", "thinking", "note"),
    [
        ("gpt-5", OFF, "minimal", "cannot be switched off"),
        ("o3", {"reasoning_effort": "none"}, "low", "cannot be switched off"),
        (PRO, OFF, 128, "cannot be switched off"),
        (GEMINI_3, OFF, "low", "cannot be switched off"),
        (FABLE, OFF, "low", "cannot be switched off"),
        ("gpt-5.1", {"reasoning_effort": "minimal"}, "low", "changed to low"),
        ("o3", {"reasoning_effort": "max"}, "high", "changed to high"),
        (OPUS, {"reasoning_effort": "xhigh"}, "high", "changed to high"),
        (FLASH, {"reasoning_effort": "xhigh"}, 4096, "changed to high"),
        ("gpt-5", {"reasoning_effort": "plenty"}, "medium", "changed to medium"),
        ("gpt-4o", {"reasoning_effort": "low"}, None, "not switched on"),
        ("gpt-5", {"reasoning_budget": 500}, "medium", "500 tokens was not applied"),
        (SONNET, {"reasoning_budget": 500}, 1024, "from 500 to 1024"),
        (SONNET, {"reasoning_budget": 9000, "max_completion_tokens": 5000}, 4999, "to 4999"),
        (SONNET, {"reasoning_budget": 100_000}, 59_904, "to 59904"),
        (SONNET, {"reasoning_budget": 90_000, "max_tokens": 100_000}, 63_999, "to 63999"),
        (SONNET, ON | {"max_tokens": 1024}, None, "max_tokens is over 1024"),
        (SONNET, ON | {"tools": [TIDE], "tool_choice": "required"}, None, "demands a call"),
        (PRO, {"reasoning_budget": 50}, 128, "from 50 to 128"),
        (PRO, {"reasoning_budget": 50_000}, 32_768, "to 32768"),
        (FLASH, {"reasoning_budget": 30_000}, 24_576, "to 24576"),
    ],
)
def test_other_thinking_becomes_the_nearest_with_a_note(sent, model, fields, thinking, note):
    body, notes = sent(model, **fields)
    assert thinking_in(body) == thinking
    assert note in notes


@pytest.mark.parametrize(
    ("model", "switch", "sampling", "refused"),
    [
        ("gpt-5", ON, {"temperature": 0.6, "top_p": 0.95}, ["temperature", "top_p"]),
        ("gpt-5", {}, {"temperature": 0}, ["temperature"]),
        ("gpt-5", ON, {"temperature": 1}, []),
        ("o3", ON, {"temperature": 0.6}, ["temperature"]),
        ("gpt-5.1", ON, {"top_p": 0.9, "logprobs": True}, ["logprobs", "top_p"]),
        ("gpt-5.1", OFF, {"temperature": 0.6, "top_p": 0.9}, []),
        ("gpt-4o", {}, {"temperature": 0.6, "logprobs": True, "top_logprobs": 2}, []),
        (SONNET, ON, {"temperature": 0.6, "top_p": 0.95}, ["temperature"]),
        (SONNET, ON, {"top_p": 0.9}, ["top_p"]),
        (SONNET, OFF, {"temperature": 0.6, "top_p": 0.95}, ["top_p"]),
        (SONNET, OFF, {"temperature": 1.5}, ["temperature"]),
        (SONNET, ON | {"max_tokens": 1000}, {"temperature": 0.6}, []),
        (OPUS, ON, {"temperature": 0.6}, ["temperature"]),
        (FABLE, {}, {"temperature": 0.6}, ["temperature"]),
    ],
)
def test_sampling_is_left_out_only_where_it_is_refused(sent, model, switch, sampling, refused):
    body, notes = sent(model, **switch, **sampling)
    assert sorted(sampling.keys() - body.keys()) == refused
    assert (f"{', '.join(refused)}: not applied" in notes) == bool(refused)


def test_a_plan_has_the_notes_on_thinking(fleet, sent):
    fields = OFF | {"temperature": 0.2}
    assert fleet[0].plan(model="o3", **fields).notes == sent("o3", **fields)[1]


def test_json_with_no_schema_is_noted_where_litellm_would_leave_it_out(sent):
    body, notes = sent(SONNET, response_format=BOTH["response_format"])
    assert body.keys() == {"model", "messages", "max_tokens"}
    assert notes == "response_format: not applied by this provider."


def test_a_claude_with_structured_output_calls_a_tool_in_one_call(sent):
    schema = {"name": "a", "schema": TIDE["function"]["parameters"]}
    body, _ = sent(
        SONNET, **BOTH | {"response_format": {"type": "json_schema", "json_schema": schema}}
    )
    assert [tool["name"] for tool in body["tools"]] == ["get_tide"]
    assert "format" in body.get("output_config", {}) or "output_format" in body


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5"])
def test_a_provider_that_takes_tools_with_a_format_gets_one_call(fleet, sent, model):
    body, notes = sent(model, **BOTH)
    assert BOTH.items() <= body.items()
    assert notes == ""
    assert len(fleet[1].bodies) == 1


@pytest.mark.parametrize("model", [FLASH, "omni"])
def test_any_other_provider_is_first_asked_without_the_format(fleet, sent, model):
    assert "asked again" in sent(model, **BOTH)[1]
    assert "tools" in fleet[1].bodies[0]
    assert len(fleet[1].bodies) == 2


def test_a_fallback_gets_one_call_once_the_other_backends_are_down(start):
    own, provider = StandIn(), Providers()
    keys = {"litellm_model": "openai/gpt-4o", "api_key": "any", "serves": "omni", "fallback": True}
    gateway = start(own, (provider, keys))
    assert "asked again" in gateway.chat(**BOTH).notes
    own.stop()
    gateway.chat()
    provider.bodies.clear()
    gateway.chat(**BOTH)
    assert ["response_format" in body for body in provider.bodies] == [True]
