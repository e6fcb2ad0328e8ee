"""Text through each proxy: starting, small requests, and streams."""

import asyncio
import time
from contextlib import ExitStack

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import CHAT, Route, chat_body, cost_of
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, LITELLM, PROXIES, RunningServer

CLIENTS, ASKING_S = 8, 1.5
IDLE_S = 10
STREAMS, WORDS, STEP_S = 16, 300, 0.025  # slow enough for the gateway to get each token alone
B200_STREAMS, B200_WORDS, B200_TOKENS_A_SECOND = 256, 500, 12_479


async def start(bench: Bench) -> list[Figure]:
    wait = Figure("Start to ready", "s", charted=True)
    cpu = Figure("Start to ready", "CPU s")
    memory = Figure("Idle server", "MB")
    idle = Figure("Idle server", "CPU ms a second")
    for run in range(bench.runs + 1):
        for name in (GATEWAY, LITELLM):
            with PROXIES[name](bench.backend.url) as server:
                if run:  # the first start compiles modules and fills the file cache
                    wait.add(name, server.start_s)
                    cpu.add(name, server.tree.cpu_s())
                    await bench.driver.ask(server, chat_body())
                    memory.add(name, server.tree.resident_mb())
                    cost, _ = await cost_of(server, asyncio.sleep(IDLE_S * bench.scale))
                    idle.add(name, cost.cpu_s / cost.wall_s * 1e3)
    return [wait, cpu, memory, idle]


async def text(bench: Bench) -> list[Figure]:
    small = Figure("Small chat request", "CPU ms", charted=True)
    chunk = Figure("Streamed chunk", "CPU µs", charted=True)
    rate = Figure("One B200's streams", "tokens a CPU second", more_is_better=True)
    delivered = Figure("One B200's streams", "tokens delivered a second", more_is_better=True)
    with ExitStack() as stack:
        servers = {name: stack.enter_context(up(bench.backend.url)) for name, up in PROXIES.items()}
        await bench.driver.set_step(bench.backend, 0.001)
        for server in servers.values():  # for late imports, and the gateway's vocabulary
            await bench.driver.ask(server, chat_body())
            await ask_for(bench, server, chat_body(), ASKING_S)
            await bench.driver.stream(server, 500)
        # In short turns, so that a busy moment on the machine does not fall on one proxy.
        for _ in range(bench.runs * 3):
            for name, server in servers.items():
                cost, count = await cost_of(server, ask_for(bench, server, chat_body(), ASKING_S))
                small.add(name, cost.cpu_s / count * 1e3)
        for _ in range(bench.runs):
            for name, server in servers.items():
                chunk.add(name, (await per_token(bench, server, STREAMS, WORDS, STEP_S))[0] * 1e6)
        del servers[LITELLM]  # it would take minutes for each run
        step_s = B200_STREAMS / B200_TOKENS_A_SECOND
        for _ in range(bench.runs):
            for name, server in servers.items():
                cpu_s, wall_s = await per_token(bench, server, B200_STREAMS, B200_WORDS, step_s)
                rate.add(name, 1 / cpu_s)
                delivered.add(name, 1 / wall_s)
    return [small, chunk, rate, delivered]


async def ask_for(
    bench: Bench, server: RunningServer, body: bytes, seconds: float, route: Route = CHAT
) -> int:
    """Send the body from several clients for so long, and return how many were answered."""
    end = time.monotonic() + seconds * bench.scale

    async def client() -> int:
        count = 0
        while not count or time.monotonic() < end:
            await bench.driver.ask(server, body, route=route)
            count += 1
        return count

    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


async def per_token(
    bench: Bench,
    server: RunningServer,
    streams: int,
    words: int,
    step_s: float,
    route: Route = CHAT,
) -> tuple[float, float]:
    """CPU and wall seconds, with each stream's start and end shared among its tokens."""
    words = bench.scaled(words)
    await bench.driver.set_step(bench.backend, step_s)
    reading = asyncio.gather(*(bench.driver.stream(server, words, route) for _ in range(streams)))
    cost, _ = await cost_of(server, reading)
    return cost.cpu_s / (streams * words), cost.wall_s / (streams * words)
