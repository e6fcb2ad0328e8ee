"""A light key beside one that saturates the backend, against first come, first served.

The peer is the same gateway with both clients on one key, whose requests go in order of arrival.
"""

import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, field

from benchmarks.cost.bench import Bench
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, KEY, OMNI, RunningServer, configured_gateway

FCFS = "first come, first served"
SLOTS, OUTSTANDING, STEP_S = 16, 300, 0.02
WORDS = 10, 20, 40, 80  # of a reply, chosen at random; a slot comes free about every 50 ms
QUESTIONS, EVERY_S = 60, 0.5
LIGHT_KEY, TRIPLE_KEY = f"{KEY}-light", f"{KEY}-triple"
PROMPT_TOKENS = 20  # as the mock counts them


@dataclass
class _Served:
    """The replies that one client has had, each as when it ended and its words."""

    replies: list[tuple[float, int]] = field(default_factory=list)

    def words(self, since: float, until: float) -> list[int]:
        return [words for ended, words in self.replies if since <= ended < until]


async def neighbour(bench: Bench) -> list[Figure]:
    await bench.driver.set_step(bench.backend, STEP_S)
    figures = []
    for workers in (1, 2):
        where = f"{workers} worker{'s' * (workers > 1)}"
        wait = Figure(f"A light key's p95 wait for its first token, {where}", "ms")
        rate = Figure(f"Both keys' throughput, {where}", "tokens a second", more_is_better=True)
        share = Figure(f"Tokens of weight 3 over those of weight 1, {where}", "ratio")
        for run in range(bench.runs):
            for subject, key in ((GATEWAY, LIGHT_KEY), (FCFS, KEY)):
                with _gateway(bench, workers) as server:
                    p95_s, per_s = await _beside_a_backlog(bench, server, key, run)
                wait.add(subject, p95_s * 1e3)
                rate.add(subject, per_s)
            with _gateway(bench, workers) as server:
                share.add(GATEWAY, await _share_of_weight_three(bench, server, run))
        figures += [wait, rate, share]
    return figures


def _gateway(bench: Bench, workers: int) -> AbstractContextManager[RunningServer]:
    keys = [{"name": "light", "key": LIGHT_KEY}, {"name": "triple", "key": TRIPLE_KEY, "weight": 3}]
    backend = {"url": bench.backend.url, **OMNI, "max_in_flight": SLOTS}
    config = {"backends": [backend], "media": {}, "keys": keys, "server": {"workers": workers}}
    return configured_gateway(config)


async def _beside_a_backlog(
    bench: Bench, server: RunningServer, key: str, seed: int
) -> tuple[float, float]:
    """Return the light client's p95 wait, and the tokens a second while it was asking."""
    light = _Served()

    async def question(number: int) -> float:
        await asyncio.sleep(number * EVERY_S)
        asked = time.monotonic()
        times = await bench.driver.stream(server, WORDS[0], key=key)
        light.replies.append((times[-1], WORDS[0]))
        return times[0] - asked

    count = bench.scaled(QUESTIONS)
    async with _saturating(bench, server, KEY, seed) as heavy:
        began = time.monotonic()
        waits = await asyncio.gather(*map(question, range(count)))
    span = began, began + count * EVERY_S
    words = sum(heavy.words(*span)) + sum(light.words(*span))
    return statistics.quantiles(waits, n=20, method="inclusive")[-1], words / (count * EVERY_S)


async def _share_of_weight_three(bench: Bench, server: RunningServer, seed: int) -> float:
    """Return the ratio of what two saturating keys are charged."""
    async with (
        _saturating(bench, server, KEY, seed) as single,
        _saturating(bench, server, TRIPLE_KEY, seed) as triple,
    ):
        began = time.monotonic()
        await asyncio.sleep(bench.scaled(QUESTIONS) * EVERY_S)
        span = began, time.monotonic()
    charged = [sum(PROMPT_TOKENS + 2 * n for n in each.words(*span)) for each in (triple, single)]
    return charged[0] / max(1, charged[1])


@asynccontextmanager
async def _saturating(
    bench: Bench, server: RunningServer, key: str, seed: int
) -> AsyncIterator[_Served]:
    """Keep many of a key's streams outstanding for the length of the block."""
    served, rng = _Served(), random.Random(seed)

    async def client() -> None:
        while True:
            words = rng.choice(WORDS)
            times = await bench.driver.stream(server, words, key=key)
            served.replies.append((times[-1], words))

    async with asyncio.TaskGroup() as group:
        count = max(2 * SLOTS, bench.scaled(OUTSTANDING))
        clients = [group.create_task(client()) for _ in range(count)]
        await asyncio.sleep(2 * max(WORDS) * STEP_S)  # until slots come free at an even rate
        yield served
        for task in clients:
            task.cancel()
