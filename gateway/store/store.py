"""The event loop's side of the store. The disk's errors become the gateway's here."""

import asyncio
import hashlib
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

from gateway.chat.request import Json
from gateway.config.settings import StoreSettings
from gateway.errors import DiskFullError, GatewayError, UnavailableError, is_disk_full
from gateway.store.quota import Quota
from gateway.store.shelf import Kind, Place, Shelf

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
SWEEP_S = 600
THREADS = 8
Pick = Callable[[list[str], Callable[[str], Json | None]], T]


def owner_of(api_key: str) -> str:
    """Part of the stored format: another result would lose every entry."""
    return hashlib.sha256(b"omni-gateway owner\0" + api_key.encode()).hexdigest()[:32]


def new_id(prefix: str) -> str:
    """Ids sort by age, so a listing can go on from one that has been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(10)}"


class Store:
    def __init__(self, settings: StoreSettings) -> None:
        self.ttl_s = settings.ttl_s
        self._shelf = Shelf(settings.dir or _default_folder())
        self._quota = Quota(settings, self._shelf.sweep)
        # Its own, so that a slow volume cannot hold up requests that store nothing.
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._sweeper = asyncio.create_task(self._sweep(min(SWEEP_S, settings.ttl_s)))

    @property
    def work(self) -> Path:
        """For requests' folders that must be on the store's own file system."""
        return self._shelf.work

    async def aclose(self) -> None:
        self._sweeper.cancel()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def expect(self, owner: str, size: int) -> None:
        """Refuses an upload before it has arrived, if it could not be kept."""
        await self._on_thread(self._quota.check, owner, size)
        await self._on_thread(self._shelf.prepare)

    async def put(
        self, place: Place, record: Json, files: Mapping[str, Path], expires_at: int
    ) -> None:
        def put() -> None:
            encoded = msgspec.json.encode(record)
            with self._quota.reserve(place.owner, self._shelf.cost(place.owner, encoded, files)):
                self._shelf.put(place, encoded, files, expires_at)

        await self._on_thread(put)

    async def get(self, place: Place) -> Json | None:
        return await self._on_thread(self._read, place)

    async def lend(self, place: Place, digest: str, new_path: Callable[[], Path]) -> Path | None:
        """An entry's file, while the folder of `new_path` lasts. None if it is gone."""
        link = None
        with suppress(OSError):  # the disk is full or read-only
            link = new_path()
        return await self._on_thread(self._shelf.lend, place, digest, link)

    async def delete(self, place: Place) -> None:
        await self._on_thread(self._shelf.delete, place)
        self._quota.changed()

    async def find(self, owner: str, kind: Kind, pick: Pick[T]) -> T:
        """Runs `pick` off the event loop, with the ids, oldest first, and a way to read each."""

        def read(name: str) -> Json | None:
            with suppress(GatewayError):  # one damaged entry must not hide the rest
                return self._read(Place(owner, kind, name))
            return None

        return await self._on_thread(lambda: pick(self._shelf.ids(owner, kind), read))

    async def _on_thread(self, work: Callable[[*Args], T], *args: *Args) -> T:
        with explaining_disk():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    def _read(self, place: Place) -> Json | None:
        record = self._shelf.get(place)
        try:
            return None if record is None else msgspec.json.decode(record, type=Json)
        except msgspec.DecodeError:
            raise GatewayError(f"{place.id} is damaged, so it cannot be opened.") from None

    async def _sweep(self, every_s: float) -> None:
        while True:
            with suppress(GatewayError):
                await self._on_thread(self._quota.refresh)
            await asyncio.sleep(every_s)


@contextmanager
def explaining_disk() -> Iterator[None]:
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
