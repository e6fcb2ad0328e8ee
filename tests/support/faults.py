"""Ways for a stand-in to answer, and helpers for tests with several backends."""

import asyncio
import json
import socket
from contextlib import contextmanager

from aiohttp import web

from tests.support.media import user
from tests.support.stand_in import delta, error_response, stream_response

QUICK = {"health_interval_s": 0.02}
NEVER = {"health_interval_s": 600}
ROLE = delta(role="assistant", content="")
SECOND = {"priority": 1}


def served_by(reply):
    assert reply.status == 200, reply.data
    return reply.headers["x-gateway-backend"]


def states(gateway):
    return gateway.send("/ready").json["backends"]


def streams(*events):
    return lambda request: stream_response(request, events)


def fails(status, message="It broke."):
    async def answer(request):
        return error_response(status, message)

    return answer


async def hangs(request):
    await asyncio.Event().wait()


@contextmanager
def holding(backends):
    """Keep these stand-ins from answering the requests that reach them during the block."""
    for backend in backends:
        backend.answer = hangs
    try:
        yield
    finally:
        for backend in backends:
            backend.answer = None


async def babbles(request):
    return web.Response(text="<html>")


class Held:
    """An answer that begins, and ends only when the test lets it."""

    def __init__(self):
        self.free = False
        self.running = self.most = 0

    async def __call__(self, request):
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            response = await stream_response(request, [delta(content="One ")])
            while not self.free:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.02)
        finally:
            self.running -= 1
        await response.write(b"data: %s\n\n" % json.dumps(delta("stop", content="two.")).encode())
        return response


class Turns:
    """Answers one request for each `allow`, and records whose it was by the `user` field."""

    def __init__(self):
        self.users = []
        self.allowed = 0

    async def __call__(self, request):
        body = await request.json()
        self.users.append(body.get("user"))
        number = len(self.users)
        while self.allowed < number:  # noqa: ASYNC110
            await asyncio.sleep(0.002)
        choice = {"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}
        return web.json_response({"id": "chatcmpl-1", "choices": [choice]})

    def allow(self, more=10**6):
        self.allowed += more


def queued(gateway):
    """The requests that wait in all of a gateway's workers."""
    return gateway.metric("queue_depth", queue="backend")


def held_stream(gateway):
    """The text of a `Held` answer, or else the code of its error."""
    reply = gateway.chat(stream=True, enable_thinking=False)
    events = reply.events if reply.status == 200 else [reply.json]
    if "error" in events[-1]:
        return events[-1]["error"]["code"]
    return "".join(c["delta"].get("content") or "" for event in events for c in event["choices"])


def connect(gateway):
    return socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2])), 30)


def head_of(length, *headers, path="/v1/chat/completions"):
    lines = f"POST {path} HTTP/1.1", "host: localhost", f"content-length: {length}", *headers
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


@contextmanager
def open_request(gateway, key="any", **fields):
    body = json.dumps({"messages": [user()], **fields}).encode()
    with connect(gateway) as client:
        client.sendall(head_of(len(body), f"authorization: Bearer {key}") + body)
        yield client
