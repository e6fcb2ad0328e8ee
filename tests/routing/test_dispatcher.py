"""The order in which waiting requests get slots, and what they are charged."""

from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from gateway.core.errors import BackendBusyError
from gateway.core.principal import Principal
from gateway.core.telemetry import CANCELLED
from gateway.routing.costs import final_cost
from tests.support.routing import Traffic, speed

HEAVY, LIGHT = Principal("heavy"), Principal("light")


async def test_priority_goes_first_and_then_a_request_that_was_let_in_before():
    traffic = Traffic()
    await traffic.send(HEAVY)
    await traffic.send(replace(LIGHT, priority=1), name="low")
    await traffic.send(HEAVY, name="first")
    await traffic.send(HEAVY, name="second")
    await traffic.send(HEAVY, name="retry", retry=True)
    await traffic.send(replace(LIGHT, priority=-1), name="high")
    assert await traffic.end(5) == ["high", "retry", "first", "second", "low"]


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("retry", [False, True])
async def test_a_light_key_gets_the_next_slot_each_time(slots, retry):
    traffic = Traffic({"max_in_flight": slots})
    await traffic.send(HEAVY, 300, retry=retry)
    for _ in range(5):
        await traffic.end(2 * slots)
        await traffic.send(LIGHT)
        assert await traffic.end() == ["light"]


async def test_an_idle_fleet_is_all_one_keys_to_use():
    traffic = Traffic({"max_in_flight": 3}, {"max_in_flight": 5})
    await traffic.send(replace(HEAVY, weight=0.01, priority=9), 20)
    assert len(traffic.leases) == 8


@pytest.mark.parametrize("slots", [1, 4])
async def test_keys_that_both_wait_are_served_by_weight(slots):
    traffic = Traffic({"max_in_flight": slots})
    await traffic.send(HEAVY, 200)
    await traffic.send(replace(LIGHT, weight=3), 200)
    await traffic.end(20)
    assert Counter(await traffic.end(160))["light"] == pytest.approx(120, abs=slots)


async def test_a_token_of_a_reply_costs_two_of_a_prompt():
    traffic = Traffic()
    await traffic.send(HEAVY, 100, output=70)
    await traffic.send(LIGHT, 100, output=10)
    assert Counter(await traffic.end(100))["light"] == pytest.approx(80, abs=2)


async def test_a_key_with_long_replies_does_not_take_every_slot_before_it_is_charged():
    traffic = Traffic({"max_in_flight": 8})
    await traffic.send(HEAVY, 100, output=5000)
    await traffic.end(8)
    await traffic.send(LIGHT, 100, output=10)
    assert Counter(await traffic.end(8))["heavy"] == 0


async def test_tokens_on_one_backend_are_no_reason_to_wait_for_another():
    traffic = Traffic({"max_in_flight": 1}, {"max_in_flight": 1})
    await traffic.send(HEAVY, 20, only=0)
    await traffic.send(LIGHT, 20, only=1, output=10_000)
    await traffic.end(10, at=1)
    await traffic.send(LIGHT, name="video", only=0)
    assert await traffic.end() == ["video"]


async def test_a_slot_that_is_given_back_unused_costs_no_turn():
    traffic = Traffic()
    await traffic.send(HEAVY, 20)
    await traffic.send(LIGHT)
    await traffic.end()
    traffic.leases[0].call = None
    await traffic.end()
    assert traffic.upstreams[0].load.queue.share.rank(LIGHT.tenant) == (0, 0)


async def test_a_full_queue_refuses_the_last_request_of_the_key_that_holds_most():
    traffic = Traffic(max_queue=5)
    await traffic.send(HEAVY, 7)
    assert traffic.refused == [("heavy", 6)]
    await traffic.send(LIGHT, 4)
    assert traffic.refused[1:] == [("light", 3), ("heavy", 5), ("heavy", 4), ("heavy", 3)]
    assert traffic.dispatcher.queued == 5


@pytest.mark.parametrize(
    ("error", "tokens", "cost"),
    [
        ("", {"text": 100, "video": 5000, "output": 10}, 5120),
        (BackendBusyError.code, {}, 0),
        (CANCELLED, {"text": 100, "output": 3}, 106),
        (CANCELLED, {"text": 100, "output": 0}, 100 + 2 * 200),  # 2 s of a non-streaming reply
    ],
)
async def test_a_lease_costs_what_its_backend_did(error, tokens, cost):
    traffic = Traffic(speed(decode=100))
    await traffic.send(LIGHT)
    (lease,) = traffic.leases
    lease.call = structs.replace(lease.call, error=error, tokens=tokens, began=5, ended=7)
    assert sum(final_cost(lease)) == pytest.approx(cost)
