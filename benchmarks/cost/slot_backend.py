"""A mock of vLLM with a fixed number of slots, which records how they were used.

It runs in the benchmark's own event loop, so its times and the clients' are on one clock.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.cost import backend

JITTER = 0.5  # a turn is this much shorter or longer at most, so that slots do not move in step


class SlotBackend:
    """Holds each request for a turn of about `turn_s`. The rest wait in order of arrival."""

    def __init__(self, slots: int, turn_s: float, seed: int) -> None:
        self.slots = slots
        self.url = ""
        self.turns: list[tuple[float, float]] = []  # when each began and ended
        self.began: dict[str, float] = {}  # the turn of each request that has a `user`
        self.repeats = 0  # requests with an image that it had been sent before
        self._turn_s = turn_s
        self._rng = random.Random(seed)
        self._free = asyncio.Semaphore(slots)
        self._images: set[str] = set()
        self._running = self._waiting = 0

    def app(self) -> web.Application:
        app = web.Application()
        app.add_routes(
            [
                web.post("/v1/chat/completions", self._chat),
                web.post("/tokenize", backend.tokenize),
                web.post("/detokenize", backend.detokenize),
                web.get("/v1/models", backend.models),
                web.get("/health", backend.health),
                web.get("/metrics", self._metrics),
            ]
        )
        return app

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = msgspec.json.decode(await request.read())
        content = body["messages"][-1]["content"]
        parts = content if isinstance(content, list) else []
        images = {part["image_url"]["url"] for part in parts if "image_url" in part}
        self.repeats += bool(images & self._images)
        self._images |= images
        self._waiting += 1
        async with self._free:
            self._waiting, self._running = self._waiting - 1, self._running + 1
            began = time.monotonic()
            if user := body.get("user"):
                self.began[user] = began
            await asyncio.sleep(self._turn_s * self._rng.uniform(1 - JITTER, 1 + JITTER))
            self._running -= 1
            self.turns.append((began, time.monotonic()))
        return await backend.chat(request)

    async def _metrics(self, _: web.Request) -> web.Response:
        gauges = {"running": self._running, "waiting": self._waiting}
        return web.Response(text="".join(f"vllm:num_requests_{k} {n}\n" for k, n in gauges.items()))


@asynccontextmanager
async def slot_backends(
    count: int, slots: int, turn_s: float, seed: int
) -> AsyncIterator[list[SlotBackend]]:
    backends = [SlotBackend(slots, turn_s, seed * count + number) for number in range(count)]
    async with AsyncExitStack() as stack:
        for each in backends:
            server = await stack.enter_async_context(TestServer(each.app()))
            each.url = f"http://127.0.0.1:{server.port}"
        yield backends


def busy_share(backends: Sequence[SlotBackend]) -> float:
    """Return the share of all slots' time that was used, from the first turn to the last."""
    turns = [turn for each in backends for turn in each.turns]
    span_s = max(ended for _, ended in turns) - min(began for began, _ in turns)
    return sum(ended - began for began, ended in turns) / span_s / sum(b.slots for b in backends)
