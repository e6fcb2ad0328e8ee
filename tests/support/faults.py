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


async def babbles(request):
    return web.Response(text="<html>")


@contextmanager
def open_request(gateway, **fields):
    body = json.dumps({"messages": [user()], **fields}).encode()
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as client:
        head = (
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
        )
        client.sendall(head % len(body) + body)
        yield client
