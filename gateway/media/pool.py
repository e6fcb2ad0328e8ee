"""A queue for the workers: a job that crashes, hangs or is abandoned costs only its own worker."""

import asyncio
import logging
import math
import os
import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from gateway.config.settings import MediaSettings
from gateway.errors import MediaError, UnavailableError
from gateway.media.processes import Processes

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
_ORPHAN_S = 5


class Workers:
    def __init__(self, settings: MediaSettings, timeout_s: float, processes: Processes) -> None:
        """`processes` start on demand, and may be shared between queues."""
        self._settings = settings
        self._timeout_s = timeout_s
        self._processes = processes
        self.size = settings.workers or default_size()
        self._running = asyncio.Semaphore(self.size)
        self._jobs = 0

    @property
    def waiting(self) -> int:
        return max(0, self._jobs - self.size)

    @property
    def idle(self) -> int:
        return max(0, self.size - self._jobs)

    async def run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        settings = self._settings
        if self._jobs >= self.size + settings.max_queue:
            raise UnavailableError(
                f"{settings.max_queue} media jobs are already waiting (media.max_queue). "
                "Try again shortly."
            )
        self._jobs += 1
        order = min(math.ceil(self._timeout_s) + _ORPHAN_S, 2**31 - 1), job, args
        try:
            # The job's own clock starts once it has a worker.
            async with self._running, asyncio.timeout(self._timeout_s):
                if (outcome := await self._processes.run(order)) is None:
                    # It may have been killed from outside, which says nothing of the file.
                    log.warning("A media worker died, so its job goes to another.")
                    outcome = await self._processes.run(order)
        except TimeoutError:
            raise MediaError(
                f"Preparing it took over {self._timeout_s:g} s (media.timeout_s). "
                "Choose a clip with start_s and end_s, or fewer pages."
            ) from None
        finally:
            self._jobs -= 1
        if outcome is None:
            raise MediaError(
                f"The decoder crashed on it, or needed over {settings.max_worker_bytes} bytes of "
                "memory (media.max_worker_bytes). The file may be damaged."
            )
        result: T
        result, error = outcome
        if error:
            raise error
        return result


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 16)
