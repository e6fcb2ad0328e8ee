"""Usage by key and model."""

import time

import pytest

from gateway.core.events import Usage
from gateway.core.telemetry import CANCELLED, BackendCall
from gateway.telemetry.usage import (
    DAY_S,
    IDLE_DAYS,
    KEPT_DAYS,
    MAX_MODELS,
    OTHER_MODELS,
    TOTAL,
    UsageCounts,
    UsageTotals,
    request_counts,
)
from tests.support import media
from tests.support.faults import SECOND, fails, open_request, streams
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.speech import talk
from tests.support.stand_in import StandIn, delta
from tests.support.usage import sum_of, usage_rows

KEYS = [
    {"name": "alice", "key": "alice"},
    {"name": "bob", "key": "bob"},
    {"name": "admin", "key": "admin", "usage": "all"},
]
ONE = UsageCounts(requests=1)


def test_every_format_counts_as_its_reply_says(start):
    client = start(StandIn(), keys=KEYS).with_key("alice")
    messages = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 50}
    usages = [
        client.chat(n=2).json["usage"],
        client.chat(stream=True, stream_options={"include_usage": True}).events[-1]["usage"],
        client.send("/v1/completions", {"prompt": "Once"}).json["usage"],
        client.send("/v1/responses", {"input": "Hi"}).json["usage"],
        client.send("/v1/messages", messages).json["usage"],
    ]
    assert client.plan().status == 200
    assert client.send("/v1/messages/count_tokens", messages).status == 200
    assert client.chat(model="unserved").status == 404
    assert client.chat(temperature=-1).status == 400
    assert usage_rows(client) == {("alice", "omni"): sum_of(*usages)}


def test_the_input_is_split_as_planned_and_a_failover_counts_once(start):
    broken = StandIn()
    gateway, broken.answer = start(broken, (StandIn(), SECOND)), fails(500)
    message = user(part("video", media.video(sound="tones")), part("image", media.image()))
    planned = {f"{p['kind']}_tokens": p["tokens"] for p in gateway.plan(message).json["media"]}
    usage = gateway.chat(message).json["usage"]
    (row,) = gateway.send("/v1/gateway/usage").json["data"]
    text_tokens = usage["prompt_tokens"] - sum(planned.values())
    assert row["input_tokens_details"] == planned | {"text_tokens": text_tokens}
    assert row["requests"] == 1


def test_a_flows_calls_are_one_request_with_all_their_tokens(start):
    gateway = start(StandIn(max_model_len=2048))
    usage = gateway.chat(user(part("audio", talk(200)))).json["usage"]
    assert gateway.metric("backend_requests_total") > 2
    assert usage_rows(gateway) == {("", "omni"): sum_of(usage)}
    (row,) = gateway.send("/v1/gateway/usage").json["data"]
    audio_tokens = gateway.metric("tokens_total", modality="audio")
    assert row["input_tokens_details"]["audio_tokens"] == audio_tokens > 0


def test_a_stream_that_its_client_leaves_counts_what_it_had_used(start):
    backend = StandIn()
    gateway = start(backend)
    backend.answer = streams(*(delta(content=f"word {n} ") for n in range(50)), "hang")
    with open_request(gateway, stream=True) as client, client.makefile("rb") as lines:
        next(line for line in lines if b"word 49" in line)
    ((requests, input_tokens, output_tokens),) = wait_until(lambda: usage_rows(gateway)).values()
    assert (requests, output_tokens) == (1, 50)
    assert input_tokens > 0


def test_a_key_sees_only_its_own_unless_it_is_allowed_all(start):
    gateway = start(StandIn(), keys=KEYS, aliases=[{"name": "quick", "model": "omni"}])
    alice, bob, admin = map(gateway.with_key, ("alice", "bob", "admin"))
    for client, model in (alice, "omni"), (alice, "quick"), (bob, "omni"):
        assert client.chat(model=model).status == 200
    assert list(usage_rows(bob, "?key=alice")) == [("bob", "omni")]
    assert list(usage_rows(alice)) == [("alice", "omni"), ("alice", "quick")]
    assert usage_rows(admin) == usage_rows(alice) | usage_rows(bob)


def test_a_window_takes_whole_days_and_the_reply_says_which(start):
    began = int(time.time())
    gateway = start(StandIn())
    rows = {("", "omni"): sum_of(gateway.chat().json["usage"])}
    for query in "", "?since=0", f"?since={began}", f"?until={began + DAY_S}":
        assert usage_rows(gateway, query) == rows
        body = gateway.send(f"/v1/gateway/usage{query}").json
        assert began <= body["since"] <= body["until"] <= time.time()
    for query in f"?since={began + 2 * DAY_S}", f"?until={began - DAY_S}":
        assert usage_rows(gateway, query) == {}


@pytest.mark.parametrize(
    "query", ["since=yesterday", "since=-1", "until=1700000000000", "until=5&since=5"]
)
def test_a_bad_window_is_explained(gateway, query):
    reply = gateway.send(f"/v1/gateway/usage?{query}")
    assert reply.error == (400, "invalid_request", query[:5])


def test_a_replys_usage_wins_over_its_calls_and_without_one_they_stand_in():
    tokens = {"image": 100, "text": 10, "output": 5}
    calls = [BackendCall("", "", "", "", error=error, tokens=tokens) for error in (CANCELLED, "")]
    assert request_counts(calls, Usage(108, 9)) == UsageCounts(1, 8, image=100, output=9)
    assert request_counts(calls, Usage(60, 0)) == UsageCounts(1, 0, image=60)
    assert request_counts([], Usage(10**30, 10**30)) == UsageCounts(1, 2**32, output=2**32)
    assert request_counts(calls, None) == UsageCounts(1, 20, image=200, output=10)


def test_old_days_and_idle_keys_go_but_the_running_total_stays():
    totals, days = UsageTotals(0), range(1, IDLE_DAYS + 3)
    totals.add({("idle", "m", 1): ONE})
    for day in days:
        totals.add({("a", "m", day): ONE})
    assert totals.read(None, days).rows == {("a", "m"): UsageCounts(KEPT_DAYS)}
    assert totals.read(None, [TOTAL]).rows == {("a", "m"): UsageCounts(len(days))}


def test_a_keys_models_are_bounded_and_none_of_its_usage_is_lost():
    totals = UsageTotals(0)
    totals.add({("a", str(number), 1): ONE for number in range(MAX_MODELS + 10)})
    rows = totals.read("a", [TOTAL]).rows
    assert len(rows) == MAX_MODELS + 1
    assert rows["a", OTHER_MODELS].requests == 10
