"""Whatever a backend puts in a field of its reply, a client gets a reply or a 502."""

import copy

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.parsing.fields import LOGPROBS_NOTE, USAGE_NOTE
from tests.support.media import user
from tests.support.stand_in import StandIn, stream_response

TOKEN = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}
CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
USAGE = {
    "prompt_tokens": 3,
    "completion_tokens": 2,
    "total_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 1},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
ROUTES = {
    "chat/completions": {"messages": [user()], "stop": "END"},
    "completions": {"prompt": "Hi"},
    "responses": {"input": "Hi", "store": False},
    "messages": {"messages": [user()], "max_tokens": 9},
}
VALUES = [None, True, -1, 1.5, 10**30, 1e300, "", "x", [], [None], ["x"], [[]], [{}], {}, {"x": 1}]


def good_reply(route, stream):
    message = {"reasoning": "Hm", "content": "Hi", "tool_calls": [CALL], "refusal": None}
    choice = {"index": 0, "finish_reason": "stop", "stop_reason": None}
    if route == "completions":
        logprobs = {"tokens": ["Hi"], "token_logprobs": [-0.5], "text_offset": [0]}
        choice |= {"text": "Hi", "logprobs": logprobs}
    else:
        logprobs = {"content": [TOKEN | {"top_logprobs": [dict(TOKEN)]}]}
        choice |= {"delta" if stream else "message": message, "logprobs": logprobs}
    head = {"id": "1", "object": "x", "created": 1, "model": "omni"}
    return copy.deepcopy(head | {"choices": [choice], "usage": USAGE})


def places(value):
    """Each field, as its container and its key."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def ask(gateway, backend, route, reply, *, stream):
    async def answer(request):
        return await stream_response(request, [reply]) if stream else web.json_response(reply)

    backend.answer = answer
    return gateway.send(f"/v1/{route}", ROUTES[route] | {"model": "omni", "stream": stream})


@pytest.fixture(scope="module")
def served(module_start):
    backend = StandIn(parsers=True)
    return module_start(backend, breaker={"failures": 10**6}), backend


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=150, suppress_health_check=[HealthCheck.too_slow])
@given(stream=st.booleans(), data=st.data())
def test_no_value_in_any_field_is_an_internal_error(served, route, stream, data):
    reply = good_reply(route, stream)
    for container, key in data.draw(st.lists(st.sampled_from(places(reply)), max_size=2)):
        container[key] = data.draw(st.sampled_from(VALUES))
    got = ask(*served, route, reply, stream=stream)
    assert got.status in (200, 502), got.data
    assert b"internal_error" not in got.data
    assert not stream or got.status == 502 or got.data.endswith(b"\n\n")


@pytest.mark.parametrize(
    ("key", "value", "note"),
    [
        ("usage", {"prompt_tokens": "3", "completion_tokens": 10**400}, USAGE_NOTE),
        ("usage", "many", USAGE_NOTE),
        ("logprobs", {"content": [{"token": 1}]}, LOGPROBS_NOTE),
        ("logprobs", [1], LOGPROBS_NOTE),
    ],
)
def test_bad_counts_and_logprobs_cost_only_a_note(served, key, value, note):
    reply = good_reply("responses", stream=False)
    (reply if key == "usage" else reply["choices"][0])[key] = value
    got = ask(*served, "responses", reply, stream=False)
    assert note in got.notes
    assert got.json["output"][1]["content"][0]["text"] == "Hi"


@pytest.mark.parametrize("reason", [["stop"], {"type": "stop"}, 7])
def test_a_bad_finish_reason_is_the_backends_error(served, reason):
    reply = good_reply("responses", stream=False)
    reply["choices"][0]["finish_reason"] = reason
    got = ask(*served, "responses", reply, stream=False)
    assert got.error == (502, "backend_error", None)
