"""Share a few slots between tenants, with a bounded queue in front of them.

Tenants take turns by `FairShare`, and are charged for the seconds that they hold a slot. Among one
tenant's jobs, short ones pass the oldest until they add up to its own length, so none starves. A
full queue refuses the tenant that holds most of it.

Only live jobs fill the queue and are refused. Those of batches and background requests wait, and
whoever starts such requests bounds their number.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.core.fairness import FairShare, Tenant
from gateway.core.principal import RequestMode

_SHORTER = 2  # estimates that are closer than this factor are taken as equal
_LEAST_S = 0.001  # so that only so many jobs can pass another


@dataclass(eq=False, slots=True)
class Slot:
    """One job's turn in a lane. Leaving a `with` block gives it back."""

    lane: "Lane"
    tenant: Tenant
    estimate_s: float
    mode: RequestMode
    since: float | None = None  # while it is held

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, *_: object) -> None:
        self.lane.release(self)


@dataclass(slots=True)
class _Backlog:
    """One tenant's waiting jobs, the oldest first. Each future says whether it got its slot."""

    jobs: dict[Slot, asyncio.Future[bool]] = field(default_factory=dict)
    passed_s: float = 0  # the work that has gone before the oldest

    @property
    def oldest(self) -> Slot:
        return next(iter(self.jobs))

    @property
    def live(self) -> list[Slot]:
        return [job for job in self.jobs if job.mode == "live"]

    def choose(self) -> Slot:
        """Return the job to start."""
        oldest, shortest = self.oldest, min(self.jobs, key=lambda job: job.estimate_s)
        if _is_shorter(shortest, oldest) and self.passed_s < oldest.estimate_s:
            self.passed_s += shortest.estimate_s
            return shortest
        self.passed_s = 0
        return oldest

    def to_refuse(self) -> Slot:
        """Return the newest live job, or the last that is much longer, but not the oldest."""
        *earlier, newest = self.live
        return next((job for job in reversed(earlier[1:]) if _is_shorter(newest, job)), newest)


def _is_shorter(job: Slot, other: Slot) -> bool:
    return _SHORTER * job.estimate_s <= other.estimate_s


class Lane:
    """Has `size` slots, for which `max_waiting` live jobs may wait.

    With `passes_batches`, the slots that batches hold count as idle for other jobs. Up to twice
    `size` then run for a while, so that no client waits for a batch and no work is thrown away.
    """

    def __init__(self, size: int, max_waiting: float, *, passes_batches: bool = False) -> None:
        self.size = size
        self.idle = size  # negative while jobs run beside a batch's
        self.waiting = 0
        self._max_waiting = max_waiting
        self._passes_batches = passes_batches
        self._live_waiting = self._batch_running = 0
        self._shares = FairShare()
        self._backlogs: dict[Tenant, _Backlog] = {}
        self._running: Counter[Tenant] = Counter()

    def acquire_now(
        self, tenant: Tenant, estimate_s: float, mode: RequestMode = "live"
    ) -> Slot | None:
        """Return a slot if one is idle, which it is only while no job that could take it waits."""
        if not self._has_room(mode):
            return None
        self._start(slot := Slot(self, tenant, estimate_s, mode))
        return slot

    async def acquire(
        self,
        tenant: Tenant,
        estimate_s: float,
        full: Callable[[], Exception],
        mode: RequestMode = "live",
    ) -> Slot:
        """Wait for a slot. Raise `full()` if the job is refused, now or for a later one's sake."""
        if slot := self.acquire_now(tenant, estimate_s, mode):
            return slot
        slot = Slot(self, tenant, max(estimate_s, _LEAST_S), mode)
        backlog = self._backlogs.setdefault(tenant, _Backlog())
        granted = backlog.jobs[slot] = asyncio.get_running_loop().create_future()
        self._shares.join(tenant)
        self.waiting += 1
        self._live_waiting += mode == "live"
        if self._live_waiting > self._max_waiting:
            self._dequeue(self._backlogs[self._heaviest(tenant)].to_refuse(), granted=False)
        try:
            if await granted:
                return slot
        except asyncio.CancelledError:
            if slot in backlog.jobs:
                self._dequeue(slot, granted=False)
            self.release(slot)
            raise
        raise full()

    def release(self, slot: Slot) -> None:
        """Charge for the slot and pass it on, unless it is not held."""
        if slot.since is None:
            return
        self._shares.finish(slot.tenant, time.monotonic() - slot.since, slot.estimate_s)
        self._running[slot.tenant] -= 1
        self._batch_running -= slot.mode == "batch"
        self.idle, slot.since = self.idle + 1, None
        if not self._backlogs:
            return
        # Batches are tenants of their own, in the last bands.
        first = self._backlogs[min(self._backlogs, key=self._shares.rank)]
        if self._has_room(first.oldest.mode):
            self._dequeue(following := first.choose(), granted=True)
            self._start(following)

    def _has_room(self, mode: RequestMode) -> bool:
        passed = self._batch_running if self._passes_batches and mode != "batch" else 0
        return self.idle + passed > 0

    def _start(self, slot: Slot) -> None:
        self._shares.start(slot.tenant, 0, slot.estimate_s)
        self._running[slot.tenant] += 1
        self._batch_running += slot.mode == "batch"
        self.idle, slot.since = self.idle - 1, time.monotonic()

    def _dequeue(self, slot: Slot, *, granted: bool) -> None:
        jobs = self._backlogs[slot.tenant].jobs
        if not (future := jobs.pop(slot)).done():  # or it is cancelled, and will release its slot
            future.set_result(granted)
        if not jobs:
            del self._backlogs[slot.tenant]
        self._shares.leave(slot.tenant)
        self.waiting -= 1
        self._live_waiting -= slot.mode == "live"

    def _heaviest(self, newcomer: Tenant) -> Tenant:
        """Return the tenant with most live jobs waiting. Of equals, the least urgent."""

        def held(tenant: Tenant) -> tuple[int, int, int, bool]:
            waiting = len(self._backlogs[tenant].live)
            return waiting, tenant.priority, self._running[tenant], tenant == newcomer

        return max(self._backlogs, key=held)
