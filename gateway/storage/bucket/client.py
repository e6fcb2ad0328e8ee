"""The requests that the store is made of. Every call blocks, and every failure is a prompt 503.

After a failure, requests wait briefly for one probe in place of each trying for itself. So a
hanging server costs its timeout once, and the first request after an outage succeeds.
"""

import logging
import mmap
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gateway import s3
from gateway.config.fields import MIB
from gateway.core.errors import UnavailableError
from gateway.core.s3_urls import split_url

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult
    from obstore.store import S3Store

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
PAGE_KEYS = 1000  # the most that S3 lists, or deletes, in one request
PART_BYTES, MAX_PARTS = 5 * MIB, 10_000  # S3's least for a part, and most for an object
SMALL_BYTES = MIB  # the most of a file that is read into memory at once
QUICK = s3.RetryPolicy()
# For a large body, since the time that it takes to send counts as silence.
PATIENT = s3.RetryPolicy(silence_s=120, retries=5, retry_s=240)
_QUICK_BYTES = 256 * 1024
_ALONE_BYTES = 64 * MIB  # a smaller file may be one of many parts, which share the memory
_REQUESTS_AT_ONCE = 16
_CREATE_ATTEMPTS = 4
_PROBE_WAIT_S, _PROBE_EVERY_S = 0.5, 1
_PROBE_KEY = "probe"  # never written: to be told that it is missing is answer enough
_WATCH_S = 2


class ListedObject(NamedTuple):
    key: str
    size: int
    modified: float
    etag: str


class BucketClient:
    """Reads and writes the keys under one s3:// URL. It is thread-safe."""

    def __init__(self, url: str) -> None:
        self._bucket, self._prefix = split_url(url)
        self._stores: dict[s3.RetryPolicy, S3Store] = {}
        self._lock = threading.Lock()
        self._failure: str | None = None  # why the last request failed, if it did
        self._probe: tuple[float, Future[None]] | None = None  # the last, and when it began
        self._closed = False

    def close(self) -> None:
        """Fail every later request, so that a long sweep or transfer ends soon."""
        self._closed = True

    def check(self, *, ask: bool = False) -> None:
        """Raise if the bucket is failing. Unless `ask` is set, trust a last request that worked."""
        self._check_open()
        if ask:
            self.get(_PROBE_KEY)
        elif self._failure:
            self._await_probe()

    def get(self, key: str) -> bytes | None:
        with self._request():
            found = self._open(key)
            return None if found is None else bytes(found.bytes())

    def exists(self, key: str, *, empty: bool = False) -> bool:
        """Return whether there is such an object. Say if it is `empty`, and so has no range."""
        return (self.get(key) if empty else self.size(key)) is not None

    def size(self, key: str) -> int | None:
        """Return the size of an object that is not empty, or None if there is none."""
        with self._request():
            if (found := self._open(key, {"range": (0, 1)})) is None:
                return None
            found.bytes()  # or its connection could not be used again
            return found.meta["size"]

    def blocks(
        self, key: str, start: int, end: int, block_bytes: int = MIB // 16
    ) -> Iterator[bytes]:
        """Yield a range of an object that never changes, or less if it has been deleted.

        A broken connection is resumed here, since obstore does so only soon after the start.
        """
        while (began := start) < end:
            with self._request():
                if (found := self._open(key, {"range": (start, end)})) is None:
                    return
            try:
                for block in found.stream(block_bytes):
                    start += len(block)
                    yield bytes(block)
                    self._check_open()
                return
            except s3.client_errors() as error:
                if start == began:
                    raise self._failed(error) from None

    def list(self, folder: str, after: str = "") -> Iterator[ListedObject]:
        """Yield a folder's objects in order, from past the name `after`, a request at a time."""
        with self._request():
            offset = f"{folder}/{after}" if after else None
            pages = self._store().list(folder, offset=offset, chunk_size=PAGE_KEYS)
            page = next(pages, None)
        while page:
            for each in page:
                etag = (each["e_tag"] or "").strip('"')
                modified = each["last_modified"].timestamp()
                yield ListedObject(each["path"], each["size"], modified, etag)
            with self._request():
                page = next(pages, None)

    def top_folders(self) -> Collection[str]:
        with self._request():
            return self._store().list_with_delimiter()["common_prefixes"]

    def put(self, key: str, data: bytes = b"") -> None:
        with self._request():
            self._send(len(data), lambda store: store.put(key, data, use_multipart=False))

    def create(self, key: str, data: bytes) -> str | None:
        """Write an object unless the key is taken. Return its ETag, or None if it is another's.

        `data` must be unlike any other writer's, which is how a write whose reply was lost knows
        itself. S3 also refuses one, with a 409, that merely meets another or a deletion.
        """
        from obstore.exceptions import AlreadyExistsError

        for attempt in range(_CREATE_ATTEMPTS):
            failure = None
            try:
                with self._request(), suppress(AlreadyExistsError):
                    done = self._send(len(data), lambda store: store.put(key, data, mode="create"))
                    return (done["e_tag"] or "").strip('"')
            except UnavailableError as error:
                failure = error.message
            with self._request():
                if found := self._open(key):
                    etag = (found.meta["e_tag"] or "").strip('"')
                    return etag if found.bytes() == data else None
            if failure and attempt:  # once more, as in `delete`
                raise UnavailableError(failure)
            time.sleep(0.05 * 2**attempt)
        raise _outage("S3 keeps answering that writes conflict")

    def upload(self, key: str, path: Path) -> None:
        """Write a file, in flat memory, to a key that is this writer's alone."""
        if (size := path.stat().st_size) <= SMALL_BYTES:
            self.put(key, path.read_bytes())
            return

        def send(store: "S3Store") -> None:
            try:
                store.put(
                    key,
                    _blocks_of(file, size),  # obstore aborts the upload if this raises
                    use_multipart=size > PART_BYTES,
                    chunk_size=max(PART_BYTES, -(-size // MAX_PARTS)),
                    max_concurrency=4 if size > _ALONE_BYTES else 2,
                )
            except FileNotFoundError:  # as when completing is retried, having succeeded
                if self._open(key, {"range": (size - 1, size)}) is None:
                    raise

        with path.open("rb") as file, self._request():
            self._send(size, send, file.close)

    def delete(self, keys: Collection[str]) -> None:
        """Delete objects, a thousand to a request and in no order. Missing ones are passed over."""
        ordered = sorted(keys)
        for at in range(0, len(ordered), PAGE_KEYS):
            try:
                self._delete(ordered[at : at + PAGE_KEYS])
            except UnavailableError:
                # obstore does not repeat a POST or a conditional write whose connection broke,
                # and a server may close a kept connection just as it is used again.
                self._delete(ordered[at : at + PAGE_KEYS])

    def _delete(self, keys: Sequence[str]) -> None:
        with self._request():
            self._store().delete(keys)

    def _open(self, key: str, options: "GetOptions | None" = None) -> "GetResult | None":
        try:
            return self._store().get(key, options=options)
        except FileNotFoundError as error:
            if s3.is_missing_key(error):
                return None
            raise

    def _send(
        self, size: int, write: Callable[["S3Store"], T], abort: Callable[[], None] = lambda: None
    ) -> T:
        """Make a write. A large one may take minutes, so long as the bucket answers meanwhile."""
        if size <= _QUICK_BYTES:
            return write(self._store())
        sending = _in_background(lambda: write(self._store(PATIENT)))
        while not wait([sending], _WATCH_S).done:
            if self._closed:  # the process may end next, so the abort needs time to be sent
                abort()
                wait([sending], _WATCH_S)
            self._check_open()
            self._open(_PROBE_KEY)
        return sending.result()

    def _store(self, policy: s3.RetryPolicy | None = None) -> "S3Store":
        policy = policy or QUICK
        with self._lock:
            if policy not in self._stores:
                self._stores[policy] = s3.open_bucket(self._bucket, self._prefix, policy)
            return self._stores[policy]

    @contextmanager
    def _request(self) -> Iterator[None]:
        self.check()
        try:
            yield
        except s3.client_errors() as error:
            raise self._failed(error) from None

    def _await_probe(self) -> None:
        """Raise unless a probe soon finds that the bucket answers again."""
        now = time.monotonic()
        with self._lock:
            if not self._probe or self._probe[1].done() or now > self._probe[0] + _PROBE_EVERY_S:
                self._probe = now, _in_background(self._send_probe)
            began, probe = self._probe
        wait([probe], max(0, began + _PROBE_WAIT_S - now))
        if reason := self._failure:
            raise _outage(reason)

    def _send_probe(self) -> None:
        try:
            self._store(s3.RetryPolicy(QUICK.silence_s, retries=0)).get(_PROBE_KEY)
        except s3.client_errors() as error:
            if not s3.is_missing_key(error):
                if self._failure:  # or a later probe has been answered
                    self._failed(error)
                return
        self._failure = None

    def _failed(self, error: Exception) -> UnavailableError:
        if (reason := s3.failure_reason(error)) != self._failure:
            log.error("The store (store.url) failed: %s", reason)
        self._failure = reason
        return _outage(reason)

    def _check_open(self) -> None:
        if self._closed:
            raise _outage("it has been closed")


def in_parallel(
    call: Callable[[T], R], items: Collection[T], at_once: int = _REQUESTS_AT_ONCE
) -> list[R]:
    """Return the result for each item, in order. After an error, no more are begun."""
    if len(items) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(at_once, "bucket") as threads:
        return list(threads.map(call, items))


def _blocks_of(file: BufferedReader, size: int) -> Iterator[mmap.mmap]:
    """Yield a file's bytes in blocks that go back to the system as soon as they are sent.

    malloc would keep them, for each thread apart, which triples what parallel uploads take.
    """
    for at in range(0, size, SMALL_BYTES):
        file.readinto(block := mmap.mmap(-1, min(SMALL_BYTES, size - at)))
        yield block


def _in_background(call: Callable[[], T]) -> Future[T]:
    """Start a call that may be given up on, and so must not hold up the process's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bucket", daemon=True).start()
    return future


def _outage(reason: str) -> UnavailableError:
    return UnavailableError(
        f"The gateway cannot use its bucket (store.url): {reason}. What was stored is intact."
    )
