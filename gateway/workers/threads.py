"""Copy large files on threads of their own, in fair turns.

The event loop's few threads are first come, first served, and every request's files need them.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from gateway.core.fairness import Tenant
from gateway.workers.lane import Lane

T = TypeVar("T")
Args = TypeVarTuple("Args")
THREADS = 4
LARGE_BYTES = 4 * 2**20
_BYTES_PER_S = 500e6


class FileThreads:
    """Runs blocking work on a file of a known size."""

    def __init__(self) -> None:
        self._lane = Lane(THREADS, math.inf)  # a request has only a few files at a time
        self._threads = ThreadPoolExecutor(THREADS, "files")

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def run(self, tenant: Tenant, size: int, work: Callable[[*Args], T], *args: *Args) -> T:
        if size < LARGE_BYTES:
            return await asyncio.to_thread(work, *args)
        with await self._lane.acquire(tenant, size / _BYTES_PER_S, AssertionError):
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)
