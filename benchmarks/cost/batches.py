"""Batches: their cost as they grow, how busy they keep a fleet, and where their media goes.

The peer is a client's own loop over the same requests, through the same gateway.
"""

import asyncio
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import CHAT, WrongReplyError, chat_body, check_words, cost_of, inline
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import GATEWAY, KEY, OMNI, RunningServer, configured_gateway, gateway
from benchmarks.cost.slot_backend import SlotBackend, busy_share, slot_backends
from tests.support.media import image

LOOP = "a client's loop"
LONG, SHORT, WARM_UP = 50_000, 5_000, 200  # lines
SLOTS, TURN_S, TURNS = 8, 0.5, 60  # of each backend; a run fills every slot TURNS times
LOOKAHEAD = 32  # the default of jobs.lookahead
QUESTION_EVERY_S, POLL_S = 0.5, 0.25
INTERACTIVE_KEY = f"{KEY}-interactive"
_UNFINISHED = ("validating", "in_progress", "finalizing")
Runner = Callable[[Bench, RunningServer, Sequence[bytes]], Awaitable[None]]


async def batch_lines(bench: Bench) -> list[Figure]:
    """Run a long and a short batch, each in a new gateway, on a backend that answers at once."""
    long, short = bench.scaled(LONG), bench.scaled(SHORT)
    cpu = Figure(f"A batch of {long:,} lines, for each line", "CPU ms")
    wall = Figure("The same", "ms")
    memory = Figure("The same, server process", "peak MB")
    worker = Figure("The same, largest worker", "peak MB")
    subjects: list[tuple[str, Runner, int]] = [
        (GATEWAY, _run_batch, long),
        (f"{short:,} lines", _run_batch, short),
        (LOOP, partial(_run_loop, clients=LOOKAHEAD), short),
    ]
    for _, (subject, run, lines) in itertools.product(range(bench.runs), subjects):
        with gateway(bench.backend.url) as server:
            await run(bench, server, _questions(bench.scaled(WARM_UP)))
            server.tree.forget_peaks()
            cost, _ = await cost_of(server, run(bench, server, _questions(lines)))
            server_mb, *workers_mb = server.tree.peaks_mb()
        cpu.add(subject, cost.cpu_s / lines * 1e3)
        wall.add(subject, cost.wall_s / lines * 1e3)
        memory.add(subject, server_mb)
        worker.add(subject, max(workers_mb, default=0))
    return [cpu, wall, memory, worker]


async def batch_fleet(bench: Bench) -> list[Figure]:
    """Fill two backends, beside an interactive key. The loop has one client for each slot."""
    figures = []
    for where, slots, workers, limited in (
        ("1 worker", SLOTS, 1, True),
        ("2 workers", SLOTS, 2, True),
        ("no max_in_flight", 3 * SLOTS, 1, False),
    ):
        busy = Figure(f"Slots in use, {where}", "%", more_is_better=True)
        wait = Figure(f"An interactive key's p95 wait for a slot, {where}", "ms")
        bodies = _questions(2 * slots * bench.scaled(TURNS))
        for seed, (subject, run) in itertools.product(range(bench.runs), _subjects(2 * slots)):
            known = limited or subject == LOOP  # the peer is always ideal
            async with _fleet(2, slots, seed, workers, limited=known) as (server, backends):
                waits = await _waits_during(run(bench, server, bodies), bench, server, backends)
            busy.add(subject, 100 * busy_share(backends))
            wait.add(subject, 1e3 * statistics.quantiles(waits, n=20, method="inclusive")[-1])
        wait.add("one slot's turn", 1e3 * TURN_S)
        figures += [busy, wait]
    return figures


async def batch_affinity(bench: Bench) -> list[Figure]:
    """Ask several questions about each file. The loop keeps as many waiting as a batch does."""
    figures = []
    for files, questions, count in (
        (bench.scaled(200), 5, 2),
        (bench.scaled(200), 5, 4),
        (1, bench.scaled(500), 4),
    ):
        where = f"{files} x {questions} images x questions, {count} backends"
        seen = Figure(f"Lines whose backend had seen the image, {where}", "%", more_is_better=True)
        busy = Figure("The same, slots in use", "%", more_is_better=True)
        parts = [inline("image", "image/jpeg", image(number=number)) for number in range(files)]
        bodies = [body for part in parts for body in _questions(questions, part)]
        subjects = _subjects(count * SLOTS // 2 + LOOKAHEAD)
        for seed, (subject, run) in itertools.product(range(bench.runs), subjects):
            async with _fleet(count, SLOTS // 2, seed) as (server, backends):
                await run(bench, server, bodies)
            seen.add(subject, 100 * sum(each.repeats for each in backends) / len(bodies))
            busy.add(subject, 100 * busy_share(backends))
        figures += [seen, busy]
    return figures


def _questions(count: int, *parts: dict[str, Any]) -> list[bytes]:
    return [chat_body(*parts, text=f"Name river number {number}.") for number in range(count)]


def _subjects(clients: int) -> list[tuple[str, Runner]]:
    return [(GATEWAY, _run_batch), (LOOP, partial(_run_loop, clients=clients))]


@asynccontextmanager
async def _fleet(
    count: int, slots: int, seed: int, workers: int = 1, *, limited: bool = True
) -> AsyncIterator[tuple[RunningServer, list[SlotBackend]]]:
    async with slot_backends(count, slots, TURN_S, seed) as backends:
        limit = {"max_in_flight": slots if limited else None}
        config = {
            "backends": [{"url": each.url, **OMNI, **limit} for each in backends],
            "media": {},
            "keys": [{"name": "interactive", "key": INTERACTIVE_KEY}],
            "server": {"workers": workers},
        }
        with ExitStack() as stack:
            # On a thread, since this loop must answer the gateway's first health checks.
            yield await asyncio.to_thread(stack.enter_context, configured_gateway(config)), backends


async def _waits_during(
    work: Awaitable[None], bench: Bench, server: RunningServer, backends: Sequence[SlotBackend]
) -> list[float]:
    """Ask questions at random times until `work` ends. Return each one's wait for its slot."""
    rng, working = random.Random(0), asyncio.ensure_future(work)

    async def question(user: str) -> float:
        asked = time.monotonic()
        async with bench.driver.post(server, chat_body(user=user), CHAT, INTERACTIVE_KEY) as reply:
            check_words(reply.status, await reply.read(), 16)
        return next(each.began[user] for each in backends if user in each.began) - asked

    while not (working.done() or any(each.turns for each in backends)):
        await asyncio.wait([working], timeout=POLL_S)
    asking: list[asyncio.Task[float]] = []
    while not working.done() or len(asking) < 2:
        asking.append(asyncio.create_task(question(str(len(asking)))))
        await asyncio.wait([working], timeout=rng.expovariate(1 / QUESTION_EVERY_S))
    await working
    return await asyncio.gather(*asking)


async def _run_loop(
    bench: Bench, server: RunningServer, bodies: Sequence[bytes], clients: int
) -> None:
    left = iter(bodies)

    async def client() -> None:
        for body in left:
            await bench.driver.ask(server, body)

    await asyncio.gather(*(client() for _ in range(clients)))


async def _run_batch(bench: Bench, server: RunningServer, bodies: Sequence[bytes]) -> None:
    """Upload, run and download a batch, and check that each line has one right answer."""
    http, head = bench.driver.http, {"method": "POST", "url": CHAT.path}
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        for number, body in enumerate(bodies):
            line = {"custom_id": str(number), **head, "body": msgspec.Raw(body)}
            file.write(msgspec.json.encode(line) + b"\n")
        file.flush()
        file_id = await bench.driver.upload(server, Path(file.name), purpose="batch")
    asked = {"input_file_id": file_id, "endpoint": CHAT.path, "completion_window": "24h"}
    async with http.post(f"{server.url}/v1/batches", json=asked, raise_for_status=True) as reply:
        batch = await reply.json()
    while batch["status"] in _UNFINISHED:
        await asyncio.sleep(POLL_S)
        async with http.get(
            f"{server.url}/v1/batches/{batch['id']}", raise_for_status=True
        ) as reply:
            batch = await reply.json()
    if batch["status"] != "completed" or batch["request_counts"]["failed"]:
        raise WrongReplyError(f"The batch ended as {batch}")
    answered = []
    async with http.get(f"{server.url}/v1/files/{batch['output_file_id']}/content") as reply:
        async for result in reply.content:
            check_words(reply.status, result, 16)
            answered.append(int(msgspec.json.decode(result)["custom_id"]))
    if sorted(answered) != list(range(len(bodies))):
        raise WrongReplyError(f"{len(bodies)} lines had {len(answered)} answers, or the wrong ones")
