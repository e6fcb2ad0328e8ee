"""Keep the usage totals where all of a gateway's processes can add to them.

That is Redis, or else the supervisor of several workers, or else the one process itself. A request
only adds to a batch in memory, which a background task sends on.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any, Protocol

from gateway.cluster.redis import RedisConnection, ScriptArgument
from gateway.core.errors import UnavailableError
from gateway.telemetry.usage import (
    DAY_S,
    IDLE_DAYS,
    MAX_MODELS,
    NOTHING,
    OTHER_MODELS,
    TOTAL,
    UsageBatch,
    UsageCounts,
    UsageReport,
    UsageRows,
    UsageTotals,
    last_day,
)
from gateway.workers.channel import Channel

BATCH_S = 0.1
RETRY_S = 0.25
READ_S = 10
CLOSE_S = 2
# Returns when counting began, and the keys' names if they are asked for.
_LIST = """
redis.call('SETNX', KEYS[1], redis.call('TIME')[1])
return {redis.call('GET', KEYS[1]), ARGV[1] == '1' and redis.call('ZRANGE', KEYS[2], 0, -1) or {}}
"""
# Returns the sum of some hashes, as pairs of a field and its value.
_SUM = """
local sums, reply = {}, {}
for _, key in ipairs(KEYS) do
  local all = redis.call('HGETALL', key)
  for i = 1, #all, 2 do sums[all[i]] = (sums[all[i]] or 0) + all[i + 1] end
end
for field, sum in pairs(sums) do reply[#reply + 1] = {field, sum} end
return reply
"""
_SINCE, _NAMES = "usage:since", "usage:keys"


class UsageStore(Protocol):
    shared: bool  # other processes add to it too

    async def add(self, number: int, batch: UsageBatch) -> bool:
        """Add this process's next batch. If this returns False, call it again with the same."""

    async def read(self, key: str | None, periods: Sequence[int]) -> UsageReport | None:
        """Return what `UsageTotals.read` does, or None if the totals cannot be reached."""


class UsageRecorder:
    """Counts this process's requests, and reads the totals of all processes."""

    def __init__(self, store: UsageStore) -> None:
        self._store = store
        self._batch: UsageBatch = {}
        self._pending = asyncio.Event()
        self._sent = asyncio.Event()  # set once the batch that is being filled is in the store
        self._sender = asyncio.create_task(self._send_batches())
        self._pending.set()  # an empty batch, which marks when counting began

    async def aclose(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_S):
                await self._flush()
        self._sender.cancel()

    def record(self, key: str, model: str, counts: UsageCounts) -> None:
        row = key, model, int(time.time() // DAY_S)
        self._batch[row] = counts.plus(self._batch.get(row, NOTHING))
        self._pending.set()

    async def read(self, key: str | None, periods: Sequence[int]) -> UsageReport:
        """Return the totals, with every request that has ended, or raise UnavailableError."""
        with suppress(TimeoutError):
            async with asyncio.timeout(READ_S):
                if await self._store.read("", ()):  # or the flush would wait for it to return
                    await self._flush()
                    if self._store.shared:
                        await asyncio.sleep(2 * BATCH_S)  # for the other processes' batches
                    if report := await self._store.read(key, periods):
                        return report
        raise UnavailableError(
            "The usage totals cannot be reached; see /ready for the state of Redis. Requests are "
            "still counted. Try again shortly."
        )

    async def _flush(self) -> None:
        self._pending.set()
        await self._sent.wait()

    async def _send_batches(self) -> None:
        number = 0
        while await self._pending.wait():
            self._pending.clear()
            batch, self._batch, number = self._batch, {}, number + 1
            sent, self._sent = self._sent, asyncio.Event()
            while not await self._store.add(number, batch):  # noqa: ASYNC110
                await asyncio.sleep(RETRY_S)
            sent.set()
            await asyncio.sleep(BATCH_S)


class MemoryUsageStore:
    """The totals of a lone process, or those that a supervisor holds for its workers."""

    shared = False

    def __init__(self) -> None:
        self._totals = UsageTotals(time.time())

    async def add(self, number: int, batch: UsageBatch) -> bool:
        self._totals.add(batch)
        return True

    async def read(self, key: str | None, periods: Sequence[int]) -> UsageReport:
        return self._totals.read(key, periods)

    async def serve(self, worker: Channel) -> None:
        """Answer a worker's `SupervisorUsageStore` until it disconnects."""
        while message := await worker.receive():
            method, *args = message
            worker.send(await (self.add(*args) if method == "add" else self.read(*args)))


class SupervisorUsageStore:
    """A worker's access to its supervisor's totals."""

    shared = True

    def __init__(self, supervisor: Channel) -> None:
        self._supervisor = supervisor
        self._reply: asyncio.Task[Any] | None = None

    async def add(self, number: int, batch: UsageBatch) -> bool:
        await self._call("add", number, batch)
        return True  # it fails only if the supervisor has died, with the totals

    async def read(self, key: str | None, periods: Sequence[int]) -> UsageReport | None:
        report: UsageReport | None = await self._call("read", key, periods)
        return report

    async def _call(self, *message: object) -> Any:
        # One at a time, and a reply is read even if its caller has gone, so none is mistaken.
        while self._reply and not self._reply.done():
            await asyncio.wait([self._reply])
        self._supervisor.send(message)
        self._reply = asyncio.create_task(self._supervisor.receive())
        return await asyncio.shield(self._reply)


class RedisUsageStore:
    """The totals in Redis: a hash for each key and period, whose fields are `COLUMN:MODEL`."""

    shared = True

    def __init__(self, redis: RedisConnection) -> None:
        self._redis = redis
        self._script = files("gateway.telemetry").joinpath("usage.lua").read_text()
        self._id = secrets.token_hex(8)

    async def add(self, number: int, batch: UsageBatch) -> bool:
        keys = [_SINCE, _NAMES, f"usage:batch:{self._id}"]
        args: list[ScriptArgument] = [number, IDLE_DAYS * DAY_S, MAX_MODELS, OTHER_MODELS]
        for (key, model, day), counts in batch.items():
            for period in (TOTAL, day):
                keys.append(_hash_of(key, period))
                args += key, model, (last_day(period, day) + 1) * DAY_S, *counts
        return bool(await self._redis.run(self._script, keys, args))

    async def read(self, key: str | None, periods: Sequence[int]) -> UsageReport | None:
        if not (listed := await self._redis.run(_LIST, (_SINCE, _NAMES), [int(key is None)])):
            return None
        rows: UsageRows = {}
        # A key at a time, so that requests' scripts never wait behind a long one.
        for name in map(bytes.decode, listed[1]) if key is None else (key,):
            sums = await self._redis.run(_SUM, [_hash_of(name, period) for period in periods], ())
            if sums is None:
                return None
            for field, count in sums:
                column, _, model = field.decode().partition(":")
                change = {UsageCounts._fields[int(column)]: count}
                rows[name, model] = rows.get((name, model), NOTHING)._replace(**change)
        return UsageReport(int(listed[0]), rows)


def _hash_of(key: str, period: int) -> str:
    return f"usage:key:{key}:{'total' if period == TOTAL else period}"
