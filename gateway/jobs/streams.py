"""The queues of jobs' steps as Redis Streams, which every replica reads in one consumer group.

A claimed step is a pending entry. Its process keeps resetting its idle time, and any other takes
it over once that passes `redis.lease_s`. While Redis is down, claimed steps run on and no more
begin.
"""

import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from gateway.cluster.redis import RedisConnection, ScriptArgument
from gateway.jobs.queue import PLAN, RESCAN_S, SCAN_S, QueueName, Step

# KEYS: the set of queues, a queue's stream, and the set of its jobs. ARGV: the queue's name, and
# the consumer's. Keys that no replica touches for a week expire, and the store can rebuild them.
_PRELUDE = f"""
local queues, stream, jobs, queue, consumer = KEYS[1], KEYS[2], KEYS[3], ARGV[1], ARGV[2]
local group, exists = 'gateways', redis.call('EXISTS', stream) == 1
local function push(job, step) redis.call('XADD', stream, '*', 'job', job, 'step', step) end
local function plan(job) push(job, '{PLAN}') end
local function keep() for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, 604800) end end
local function holds(id)
  return exists and redis.call('XPENDING', stream, group, id, id, 1, consumer)[1] ~= nil
end
"""
_ADD = f"""{_PRELUDE}
if not exists then
  redis.call('DEL', jobs)
  redis.call('XGROUP', 'CREATE', stream, group, 0, 'MKSTREAM')
end
redis.call('SADD', queues, queue)
if redis.call('SADD', jobs, ARGV[3]) == 1 then plan(ARGV[3]) end
keep()
return 1
"""
# Not XAUTOCLAIM, which looks at only ten pending entries for each that is asked for.
_CLAIM = f"""{_PRELUDE}
if not exists then redis.call('SREM', queues, queue) return {{}} end
keep()
local idle = redis.call('XPENDING', stream, group, 'IDLE', ARGV[3], '-', '+', 1)[1]
if idle then return redis.call('XCLAIM', stream, group, consumer, ARGV[3], idle[1]) end
local new = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', 1, 'STREAMS', stream, '>')
return new and new[1][2] or {{}}
"""
_FINISH = f"""{_PRELUDE}
local id, job, step = ARGV[3], ARGV[4], ARGV[5]
if not holds(id) then return 0 end
redis.call('XACK', stream, group, id)
redis.call('XDEL', stream, id)
for i = 6, #ARGV do push(job, ARGV[i]) end
local empty = redis.call('XLEN', stream) == 0
if step ~= '{PLAN}' then
  if empty then plan(job) end
elseif empty then
  redis.call('DEL', stream, jobs)
  redis.call('SREM', queues, queue)
elseif #ARGV == 5 then
  redis.call('SREM', jobs, job)
end
return 1
"""
_SET_IDLE = f"""{_PRELUDE}
local lost = {{}}
for i = 4, #ARGV do
  if holds(ARGV[i]) then
    redis.call('XCLAIM', stream, group, consumer, 0, ARGV[i], 'IDLE', ARGV[3], 'JUSTID')
  else
    table.insert(lost, ARGV[i])
  end
end
return lost
"""
# The marker makes one replica scan for all, and goes with the queues if Redis loses them.
_POLL = f"""
local due = redis.call('SET', KEYS[2], '', 'NX', 'EX', {SCAN_S})
return {{redis.call('SMEMBERS', KEYS[1]), due and 1 or 0}}
"""
_RELEASED_MS = 86_400_000  # longer than any lease


class RedisQueues:
    """Shares steps between the processes that have one Redis prefix and one store."""

    def __init__(
        self, redis: RedisConnection, store_id: Callable[[bool], Awaitable[str | None]]
    ) -> None:
        """`store_id` keeps apart gateways that share Redis, and cannot read each other's jobs.

        Its argument says whether to make the id, which a folder has only since its first job.
        """
        self._redis = redis
        self._store_id = store_id
        self._consumer = secrets.token_hex(8)
        self._claimed: set[Step] = set()
        self._renew_at = 0.0
        self._scan_at = 0.0  # at the start, and after a job could not be queued

    async def poll(self) -> tuple[list[QueueName], bool]:
        reply: Any = [], False
        if store := await self._store_id(False):
            reply = await self._redis.run(_POLL, [f"jobs:{store}", f"jobs:{store}:scanned"], ())
        if reply is None:
            return [], False
        if due := bool(reply[1]) or time.monotonic() >= self._scan_at:
            self._scan_at = math.inf
        return [QueueName(*name.decode().split(":")) for name in reply[0]], due

    async def add(self, queue: QueueName, job: str) -> None:
        if await self._run(_ADD, queue, job) is None:
            self._scan_at = time.monotonic() + RESCAN_S

    async def claim(self, queue: QueueName) -> Step | None:
        for receipt, (_, job, _, name) in (
            await self._run(_CLAIM, queue, round(self._redis.lease_s * 1000)) or ()
        ):
            step = Step(queue, job.decode(), name.decode(), receipt.decode())
            if step not in self._claimed:  # it is, if Redis was away for longer than a lease
                self._claimed.add(step)
                return step
        return None

    async def finish(self, step: Step, following: Sequence[str]) -> None:
        self._claimed.discard(step)
        await self._run(_FINISH, step.queue, step.receipt, step.job, step.name, *following)

    async def release(self, step: Step) -> None:
        self._claimed.discard(step)
        await self._run(_SET_IDLE, step.queue, _RELEASED_MS, step.receipt)

    async def renew(self) -> list[Step]:
        if (now := time.monotonic()) < self._renew_at:
            return []
        self._renew_at, lost = now + self._redis.lease_s / 4, []
        for queue, steps in groupby(sorted(self._claimed), attrgetter("queue")):
            by_receipt = {step.receipt: step for step in steps}
            gone = await self._run(_SET_IDLE, queue, 0, *by_receipt)
            lost += [by_receipt[receipt.decode()] for receipt in gone or ()]
        return [step for step in lost if step in self._claimed]

    def close(self) -> None:
        pass

    async def _run(self, script: str, queue: QueueName, *args: ScriptArgument) -> Any:
        if (store := await self._store_id(script is _ADD)) is None:
            return None
        queues, name = f"jobs:{store}", ":".join(queue)
        keys = queues, f"{queues}:{name}:steps", f"{queues}:{name}:jobs"
        return await self._redis.run(script, keys, (name, self._consumer, *args))
