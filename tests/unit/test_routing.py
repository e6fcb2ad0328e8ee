"""Routing's decisions, on a clock that the test holds."""

import gc
import json
import random
import weakref

import pytest

from benchmarks.routing.__main__ import p95
from benchmarks.routing.simulation import POLICIES, Scenario, Simulation, capacity
from gateway.backends.vllm.metrics import read_prefix_caching, read_status
from gateway.backends.vllm.refusals import lower_limit
from gateway.chat.decode import decode_chat
from gateway.config.settings import BackendSettings, BreakerSettings
from gateway.config.traits import Speed, Traits
from gateway.errors import BackendRefusedError
from gateway.fleet import warmth
from gateway.fleet.attempts import Attempts
from gateway.fleet.breaker import Breaker
from gateway.fleet.load import Load
from gateway.fleet.member import Member
from gateway.fleet.pace import Pace, Work
from gateway.fleet.router import Router
from tests.support.plans import backend


def pool(*entries):
    members = []
    for name, keys in zip("abcd", entries, strict=False):
        entry = BackendSettings(url="http://gpu", family="nemotron-omni", **keys)
        members.append(Member(name, None, entry, BreakerSettings()))
        members[-1].up = True
    return members


def speed(prefill=10_000, decode=100):
    return {"speed": {"prefill_tps": prefill, "decode_tps": decode}}


def attempts(members, *texts, **fields):
    roles = ("user", "assistant") * 9
    messages = [{"role": r, "content": t} for r, t in zip(roles, texts or ["Hi"], strict=False)]
    request = decode_chat(json.dumps({"messages": messages, **fields}).encode(), 2**24)
    return Attempts(request, [], [], members)


def place(router, members, *texts, now=0, **fields):
    asked = attempts(members, *texts, **fields)
    return router.place(asked, router.shortlist(asked), now)


def serve(router, members, *texts, now=0, **fields):
    """Place a request, end it with nothing learned, and name its backend."""
    job = place(router, members, *texts, now=now, **fields)
    job.member.load.release(job.ticket, now)
    return job.member.name


def test_a_fast_backend_takes_many_requests_before_a_slow_one_gets_any():
    members, router = pool({"profile": "dgx-spark"}, {"profile": "b200"}), Router(10)
    order = "".join(place(router, members, str(n)).member.name for n in range(300))
    assert 150 < order.index("a") < 220


def test_the_shape_of_a_request_picks_between_prefill_and_decode():
    members, router = pool(speed(100_000, 50), speed(2000, 500)), Router(10)
    assert serve(router, members, "abc " * 50_000, max_tokens=20) == "a"
    assert serve(router, members, "Write a story.") == "b"


def test_one_long_prompt_in_flight_weighs_more_than_several_short_ones():
    members, router = pool(speed(), speed()), Router(10)
    assert place(router, members, "abc " * 200_000).member.name == "a"
    assert {place(router, members, str(n), now=1).member.name for n in range(5)} == {"b"}


def test_a_backend_whose_first_tokens_are_overdue_is_avoided():
    members, router = pool(speed(decode=200), speed()), Router(10)
    job = place(router, members)
    job.member.load.send(job.ticket, 0, streamed=True)
    assert [serve(router, members, now=now) for now in (1, 20)] == ["a", "b"]


def test_a_conversation_stays_where_it_is_warm_until_that_is_slower():
    members, router = pool(speed(decode=110), speed()), Router(10)
    assert serve(router, members[1:] * 2, "abc " * 3000) == "b"
    talk = "abc " * 3000, "Yes.", "And?"
    assert [serve(router, members, *talk), serve(router, members, "Another")] == ["b", "a"]
    for _ in range(12):
        members[1].load.admit(0, 1, 0)
    assert serve(router, members, *talk, "So.", "Then?") == "a"


@pytest.mark.parametrize(
    ("keys", "now", "restart", "warm"),
    [
        ({}, 1, False, True),
        ({"prefix_caching": False}, 1, False, False),
        ({}, 999, False, False),
        ({}, 1, True, False),
    ],
)
def test_a_shared_beginning_counts_while_a_cache_can_hold_it(keys, now, restart, warm):
    members, router = pool(speed() | keys, speed()), Router(10)
    serve(router, members, "abc " * 9000 + "One?")
    if restart:
        members[0].caches = object()
    asked = attempts(members, "abc " * 9000 + "Two?")
    first, second = router.bids(asked, asked.offers(), now)
    assert (first.new_tokens < 1000, second.new_tokens > 9000) == (warm, True)


def test_what_is_remembered_of_conversations_is_bounded(monkeypatch):
    monkeypatch.setattr(warmth, "MAX_MARKS", 10)
    known = warmth.Warmth()
    for number in range(11):
        known.remember(attempts([], str(number)).fingerprint.marks(set()), "a", 0)
    found = [bool(known.look_up(attempts([], str(n), "A", "B").fingerprint, 0)) for n in (0, 1)]
    assert found == [False, True]


def test_the_router_does_not_keep_a_backend_that_a_reload_removed():
    members, router = pool(speed(), speed()), Router(10)
    place(router, members)
    gone = [weakref.ref(each) for member in members for each in (member, member.load)]
    members.clear()
    gc.collect()
    assert [each() for each in gone] == [None] * 4


def test_priority_spills_over_when_the_wait_is_long():
    members, router = pool(speed(decode=10), speed(decode=500) | {"priority": 1}), Router(10)
    assert place(router, members, "abc " * 150_000).member.name == "a"
    assert [serve(router, members, now=now) for now in (1, 6)] == ["b", "a"]


def test_a_prompt_that_leaves_little_room_to_answer_goes_to_the_larger_context():
    members, router = pool({"profile": "b200"}, {"profile": "dgx-spark"}), Router(10)
    assert [serve(router, members, "abc " * n) for n in (9000, 15_000)] == ["a", "b"]
    assert serve(router, members, max_tokens=20_480) == "a"
    assert serve(router, members, max_tokens=20_480, ignore_eos=True) == "b"


def test_a_backend_that_was_slow_once_gets_another_chance_but_rarely():
    members, router = pool(speed(decode=500), speed()), Router(10)
    serve(router, members)
    for _ in range(5):
        members[0].load.pace.observe(Work(steps=100), 100)
    order = "".join(serve(router, members, str(n), now=n) for n in range(1, 250))
    assert order.index("a") == 201


@pytest.mark.parametrize("streamed", [False, True])
def test_speeds_are_learned_from_a_wrong_first_guess(streamed):
    load, rng, now = Load(Pace(Speed(prefill_tps=100_000, decode_tps=762))), random.Random(0), 0
    for _ in range(200):
        prompt, reply = rng.choice([50, 2000, 30_000]), rng.choice([5, 200, 2000])
        ticket = load.admit(prompt, 1, now)
        load.send(ticket, now, streamed=streamed)
        now += (0.1 + prompt / 8000) * rng.uniform(0.9, 1.1)
        if streamed:
            load.first_token(ticket, now)
        now += (reply - 1) / 57 * rng.uniform(0.9, 1.1)
        load.finish(ticket, reply, now)
        load.release(ticket, now)
    costs = load.pace.costs
    assert (1 / costs.prompt_token, 1 / costs.step) == pytest.approx((8000, 57), rel=0.1)


def test_a_lagging_gauge_does_not_count_our_own_requests_again():
    load = Load(Pace(Speed()))
    load.gauge(0, 0)
    load.release(load.admit(0, 50, 1), 2)
    seen = []
    for now, sequences in ((3, 50), (11, 58), (22, 58), (24, 8)):
        load.gauge(sequences, now)
        seen.append(load.others)
    assert seen == [0, 8, 8, 8]


def test_the_breaker_waits_longer_after_each_failed_trial():
    breaker, now, waits = Breaker(BreakerSettings(failures=2, cooldown_s=10)), 0, []
    for sure in (True, None, False):
        breaker.succeeded() if sure is None else breaker.failed(0, surely_its_fault=sure)
    assert not breaker.wants_trial(0)
    breaker.failed(0, surely_its_fault=False)
    assert (breaker.open, breaker.wants_trial(0)) == (False, True)
    for _ in range(6):
        breaker.tried(now, passed=False)
        waits.append(next(s for s in range(999) if breaker.wants_trial(now + s)))
        now += waits[-1]
    breaker.tried(now, passed=True)
    assert (waits, breaker.open) == ([10, 20, 40, 80, 160, 160], False)


def test_metrics_are_read_by_whole_names_and_summed_over_engines():
    page = b"""vllm:num_requests_running{engine="0",model_name="a} 9"} 2.0
vllm:num_requests_running{engine="1"} 3.0
vllm:num_requests_waiting{engine="0"} NaN
vllm:num_requests_waiting{engine="1"} 1e1
vllm:num_requests_waiting_by_reason{reason="capacity"} 10.0
vllm:cache_config_info{block_size="16",enable_prefix_caching="False"} 1.0"""
    status = read_status(page)
    assert (status.sequences, status.progress, read_prefix_caching(page)) == (15, None, False)


@pytest.mark.parametrize(
    ("message", "lesson"),
    [
        ("This model's maximum context length is 8192 tokens.", {"max_model_len": 8192}),
        ("This model's maximum context length is 32768 tokens.", None),
        ("Bad input: This model's maximum context length is 1", None),
        ("Audio exceeds maximum allowed duration of 300s (metadata", {"max_audio_s": 300}),
        (
            "Request decoded media exceeds VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES=1000 (",
            {"max_decoded_bytes": 1000},
        ),
        (
            "Image preprocessing exceeds VLLM_MAX_MEDIA_PREPROCESSING_BYTES=715827880 (",
            {"max_decoded_bytes": 357913940},
        ),
    ],
)
def test_a_refusal_only_ever_lowers_a_limit(message, lesson):
    found = lower_limit(BackendRefusedError(message), backend(max_model_len=16384))
    assert found == (lesson and Traits(**lesson))


def test_in_simulated_time_routing_beats_its_peers():
    rate, scenario = capacity(caching=True), Scenario(0.6, duration_s=120)
    ours, robin, least = (p95(Simulation(policy, scenario).run(rate)) for policy in POLICIES)
    assert (ours <= robin / 2, ours <= least * 0.75) == (True, True)
