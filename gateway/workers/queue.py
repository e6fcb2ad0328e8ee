"""Queue jobs for the workers, run them again when a worker fails, and say whose fault it was.

A job that is estimated to be small waits in a lane of its own, and so never for a long one. If it
proves long, it moves to its queue's main lane: at once if a slot is idle there, and otherwise by
starting again, as soon as another job needs its slot.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, TypeVar, TypeVarTuple

from gateway.core.errors import UnavailableError
from gateway.core.principal import Principal, RequestMode
from gateway.workers.lane import Lane, Slot
from gateway.workers.pool import JobLimits, Loss, Outcome, ProcessPool
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
SMALL_S = 0.5
OVERRUN_S = 2  # of processor time, so that a loaded machine makes no job long
STALL_S = 5
MAX_DEATHS = 2  # one may have been killed from outside, which says nothing of the file
MAX_HANGS = 3
_ORPHAN_S = 5  # after its time limit, a job whose server has died ends itself


class JobErrors(NamedTuple):
    """Makes the error for each way in which a job can fail to run."""

    full: Callable[[], Exception]
    timed_out: Callable[[], Exception]
    died: Callable[[], Exception]


class WorkerQueue:
    """Runs as many jobs at a time as its lanes allow. Queues may share a pool and a small lane."""

    def __init__(
        self,
        processes: ProcessPool,
        lane: Lane,
        timeout_s: float,
        errors: JobErrors,
        small_lane: Lane | None = None,
    ) -> None:
        self._processes = processes
        self._lane = lane
        self._small_lane = small_lane
        self._timeout_s = timeout_s
        self._errors = errors
        self._jobs: Counter[RequestMode] = Counter()
        self.waiting = 0  # of live requests, since a batch keeps a queue full by design

    @property
    def size(self) -> int:
        return self._lane.size

    @property
    def busy(self) -> bool:
        return self._jobs.total() > 0

    def idle_for(self, principal: Principal) -> int:
        """Return the workers that no job needs. A batch's jobs count only against batches."""
        passed = 0 if principal.mode == "batch" else self._jobs["batch"]
        return max(0, self.size - self._jobs.total() + passed)

    async def run(
        self, job: Callable[[*Args], T], *args: *Args, workspace: Workspace, estimate_s: float
    ) -> T:
        """Call `job` in a worker, and return its result or raise its error.

        It takes a turn of the workspace's principal. `estimate_s` decides only when it runs.
        """
        message = min(math.ceil(self._timeout_s) + _ORPHAN_S, 2**31 - 1), job, args
        principal, outcome = workspace.principal, None
        self._jobs[principal.mode] += 1
        try:
            if self._small_lane and estimate_s <= SMALL_S:
                outcome = await self._run_small(self._small_lane, message, principal, estimate_s)
                estimate_s = 2 * OVERRUN_S
            if outcome is None:
                with await self._acquire(self._lane, principal, estimate_s):
                    outcome = await self._attempts(message)
        finally:
            self._jobs[principal.mode] -= 1
        assert outcome, "nothing is preempted in the main lane"
        result: T
        result, error = outcome
        if error:
            raise workspace.explain(error)
        return result

    async def _acquire(self, lane: Lane, principal: Principal, estimate_s: float) -> Slot:
        self.waiting += principal.mode == "live"
        try:
            return await lane.acquire(
                principal.tenant, estimate_s, self._errors.full, principal.mode
            )
        finally:
            self.waiting -= principal.mode == "live"

    async def _run_small(
        self, lane: Lane, message: object, principal: Principal, estimate_s: float
    ) -> Outcome | None:
        """Run a job in the small lane. Return None if it proved long, and had to make way."""
        with ExitStack() as slots:
            small = slots.enter_context(await self._acquire(lane, principal, estimate_s))

            def must_yield(cpu_s: float) -> bool:
                if cpu_s < OVERRUN_S or small.since is None:
                    return False
                if main := self._lane.acquire_now(principal.tenant, cpu_s, principal.mode):
                    slots.enter_context(main)
                elif not lane.waiting:
                    return False
                lane.release(small)  # now, so that no second job yields to the same one
                return not main

            return await self._attempts(message, must_yield)

    async def _attempts(
        self, message: object, must_yield: Callable[[float], bool] | None = None
    ) -> Outcome | None:
        """Run a job until it has an outcome, or is preempted. Each worker gets the full time."""
        losses: Counter[Loss] = Counter()
        while True:
            # A job that stalls a second time may be waiting for a slow disk.
            stall_s = math.inf if losses[Loss.HUNG] else min(STALL_S, self._timeout_s / 2)
            limits = JobLimits(self._timeout_s, stall_s, must_yield)
            outcome = await self._processes.run(message, limits)
            if not isinstance(outcome, Loss):
                return outcome
            if outcome is Loss.PREEMPTED:
                return None
            if outcome is Loss.TIMED_OUT:
                raise self._errors.timed_out()
            losses[outcome] += 1
            if losses[Loss.DIED] == MAX_DEATHS:
                raise self._errors.died()
            if losses[Loss.HUNG] == MAX_HANGS:
                log.error("%d media workers in a row hung, so their job has failed.", MAX_HANGS)
                raise UnavailableError("The gateway's media workers hang. Try again shortly.")
            log.warning("A media worker %s, so its job goes to another.", outcome.name.lower())
