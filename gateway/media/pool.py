"""Worker processes: a job that crashes, hangs or is abandoned costs only its own worker."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process

from gateway.config.settings import MediaSettings
from gateway.errors import MediaError, UnavailableError

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
_ORPHAN_S = 5
_NICENESS = 5  # relaying tokens goes before decoding


class Workers:
    """One queue for the workers, which start on demand and are shared between queues."""

    def __init__(self, settings: MediaSettings, timeout_s: float) -> None:
        self._settings = settings
        self._timeout_s = timeout_s
        self.size = settings.workers or default_size()
        self._running = asyncio.Semaphore(self.size)
        self._limiter = CapacityLimiter(self.size)
        self._jobs = 0
        # The workers inherit this: a pool of idle BLAS threads would count against their memory.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    @property
    def waiting(self) -> int:
        return max(0, self._jobs - self.size)

    async def run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        settings = self._settings
        if self._jobs >= self.size + settings.max_queue:
            raise UnavailableError(
                f"{settings.max_queue} media jobs are already waiting (media.max_queue). "
                "Try again shortly."
            )
        self._jobs += 1
        try:
            # The job's own clock starts once it has a worker.
            async with self._running, asyncio.timeout(self._timeout_s):
                # Once more, since a worker that is killed from outside says nothing of the file.
                with contextlib.suppress(BrokenWorkerProcess):
                    return await self._in_worker(job, args)
                log.warning("A media worker died, so its job goes to another.")
                return await self._in_worker(job, args)
        except TimeoutError:
            raise MediaError(
                f"Preparing it took over {self._timeout_s:g} s (media.timeout_s). "
                "Choose a clip with start_s and end_s, or fewer pages."
            ) from None
        except BrokenWorkerProcess:
            raise MediaError(
                f"The decoder crashed on it, or needed over {settings.max_worker_bytes} bytes of "
                "memory (media.max_worker_bytes). The file may be damaged."
            ) from None
        finally:
            self._jobs -= 1

    async def _in_worker(self, job: Callable[[*Args], T], args: tuple[*Args]) -> T:
        limits = self._settings.max_worker_bytes, math.ceil(self._timeout_s) + _ORPHAN_S
        return await to_process.run_sync(
            _confined, *limits, job, args, cancellable=True, limiter=self._limiter
        )


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 16)


def _confined(max_bytes: int, max_s: int, job: Callable[[*Args], T], args: tuple[*Args]) -> T:
    # Ctrl-C and systemd signal the whole group, and the server decides when its workers end.
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP"):
            signal.signal(number, signal.SIG_IGN)
    _end_in(max_s)  # for a job that hangs after its server was killed
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):  # the operator's limits are stricter
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold users' media
            os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
    try:
        return job(*args)
    except MemoryError:
        os._exit(1)  # its libraries may be left in any state, so the next job gets a new worker
    finally:
        _end_in(0)


def _end_in(seconds: int) -> None:
    if sys.platform != "win32":
        signal.alarm(min(seconds, 2**31 - 1))
