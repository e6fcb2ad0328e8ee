"""Share routing state with other gateway processes: work in flight, queues and cache affinity."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from gateway.cluster.exchange import EVENTS_PER_SYNC, PeerUpdate, StateExchange
from gateway.core.fairness import Tenant
from gateway.routing.affinity import NO_ENTRIES, CacheEntries
from gateway.routing.dispatcher import Dispatcher, Waiter
from gateway.routing.fingerprint import KEY_BYTES
from gateway.routing.load import Reserve
from gateway.routing.peer_shares import (
    BackendUsage,
    ChargeLog,
    TenantQueue,
    batch_slots_to_reserve,
    slots_to_reserve,
)
from gateway.routing.queue import BackendQueue
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease, caches_of
from gateway.routing.upstream import Upstream, serving

log = logging.getLogger(__name__)
IDLE_S, BUSY_S = 0.25, 0.04  # between syncs
MAX_WAITS = 64
MAX_MEDIA = 64  # of one request's latest
# Each key is followed by its tokens. Earlier releases send keys alone, which read as removals.
PackedEntries = tuple[list[bytes], list[str]]


_SNAPSHOT = msgspec.msgpack.Decoder(dict[str, BackendUsage])
_EVENTS = msgspec.msgpack.Decoder(list[tuple[str, PackedEntries]])


def pack(entries: CacheEntries) -> PackedEntries:
    """Return changes to a backend's caches in the form in which processes share them."""
    prefixes = [key + tokens.to_bytes(8) for key, tokens in entries.prefixes.items()]
    return prefixes, [f"{key} {tokens}" for key, tokens in entries.inputs.items()][-MAX_MEDIA:]


def unpack(packed: PackedEntries) -> CacheEntries:
    prefixes = {each[:KEY_BYTES]: int.from_bytes(each[KEY_BYTES:]) for each in packed[0]}
    pairs = (each.partition(" ") for each in packed[1])
    return CacheEntries(prefixes, {key: int(tokens or 0) for key, _, tokens in pairs})


def _may_have_affinity(routing: RoutingRequest) -> bool:
    """Whether a request has media or earlier turns that one of several backends could hold."""
    return (
        routing.had_choice
        and (bool(routing.probed) or routing.request.outline.has_answers)
        and any(routing.may_hit(plan, caches_of(u).sizes) for u, plan in routing.plans)
    )


def _tenant_queues(
    queue: BackendQueue[Waiter], tenants: set[Tenant], now: float
) -> list[TenantQueue]:
    """Return what peers are told of these tenants' waiting requests: about MAX_WAITS in all."""
    queues = []
    for tenant in tenants:
        first = queue.in_line(tenant, math.ceil(MAX_WAITS / len(tenants)))
        lead, step = queue.share.rank(tenant)[1], queue.usual_cost(tenant) / tenant.weight
        queues.append(TenantQueue(tenant, lead, step, [now - waiter.since for waiter in first]))
    return queues


class Peers:
    """Syncs with the other processes in the background, and applies their state to routing."""

    def __init__(self, exchange: StateExchange, dispatcher: Dispatcher) -> None:
        self._exchange = exchange
        self._dispatcher = dispatcher
        self._events: list[tuple[str, PackedEntries]] = []
        self._sync_wanted = asyncio.Event()
        self._next_sync = asyncio.Event()  # set when the next sync to begin has ended
        self._task: asyncio.Task[None] | None = None
        self._followed: Sequence[Upstream] = ()
        self._logs: defaultdict[str, ChargeLog] = defaultdict(ChargeLog)

    @property
    def _upstreams(self) -> dict[str, Upstream]:
        return {upstream.name: upstream for upstream in serving(self._followed)}

    def follow(self, upstreams: Sequence[Upstream]) -> None:
        """Share the state of these upstreams from now on, and start syncing on the first call."""
        self._followed = upstreams
        self._task = self._task or asyncio.create_task(self._run())

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def catch_up(self, routing: RoutingRequest) -> None:
        """Sync with peers before routing, if a backend is full or cache affinity applies."""
        mode = routing.mode
        taken = any(u.load.peer_requests and not u.has_slot_for(mode) for u in routing.upstreams)
        if taken or _may_have_affinity(routing):
            await self.wait_for_sync()

    async def confirm(self, lease: Lease) -> bool:
        """Publish a new lease. Return False if a peer took the last slot at the same moment.

        A batch call also gives way to a peer's live request that has just begun to wait.
        """
        upstream = lease.upstream
        self._share(lease)
        if not upstream.has_slot_limit:
            return True
        await self.wait_for_sync()
        ahead = upstream.load.peer_waiting if lease.mode == "batch" else 0
        return upstream.in_flight + ahead <= upstream.max_in_flight

    def queued(self) -> None:
        """Sync soon, so that peers leave a slot for a request that has begun to wait."""
        self._sync_wanted.set()

    def released(self, lease: Lease) -> None:
        """Publish what the lease left cached, and sync soon if a peer may wait for its slot."""
        self._share(lease)
        if lease.upstream.has_slot_limit or lease.mode == "batch":
            self._sync_wanted.set()

    def _share(self, lease: Lease) -> None:
        """Queue a lease's changes to its backend's caches, and sync soon if there is a choice."""
        if lease.unshared:
            self._events.append((lease.upstream.name, pack(lease.unshared)))
            lease.unshared = NO_ENTRIES
            if len(self._upstreams) > 1:
                self._sync_wanted.set()

    async def wait_for_sync(self) -> None:
        """Wait for a sync that starts after this call."""
        self._sync_wanted.set()
        await self._next_sync.wait()

    async def _run(self) -> None:
        while True:
            self._sync_wanted.clear()
            done, self._next_sync = self._next_sync, asyncio.Event()
            try:
                await self._sync()
            except Exception:  # requests wait for this task
                log.exception("Word from the other gateway processes could not be used")
            done.set()
            busy = any(u.load.requests or u.load.queue.waiting for u in self._upstreams.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(BUSY_S if busy else IDLE_S):
                    await self._sync_wanted.wait()

    async def _sync(self) -> None:
        """Publish this process's snapshot and events, and apply those of its peers."""
        events, self._events = self._events, []
        encode = msgspec.msgpack.encode
        update = await self._exchange.sync(
            encode(self._snapshot()), encode(events) if events else b""
        )
        update, now = update or PeerUpdate([], []), time.monotonic()
        snapshots = [_SNAPSHOT.decode(snapshot) for snapshot in update.snapshots]
        if len(update.events) == EVENTS_PER_SYNC:  # more are waiting, as for a new process
            self._sync_wanted.set()
        upstreams = self._upstreams
        for age_s, data in update.events:
            for name, packed in _EVENTS.decode(data):
                if upstream := upstreams.get(name):
                    self._dispatcher.router.cache_index.update(
                        unpack(packed), caches_of(upstream), now - age_s
                    )
        for name, upstream in upstreams.items():
            self._observe(upstream, [each[name] for each in snapshots if name in each], now)
        for upstream in upstreams.values():
            self._dispatcher.offer(upstream)

    def _observe(self, upstream: Upstream, others: Sequence[BackendUsage], now: float) -> None:
        """Count the peers' use of one backend in its load and in its keys' shares."""
        load, queue = upstream.load, upstream.load.queue
        expected: defaultdict[Tenant, float] = defaultdict(float)
        for tenant, tokens in (pair for usage in others for pair in usage.expected):
            expected[tenant] += tokens
        waiting = {each.tenant for usage in others for each in (*usage.queues, *usage.batch_queues)}
        queue.share.observe_peers(waiting, expected, self._logs[upstream.name].read(others))
        load.reserve, load.batch_reserve = Reserve(), Reserve()
        load.peer_waiting = sum(len(usage.waits_s) for usage in others)
        if waiting or load.peer_waiting:
            own = self._usage(upstream, now)
            load.reserve = Reserve(slots_to_reserve(own, others))
            load.batch_reserve = Reserve(batch_slots_to_reserve(own, others))
        requests = sum(usage.requests for usage in others)
        sequences = sum(usage.sequences for usage in others)
        load.observe_peers(requests, sequences, now)

    def _snapshot(self) -> dict[str, BackendUsage]:
        now, snapshot = time.monotonic(), {}
        for name, upstream in self._upstreams.items():
            queue, usage = upstream.load.queue, self._usage(upstream, now)
            if queue.share.contended:  # shares matter only then, and a snapshot should be small
                usage.expected = list(queue.share.expected.items())
                usage.charges = self._logs[name].publish(queue.charged, now)
            queue.charged.clear()
            if usage.requests or queue.waiting or usage.charges:
                snapshot[name] = usage
        return snapshot

    def _usage(self, upstream: Upstream, now: float) -> BackendUsage:
        """Return this process's requests on a backend, and the first that wait for it."""
        load = upstream.load
        usage = BackendUsage(load.requests, load.sequences)
        if waiting := load.queue.waiting:
            batches = {t for t, own in waiting.items() if own[0].routing.mode == "batch"}
            usage.queues = _tenant_queues(load.queue, waiting.keys() - batches, now)
            usage.batch_queues = _tenant_queues(load.queue, batches, now)
            usage.waits_s = [wait_s for each in usage.queues for wait_s in each.waits_s]
        return usage
