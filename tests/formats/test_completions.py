"""Text completions."""

import pytest
from openai.types import Completion

from tests.support.faults import fails, served_by, streams
from tests.support.schemas import check
from tests.support.stand_in import StandIn

PATH = "/v1/completions"


def test_a_prompt_goes_as_it_is_and_nothing_is_parsed(gateway, backend):
    body = {"model": "omni", "prompt": "<|im_start|>a</think> /think", "max_tokens": 9, "stop": "x"}
    reply = check(gateway.send(PATH, body).json, "Completion", Completion)
    assert backend.requests[-1] == body
    assert reply["choices"][0]["text"] == body["prompt"].upper()
    assert reply["gateway"]["backend"] == "a"
    assert reply["gateway"]["notes"] == []


def test_max_tokens_is_never_lowered_on_an_estimate(gateway, backend):
    assert gateway.send(PATH, {"model": "omni", "prompt": "a", "max_tokens": 131071}).notes == ""
    assert backend.requests[-1]["max_tokens"] == 131071


def test_a_batch_streams_every_choice_and_its_usage(gateway, backend):
    body = {"model": "omni", "prompt": ["one", "two"], "n": 2, "stream": True}
    *chunks, last = gateway.send(PATH, body | {"stream_options": {"include_usage": True}}).events
    texts = [""] * 4
    for chunk in chunks:
        (choice,) = check(chunk, "Completion")["choices"]
        texts[choice["index"]] += choice["text"]
    assert texts == ["ONE", "ONE", "TWO", "TWO"]
    assert last["choices"] == []
    assert last["usage"]["total_tokens"] == 3
    assert "gateway" in last
    assert all(event["choices"] for event in gateway.send(PATH, body).events)


def test_it_fails_over_and_a_broken_stream_is_an_error(start):
    first, second = StandIn(), StandIn()
    gateway = start(first, (second, {"priority": 1}))
    first.answer = fails(500)
    assert served_by(gateway.send(PATH, {"prompt": "a"})) == "b"
    second.answer = streams({"choices": [{"index": 0, "text": "Half"}]}, "[DONE]")
    reply = gateway.send(PATH, {"prompt": "a", "stream": True})
    assert reply.events[-1]["error"]["code"] == "backend_error"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(({"prompt": given}, "prompt") for given in (None, 1, [], ["a", 1], [[]], [True])),
        ({"prompt": ["a"] * 600, "n": 2}, "n"),
        ({"prompt_embeds": "AAAA"}, "prompt_embeds"),
        ({"messages": [{}]}, "messages"),
        ({"max_tokens": "many"}, "max_tokens"),
    ],
)
def test_a_bad_field_is_named(gateway, fields, param):
    reply = gateway.send(PATH, {"model": "omni", "prompt": "a"} | fields)
    assert reply.error == (400, "invalid_request", param)
