"""A pool of worker processes, each of which is watched while it has a job.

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
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import psutil

from gateway.core.errors import UnavailableError
from gateway.workers.channel import Channel
from gateway.workers.watchdog import SAMPLE_S, Watchdog, WorkerSample

log = logging.getLogger(__name__)
MAX_IDLE_S = 300
MAX_STARTS = 3
START_S = 60
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "import gateway.workers.main as worker; worker.main(int(sys.argv[1]))"
)
_UNANSWERED_S = 1  # an idle worker has no reason to sleep before it begins its job
Outcome = tuple[Any, Exception | None]


class Loss(Enum):
    """Why a worker gave no outcome. It has been ended."""

    DIED = auto()
    HUNG = auto()
    TIMED_OUT = auto()
    PREEMPTED = auto()


class JobLimits(NamedTuple):
    """When a job's worker is ended."""

    timeout_s: float
    stall_s: float  # without using the processor
    must_yield: Callable[[float], bool] | None = None  # asked often, with its processor time


class _Worker:
    def __init__(self, max_bytes: int, *, resident: bool) -> None:
        self._max_resident_bytes = max_bytes if resident else math.inf
        self._socket, theirs = socket.socketpair()
        self._channel: Channel | None = None
        self.idle_since = 0.0
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(0 if resident else max_bytes), *sys.path],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # decoders quote the files that they read
                    # A pool of idle BLAS threads would count against its memory.
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                )
            except OSError:
                self._socket.close()
                raise

    async def run(self, message: object, limits: JobLimits) -> tuple[bool, Outcome | Loss]:
        """Send it a job. Return whether it began the job, and how that ended."""
        stall_s = _UNANSWERED_S if self._channel else math.inf  # a new one may wait for the disk
        self._channel = channel = self._channel or await Channel.over(self._socket)
        channel.send(message)
        begun = await self._receive(channel, JobLimits(START_S, stall_s))
        if isinstance(begun, Loss):
            return False, begun
        return True, await self._receive(channel, limits)

    def end(self) -> None:
        self._process.kill()
        (self._channel or self._socket).close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)

    async def _receive(self, channel: Channel, limits: JobLimits) -> Outcome | Loss:
        loop, watchdog = asyncio.get_running_loop(), Watchdog(limits.stall_s)
        loss: Loss | None = None
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal loss, timer
            watchdog.observe(sample := self._sample())
            if sample.resident_bytes > self._max_resident_bytes:
                loss = Loss.DIED
            elif watchdog.hangs:
                loss = Loss.HUNG
            elif limits.must_yield and limits.must_yield(watchdog.cpu_s):
                loss = Loss.PREEMPTED
            if not loss:
                timer = loop.call_later(SAMPLE_S, watch)
            elif not deadline.expired():
                deadline.reschedule(0)

        timer = loop.call_later(SAMPLE_S, watch)
        try:
            async with asyncio.timeout(limits.timeout_s) as deadline:
                return await channel.receive() or Loss.DIED
        except TimeoutError:
            return loss or (Loss.HUNG if self._sample().state == "stopped" else Loss.TIMED_OUT)
        finally:
            timer.cancel()

    def _sample(self) -> WorkerSample:
        try:
            process = psutil.Process(self._process.pid)
            with process.oneshot():
                status, times = process.status(), process.cpu_times()
                resident_bytes = process.memory_info().rss
        except (psutil.Error, OSError):  # its channel or the time limit will tell
            return WorkerSample("running", 0)
        cpu_s = times.user + times.system
        if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            return WorkerSample("stopped", cpu_s)
        running = status == psutil.STATUS_RUNNING
        return WorkerSample("running" if running else "asleep", cpu_s, resident_bytes)


class ProcessPool:
    """Starts workers on demand, and keeps the idle ones for a while.

    The system refuses a worker more than `max_bytes`, counting what it has only reserved. With
    `resident`, a worker may reserve any amount, and is ended once it uses more than that.
    """

    def __init__(self, max_bytes: int, *, resident: bool = False) -> None:
        self._start = partial(_Worker, max_bytes, resident=resident)
        self._idle: deque[_Worker] = deque()  # the longest idle first

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    async def run(self, message: object, limits: JobLimits) -> Outcome | Loss:
        """Run a job. A worker that dies or hangs before it begins the job is skipped."""
        for _ in range(len(self._idle) + MAX_STARTS):
            worker = self._take()
            outcome: Outcome | Loss = Loss.DIED
            try:
                begun, outcome = await worker.run(message, limits)
            finally:
                if isinstance(outcome, Loss):
                    worker.end()
                else:
                    worker.idle_since = time.monotonic()
                    self._idle.append(worker)
            if begun:
                return outcome
            if outcome is not Loss.DIED:
                log.warning("A media worker hung before its job, and is replaced.")
                self.close()  # what stopped one has often stopped all, and each would cost a wait
        raise _no_worker("it ended or hung at once; check media.max_worker_bytes")

    def _take(self) -> _Worker:
        while len(self._idle) > 1 and time.monotonic() - self._idle[0].idle_since > MAX_IDLE_S:
            self._idle.popleft().end()
        try:
            return self._idle.pop() if self._idle else self._start()
        except OSError as error:
            raise _no_worker(error.strerror) from None


def _no_worker(why: str | None) -> UnavailableError:
    log.error("A media worker cannot be started: %s", why)
    return UnavailableError("The gateway cannot start a media worker. Try again shortly.")


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 16)
