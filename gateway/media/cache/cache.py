"""Run a job once for the same inputs, across turns and for requests that arrive together.

An entry is a job's serialised result and the one file that it wrote. Lookups try memory, then
disk. Concurrent requests for one key wait for the first, and another takes over if it is cancelled.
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
from gateway.core.fairness import Tenant
from gateway.core.principal import Principal
from gateway.media.cache import keys
from gateway.media.cache.disk import DiskCache
from gateway.workers.threads import FileThreads

T = TypeVar("T")
SWEEP_INTERVAL_S = 600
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
        self._threads = FileThreads()
        self._running: dict[str, Waiters] = {}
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
        while result is None:
            if key in self._running:
                future = self._running[key][out] = asyncio.get_running_loop().create_future()
                result = await future
            else:
                result = await self._load_or_run(key, kind, out, job, principal.tenant)
        return keys.decode(result, kind, out)

    async def _load_or_run(
        self, key: str, kind: type[T], out: Path, job: Callable[[], Awaitable[T]], tenant: Tenant
    ) -> bytes:
        """Load the entry or run the job, and share the outcome with requests that are waiting."""
        waiters = self._running[key] = {}
        try:
            result = await self._load(key, out, tenant)
            if result is not None and not keys.is_decodable(result, kind):
                await asyncio.to_thread(out.unlink)  # the outdated entry's file
                result = None
            if result is None:
                result = keys.encode(await job())
                await self._store(key, result, out, tenant)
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
            del self._running[key]
            for future in waiters.values():
                if not future.done():
                    future.set_result(None)

    async def _load(self, key: str, out: Path, tenant: Tenant) -> bytes | None:
        if entry := self._memory.get(key):
            await self._threads.run(tenant, entry.size, self._restore, key, entry, out)
            return entry.result
        if not self._disk or (size := await asyncio.to_thread(self._disk.size, key)) is None:
            return None
        result = await self._threads.run(tenant, size, self._disk.read, key, out)
        if result is not None:
            await self._store_in_memory(key, result, out, tenant, size)
        return result

    def _restore(self, key: str, entry: MemoryEntry, out: Path) -> None:
        out.write_bytes(entry.data)
        if self._disk:
            self._disk.touch(key)

    async def _store(self, key: str, result: bytes, out: Path, tenant: Tenant) -> None:
        size = len(result) + await asyncio.to_thread(_output_size, out)
        await self._store_in_memory(key, result, out, tenant, size)
        if self._disk:
            await self._threads.run(tenant, size, self._disk.write, key, result, out)

    async def _store_in_memory(
        self, key: str, result: bytes, out: Path, tenant: Tenant, size: int
    ) -> None:
        if self._memory.accepts(size):
            data = await self._threads.run(tenant, size, out.read_bytes)
            self._memory.put(key, MemoryEntry(result, data))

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
