"""The address in the request log is always an address."""

import pytest

from gateway.runtime.runtime import Runtime
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

PEER = "127.0.0.1"
LOGGED = {
    "192.0.2.7": "192.0.2.7",
    "192.0.2.7:4711": "192.0.2.7",
    "[2001:DB8::1]:4711": "2001:db8::1",
    "::ffff:192.0.2.7": "192.0.2.7",
    "forged, 198.51.100.1, 192.0.2.7, 127.0.0.1": "192.0.2.7",
    "PRIVATE words": PEER,
    "192.0.2.7, PRIVATE": PEER,
    "fe80::1%PRIVATE": PEER,
    "[PRIVATE]:80": PEER,
    "\xff" * 5000: PEER,
    ",": PEER,
}


def logged(gateway, values):
    for count, value in enumerate(values, 1):
        gateway.send("/v1/models", headers={"x-forwarded-for": value})
        wait_until(lambda count=count: len(gateway.lines) == count)
    return [line["client"] for line in gateway.lines]


def test_text_that_is_no_address_gives_the_peers(launch, stand_ins):
    assert logged(launch(backends=stand_ins()[1]), LOGGED) == list(LOGGED.values())


@pytest.mark.parametrize(("proxies", "client"), [(None, PEER), (["10.0.0.0/8", PEER], "192.0.2.7")])
def test_the_config_or_else_the_environment_names_the_proxies(start, monkeypatch, proxies, client):
    clients = []
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "10.0.0.1")
    monkeypatch.setattr(Runtime, "record", lambda _, telemetry: clients.append(telemetry.client))
    gateway = start(StandIn(), server={"trusted_proxies": proxies})
    gateway.send("/v1/models", headers={"x-forwarded-for": "192.0.2.7, 10.1.2.3"})
    assert wait_until(lambda: clients) == [client]
