"""The queues of jobs' steps, and their implementation for a gateway with no Redis.

A queue only says what to do next. The store says what is done, so a step may run twice, and a
queue that is lost is filled again from the store. Every job begins with a PLAN step, which returns
the steps to run. When those have ended, PLAN runs again. The job ends when it returns none.
"""

import asyncio
import fcntl
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

PLAN = "plan"
SCAN_S = 60  # between looks in the store for jobs that no queue has
RESCAN_S = 2  # when a job could not be read, queued or locked


class QueueName(NamedTuple):
    """Names a batch's queue, or that of an owner's background responses.

    They are apart so that none waits behind another's backlog.
    """

    owner: str
    batch: str = ""


class Step(NamedTuple):
    queue: QueueName
    job: str
    name: str
    receipt: str = ""  # by which the queue knows this delivery


class UnfinishedStepError(Exception):
    """A step is given back, since this process is stopping."""


class StepQueues(Protocol):
    async def poll(self) -> tuple[list[QueueName], bool]:
        """Return the queues that have steps, and whether to look in the store for jobs."""

    async def add(self, queue: QueueName, job: str) -> None:
        """Queue a job's PLAN step, unless the job is already queued or running."""

    async def claim(self, queue: QueueName) -> Step | None:
        """Take the next step, which is then given to nobody else while this process lives."""

    async def finish(self, step: Step, following: Sequence[str]) -> None:
        """Remove a step that has ended, and queue those that it returned."""

    async def release(self, step: Step) -> None:
        """Give a step back unfinished."""

    async def renew(self) -> list[Step]:
        """Keep the claimed steps. Return those that another process has taken over."""

    def close(self) -> None: ...


@dataclass
class _LocalJob:
    steps: int = 1  # waiting or claimed
    lock: BinaryIO | None = None
    taken: bool = False


@dataclass
class _LocalQueue:
    waiting: deque[Step] = field(default_factory=deque)
    jobs: dict[str, _LocalJob] = field(default_factory=dict)


class LocalQueues:
    """Holds the queues in memory. A file lock gives each job to one of a machine's processes."""

    def __init__(self, lock_folder: Callable[[], Path]) -> None:
        self._lock_folder = lock_folder
        self._queues: defaultdict[QueueName, _LocalQueue] = defaultdict(_LocalQueue)
        self._scan_at = 0.0

    async def poll(self) -> tuple[list[QueueName], bool]:
        if due := (now := time.monotonic()) >= self._scan_at:
            self._scan_at = now + SCAN_S
        return list(self._queues), due

    async def add(self, queue: QueueName, job: str) -> None:
        if job not in (own := self._queues[queue]).jobs:
            own.jobs[job] = _LocalJob()
            own.waiting.append(Step(queue, job, PLAN))

    async def claim(self, queue: QueueName) -> Step | None:
        while (own := self._queues.get(queue)) and own.waiting:
            step = own.waiting.popleft()
            if (job := own.jobs[step.job]).taken:
                return step
            try:
                job.lock = await asyncio.to_thread(_lock, self._lock_folder(), step.job)
            except BlockingIOError:  # looked at again soon, since its process may be stopping
                self._scan_at = min(self._scan_at, time.monotonic() + RESCAN_S)
                self._forget(step)
            else:
                job.taken = True
                return step
        return None

    async def finish(self, step: Step, following: Sequence[str]) -> None:
        own = self._queues[step.queue]
        job = own.jobs[step.job]
        if step.name != PLAN and job.steps == 1:
            following = [PLAN]
        own.waiting += (step._replace(name=name) for name in following)
        job.steps += len(following) - 1
        if not job.steps:
            self._forget(step)
            if job.lock:
                await asyncio.to_thread(_unlock, job.lock)

    async def release(self, step: Step) -> None:
        self._queues[step.queue].waiting.append(step)

    async def renew(self) -> list[Step]:
        return []

    def close(self) -> None:
        for queue in self._queues.values():
            for job in queue.jobs.values():
                if job.lock:
                    job.lock.close()

    def _forget(self, step: Step) -> None:
        del self._queues[step.queue].jobs[step.job]
        if not self._queues[step.queue].jobs:
            del self._queues[step.queue]


def _lock(folder: Path, job: str) -> BinaryIO | None:
    """Lock a job, or raise BlockingIOError. The lock ends with the process, however that ends.

    Return None if the disk cannot lock, since running a job twice costs time and loses nothing.
    """
    file = None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (folder / f"{job}.lock").open("ab")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if file:
            file.close()
        if isinstance(error, BlockingIOError):
            raise
        return None
    return file


def _unlock(file: BinaryIO) -> None:
    with file, suppress(OSError):
        Path(file.name).unlink()
