"""The server takes both calls of a request with tools and a format."""

import pytest

from tests.support import replies

both_ways = pytest.mark.parametrize("stream", [False, True])
pytestmark = pytest.mark.launch("bare", "parsers")
SCHEMA = {"type": "object", "properties": {"metres": {"type": "number"}}}
FIELDS = {"tools": [replies.TIDE], "structured_outputs": {"json": SCHEMA}, "enable_thinking": False}


@both_ways
def test_a_call_is_returned(gateway, stream):
    script = {"reply": replies.markup("Oban", 2)}
    call = "get_tide", {"port": "Oban", "days": 2}
    reply = replies.ask(gateway, stream=stream, vllm_xargs=script, **FIELDS)
    assert reply == [("", "", [call], "tool_calls")]


@both_ways
def test_an_answer_is_returned_from_the_second_call(gateway, stream):
    script = {"reply": '{"metres": 4}'}
    reply = replies.ask(gateway, stream=stream, vllm_xargs=script, **FIELDS)
    assert reply == [("", script["reply"], [], "stop")]
