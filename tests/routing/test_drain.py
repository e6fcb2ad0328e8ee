"""Backends that are drained or removed while they have work."""

import pytest

from tests.support.faults import Held, held_stream, queued, served_by
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

DRAIN = {"drain": True}


def shown(gateway):
    backends = gateway.send("/v1/gateway/backends").json["backends"]
    return {each["name"]: (each["state"], each["in_flight"]) for each in backends}


def hold(backend, gateway, threads):
    backend.answer = Held()
    reply = threads.submit(held_stream, gateway)
    wait_until(lambda: backend.running)
    return reply


def test_a_drained_backend_gets_nothing_even_when_the_others_fail(start):
    drained, other = StandIn(), StandIn()
    gateway = start((drained, DRAIN), (other, {"priority": 1}))
    drained.requests.clear()
    assert served_by(gateway.chat()) == "b"
    other.stop()
    assert gateway.chat().status >= 500
    assert drained.requests == []
    assert shown(gateway)["a"] == ("draining", 0)


def test_with_every_backend_drained_the_gateway_is_not_ready(start):
    gateway = start((StandIn(), DRAIN))
    assert gateway.send("/ready").status == 503
    reply = gateway.chat()
    assert reply.status == 503
    assert "backends.drain" in reply.json["error"]["message"]


@pytest.mark.parametrize(("removed", "workers"), [(False, 1), (True, 2)])
def test_running_work_finishes_and_waiting_work_moves(launch, stand_ins, threads, removed, workers):
    old, _, (a, b) = stand_ins("ab", max_in_flight=1)
    gateway = launch(backends=[a], server={"workers": workers})
    running = hold(old, gateway, threads)
    waiting = threads.submit(gateway.chat)
    wait_until(lambda: queued(gateway))
    assert gateway.reload(backends=[b] if removed else [a | DRAIN, b])
    assert served_by(waiting.result()) == "b"
    assert served_by(gateway.chat()) == "b"
    assert {shown(gateway)["a"] for _ in range(20)} == {("draining", 1)}  # from either worker
    wait_until(lambda: gateway.metric("backend_in_flight", backend="a") == 1)
    old.answer.free = True
    assert running.result() == "One two."
    wait_until(lambda: shown(gateway).get("a") == (None if removed else ("draining", 0)))
    assert gateway.reload(backends=[a])
    assert served_by(gateway.chat()) == "a"


def test_an_accepted_request_with_nowhere_else_to_go_is_not_lost(launch, stand_ins, threads):
    backend, (a,) = stand_ins(max_in_flight=1)
    gateway = launch(backends=[a])
    replies = [hold(backend, gateway, threads), threads.submit(held_stream, gateway)]
    wait_until(lambda: queued(gateway))
    assert gateway.reload(backends=[a | DRAIN])
    assert gateway.chat().status == 503
    backend.answer.free = True
    assert [reply.result() for reply in replies] == ["One two."] * 2


def test_a_server_whose_name_another_has_taken_is_shown_apart(launch, stand_ins, threads):
    old, _, (a, b) = stand_ins("ab")
    gateway = launch(backends=[a])
    running = hold(old, gateway, threads)
    assert gateway.reload(backends=[b | {"name": "a"}])
    assert shown(gateway) == {"a": ("up", 0), "a (removed)": ("draining", 1)}
    assert gateway.reload(backends=[a])
    assert shown(gateway) == {"a": ("up", 1)}
    old.answer.free = True
    assert running.result() == "One two."
