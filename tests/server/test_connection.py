"""A client's connection: its joined writes, its idle time, and a client that leaves."""

import asyncio
import json
import socket
from unittest.mock import Mock

import pytest

from gateway.server import process
from gateway.server.connection import MAX_HELD_BYTES, ClientConnection, WriteBatch
from tests.support.faults import connect, hangs, head_of
from tests.support.media import user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

HEALTH = b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n"


@pytest.fixture
def transport():
    return Mock(is_closing=lambda: False)


@pytest.fixture
def connection(transport):
    return ClientConnection(transport, "", WriteBatch())


def written(transport):
    return [call.args[0] for call in transport.write.call_args_list]


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


async def test_the_writes_of_one_turn_go_as_one_in_the_next(connection, transport):
    connection.write(b"head")
    connection.write(b"body")
    await asyncio.sleep(0)
    assert written(transport) == [b"headbody"]


async def test_a_large_write_goes_at_once_and_in_order(connection, transport):
    connection.write(b"head")
    connection.write(bytes(MAX_HELD_BYTES))
    assert written(transport) == [b"head", bytes(MAX_HELD_BYTES)]


async def test_closing_sends_what_is_held(connection, transport):
    connection.write(b"last")
    connection.close()
    assert [name for name, *_ in transport.method_calls] == ["write", "close"]


def test_a_client_that_has_closed_its_sending_side_gets_a_quick_reply(gateway):
    with connect(gateway) as client:
        client.sendall(HEALTH)
        client.shutdown(socket.SHUT_WR)
        assert read_to_end(client).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(("keep_alive_s", "stall_s"), [(0.2, 600), (600, 2)])
def test_a_connection_that_is_idle_after_a_reply_is_closed(
    start, monkeypatch, keep_alive_s, stall_s
):
    monkeypatch.setattr(process, "KEEP_ALIVE_S", keep_alive_s)
    with connect(start(StandIn(), server={"stall_s": stall_s})) as client:
        client.sendall(HEALTH)
        assert read_to_end(client).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_client_that_leaves_ends_its_call_however_long_its_body(start, padding):
    gateway = start(backend := StandIn())
    backend.answer = hangs
    body = json.dumps({"messages": [user()]}).encode() + b" " * padding
    with connect(gateway) as client:
        client.sendall(head_of(len(body)) + body)
        wait_until(lambda: backend.running)
    wait_until(lambda: gateway.metric("requests_total", status="499") == 1)
    wait_until(lambda: not backend.running)
