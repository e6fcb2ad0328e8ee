"""Run a job once for the same inputs, across turns and for requests that arrive together.

An entry is a job's serialised result and the one file that it wrote. Lookups try memory, then
disk. Concurrent requests for one key wait for the first, and another takes over if it is cancelled.
Only a batch's lines wait for a batch's job, since that runs after all other work.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from gateway.config.media import CacheSettings
from gateway.core.errors import InvalidRequestError
from gateway.core.principal import Principal
from gateway.media.cache import keys
from gateway.media.cache.disk import DiskCache
from gateway.workers.threads import FileThreads

T = TypeVar("T")
SWEEP_INTERVAL_S = 600
BATCH_AGE_S = 3600  # so that an archive pushes out nothing that others have used more recently
# Each waiting request, by its output path. A result of None tells it to run the job itself.
Waiters = dict[Path, asyncio.Future[bytes | None]]
_OVERHEAD_BYTES = 512  # an entry's key and Python's own bookkeeping


class MemoryEntry(NamedTuple):
    """A job's serialised result, and the contents of its output file."""

    result: bytes
    data: bytes

    @property
    def size(self) -> int:
        return len(self.result) + len(self.data) + _OVERHEAD_BYTES


class MemoryCache:
    """A least-recently-used cache, bounded in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, MemoryEntry] = OrderedDict()
        self.size = 0

    def accepts(self, size: int) -> bool:
        """Return True for an entry small enough to hold. One video must not evict all the rest."""
        return size + _OVERHEAD_BYTES <= self._max_bytes // 4

    def get(self, key: str) -> MemoryEntry | None:
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
        return entry

    def put(self, key: str, entry: MemoryEntry) -> None:
        if key in self._entries:
            self.size -= self._entries.pop(key).size
        self._entries[key] = entry
        self.size += entry.size
        while self.size > self._max_bytes:
            self.size -= self._entries.popitem(last=False)[1].size


class Cache:
    """The memory and disk tiers behind one lookup. Create it inside a running event loop."""

    def __init__(self, settings: CacheSettings) -> None:
        self._memory = MemoryCache(settings.memory_bytes)
        folder = settings.dir or default_folder()
        self._disk = None
        if settings.disk_bytes and folder:
            self._disk = DiskCache(folder, settings.disk_bytes, settings.max_idle_s)
        self._batch_age_s = min(BATCH_AGE_S, settings.max_idle_s / 2)
        self._threads = FileThreads()
        self._running: dict[tuple[str, bool], Waiters] = {}  # by key, and whether it is a batch's
        self._sweeper = asyncio.create_task(self._sweep(min(SWEEP_INTERVAL_S, settings.max_idle_s)))
        keys.library_versions()  # now, and not during a request

    def close(self) -> None:
        self._sweeper.cancel()
        self._threads.close()

    async def get(
        self,
        key: str,
        kind: type[T],
        out: Path,
        job: Callable[[], Awaitable[T]],
        principal: Principal,
    ) -> T:
        """Return the result for `key` in the principal's scope, running `job` on a miss.

        Either way the job's file ends up at `out`, and the caller owns it.
        """
        key, result = keys.in_scope(key, principal.cache_scope), None
        own = key, principal.mode == "batch"
        while result is None:
            if (waiters := self._running.get((key, False), self._running.get(own))) is not None:
                future = waiters[out] = asyncio.get_running_loop().create_future()
                result = await future
            else:
                result = await self._load_or_run(key, kind, out, job, principal)
        return keys.decode(result, kind, out)

    async def _load_or_run(
        self,
        key: str,
        kind: type[T],
        out: Path,
        job: Callable[[], Awaitable[T]],
        principal: Principal,
    ) -> bytes:
        """Load the entry or run the job, and share the outcome with requests that are waiting."""
        own = key, principal.mode == "batch"
        waiters = self._running[own] = {}
        try:
            result = await self._load(key, out, principal)
            if result is not None and not keys.is_decodable(result, kind):
                await asyncio.to_thread(out.unlink)  # the outdated entry's file
                result = None
            if result is None:
                result = keys.encode(await job())
                await self._store(key, result, out, principal)
            for path, future in waiters.items():
                with suppress(OSError):  # its request has just ended, or the disk has no links
                    if not future.done():
                        os.link(out, path)
                        future.set_result(result)
            return result
        except InvalidRequestError as error:
            # The file is at fault, so a retry for each waiter would only tie up a worker.
            for future in waiters.values():
                if not future.done():
                    future.set_exception(type(error)(error.message, error.param))
            raise
        finally:
            del self._running[own]
            for future in waiters.values():
                if not future.done():
                    future.set_result(None)

    async def _load(self, key: str, out: Path, principal: Principal) -> bytes | None:
        tenant, age_s = principal.tenant, self._age_s(principal)
        if entry := self._memory.get(key):
            await self._threads.run(tenant, entry.size, self._restore, key, entry, out, age_s)
            return entry.result
        if not self._disk or (size := await asyncio.to_thread(self._disk.size, key)) is None:
            return None
        result = await self._threads.run(tenant, size, self._disk.read, key, out, age_s)
        if result is not None:
            await self._store_in_memory(key, result, out, principal, size)
        return result

    def _restore(self, key: str, entry: MemoryEntry, out: Path, age_s: float) -> None:
        out.write_bytes(entry.data)
        if self._disk:
            self._disk.touch(key, age_s)

    async def _store(self, key: str, result: bytes, out: Path, principal: Principal) -> None:
        size = len(result) + await asyncio.to_thread(_output_size, out)
        await self._store_in_memory(key, result, out, principal, size)
        if self._disk:
            args = key, result, out, self._age_s(principal)
            await self._threads.run(principal.tenant, size, self._disk.write, *args)

    async def _store_in_memory(
        self, key: str, result: bytes, out: Path, principal: Principal, size: int
    ) -> None:
        if self._memory.accepts(size) and not (self._disk and principal.mode == "batch"):
            data = await self._threads.run(principal.tenant, size, out.read_bytes)
            self._memory.put(key, MemoryEntry(result, data))

    def _age_s(self, principal: Principal) -> float:
        """Return how long ago this principal's use of an entry counts as having been."""
        return self._batch_age_s if principal.mode == "batch" else 0

    async def _sweep(self, every_s: float) -> None:
        while self._disk:
            await asyncio.to_thread(self._disk.sweep)
            await asyncio.sleep(every_s)


def _output_size(out: Path) -> int:
    out.touch()  # some jobs write no file
    return out.stat().st_size


def default_folder() -> Path | None:
    """Return the folder under the user's cache directory, or None if there is no home."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:  # a container's user may have no home
        return None
    return home / "omni-gateway" / "media"
