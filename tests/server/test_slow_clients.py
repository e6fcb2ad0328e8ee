"""A client that is slow to send or to read holds its own slots, and nobody else's."""

import select
import time
from contextlib import ExitStack
from http.client import IncompleteRead

import pytest

from gateway.auth.limiter import Account
from gateway.server import endpoint
from gateway.server.responder import Responder
from tests.support.faults import Held, held_stream, streams
from tests.support.serving import wait_until
from tests.support.slow_clients import CHAT, LARGE_BYTES, answers_with, stalled_upload, unread
from tests.support.stand_in import StandIn, delta


def keys(**limits):
    return [{"name": "alice", "key": "alice", **limits}, {"name": "bob", "key": "bob"}]


def wait_for_running(client, count):
    wait_until(lambda: client.metric("requests_running") == count)


@pytest.mark.parametrize(
    ("config", "status"),
    [({"keys": keys(max_concurrent=1)}, 429), ({"server": {"max_requests": 1}}, 503)],
)
def test_an_unread_reply_keeps_its_slot_until_it_is_read(start, config, status):
    backend = StandIn()
    client = start(backend, **config).with_key("alice")
    backend.answer = answers_with(LARGE_BYTES)
    with unread(client, "alice") as response:
        assert client.plan().status == status
        assert len(response.read()) > LARGE_BYTES
        assert client.plan().status == 200


def test_a_reply_that_is_abandoned_frees_its_slot(start):
    backend = StandIn()
    client = start(backend, keys=keys(max_concurrent=1)).with_key("alice")
    backend.answer = answers_with(LARGE_BYTES)
    with unread(client, "alice"):
        assert client.plan().status == 429
    wait_until(lambda: client.plan().status == 200)


def test_a_large_reply_has_its_tokens_in_its_headers_and_is_charged_once(start):
    backend = StandIn()
    client = start(backend, keys=keys(max_concurrent=1, tokens_per_minute=100)).with_key("alice")
    backend.answer = answers_with(200_000)
    replies = client.chat(), client.plan()
    left = [int(reply.headers["x-ratelimit-remaining-tokens"]) for reply in replies]
    assert 70 <= left[0] < 85
    assert left[1] >= left[0]


def test_the_unread_end_of_a_stream_keeps_its_slot(start):
    backend = StandIn()
    client = start(backend, keys=keys(max_concurrent=1)).with_key("alice")
    words = [delta(content=f"{n} " * 20_000) for n in range(100, 130)]
    backend.answer = streams(*words, delta("stop"), "[DONE]")
    body = {"input": "Hi", "stream": True, "store": False, "reasoning": {"effort": "none"}}
    with unread(client, "alice", "/v1/responses", body) as response:
        # The events that end a response repeat its text four times.
        next(line for line in response if line.startswith(b"event: response.output_text.done"))
        assert client.plan().status == 429
        assert b"response.completed" in response.read()
        assert client.plan().status == 200


def test_a_download_keeps_its_slot_and_frees_it_before_its_last_byte(start, monkeypatch):
    client = start(StandIn(), keys=keys(max_concurrent=1)).with_key("alice")
    data = bytes(LARGE_BYTES)  # in whole blocks, so that the last is not marked as the last
    file = client.form("/v1/files", ("file", ("a.bin", data))).json["id"]
    order, settle, finish = [], Account.settle, Responder.finish

    async def settled(self, used, *, ends):
        order.extend(["freed"] * ends)
        await settle(self, used, ends=ends)

    async def finished(self):
        order.append(len(self._last))
        await finish(self)

    with unread(client, "alice", f"/v1/files/{file}/content", None) as response:
        assert client.plan().status == 429
        monkeypatch.setattr(Account, "settle", settled)
        monkeypatch.setattr(Responder, "finish", finished)
        assert response.read() == data
    assert order == ["freed", 65536]


def test_a_reply_that_is_unread_at_the_deadline_is_dropped(start, monkeypatch, caplog):
    monkeypatch.setattr(endpoint, "LAST_WRITE_S", 0.1)
    backend = StandIn()
    client = start(backend, timeouts={"request_s": 3})
    backend.answer = answers_with(LARGE_BYTES)
    with unread(client, "any") as response:
        wait_until(lambda: client.metric("requests_total", error="deadline_exceeded"))
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            response.read()
    assert client.metric("requests_running") == 0
    assert "ASGI" not in caplog.text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_a_body_that_stalls_is_refused(start, path):
    gateway = start(StandIn(), server={"stall_s": 0.3})
    with stalled_upload(gateway, "any", path) as client, client.makefile("rb") as reply:
        answer = reply.read()
    assert answer.startswith(b"HTTP/1.1 408")
    assert b"stopped arriving for 0.3 s" in answer


def test_a_body_that_trickles_is_refused_however_much_came_first(start):
    with stalled_upload(start(StandIn(), server={"stall_s": 1}), "any") as client:
        client.sendall(b" " * 100_000)
        for _ in range(1000):
            if select.select([client], [], [], 0.05)[0]:
                break
            client.sendall(b" ")
        assert client.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize(("rate", "piece"), [(500, 1000), (0, 1)])
def test_a_body_that_keeps_up_may_take_longer_than_a_stall(start, rate, piece):
    gateway = start(StandIn(), server={"stall_s": 1, "min_body_bytes_per_s": rate})
    end = b'{"messages": [{"role": "user", "content": "Hi"}]}'
    with stalled_upload(gateway, "any", length=25 * piece + len(end)) as client:
        for _ in range(25):
            client.sendall(b" " * piece)
            time.sleep(0.05)
        client.sendall(end)
        assert client.recv(12) == b"HTTP/1.1 200"


def test_one_keys_stalled_uploads_give_way_to_another_key(start):
    gateway = start(StandIn(), keys=keys(), server={"max_requests": 4})
    alice, bob = gateway.with_key("alice"), gateway.with_key("bob")
    with ExitStack() as stack:
        for count in range(1, 5):
            newest = stack.enter_context(stalled_upload(gateway, "alice"))
            wait_for_running(bob, count)
        assert alice.chat().error == (503, "unavailable", None)
        assert bob.chat().status == 200
        assert newest.recv(12) == b"HTTP/1.1 503"
        assert bob.metric("requests_running") == 3


def test_one_keys_queued_requests_give_way_and_its_running_one_goes_on(start, threads):
    backend = StandIn()
    gateway = start((backend, {"max_in_flight": 1}), keys=keys(), server={"max_requests": 3})
    alice, bob, backend.answer = gateway.with_key("alice"), gateway.with_key("bob"), Held()
    replies = []
    for count in range(1, 4):
        replies.append(threads.submit(held_stream, alice))
        wait_for_running(bob, count)
    replies.append(threads.submit(held_stream, bob))
    assert replies[2].result() == "unavailable"
    backend.answer.free = True
    assert [replies[at].result() for at in (0, 1, 3)] == ["One two."] * 3


def test_one_keys_running_streams_neither_refuse_another_key_nor_are_cut(start, threads):
    backend = StandIn()
    gateway = start(backend, keys=keys(), server={"max_requests": 2})
    backend.answer = Held()
    replies = [threads.submit(held_stream, gateway.with_key("alice")) for _ in range(2)]
    wait_until(lambda: backend.answer.running == 2)
    assert gateway.with_key("bob").send("/v1/gateway/plan", CHAT).status == 200
    backend.answer.free = True
    assert [reply.result() for reply in replies] == ["One two."] * 2
