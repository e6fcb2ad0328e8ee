"""Whether streams stutter while large bodies arrive."""

import asyncio
import statistics
import threading
from itertools import pairwise

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import check_words
from benchmarks.cost.clips import PHONE, padded
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, KEY, RunningServer, gateway
from benchmarks.cost.video import video_body
from tests.support.serving import Client

BODY_BYTES, SENDERS = 100_000_000, 2
STREAMS, WORDS, STEP_S = 16, 600, 0.01


async def gaps(bench: Bench) -> list[Figure]:
    gap = Figure("p99 gap in a stream while 100 MB bodies arrive", "ms")
    growth = Figure("Its growth", "ms")
    clip = bench.clips.path(PHONE).read_bytes()
    body = video_body(padded(clip, bench.scaled(BODY_BYTES) * 3 // 4 - len(clip)))
    await bench.driver.set_step(bench.backend, STEP_S)
    with gateway(bench.backend.url) as server:
        # Cached from here on, so that the bodies come back to back.
        await asyncio.gather(*(bench.driver.ask(server, body) for _ in range(SENDERS)))
        await bench.driver.stream(server, WORDS)
        for _ in range(bench.runs):
            alone, done = await _p99_ms(bench, server), threading.Event()
            # In threads, since this loop must be free to time the streams.
            sending = [asyncio.to_thread(_send, server, body, done) for _ in range(SENDERS)]
            senders = asyncio.gather(*sending)
            try:
                disturbed = await _p99_ms(bench, server)
            finally:
                done.set()
                await senders
            gap.add(GATEWAY, disturbed)
            gap.add("the same streams alone", alone)
            growth.add(GATEWAY, disturbed - alone)
    return [gap, growth]


async def _p99_ms(bench: Bench, server: RunningServer) -> float:
    reading = (bench.driver.stream(server, bench.scaled(WORDS)) for _ in range(STREAMS))
    waits = [b - a for times in await asyncio.gather(*reading) for a, b in pairwise(times)]
    return statistics.quantiles(waits, n=100)[-1] * 1e3


def _send(server: RunningServer, body: bytes, done: threading.Event) -> None:
    while not done.is_set():
        reply = Client(server.url, KEY).send("/v1/chat/completions", body)
        check_words(reply.status, reply.data, 16)
