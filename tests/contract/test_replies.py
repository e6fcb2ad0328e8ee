"""Replies are right with and without the server's parsers."""

import json

import pytest

from gateway.core.plain import PlainDeltaReader
from tests.support import refusals, replies
from tests.support.media import user
from tests.support.serving import running_gateway, wait_until

both_ways = pytest.mark.parametrize("stream", [False, True])
pytestmark = pytest.mark.launch("bare", "parsers")


@pytest.mark.parametrize(("stream", "step"), [(False, 1), (True, 1), (True, 4), (True, 1000)])
@pytest.mark.parametrize("name", replies.SCRIPTS | replies.RAW_SCRIPTS)
def test_the_reply_is_the_same_on_every_server(gateway, name, stream, step):
    replies.assert_script(gateway, name, stream=stream, step=step)


@pytest.mark.parametrize("with_ids", [False, True])
def test_most_of_the_servers_events_are_plain_deltas(vllm, with_ids):
    """Or a change in vLLM's chunks would only make streams cost more."""
    script = {"reply": f"{'Hmm, so. ' * 20}\n</think>\n\n{'The tide is in. ' * 20}"}
    reply = vllm.chat(user(), stream=True, return_token_ids=with_ids, vllm_xargs=script)
    reader, decoded = PlainDeltaReader(), 0
    events = [event + b"\n\n" for event in reply.data.split(b"\n\n") if b"{" in event]
    for event in events:
        if not reader.match(event):
            reader.follow([json.loads(event.removeprefix(b"data:"))], between_events=True)
            decoded += 1
    assert decoded < len(events) / 10


@pytest.mark.launch("parsers")
@both_ways
@pytest.mark.parametrize("name", [name for name in replies.SCRIPTS if name != "hermes call"])
def test_without_token_ids_the_servers_own_parse_is_repaired(parsed, name, stream):
    replies.assert_script(parsed, name, stream=stream)


@pytest.fixture(scope="module")
def parsed(vllm):
    with running_gateway(backends=[vllm.entry | {"raw_tokens": False}]) as client:
        yield client


@both_ways
@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize("choice", ["required", "named"])
def test_a_demanded_call_is_returned(gateway, vllm, choice, stream, step):
    # The scripted engine runs no grammar, so it says what the server's grammar would force.
    arguments = '{"port": "Oban", "days": 2}'
    forced = {
        "named": arguments,
        "required": f'[{{"name": "get_tide", "parameters": {arguments}}}]',
    }
    as_json = vllm.name != "bare" and vllm.send("/version").json["version"] == "0.20.0"
    raw = "Go.</think>" + (forced[choice] if as_json else replies.markup("Oban", 2))
    named = {"type": "function", "function": {"name": "get_tide"}}
    fields = {"tools": [replies.TIDE], "tool_choice": named if choice == "named" else choice}
    reason = "stop" if choice == "named" else "tool_calls"
    assert replies.ask(
        gateway, stream=stream, vllm_xargs={"reply": raw, "step": step}, **fields
    ) == [("Go.", "", [("get_tide", {"port": "Oban", "days": 2})], reason)]


@pytest.mark.launch("bare")
def test_a_demanded_call_that_does_not_come_fails_clearly(gateway):
    script = {"reply": "No.</think>I will not."}
    reply = gateway.chat(tools=[replies.TIDE], tool_choice="required", vllm_xargs=script)
    assert reply.status == 502
    assert reply.json["error"]["code"] == "tool_choice_unmet"


@both_ways
def test_reasoning_cut_by_max_tokens_stays_reasoning(gateway, stream):
    script = {"reply": "one two three four five</think>Six."}
    assert replies.ask(gateway, stream=stream, max_tokens=3, vllm_xargs=script) == [
        ("one two three", "", [], "length")
    ]


@pytest.mark.parametrize(
    ("fields", "budget"),
    [({"thinking": {"budget_tokens": 77}, "grace_period": 3}, 80), ({"max_tokens": 2000}, 1600)],
)
def test_a_budget_reaches_the_engine_or_is_reported(gateway, vllm, fields, budget):
    reply = gateway.chat(**fields)
    engine = json.loads(reply.json["choices"][0]["message"]["reasoning"])
    assert engine["thinking_token_budget"] == (None if vllm.name == "bare" else budget)
    assert ("not applied" in reply.notes) == (vllm.name == "bare" and "thinking" in fields)


def test_a_stop_string_stops_the_engine_and_still_reports_usage(gateway, vllm):
    before = vllm.log.read_text().count("scripted core: aborted")
    reply = gateway.chat(
        stop="END", vllm_xargs={"reply": "END</think>One END" + " more" * 9000}
    ).json
    assert reply["choices"][0]["message"]["content"] == "One "
    assert reply["choices"][0]["stop_reason"] == "END"
    assert 4 <= reply["usage"]["completion_tokens"] < 9000
    assert wait_until(lambda: vllm.log.read_text().count("scripted core: aborted") > before)


@both_ways
def test_a_run_of_unk_tokens_is_an_error_if_a_canary_has_one_too(vllm, stream, script):
    with running_gateway(backends=[vllm.entry]) as fresh:
        asked = fresh.chat(vllm_xargs={"reply": "!" * 300}, enable_thinking=False)
        assert asked.json["choices"][0]["message"]["content"] == "!" * 300
        script(reply="<unk>" * 400, delay=0.002)
        reply = fresh.chat(max_tokens=300, stream=stream)
        assert fresh.send("/ready").json["backends"].popitem()[1] == "failing"
    assert stream or reply.status == 502
    error = (reply.events[-1] if reply.status == 200 else reply.json)["error"]
    assert error["code"] == "degenerate_output"


@both_ways
@pytest.mark.parametrize("name", ["answer", "two calls"])
def test_each_choice_is_read_by_itself(gateway, name, stream):
    replies.assert_script(gateway, name, stream=stream, n=2)


@both_ways
@pytest.mark.parametrize("n", [1, 2])
def test_a_call_cut_by_max_tokens_is_left_out(gateway, stream, n):
    raw = "Go.</think>" + replies.markup("Llanfairpwllgwyngyll " * 20, 1)
    reply = replies.ask(
        gateway, stream=stream, tools=[replies.TIDE], max_tokens=30, n=n, vllm_xargs={"reply": raw}
    )
    assert reply == [("Go.", "", [], "length")] * n


def test_logprobs_and_token_ids_come_back_intact(gateway, vllm):
    fields = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    fields["vllm_xargs"] = {"reply": "Think.\n</think>\nA < B."}
    (direct,) = vllm.chat(**fields).json["choices"]
    (non_streaming,) = gateway.chat(**fields).json["choices"]
    assert direct["logprobs"]["content"][0]["logprob"] == -0.25
    assert non_streaming["logprobs"] == direct["logprobs"]
    assert non_streaming["token_ids"] == direct["token_ids"]

    def streamed(client):
        choices = [
            c for event in client.chat(stream=True, **fields).events for c in event["choices"]
        ]
        return [entry for c in choices for entry in (c.get("logprobs") or {}).get("content", ())]

    assert streamed(gateway) == streamed(vllm) != []


def test_a_failure_in_mid_stream_is_an_error_event(gateway):
    events = gateway.chat(stream=True, vllm_xargs={"reply": "a b c d e f", "fail_after": 3}).events
    assert "error" in events[-1]
    assert not any(choice["finish_reason"] for event in events[:-1] for choice in event["choices"])


def test_a_client_that_leaves_stops_the_engine(gateway, vllm):
    before = vllm.log.read_text().count("scripted core: aborted")
    script = {"vllm_xargs": {"reply": "word " * 2000, "delay": 0.1}}
    with gateway.sdk() as sdk:
        messages = [{"role": "user", "content": "Hi"}]
        with sdk.chat.completions.create(
            model="omni", messages=messages, stream=True, extra_body=script
        ) as stream:
            next(stream)
    assert wait_until(lambda: vllm.log.read_text().count("scripted core: aborted") > before)


@pytest.mark.launch("bare")
def test_max_tokens_over_the_context_is_lowered(gateway):
    assert "max_tokens was lowered" in gateway.chat(max_tokens=20480).notes


@pytest.mark.launch("bare")
@pytest.mark.parametrize("name", refusals.REFUSALS)
def test_real_vllm_refuses_what_the_stand_in_refuses(vllm, name):
    refusals.assert_refuses(vllm, name)
