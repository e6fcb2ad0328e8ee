"""Exchange state snapshots and events between gateway processes, as opaque bytes.

A snapshot is one process's present state. It replaces that process's last one, and expires when the
process has gone. Events are appended to a log of bounded length, which a new process reads from its
start.

The exchange is in Redis, or with no Redis in the supervisor of one machine's workers.
"""

import asyncio
import secrets
import time
from collections import deque
from typing import NamedTuple, Protocol

from gateway.cluster.redis import RedisConnection
from gateway.workers.channel import Channel

MAX_EVENTS = 32_768
EVENTS_PER_SYNC = 512
EVENTS_TTL_S = 900
LOCAL_TIMEOUT_S = 2  # for the supervisor's reply
LOCAL_LEASE_S = 15  # after which the snapshot of a worker that hangs is ignored

# The hash of snapshots and the stream of events. Replicas of different releases share these names.
_REDIS_KEYS = ("posts", "news")
# Stores this process's snapshot behind its 15-digit expiry time, deletes expired ones, and appends
# its events. Returns the time, the other snapshots, and the events after the cursor.
_SYNC_SCRIPT = """
local me, lease_ms = ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('HSET', KEYS[1], me, string.format('%015d', now + lease_ms) .. ARGV[3])
redis.call('PEXPIRE', KEYS[1], lease_ms)
local all, snapshots = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  if tonumber(string.sub(all[i + 1], 1, 15)) <= now then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] ~= me then
    snapshots[#snapshots + 1] = string.sub(all[i + 1], 16)
  end
end
if ARGV[4] ~= '' then
  redis.call('XADD', KEYS[2], 'MAXLEN', '~', ARGV[6], '*', me, ARGV[4])
  redis.call('EXPIRE', KEYS[2], ARGV[8])
end
return {now, snapshots, redis.call('XRANGE', KEYS[2], '(' .. ARGV[5], '+', 'COUNT', ARGV[7])}
"""


class PeerUpdate(NamedTuple):
    """The other processes' current snapshots, and their events since the last sync."""

    snapshots: list[bytes]
    events: list[tuple[float, bytes]]  # each with its age in seconds


class StateExchange(Protocol):
    """One process's access to the exchange."""

    async def sync(self, snapshot: bytes, events: bytes) -> PeerUpdate | None:
        """Publish a snapshot and events, and return the peers', or None if they are unreachable.

        Of two processes that sync, at least one sees the other's snapshot.
        """


class RedisExchange:
    """The exchange in Redis, where each sync is one atomic script."""

    def __init__(self, redis: RedisConnection) -> None:
        self._redis = redis
        self._id = secrets.token_hex(8).encode()
        self._cursor = b"0-0"

    async def sync(self, snapshot: bytes, events: bytes) -> PeerUpdate | None:
        lease_ms = round(self._redis.lease_s * 1000)
        args = (
            self._id,
            lease_ms,
            snapshot,
            events,
            self._cursor,
            MAX_EVENTS,
            EVENTS_PER_SYNC,
            EVENTS_TTL_S,
        )
        if not (reply := await self._redis.run(_SYNC_SCRIPT, _REDIS_KEYS, args)):
            return None
        now_ms, snapshots, entries = reply
        update = PeerUpdate(snapshots, [])
        for self._cursor, (author, data) in entries:
            if author != self._id:
                update.events.append(((now_ms - int(self._cursor.partition(b"-")[0])) / 1000, data))
        return update


class LocalExchangeServer:
    """The exchange that a supervisor holds in memory for its workers."""

    def __init__(self) -> None:
        self._snapshots: dict[Channel, tuple[bytes, float]] = {}
        self._events: deque[tuple[Channel, float, bytes]] = deque(maxlen=MAX_EVENTS)
        self._written = 0

    async def serve(self, worker: Channel) -> None:
        """Answer a worker's syncs until it disconnects, and then drop its snapshot."""
        read = 0
        while message := await worker.receive():
            (snapshot, events), now = message, time.monotonic()
            self._snapshots[worker] = snapshot, now + LOCAL_LEASE_S
            if events:
                self._events.append((worker, now, events))
                self._written += 1
            unread = min(self._written - read, len(self._events))
            page = [self._events[at] for at in range(-unread, 0)[:EVENTS_PER_SYNC]]
            read = self._written - unread + len(page)
            snapshots = [
                data
                for author, (data, until) in self._snapshots.items()
                if author is not worker and now < until
            ]
            unseen = [(now - at, data) for author, at, data in page if author is not worker]
            worker.send(PeerUpdate(snapshots, unseen))
        self._snapshots.pop(worker, None)


class LocalExchangeClient:
    """A worker's access to its supervisor's exchange."""

    def __init__(self, supervisor: Channel) -> None:
        self._supervisor = supervisor
        self._reply: asyncio.Task[PeerUpdate | None] | None = None

    async def sync(self, snapshot: bytes, events: bytes) -> PeerUpdate | None:
        if self._reply and not self._reply.done():
            return None  # the supervisor has stalled
        self._supervisor.send((snapshot, events))
        self._reply = asyncio.create_task(self._supervisor.receive())
        await asyncio.wait([self._reply], timeout=LOCAL_TIMEOUT_S)
        return self._reply.result() if self._reply.done() else None
