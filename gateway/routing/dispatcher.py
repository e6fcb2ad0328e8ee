"""Hand out slots on backends. When every suitable backend is full, requests wait in one queue."""

import asyncio
import math
import time
from dataclasses import dataclass

from gateway.config.settings import RoutingSettings
from gateway.core.errors import BusyError, UnavailableError
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease, Router
from gateway.routing.upstream import Upstream

MAX_RETRY_AFTER_S = 60
THROTTLE_S, MAX_THROTTLE_S = 0.25, 4  # between tries at one more request on a busy server


@dataclass(eq=False)
class _Waiter:
    """A queued request. Its future gets a lease, or None if its plans become outdated."""

    routing: RoutingRequest
    wanted: dict[str, Upstream]  # by name, which outlasts a reload
    since: float
    lease: asyncio.Future[Lease | None]

    def rank(self) -> tuple[int, bool, float]:
        """Sort key, lowest first. A request that was requeued is not sent to the back."""
        routing = self.routing
        return (
            routing.turn.principal.priority,
            not routing.requeued,
            routing.turn.arrived if routing.requeued else self.since,
        )


class Dispatcher:
    """Owns the router and the queue. It outlasts config reloads, so waiters keep their turn."""

    def __init__(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self.router = Router(settings)
        self._queue: dict[_Waiter, None] = {}  # in order of rank
        self._throttled: set[Upstream] = set()
        self._refused: set[Upstream] = set()  # of those, since slots were last added

    def configure(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self.router.configure(settings)

    @property
    def queued(self) -> int:
        return len(self._queue)

    def longest_waits(self, most: int, now: float) -> dict[str, list[float]]:
        """Return the first waiters' waits in seconds, by the name of each backend they want."""
        waits: dict[str, list[float]] = {}
        for waiter in self._queue:
            for name in waiter.wanted:
                if len(found := waits.setdefault(name, [])) < most:
                    found.append(now - waiter.since)
        return waits

    def take(self, routing: RoutingRequest) -> Lease | None:
        """Take a slot if one is free. This jumps no queue: `release` serves the waiters first."""
        plans = self.router.shortlist(routing)
        if (preferred := routing.preferred) and preferred.has_free_slot and preferred.state == "up":
            plans = [pair for pair in routing.plans if pair[0] is preferred] or plans
        return self.router.acquire(routing, plans, time.monotonic())

    async def wait(self, routing: RoutingRequest) -> Lease | None:
        """Wait in the queue for a slot. Returns None as soon as the plans are outdated."""
        limits = self._settings
        wanted = {upstream.name: upstream for upstream, _ in self.router.shortlist(routing)}
        lease = asyncio.get_running_loop().create_future()
        waiter = _Waiter(routing, wanted, time.monotonic(), lease)
        if len(self._queue) >= limits.max_queue and not routing.requeued:
            why = f"{len(self._queue)} requests are waiting (routing.max_queue)"
            return self._last_resort(waiter, BusyError, why)
        self._enqueue(waiter)
        waited_s = waiter.since - (routing.busy_since or waiter.since)
        try:
            await asyncio.wait([waiter.lease], timeout=limits.queue_s - waited_s)
        except asyncio.CancelledError:
            if waiter.lease.done() and (granted := waiter.lease.result()):
                self.release(granted)
            raise
        finally:
            self._queue.pop(waiter, None)
        if waiter.lease.done():
            return waiter.lease.result()
        why = f"no place came free in {limits.queue_s:g} s (routing.queue_s)"
        return self._last_resort(waiter, UnavailableError, why)

    def release(self, lease: Lease) -> None:
        """Free a lease's slot, and offer it to the queue."""
        lease.upstream.load.release(lease.in_flight, time.monotonic())
        self.offer(lease.upstream)

    def offer(self, upstream: Upstream) -> None:
        """Give a backend's free slots to the requests that wait for it."""
        served = []
        for waiter in self._queue:
            if not upstream.has_free_slot:
                break
            if upstream.name in waiter.wanted and self._serve(waiter):
                served.append(waiter)
        for waiter in served:
            del self._queue[waiter]

    def throttle(self, upstream: Upstream) -> None:
        """Count a backend as full, since it has refused a request that still holds a slot there.

        Requests then wait here. Slots are added back while the server takes what it is sent.
        """
        upstream.slots = min(upstream.slots, upstream.in_flight - 1)
        if upstream not in self._throttled:
            asyncio.get_running_loop().call_later(THROTTLE_S, self._add_slots, upstream, THROTTLE_S)
        self._throttled.add(upstream)
        self._refused.add(upstream)

    def _add_slots(self, upstream: Upstream, waited_s: float) -> None:
        """Try one more request, ever more rarely, or more and more once none is refused."""
        refused = upstream in self._refused
        self._refused.discard(upstream)
        if not refused and (upstream.has_free_slot or upstream.slots >= upstream.max_in_flight):
            upstream.slots = upstream.max_in_flight
            self._throttled.remove(upstream)
        else:
            more = 1 if refused else max(1, min(upstream.slots, 16), upstream.slots // 4)
            upstream.slots = min(upstream.slots + more, upstream.max_in_flight)
            wait_s = min(2 * waited_s, MAX_THROTTLE_S) if refused else THROTTLE_S
            asyncio.get_running_loop().call_later(wait_s, self._add_slots, upstream, wait_s)
        self.offer(upstream)

    def reconsider(self) -> None:
        """Try every waiting request again, since a backend has come, gone or changed."""
        self._queue = {waiter: None for waiter in self._queue if not self._serve(waiter)}

    def _enqueue(self, waiter: _Waiter) -> None:
        last = next(reversed(self._queue), waiter)
        self._queue[waiter] = None
        if waiter.rank() < last.rank():
            self._queue = dict.fromkeys(sorted(self._queue, key=_Waiter.rank))

    def _serve(self, waiter: _Waiter) -> bool:
        """Give a waiter a slot if one is free. Returns whether it leaves the queue."""
        if waiter.routing.outdated:
            waiter.lease.set_result(None)
            return True
        plans = self.router.shortlist(waiter.routing)
        if lease := self.router.acquire(waiter.routing, plans, time.monotonic()):
            waiter.lease.set_result(lease)
        waiter.wanted = {upstream.name: upstream for upstream, _ in plans}
        return lease is not None

    def _last_resort(self, waiter: _Waiter, refusal: type[UnavailableError], why: str) -> Lease:
        """Take a slot on a fallback, or refuse the request."""
        now, routing = time.monotonic(), waiter.routing
        fallbacks = [(u, plan) for u, plan in routing.plans if u.fallback and u.state == "up"]
        if lease := self.router.acquire(routing, fallbacks, now):
            return lease
        per_s = sum(u.max_in_flight / self.router.typical_s(u, now) for u in waiter.wanted.values())
        error = refusal(f"Every backend for this request is full, and {why}. Try again later.")
        error.retry_after_s = min(math.ceil((len(self._queue) + 1) / per_s), MAX_RETRY_AFTER_S)
        raise error
