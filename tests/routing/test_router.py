"""Routing's decisions, on a clock that the test holds."""

import gc
import random
import weakref
from collections import Counter
from dataclasses import replace

import pytest

from gateway.backends.vllm.metrics import read_cache_config, read_status
from gateway.backends.vllm.refusals import lower_limit
from gateway.config.capabilities import PartialCapabilities, Speed
from gateway.config.settings import BreakerSettings, RoutingSettings
from gateway.core.errors import BackendRefusedError
from gateway.routing.breaker import Breaker
from gateway.routing.latency import LatencyModel, Work
from gateway.routing.load import Load
from gateway.routing.router import Router
from tests.support.plans import backend
from tests.support.routing import acquire, pool, routing, serve, speed


def test_a_fast_backend_takes_many_requests_before_a_slow_one_gets_any():
    upstreams = pool({"profile": "dgx-spark"}, {"profile": "b200"})
    router = Router(RoutingSettings())
    order = "".join(acquire(router, upstreams, str(n)).upstream.name for n in range(300))
    assert 150 < order.index("a") < 220


def test_a_batch_takes_turns_among_backends_that_are_nearly_as_good_as_the_best():
    upstreams = pool(speed(), speed(decode=80), speed(decode=10), speed() | {"priority": 1})
    router, siblings, order = Router(RoutingSettings()), Counter(), ""
    for _ in range(4):
        asked = replace(routing(upstreams), siblings=siblings)
        lease = router.acquire(asked, asked.plans, 0)
        lease.upstream.load.release(lease.in_flight, 0)
        order += lease.upstream.name
    assert order == "abab"


def test_the_shape_of_a_request_picks_between_prefill_and_decode():
    upstreams, router = pool(speed(100_000, 50), speed(2000, 500)), Router(RoutingSettings())
    assert serve(router, upstreams, "abc " * 50_000, max_tokens=20) == "a"
    assert serve(router, upstreams, "Write a story.") == "b"


def test_one_long_prompt_in_flight_weighs_more_than_several_short_ones():
    upstreams, router = pool(speed(), speed()), Router(RoutingSettings())
    assert acquire(router, upstreams, "abc " * 200_000).upstream.name == "a"
    assert {acquire(router, upstreams, str(n), now=1).upstream.name for n in range(5)} == {"b"}


def test_a_backend_whose_first_tokens_are_overdue_is_avoided():
    upstreams, router = pool(speed(decode=200), speed()), Router(RoutingSettings())
    lease = acquire(router, upstreams)
    lease.upstream.load.send(lease.in_flight, 0, streamed=True)
    assert [serve(router, upstreams, now=now) for now in (1, 20)] == ["a", "b"]


def test_the_router_does_not_keep_a_backend_that_a_reload_removed():
    upstreams, router = pool(speed(), speed()), Router(RoutingSettings())
    acquire(router, upstreams)
    gone = [weakref.ref(each) for upstream in upstreams for each in (upstream, upstream.load)]
    upstreams.clear()
    gc.collect()
    assert [each() for each in gone] == [None] * 4


def test_priority_spills_over_when_the_wait_is_long():
    upstreams = pool(speed(decode=10), speed(decode=500) | {"priority": 1})
    router = Router(RoutingSettings())
    assert acquire(router, upstreams, "abc " * 150_000).upstream.name == "a"
    assert [serve(router, upstreams, now=now) for now in (1, 6)] == ["b", "a"]


def test_a_prompt_that_leaves_little_budget_to_answer_goes_to_the_larger_context():
    upstreams = pool({"profile": "b200"}, {"profile": "dgx-spark"})
    router = Router(RoutingSettings())
    assert [serve(router, upstreams, "abc " * n) for n in (9000, 15_000)] == ["a", "b"]
    assert serve(router, upstreams, max_tokens=20_480) == "a"
    assert serve(router, upstreams, max_tokens=20_480, ignore_eos=True) == "b"


def test_a_backend_that_was_slow_once_gets_another_chance_but_rarely():
    upstreams, router = pool(speed(decode=500), speed()), Router(RoutingSettings())
    serve(router, upstreams)
    for _ in range(5):
        upstreams[0].load.latency.observe(Work(steps=100), 100)
    order = "".join(serve(router, upstreams, str(n), now=n) for n in range(1, 250))
    assert order.index("a") == 201


@pytest.mark.parametrize("streamed", [False, True])
def test_speeds_are_learned_from_a_wrong_prior(streamed):
    load = Load(LatencyModel(Speed(prefill_tps=100_000, decode_tps=762)))
    rng, now = random.Random(0), 0
    for _ in range(200):
        prompt, reply = rng.choice([50, 2000, 30_000]), rng.choice([5, 200, 2000])
        in_flight = load.admit(prompt, 1, now)
        load.send(in_flight, now, streamed=streamed)
        now += (0.1 + prompt / 8000) * rng.uniform(0.9, 1.1)
        if streamed:
            load.first_token(in_flight, now)
        now += (reply - 1) / 57 * rng.uniform(0.9, 1.1)
        load.finish(in_flight, reply, now)
        load.release(in_flight, now)
    costs = load.latency.costs
    assert 1 / costs.prompt_token == pytest.approx(8000, rel=0.1)
    assert 1 / costs.step == pytest.approx(57, rel=0.1)


def test_a_lagging_gauge_does_not_count_our_own_requests_again():
    load = Load(LatencyModel(Speed()))
    load.observe_server(0, 0)
    load.release(load.admit(0, 50, 1), 2)
    seen = []
    for now, sequences in ((3, 50), (11, 58), (22, 58), (24, 8)):
        load.observe_server(sequences, now)
        seen.append(load.external_sequences)
    assert seen == [0, 8, 8, 8]


def test_the_breaker_waits_longer_after_each_failed_canary():
    breaker, now, waits = Breaker(BreakerSettings(failures=2, cooldown_s=10)), 0, []
    for outcome in (breaker.failed, breaker.succeeded, breaker.failed):
        outcome()
    assert not breaker.needs_canary(0)
    breaker.failed()
    assert breaker.open is False
    assert breaker.needs_canary(0) is True
    for _ in range(6):
        breaker.record_canary(now, passed=False)
        waits.append(next(s for s in range(999) if breaker.needs_canary(now + s)))
        now += waits[-1]
    breaker.record_canary(now, passed=True)
    assert waits == [10, 20, 40, 80, 160, 160]
    assert breaker.open is False


def test_metrics_are_read_by_exact_names_and_summed_over_engines():
    page = b"""vllm:num_requests_running{engine="0",model_name="a} 9"} 2.0
vllm:num_requests_running{engine="1"} 3.0
vllm:num_requests_waiting{engine="0"} NaN
vllm:num_requests_waiting{engine="1"} 1e1
vllm:num_requests_waiting_by_reason{reason="capacity"} 10.0
vllm:cache_config_info{block_size="16",enable_prefix_caching="False"} 1.0"""
    status = read_status(page)
    assert status.sequences == 15
    assert status.progress is None
    assert read_cache_config(page).prefix_caching is False


@pytest.mark.parametrize(
    ("message", "learned"),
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
def test_a_refusal_only_ever_lowers_a_limit(message, learned):
    found = lower_limit(BackendRefusedError(message), backend(max_model_len=16384))
    assert found == (learned and PartialCapabilities(**learned))
