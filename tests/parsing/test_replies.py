"""Bypassing a server's parsers, and replies that fail or stall."""

import pytest
from openai.types.chat import ChatCompletionChunk

from tests.support import replies
from tests.support.faults import streams
from tests.support.lossy import Lossy
from tests.support.replies import TIDE
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn, delta, stream_response


@pytest.fixture(scope="module")
def lossy(module_start):
    backend = Lossy()
    return module_start(backend), backend


@pytest.mark.parametrize(("stream", "step"), [(False, 1), (True, 1), (True, 5)])
@pytest.mark.parametrize("name", replies.SCRIPTS | replies.RAW_SCRIPTS)
def test_the_text_is_rebuilt_from_token_ids(lossy, name, stream, step):
    replies.assert_script(lossy[0], name, stream=stream, n=2, step=step)


def test_known_tokens_are_not_asked_about_again_and_ids_are_not_leaked(lossy):
    gateway, backend = lossy
    script = {"vllm_xargs": {"reply": "Hm.</think>A new \U0001f30a wave."}}
    gateway.chat(**script)
    asked = backend.lookups
    assert b"token_ids" not in gateway.chat(**script).data
    assert backend.lookups == asked
    assert gateway.chat(return_token_ids=True, **script).json["choices"][0]["token_ids"]


def test_a_cut_call_that_the_server_calls_finished_is_seen_by_its_tokens(lossy):
    script = {"reply": "Go.</think>" + replies.markup("Oban", 2)}
    reply = replies.ask(lossy[0], stream=True, tools=[TIDE], max_tokens=25, vllm_xargs=script)
    assert reply == [("Go.", "", [], "length")]


def test_an_old_server_is_not_sent_a_budget_that_it_would_ignore(start):
    backend = Lossy("0.12.0")
    reply = start(backend).chat(thinking_token_budget=9, vllm_xargs={"reply": "</think>Hi"})
    assert "not applied" in reply.notes
    assert "thinking_token_budget" not in backend.requests[-1]


def test_a_lone_tool_parser_gets_a_warning(start, caplog):
    start((StandIn(), {"tool_parser": True}))
    assert "Add --reasoning-parser" in caplog.text


def test_degenerate_output_moves_the_request_and_counts_against_the_backend(start):
    broken = StandIn()
    gateway = start(broken, StandIn())
    broken.answer = lambda request: stream_response(
        request, [delta("length", content="<unk>" * 30)]
    )
    assert gateway.chat().json["gateway"]["backend"] == "b"
    asked = len(broken.requests)
    assert gateway.chat().status == 200
    assert len(broken.requests) == asked


def test_a_stop_string_is_withheld_and_closes_the_upstream_request(gateway, backend):
    chunk = delta(content="END</think>One END two") | {"usage": {"completion_tokens": 5}}
    backend.answer = lambda request: stream_response(request, [chunk, "hang"])
    reply = gateway.chat(model="omni", stop=["END"]).json
    assert reply["choices"][0]["message"]["content"] == "One "
    assert reply["usage"] == chunk["usage"]
    assert "stop" not in backend.requests[-1]
    wait_until(lambda: backend.running == 0)


def test_usage_counts_every_choice_that_a_stop_string_ended(gateway, backend):
    usages = ({"prompt_tokens": 7, "completion_tokens": used} for used in (5, 6))
    chunks = [delta(content="</think>One END") | {"usage": usage} for usage in usages]
    chunks[1]["choices"][0]["index"] = 1
    backend.answer = lambda request: stream_response(request, [*chunks, "hang"])
    usage = gateway.chat(model="omni", stop="END", n=2).json["usage"]
    assert usage == {"prompt_tokens": 7, "completion_tokens": 11, "total_tokens": 18}


def test_comments_keep_a_stream_alive_while_a_call_is_held(start):
    backend = StandIn()
    gateway = start(backend, timeouts={"keep_alive_s": 0.02})
    call = replies.markup("Oban", 2)
    halves = delta(content="Go.</think>" + call[:40]), delta("stop", content=call[40:])
    backend.answer = streams(halves[0], 0.5, halves[1])
    data = gateway.chat(stream=True, tools=[TIDE]).data
    assert b": keep-alive\n\n" in data[data.index(b"Go.") : data.index(b"get_tide")]
    assert replies.ask(gateway, stream=True, tools=[TIDE])[0][2] == [
        ("get_tide", {"port": "Oban", "days": 2})
    ]


def test_heartbeats_can_be_deltas_and_do_not_end_failover(start):
    stalls = StandIn()
    gateway = start(stalls, StandIn(), timeouts={"keep_alive_s": 0.02}, keep_alive="delta")
    stalls.answer = streams(0.5)
    events = gateway.chat(model="omni", stream=True).events
    chunks = [ChatCompletionChunk.model_validate(event, strict=True) for event in events]
    assert events[1]["choices"][0]["delta"] == {}
    assert len({chunk.id for chunk in chunks}) == 1
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello."
    assert events[-1]["gateway"]["backend"] == "b"


@pytest.mark.parametrize("prefer", ["whole", "fast"])
def test_a_required_call_goes_to_a_backend_that_can_force_it(start, prefer):
    gateway = start(StandIn(), StandIn(parsers=True))
    fields = {"tools": [TIDE], "gateway": {"prefer": prefer}}
    assert gateway.plan(**fields).json["backend"] == "a"
    assert gateway.plan(tool_choice="required", **fields).json["backend"] == "b"


def test_a_required_call_that_never_comes_is_an_error_in_a_stream_too(gateway):
    events = gateway.chat(model="omni", tools=[TIDE], tool_choice="required", stream=True).events
    assert events[-1]["error"]["code"] == "tool_choice_unmet"
    assert not any(choice["finish_reason"] for event in events[:-1] for choice in event["choices"])


def test_an_alias_is_a_model_with_defaults(start):
    backend = StandIn()
    fast = {"name": "omni-fast", "model": "omni", "thinking": False, "sampling": {"top_p": 0.5}}
    gateway = start(backend, aliases=[fast | {"max_tokens": 50}])
    assert [entry["id"] for entry in gateway.send("/v1/models").json["data"]] == [
        "omni",
        "omni-fast",
    ]

    def sent(**fields):
        assert gateway.chat(model="omni-fast", **fields).json["model"] == "omni-fast"
        body = backend.requests[-1]
        thinking = body["chat_template_kwargs"]["enable_thinking"]
        return body["model"], thinking, body["top_p"], body.get("max_tokens")

    assert sent() == ("omni", False, 0.5, 50)
    assert sent(reasoning_effort="low", top_p=1, max_completion_tokens=9) == ("omni", True, 1, None)
