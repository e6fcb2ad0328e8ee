"""A server whose own queue is full is full, and not faulty."""

import pytest

from tests.support.faults import (
    QUICK,
    ROLE,
    SECOND,
    Held,
    fails,
    held_stream,
    served_by,
    states,
    streams,
)
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

MESSAGES = (
    "The engine is currently busy and cannot accept new requests.",
    "The engine has reached its prefill token backlog limit.",
)
BUSY = fails(503, MESSAGES[0])


@pytest.mark.parametrize("message", MESSAGES)
def test_the_request_goes_to_the_next_backend_and_no_breaker_opens(start, message):
    busy = StandIn()
    gateway = start(busy, (StandIn(), SECOND), breaker={"failures": 1}, timeouts=QUICK)
    busy.answer = fails(503, message)
    assert {served_by(gateway.chat()) for _ in range(5)} == {"b"}
    assert states(gateway) == {"a": "up", "b": "up"}
    busy.answer = None
    assert wait_until(lambda: served_by(gateway.chat()) == "a")


@pytest.mark.parametrize("stream", [False, True])
def test_with_no_other_backend_the_request_waits_until_there_is_room(start, threads, stream):
    busy = StandIn()
    gateway, error = start(busy), {"error": {"message": MESSAGES[0], "code": 503}}
    busy.answer, before = streams(ROLE, error) if stream else BUSY, len(busy.requests)
    waiting = threads.submit(gateway.chat, stream=stream)
    wait_until(lambda: len(busy.requests) > before + 1)
    busy.answer = None
    assert b"error" not in waiting.result().data


def test_a_server_that_stays_busy_gives_a_503_to_retry_after_few_tries(start):
    busy = StandIn()
    gateway = start(busy, routing={"queue_s": 0.5}, breaker={"failures": 1})
    busy.answer, before = BUSY, len(busy.requests)
    reply = gateway.chat()
    assert reply.error[:2] == (503, "unavailable")
    assert int(reply.headers["retry-after"]) >= 1
    assert len(busy.requests) - before <= 4
    assert states(gateway) == {"a": "up"}


def test_a_burst_is_served_through_a_short_queue_and_full_speed_returns(start, threads):
    backend, held = StandIn(), Held()
    gateway = start(backend)
    backend.answer = lambda request: (held if held.running < 2 else BUSY)(request)
    burst = [threads.submit(held_stream, gateway) for _ in range(12)]
    wait_until(lambda: gateway.plan().json["queued"] >= 8)
    held.free = True
    assert {each.result() for each in burst} == {"One two."}

    backend.answer = held = Held()
    burst = [threads.submit(held_stream, gateway) for _ in range(12)]
    wait_until(lambda: held.running == 12)
    held.free = True
    assert {each.result() for each in burst} == {"One two."}
