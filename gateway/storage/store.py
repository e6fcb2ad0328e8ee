"""The store's async interface. It runs disk calls on threads, and translates their errors."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import msgspec

from gateway.config.settings import StoreSettings
from gateway.core.errors import DiskFullError, GatewayError, UnavailableError, is_disk_full
from gateway.core.request import Json
from gateway.storage.filesystem import EntryKey, EntryKind, FilesystemStore
from gateway.storage.quota import Quota
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
SWEEP_S = 600
THREADS = 8
Pick = Callable[[list[str], Callable[[str], Json | None]], T]


def new_id(prefix: str) -> str:
    """Return a new id. Ids sort by age, so a listing can go on from one that has been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(10)}"


class Store:
    """Every owner's entries, within their quotas. Expired ones are swept in the background."""

    def __init__(self, settings: StoreSettings) -> None:
        self.ttl_s = settings.ttl_s
        self._filesystem = FilesystemStore(settings.dir or _default_folder())
        self._quota = Quota(settings, self._filesystem.sweep)
        # Its own, so that a slow volume cannot hold up requests that store nothing.
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._sweeper = asyncio.create_task(self._sweep(min(SWEEP_S, settings.ttl_s)))

    @property
    def work(self) -> Path:
        """The parent for scratch folders that must be on the store's own file system."""
        return self._filesystem.work

    async def aclose(self) -> None:
        self._sweeper.cancel()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def check_quota(self, owner: str, size: int) -> None:
        """Raise if an upload could not be kept, so that it is refused before it arrives."""
        await self._on_thread(self._quota.check, owner, size)
        await self._on_thread(self._filesystem.prepare)

    async def put(
        self,
        key: EntryKey,
        record: Json,
        files: Mapping[str, Path],
        expires_at: int,
        version: int = 1,
    ) -> None:
        """Store a record with its files, which are keyed by SHA-256, or raise QuotaError."""

        def put() -> None:
            encoded = msgspec.json.encode(record)
            with self._quota.reserve(key.owner, self._filesystem.cost(key.owner, encoded, files)):
                self._filesystem.put(key, encoded, files, expires_at, version)

        await self._on_thread(put)

    async def get(self, key: EntryKey) -> Json | None:
        """Return an entry's record, or None if it is absent or has expired."""
        return await self._on_thread(self._read, key)

    async def checkout(self, key: EntryKey, digest: str, workspace: Workspace) -> Path | None:
        """Return a path to an entry's file that lasts as long as `workspace`, if it exists."""
        link = None
        with suppress(OSError):  # the disk is full or read-only
            link = workspace.sibling_on(self.work).new_path()
        return await self._on_thread(self._filesystem.checkout, key, digest, link)

    async def delete(self, key: EntryKey) -> None:
        await self._on_thread(self._filesystem.delete, key)
        self._quota.changed()

    async def find(self, owner: str, kind: EntryKind, pick: Pick[T]) -> T:
        """Run `pick` off the event loop, with the ids, oldest first, and a way to read each."""

        def read(name: str) -> Json | None:
            with suppress(GatewayError):  # one damaged entry must not hide the rest
                return self._read(EntryKey(owner, kind, name))
            return None

        return await self._on_thread(lambda: pick(self._filesystem.ids(owner, kind), read))

    async def _on_thread(self, work: Callable[[*Args], T], *args: *Args) -> T:
        with explaining_disk():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    def _read(self, key: EntryKey) -> Json | None:
        record = self._filesystem.get(key)
        try:
            return None if record is None else msgspec.json.decode(record, type=Json)
        except msgspec.DecodeError:
            raise GatewayError(f"{key.id} is damaged, so it cannot be opened.") from None

    async def _sweep(self, every_s: float) -> None:
        while True:
            with suppress(GatewayError):
                await self._on_thread(self._quota.refresh)
            await asyncio.sleep(every_s)


@contextmanager
def explaining_disk() -> Iterator[None]:
    """Turn an OSError in the block into a GatewayError that names `store.dir`."""
    try:
        yield
    except TimeoutError:
        raise
    except OSError as error:
        log.error("The store (store.dir) failed: %s", error)
        if is_disk_full(error):
            raise DiskFullError(
                "The gateway's disk is full (store.dir), so this was not stored. What was stored "
                "before is intact. Delete some files or responses, and try again."
            ) from None
        raise UnavailableError(
            f"The gateway cannot use its folder (store.dir): {error.strerror}."
        ) from None


def _default_folder() -> Path:
    # Not Path.home(), which raises for a container's user who has none.
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    return Path(home, "omni-gateway", "store")
