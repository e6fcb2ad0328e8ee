"""Hand out slots on backends. While all that suit a request are full, it waits its turn.

Only a live request can be refused. A background or batch call waits until it has a slot or is
cancelled, and counts towards none of the queue's limits, since the job that made it bounds those.
"""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass, field
from operator import attrgetter

from gateway.config.settings import RoutingSettings
from gateway.core.errors import BusyError, UnavailableError
from gateway.core.fairness import Tenant
from gateway.core.principal import RequestMode
from gateway.routing.costs import final_cost, planned_cost
from gateway.routing.load import Load
from gateway.routing.queue import Place, choose_batch_call, displaced_by
from gateway.routing.request import Plans, RoutingRequest
from gateway.routing.router import Lease, Router
from gateway.routing.upstream import Upstream

MAX_RETRY_AFTER_S = 60
THROTTLE_S, MAX_THROTTLE_S = 0.25, 4  # between tries at one more request on a busy server


@dataclass(eq=False)
class Waiter:
    """A queued request. Its future gets a lease, or None if it has to leave without one."""

    routing: RoutingRequest
    tenant: Tenant
    place: Place
    lease: asyncio.Future[Lease | None]
    since: float = field(default_factory=time.monotonic)
    wanted: dict[Load, Upstream] = field(default_factory=dict)
    displaced: bool = False  # another key's request took its place in a full queue
    passes: int = 0


class Dispatcher:
    """Owns the router and the waiting requests. It outlasts config reloads."""

    def __init__(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self.router = Router(settings)
        self.configured_at = 0.0
        self._waiters: dict[Tenant, set[Waiter]] = {}  # the live ones
        self.job_waiters: dict[RequestMode, set[Waiter]] = {"background": set(), "batch": set()}
        self._arrivals = itertools.count()
        self._throttled: set[Upstream] = set()
        self._refused: set[Upstream] = set()  # of those, since slots were last added

    def configure(self, settings: RoutingSettings) -> None:
        """Apply a new config. Waiting requests keep their turn, and are planned again."""
        self._settings, self.configured_at = settings, time.monotonic()
        self.router.configure(settings)
        for waiter in self._in_order():
            self._dismiss(waiter, None)

    @property
    def queued(self) -> int:
        """The number of live requests that wait."""
        return sum(map(len, self._waiters.values()))

    def take(self, routing: RoutingRequest) -> Lease | None:
        """Take a slot if one is free. This jumps no queue: `release` serves the waiters first."""
        plans = self.router.shortlist(routing)
        preferred = routing.preferred
        if preferred and preferred.has_slot_for(routing.mode) and preferred.state == "up":
            plans = [pair for pair in routing.plans if pair[0] is preferred] or plans
        return self._acquire(routing, plans)

    async def wait(self, routing: RoutingRequest) -> Lease | None:
        """Wait in the queue for a slot. Returns None as soon as the plans are outdated."""
        limits, turn = self._settings, routing.turn
        background = routing.mode == "background"
        place = Place(background, not routing.requeued, turn.arrived, next(self._arrivals))
        lease = asyncio.get_running_loop().create_future()
        waiter = Waiter(routing, turn.principal.tenant, place, lease)
        if routing.mode != "live":
            self.job_waiters[routing.mode].add(waiter)
            left_s = None
        elif self.queued < limits.max_queue or routing.requeued or self._make_room(waiter):
            self._waiters.setdefault(waiter.tenant, set()).add(waiter)
            left_s = limits.queue_s - (waiter.since - (routing.busy_since or waiter.since))
        else:
            return self._last_resort(routing, BusyError, self._why_full())
        self._want(waiter, self.router.shortlist(routing))
        try:
            await asyncio.wait([waiter.lease], timeout=left_s)
        except asyncio.CancelledError:
            if waiter.lease.done() and (granted := waiter.lease.result()):
                self.release(granted)
            raise
        finally:
            if not waiter.lease.done():
                self._remove(waiter)
        if waiter.displaced:
            return self._last_resort(routing, BusyError, self._why_full())
        if waiter.lease.done():
            return waiter.lease.result()
        why = f"no place came free in {limits.queue_s:g} s (routing.queue_s)"
        return self._last_resort(routing, UnavailableError, why)

    def release(self, lease: Lease) -> None:
        """Free a lease's slot, settle its key's charge, and offer the slot to the queue."""
        lease.upstream.load.release(lease.in_flight, time.monotonic())
        lease.upstream.load.queue.finish(lease.tenant, lease.booking, *final_cost(lease))
        self.offer(lease.upstream)

    def offer(self, upstream: Upstream) -> None:
        """Give a backend's free slots to the requests whose turn it is."""
        load = upstream.load
        # Each pass serves a waiter, or finds that it no longer wants this backend.
        while (waiter := load.queue.first()) and waiter.wanted[load].has_slot_for(
            waiter.routing.mode
        ):
            if waiter.routing.mode == "batch":
                waiter = self._choose_by_cache(load, waiter.tenant)
            self._serve(waiter)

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
        wanted: dict[Load, Upstream] = {}
        for waiter in self._in_order():
            if waiter.routing.outdated:
                self._dismiss(waiter, None)
            else:
                self._want(waiter, self.router.shortlist(waiter.routing))
                wanted |= waiter.wanted
        for upstream in wanted.values():
            self.offer(upstream)

    def _in_order(self) -> list[Waiter]:
        """Return every waiter, batch calls last, so that those are also the last to wake."""
        waiters = itertools.chain(*self._waiters.values(), *self.job_waiters.values())
        return sorted(waiters, key=lambda waiter: (waiter.routing.mode == "batch", waiter.place))

    def _choose_by_cache(self, load: Load, tenant: Tenant) -> Waiter:
        """Return the tenant's batch call that suits this backend's caches.

        A batch keeps every slot full, so the router never has a choice of backends for its calls.
        """
        now, known = time.monotonic(), dict[tuple[str, ...], set[Load]]()

        def holders(waiter: Waiter) -> set[Load]:
            routing = waiter.routing
            if not routing.probed or len(waiter.wanted) == 1:
                return set()
            if (media := tuple(mark.digest for mark in routing.fingerprint.media)) not in known:
                plans = [pair for pair in routing.plans if pair[0].load in waiter.wanted]
                known[media] = self.router.holders(routing, plans, now)
            return known[media]

        calls: list[Waiter] = load.queue.waiting[tenant]
        return choose_batch_call(calls, load, holders)

    def _acquire(self, routing: RoutingRequest, plans: Plans) -> Lease | None:
        if lease := self.router.acquire(routing, plans, time.monotonic()):
            lease.booking = lease.upstream.load.queue.start(lease.tenant, *planned_cost(lease))
        return lease

    def _serve(self, waiter: Waiter) -> None:
        """Give a waiter a slot on the best backend that it wants and that has one."""
        if waiter.routing.outdated:
            self._dismiss(waiter, None)
        elif lease := self._acquire(waiter.routing, plans := self.router.shortlist(waiter.routing)):
            self._dismiss(waiter, lease)
        else:
            self._want(waiter, plans)

    def _want(self, waiter: Waiter, plans: Plans) -> None:
        """Put a waiter in the queues of these backends, and in no others."""
        before, waiter.wanted = waiter.wanted, {upstream.load: upstream for upstream, _ in plans}
        for load in before.keys() - waiter.wanted.keys():
            load.queue.remove(waiter, time.monotonic())
        for load in waiter.wanted.keys() - before.keys():
            load.queue.add(waiter)

    def _remove(self, waiter: Waiter) -> None:
        self._want(waiter, [])
        if waiter.routing.mode != "live":
            self.job_waiters[waiter.routing.mode].remove(waiter)
            return
        self._waiters[waiter.tenant].remove(waiter)
        if not self._waiters[waiter.tenant]:
            del self._waiters[waiter.tenant]

    def _dismiss(self, waiter: Waiter, lease: Lease | None) -> None:
        self._remove(waiter)
        waiter.lease.set_result(lease)

    def _make_room(self, waiter: Waiter) -> bool:
        """Turn away the last request of the key that holds most of the queue, if it is another."""
        held = {tenant: len(own) for tenant, own in self._waiters.items()}
        if (largest := displaced_by(waiter.tenant, held)) is None:
            return False
        last = max(self._waiters[largest], key=attrgetter("place"))
        last.displaced = True
        self._dismiss(last, None)
        return True

    def _why_full(self) -> str:
        return f"{self.queued} requests are waiting (routing.max_queue)"

    def _last_resort(
        self, routing: RoutingRequest, refusal: type[UnavailableError], why: str
    ) -> Lease:
        """Take a slot on a fallback, or refuse the request."""
        fallbacks = [(u, plan) for u, plan in routing.plans if u.fallback and u.state == "up"]
        if lease := self._acquire(routing, fallbacks):
            return lease
        now, wanted = time.monotonic(), self.router.shortlist(routing)
        per_s = sum(u.max_in_flight / self.router.typical_s(u, now) for u, _ in wanted)
        error = refusal(f"Every backend for this request is full, and {why}. Try again later.")
        error.retry_after_s = min(math.ceil((self.queued + 1) / per_s), MAX_RETRY_AFTER_S)
        raise error
