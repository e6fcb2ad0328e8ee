"""Clients that leave a large reply unread, or a body unsent."""

import json
import random
import socket
from contextlib import contextmanager
from http.client import HTTPConnection

from aiohttp import web

from tests.support.faults import connect, head_of
from tests.support.media import user

LARGE_BYTES = 10 * 2**20  # well over what the kernel buffers
CHAT = {"messages": [user()], "enable_thinking": False}


def answers_with(size):
    """A non-streaming answer of about so many bytes."""
    message = {"content": random.Random(0).randbytes(size // 2).hex()}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 30}
    body = json.dumps({"choices": [choice], "usage": usage})

    async def answer(request):
        return web.json_response(text=body)

    return answer


@contextmanager
def unread(gateway, key, path="/v1/chat/completions", body=CHAT):
    """A response of which only the headers have been read."""
    connection = HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)
    connection.sock = connect(gateway)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
    try:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, data, {"authorization": f"Bearer {key}"})
        with connection.getresponse() as response:
            yield response
    finally:
        connection.close()


def stalled_upload(gateway, key, path="/v1/chat/completions", length=10**6):
    """A connection that has promised a body and sent none."""
    client = connect(gateway)
    kind = "multipart/form-data; boundary=b" if path == "/v1/files" else "application/json"
    headers = f"authorization: Bearer {key}", f"content-type: {kind}"
    client.sendall(head_of(length, *headers, path=path))
    return client
