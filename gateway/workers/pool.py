"""A pool of worker processes, and bounded queues of jobs for it.

However a job ends, its worker is either idle or dead, so a job that crashes, hangs or is abandoned
costs only its own worker.
"""

import asyncio
import logging
import math
import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from gateway.core.errors import UnavailableError
from gateway.workers.channel import Channel

log = logging.getLogger(__name__)
MAX_IDLE_S = 300
MAX_STARTS = 3
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "import gateway.workers.main as worker; worker.main(int(sys.argv[1]))"
)
T = TypeVar("T")
Args = TypeVarTuple("Args")
_ORPHAN_S = 5  # after its time limit, a job whose server has died ends itself
Outcome = tuple[Any, Exception | None]


class _Worker:
    def __init__(self, max_bytes: int) -> None:
        self._socket, theirs = socket.socketpair()
        self._channel: Channel | None = None
        self.idle_since = 0.0
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(max_bytes), *sys.path],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # decoders quote the files that they read
                    # A pool of idle BLAS threads would count against its memory.
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                )
            except OSError:
                self._socket.close()
                raise

    async def run(self, message: object) -> tuple[bool, Outcome | None]:
        """Send it a job. Return whether it began the job, and the outcome unless it died."""
        self._channel = self._channel or await Channel.over(self._socket)
        self._channel.send(message)
        begun = bool(await self._channel.receive())
        return begun, await self._channel.receive() if begun else None

    def end(self) -> None:
        self._process.kill()
        (self._channel or self._socket).close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)


class ProcessPool:
    """Starts workers on demand, and keeps the idle ones for a while."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._idle: deque[_Worker] = deque()  # the longest idle first

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    async def run(self, message: object) -> Outcome | None:
        """Run a job. Return None if a worker died in it; one that was already dead is skipped."""
        for _ in range(len(self._idle) + MAX_STARTS):
            worker, outcome = self._take(), None
            try:
                begun, outcome = await worker.run(message)
            finally:
                if outcome:
                    worker.idle_since = time.monotonic()
                    self._idle.append(worker)
                else:
                    worker.end()
            if begun:
                return outcome
        raise _no_worker("it ended at once; check media.max_worker_bytes")

    def _take(self) -> _Worker:
        while len(self._idle) > 1 and time.monotonic() - self._idle[0].idle_since > MAX_IDLE_S:
            self._idle.popleft().end()
        try:
            return self._idle.pop() if self._idle else _Worker(self._max_bytes)
        except OSError as error:
            raise _no_worker(error.strerror) from None


def _no_worker(why: str | None) -> UnavailableError:
    log.error("A media worker cannot be started: %s", why)
    return UnavailableError("The gateway cannot start a media worker. Try again shortly.")


class JobErrors(NamedTuple):
    """Makes the error for each way in which a job can fail to run."""

    full: Callable[[], Exception]
    timed_out: Callable[[], Exception]
    died: Callable[[], Exception]


class WorkerQueue:
    """Runs `size` jobs at a time. Several queues may share one pool."""

    def __init__(
        self,
        processes: ProcessPool,
        size: int,
        max_waiting: int,
        timeout_s: float,
        errors: JobErrors,
    ) -> None:
        self._processes = processes
        self.size = size
        self._max_waiting = max_waiting
        self._timeout_s = timeout_s
        self._errors = errors
        self._running = asyncio.Semaphore(size)
        self._jobs = 0

    @property
    def waiting(self) -> int:
        return max(0, self._jobs - self.size)

    @property
    def busy(self) -> bool:
        return self._jobs > 0

    @property
    def idle(self) -> int:
        return max(0, self.size - self._jobs)

    async def run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Call `job` in a worker, and return its result or raise its error."""
        if self._jobs >= self.size + self._max_waiting:
            raise self._errors.full()
        self._jobs += 1
        message = min(math.ceil(self._timeout_s) + _ORPHAN_S, 2**31 - 1), job, args
        try:
            # The job's own clock starts once it has a worker.
            async with self._running, asyncio.timeout(self._timeout_s):
                if (outcome := await self._processes.run(message)) is None:
                    # It may have been killed from outside, which says nothing of the file.
                    log.warning("A media worker died, so its job goes to another.")
                    outcome = await self._processes.run(message)
        except TimeoutError:
            raise self._errors.timed_out() from None
        finally:
            self._jobs -= 1
        if outcome is None:
            raise self._errors.died()
        result: T
        result, error = outcome
        if error:
            raise error
        return result


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 16)
