"""Wrong keys are throttled by address, and a right key is never refused for them."""

import asyncio
from itertools import count

import pytest

from gateway.auth import throttle
from gateway.auth.throttle import MAX_ENTRIES, MAX_WAIT_S, KeyThrottle
from gateway.server import middleware
from tests.support.faults import connect
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

KEYS = [{"name": name, "key": name} for name in ("alice", "bob")]


def guess(table, address, times, now=0):
    for number in range(times):
        table.charge(address, f"guess {number}", now)


def test_a_guesser_gets_ten_answers_a_second_after_its_first_twenty():
    table, now = KeyThrottle(), 0
    for number in range(1021):
        wait_s = table.wait_s("a", now)
        table.charge("a", str(number), now)
        now += wait_s
    assert now == pytest.approx(100)


def test_the_wait_is_bounded_and_ends_soon_after_the_guesses():
    guess(table := KeyThrottle(), "a", 10_000)
    assert table.wait_s("a", 0) == MAX_WAIT_S
    assert table.wait_s("a", MAX_WAIT_S) == 0


def test_a_stale_key_that_is_sent_fifty_times_a_second_is_not_throttled():
    table = KeyThrottle()
    for step in range(1000):
        table.charge("a", "stale", step / 50)
    assert table.wait_s("a", 20) == 0


@pytest.mark.parametrize(
    ("guesser", "other", "shared"),
    [
        ("192.0.2.1", "192.0.2.2", False),
        ("2001:db8::1", "2001:db8::2", True),
        ("2001:db8::1", "2001:db8:0:1::1", False),
        ("fe80::1%eth0", "fe80::2%eth0", True),
    ],
)
def test_an_ipv6_network_is_one_address(guesser, other, shared):
    guess(table := KeyThrottle(), guesser, 50)
    assert bool(table.wait_s(other, 0)) == shared


def test_only_the_latest_addresses_are_remembered():
    guess(table := KeyThrottle(), "first", 50)
    table.accept("first", "alice")
    for number in range(MAX_ENTRIES):
        guess(table, str(number), 1)
        table.accept(str(number), "alice")
    assert table.wait_s("first", 0) == 0
    assert not table.knows("first", "alice")


@pytest.fixture
def waits(monkeypatch):
    """The waits of throttled requests. The third wrong key is throttled, for good."""
    monkeypatch.setattr(throttle, "GUESS_S", 1000)
    monkeypatch.setattr(throttle, "BURST_S", 1500)
    monkeypatch.setattr(throttle, "MAX_WAIT_S", 500)
    waits, proceed = [], middleware.AuthMiddleware._proceed_after

    async def recorded(self, wait_s, verdict, scope, *args):
        waits.append(wait_s)
        while "x-hang-up" in scope["state"]["headers"]:
            if scope["state"]["connection"].is_closing():
                break
            await asyncio.sleep(0.01)
        await proceed(self, 0, verdict, scope, *args)

    monkeypatch.setattr(middleware.AuthMiddleware, "_proceed_after", recorded)
    return waits


def test_fast_guesses_become_429s(start):
    gateway = start(StandIn(), keys=KEYS)
    replies = (gateway.with_key(f"guess-{n}").send("/v1/models") for n in range(2000))
    assert next(replies).error == (401, "invalid_api_key", None)
    refused = next(reply for reply in replies if reply.status != 401)
    assert refused.error == (429, "rate_limit_exceeded", None)
    assert "not one of this gateway's" in refused.json["error"]["message"]
    assert "retry-after" in refused.headers
    assert gateway.with_key("alice").chat().status == 200


def test_a_right_key_waits_as_a_wrong_one_does_unless_it_is_known_there(start, waits):
    gateway = start(StandIn(), keys=KEYS)
    assert gateway.with_key("alice").chat().status == 200
    assert [gateway.with_key(key).chat().status for key in "xyz"] == [401, 401, 429]
    assert gateway.with_key("alice").chat().status == 200
    assert gateway.chat().status == 401
    assert len(waits) == 1
    assert [gateway.with_key("bob").chat().status for _ in "12"] == [200, 200]
    assert len(waits) == 2


def test_a_guesser_who_hangs_up_does_not_make_a_key_known(start, waits, caplog):
    gateway = start(StandIn(), keys=KEYS)
    alice = gateway.with_key("alice")
    assert alice.answers("/v1/models")
    assert not any(gateway.with_key(key).answers("/v1/models") for key in "xy")
    with connect(gateway) as client:
        client.sendall(b"GET /v1/models HTTP/1.1\r\nx-api-key: bob\r\nx-hang-up: 1\r\n\r\n")
        wait_until(lambda: waits)
    wait_until(lambda: alice.metric("requests_total", status="499"))
    assert gateway.with_key("bob").answers("/v1/models")
    assert len(waits) == 2
    assert "ASGI" not in caplog.text


def test_ready_is_throttled_too_and_keeps_its_status(start, waits):
    gateway = start(StandIn(), keys=KEYS)
    assert [gateway.with_key(key).send("/ready").json for key in "xyz"] == [{"ready": True}] * 3
    assert gateway.answers("/ready")
    assert len(waits) == 1
    assert "backends" in gateway.with_key("bob").send("/ready").json
    assert len(waits) == 2


@pytest.mark.parametrize(
    ("proxies", "forwarded", "status"),
    [(None, "192.0.2.{}", 401), (None, "text {}", 429), ([], "192.0.2.{}", 429)],
)
def test_only_a_trusted_proxy_tells_clients_apart(start, waits, proxies, forwarded, status):
    gateway, numbers = start(StandIn(), keys=KEYS, server={"trusted_proxies": proxies}), count(1)
    for key in "xyz":
        headers = {"x-forwarded-for": forwarded.format(next(numbers))}
        reply = gateway.with_key(key).send("/v1/models", headers=headers)
    assert reply.status == status
