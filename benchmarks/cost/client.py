"""Requests whose replies are checked, since the cost of a wrong reply means nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import aiohttp
import msgspec
import pybase64

from benchmarks.cost.backend import MODEL, WORD
from benchmarks.cost.servers import KEY, RunningServer

T = TypeVar("T")
SETTLE_S = 0.2  # work that is put off until after the reply counts too
_JSON = {"Content-Type": "application/json"}


class WrongReplyError(Exception):
    pass


@dataclass(frozen=True)
class Route:
    path: str
    stream_end: bytes
    fields: dict[str, Any]  # with which the model thinks, as it does by default in chat


CHAT = Route("/v1/chat/completions", b"[DONE]", {})
MESSAGES = Route("/v1/messages", b"message_stop", {"thinking": {"type": "adaptive"}})


@dataclass
class Cost:
    cpu_s: float
    wall_s: float


def chat_body(*parts: dict[str, Any], text: str = "Name three rivers.", **fields: object) -> bytes:
    content = [*parts, {"type": "text", "text": text}] if parts else text
    messages = [{"role": "user", "content": content}]
    return msgspec.json.encode({"model": MODEL, "messages": messages, "max_tokens": 16} | fields)


def inline(kind: str, mime: str, data: bytes) -> dict[str, Any]:
    url = f"data:{mime};base64,{pybase64.b64encode_as_string(data)}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def by_id(file_id: str) -> dict[str, Any]:
    return {"type": "file", "file": {"file_id": file_id}}


def check_words(status: int, reply: bytes, words: int) -> None:
    """A thought may come under two names, so there can be more."""
    if status != 200 or reply.count(WORD.encode()) < words:
        raise WrongReplyError(f"HTTP {status}, ending in {reply[-400:]!r}")


class Driver:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http

    async def ask(
        self, server: RunningServer, body: bytes, words: int = 16, route: Route = CHAT
    ) -> bytes:
        async with self.post(server, body, route) as response:
            reply = await response.read()
        check_words(response.status, reply, words)
        return reply

    async def stream(
        self, server: RunningServer, words: int, route: Route = CHAT, *, key: str = KEY
    ) -> list[float]:
        """When each read ended."""
        times, reads = [], []
        body = chat_body(stream=True, max_tokens=words, **route.fields)
        async with self.post(server, body, route, key) as response:
            async for data in response.content.iter_any():
                times.append(time.monotonic())
                reads.append(data)
        reply = b"".join(reads)
        check_words(response.status, reply if route.stream_end in reply[-32:] else b"", words)
        return times

    async def upload(self, server: RunningServer, path: Path, purpose: str = "user_data") -> str:
        with path.open("rb") as file:
            form = aiohttp.FormData({"purpose": purpose})
            form.add_field("file", file, filename=path.name)
            async with self.http.post(f"{server.url}/v1/files", data=form) as response:
                response.raise_for_status()
                return str((await response.json())["id"])

    async def transcribe(self, server: RunningServer, sound: BinaryIO, **fields: str) -> bytes:
        form = aiohttp.FormData({"model": MODEL, **fields})
        form.add_field("file", sound, filename="recording")
        async with self.http.post(f"{server.url}/v1/audio/transcriptions", data=form) as response:
            reply = await response.read()
        check_words(response.status, reply, 0)
        return reply

    async def delete(self, server: RunningServer, file_id: str) -> None:
        async with self.http.delete(f"{server.url}/v1/files/{file_id}") as response:
            response.raise_for_status()

    async def plan(self, server: RunningServer, body: bytes) -> Any:
        url = f"{server.url}/v1/gateway/plan"
        async with self.http.post(url, data=body, headers=_JSON) as response:
            response.raise_for_status()
            return await response.json()

    async def set_step(self, backend: RunningServer, step_s: float) -> None:
        async with self.http.post(f"{backend.url}/step", data=str(step_s)) as response:
            response.raise_for_status()

    def post(self, server: RunningServer, body: bytes, route: Route = CHAT, key: str = KEY) -> Any:
        data = BytesIO(body) if len(body) > 2**20 else body  # which aiohttp sends in pieces
        headers = _JSON | {"Authorization": f"Bearer {key}"}
        return self.http.post(server.url + route.path, data=data, headers=headers)


async def cost_of(server: RunningServer, work: Awaitable[T]) -> tuple[Cost, T]:
    before, began = server.tree.cpu_s(), time.monotonic()
    result = await work
    wall_s = time.monotonic() - began
    await asyncio.sleep(SETTLE_S)
    return Cost(server.tree.cpu_s() - before, wall_s), result


@asynccontextmanager
async def driving() -> AsyncIterator[Driver]:
    # An idle connection is dropped before any of the servers would drop it.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    timeout = aiohttp.ClientTimeout(total=900)
    headers = {"Authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers=headers) as http:
        yield Driver(http)
