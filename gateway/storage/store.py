"""The store's async interface. It runs a folder's or a bucket's blocking calls on threads."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import msgspec

from gateway.config.settings import StoreSettings
from gateway.core.errors import DiskFullError, GatewayError, UnavailableError, is_disk_full
from gateway.core.request import Json
from gateway.storage.bucket.client import SMALL_BYTES
from gateway.storage.bucket.store import BucketStore
from gateway.storage.disk import size_on_disk
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.quota import Quota
from gateway.storage.turns import StoredTurn, TurnCache
from gateway.storage.types import EntryExistsError, EntryKey, EntryKind, NewEntry, PageRequest
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
Args = TypeVarTuple("Args")
SWEEP_S, RETRY_S = 600, 10
THREADS, OWNER_THREADS = 64, 8  # in all, and the most that one owner's calls take
UPLOAD_THREADS = 3  # for one owner's large writes to a bucket, each of which holds 10 to 20 MiB


def new_id(prefix: str) -> str:
    """Return a new id. Ids sort by age, so a listing can go on from one that has been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(10)}"


class Store:
    """Every owner's entries, within their quotas. Expired ones are swept in the background."""

    def __init__(self, settings: StoreSettings) -> None:
        self.ttl_s = settings.ttl_s
        url, folder = settings.url, folder_of(settings)
        self._folder = FilesystemStore(folder)
        self._bucket = BucketStore(url, folder, settings.cache_bytes) if url else None
        self._backing = self._bucket or self._folder
        self._quota = Quota(settings, self._backing)
        self._turns = TurnCache()
        # Its own, so that a slow volume cannot hold up requests that store nothing.
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._lanes: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._sweeper = asyncio.create_task(self._sweep(min(SWEEP_S, settings.ttl_s)))

    @property
    def work(self) -> Path:
        """The parent for scratch folders that must be on the store's own file system."""
        return self._folder.work

    async def aclose(self) -> None:
        self._sweeper.cancel()
        if self._bucket:
            self._bucket.client.close()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    def share_quotas(self, groups: Mapping[str, Collection[str]]) -> None:
        """Hold each of these owners, together with the rest of its group, to one key's quota."""
        self._quota.groups = groups

    async def check_upload(self, owner: str, size: int, *, whole: bool) -> int:
        """Raise if an upload of `size` bytes, `whole` or so far, could not be kept.

        Return the size up to which it may go on arriving before it is checked again.
        """

        def check() -> int:
            allowed = self._quota.check_upload(owner, size, whole=whole)
            if self._bucket:  # a large body is worth a request, to refuse it before it is read
                self._bucket.client.check(ask=size > SMALL_BYTES)
            self._folder.prepare()
            return allowed

        return await self._on_thread(owner, check)

    async def put(
        self,
        key: EntryKey,
        record: Json,
        files: Mapping[str, Path],
        expires_at: int,
        version: int = 1,
        *,
        force: bool = False,
    ) -> None:
        """Store a record with its files, which are keyed by SHA-256.

        Raises EntryExistsError if the key is taken, and QuotaError unless `force` is set, which is
        for what replaces bytes that were already accepted.

        A `previous` response that the record names is kept for it. Raises PreviousEndedError if it
        is too late for that.
        """

        def put() -> None:
            encoded = msgspec.json.encode(record)
            new = NewEntry(encoded, files, expires_at, version, record.get("previous"))
            with self._quota.reserve(key.owner, *self._backing.cost(key.owner, new), force=force):
                self._backing.put(key, new)

        await self._write(key.owner, put, files.values())

    async def add_file(
        self, key: EntryKey, name: str, content: bytes | Path, *, force: bool = False
    ) -> bool:
        """Add a file to an entry, under a name of letters, digits, `_` and `-`.

        Return False if it has one of that name, which stays as it was. Raises EntryEndedError, and
        QuotaError unless `force` is set.
        """

        def add() -> bool:
            size = content.stat().st_size if isinstance(content, Path) else len(content)
            with (
                suppress(EntryExistsError),
                self._quota.reserve(key.owner, size_on_disk(size), set(), force=force),
            ):
                if not self._backing.add_file(key, name, content):
                    raise EntryExistsError  # which gives the bytes back
                return True
            return False

        return await self._write(key.owner, add, [content] if isinstance(content, Path) else [])

    async def file_names(self, key: EntryKey, prefix: str = "") -> list[str] | None:
        """Return the sorted names of an entry's files that start so, or None if it is deleted."""
        return await self._on_thread(key.owner, self._backing.file_names, key, prefix)

    async def read_file(self, key: EntryKey, name: str) -> bytes | None:
        """Return one of an entry's small files, or None if it has no such file."""
        return await self._on_thread(key.owner, self._backing.read_file, key, name)

    async def remove_files(self, key: EntryKey, names: Sequence[str]) -> None:
        """Delete files that `add_file` added. Missing ones are passed over."""
        remove = partial(self._backing.remove_files, key, names)
        await self._on_thread(key.owner, self._quota.release, key.owner, remove)

    async def owners(self) -> list[str]:
        """Return every owner that may have entries."""
        return await self._on_thread("owners", self._backing.owners)

    async def ids(self, owner: str, kind: EntryKind) -> list[str]:
        """Return an owner's ids of one kind, oldest first. Some may have expired."""
        return await self._on_thread(owner, self._backing.ids, owner, kind)

    async def get(self, key: EntryKey) -> Json | None:
        """Return an entry's record, or None if it is absent or has expired."""
        return await self._on_thread(key.owner, self._read, key)

    async def chain(self, key: EntryKey) -> dict[str, StoredTurn]:
        """Return a response's turn after all that it needs, by id, or none if it has ended."""
        return await self._on_thread(key.owner, self._read_chain, key)

    async def checkout(
        self, files: Sequence[tuple[EntryKey, str]], workspace: Workspace
    ) -> list[Path] | None:
        """Return paths that last as long as `workspace` to one owner's files, if all exist.

        Each is named by its entry, and its digest or the name that it was added under.
        """
        if not files:
            return []
        if self._bucket:
            with explaining_disk():
                self._folder.prepare()
                targets = [workspace.sibling_on(self.work).new_path() for _ in files]
            lane = f"{files[0][0].owner} downloads"  # apart, since one may take minutes
            return await self._on_thread(lane, self._bucket.checkout, files, targets)
        links: list[Path | None] = [None] * len(files)
        with suppress(OSError):  # the disk is full or read-only
            links = [workspace.sibling_on(self.work).new_path() for _ in files]

        def check_out() -> list[Path] | None:
            pairs = zip(files, links, strict=True)
            paths = [path for file, to in pairs if (path := self._folder.checkout(*file, to))]
            return paths if len(paths) == len(files) else None

        return await self._on_thread(files[0][0].owner, check_out)

    @property
    def is_remote(self) -> bool:
        """Whether `checkout` may have to download a whole file, so that `stream` is better."""
        return self._bucket is not None

    async def stream(
        self, key: EntryKey, digest: str, start: int, end: int
    ) -> AsyncIterator[bytes]:
        """Yield a range of an entry's content from the bucket, or less if it has been deleted."""
        assert self._bucket, "a folder's files are read where they are"
        blocks = self._bucket.blocks(key, digest, start, end)
        while block := await self._on_thread(key.owner, next, blocks, b""):
            yield block

    async def delete(self, key: EntryKey) -> None:
        delete = partial(self._backing.delete, key)
        await self._on_thread(key.owner, self._quota.release, key.owner, delete)

    async def page(
        self, owner: str, kind: EntryKind, page: PageRequest, wanted: Callable[[Json], bool]
    ) -> list[tuple[str, Json]]:
        """Return a page's ids and records. `wanted` is given each record, off the event loop."""

        def records() -> Iterator[tuple[str, Json]]:
            for name, record in self._backing.records(owner, kind, page):
                with suppress(msgspec.DecodeError):  # one damaged entry must not hide the rest
                    yield name, msgspec.json.decode(record, type=Json)

        def read() -> list[tuple[str, Json]]:
            return list(islice((each for each in records() if wanted(each[1])), page.limit))

        # One at a time, since a long listing also keeps the interpreter busy.
        return await self._on_thread(f"{owner} listing", read, threads=1)

    async def _write(self, owner: str, write: Callable[[], T], files: Iterable[Path]) -> T:
        """Call `write`. A long upload to a bucket takes none of the owner's usual threads."""
        if self._bucket:
            with explaining_disk():
                size = sum(path.stat().st_size for path in files)
            if size > SMALL_BYTES:
                return await self._on_thread(f"{owner} uploads", write, threads=UPLOAD_THREADS)
        return await self._on_thread(owner, write)

    async def _on_thread(
        self, lane: str, work: Callable[[*Args], T], *args: *Args, threads: int = OWNER_THREADS
    ) -> T:
        """Call `work` on one of the threads of `lane`, which is an owner's, once one is free."""
        loop = asyncio.get_running_loop()
        free = self._lanes.get(lane) or self._lanes.setdefault(lane, asyncio.Semaphore(threads))
        await free.acquire()
        running = self._threads.submit(work, *args)
        # Only then, since the work goes on when its client leaves.
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(free.release))
        with explaining_disk():
            return await asyncio.wrap_future(running)

    def _read(self, key: EntryKey) -> Json | None:
        record = self._backing.get(key)
        with _explaining_damage(key):
            return None if record is None else msgspec.json.decode(record, type=Json)

    def _read_chain(self, key: EntryKey) -> dict[str, StoredTurn]:
        if (record := self._backing.get(key)) is None:
            return {}
        with _explaining_damage(key):
            turns = {key.id: (turn := StoredTurn.of(record))}
            self._turns.add((key.owner, key.id), turn)
            while name := turn.previous:
                if name in turns or (earlier := self._read_earlier(key.owner, name)) is None:
                    if self._backing.get(key) is None:  # it was deleted meanwhile
                        return {}
                    raise GatewayError(f"{key.id} is damaged: an earlier turn of it is missing.")
                turn = turns[name] = earlier
        return dict(reversed(turns.items()))

    def _read_earlier(self, owner: str, name: str) -> StoredTurn | None:
        if (turn := self._turns.get((owner, name))) is None:
            if (record := self._backing.get_earlier(EntryKey(owner, "responses", name))) is None:
                return None
            self._turns.add((owner, name), turn := StoredTurn.of(record))
        return turn

    async def _sweep(self, every_s: float) -> None:
        while True:
            # Sooner if a bucket fails, since until a sweep ends the total may be unknown.
            wait_s = min(RETRY_S, every_s) if self._bucket else every_s
            with suppress(GatewayError):
                await self._on_thread("sweeper", self._quota.sweep)
                wait_s = every_s
            with suppress(GatewayError):
                await self._on_thread("sweeper", self._folder.sweep_drafts)
            await asyncio.sleep(wait_s)


@contextmanager
def _explaining_damage(key: EntryKey) -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError:
        raise GatewayError(f"{key.id} is damaged, so it cannot be opened.") from None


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


def folder_of(settings: StoreSettings) -> Path:
    """Return `store.dir`, or its default."""
    # Not Path.home(), which raises for a container's user who has none.
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    return settings.dir or Path(home, "omni-gateway", "store")
