"""Hold the store to its limits without measuring it for every write. Every call blocks.

Each owner's bytes are measured once, and then counted as this process writes and deletes. Before
a refusal they are measured again, but only if entries have changed or expired, and for a large
owner only now and then. Measuring holds that owner's lock alone.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from gateway.config.settings import StoreSettings
from gateway.core.errors import QuotaError
from gateway.storage.disk import BLOCK_BYTES, size_on_disk
from gateway.storage.types import Freed, Holdings, Stamp

_PAUSE_RATIO = 10  # after a slow measurement, so that a client's retries cannot keep the store busy
_FIRST_SWEEP_S = 0.5  # how long writes wait, at start-up, to learn what other owners hold
_ENTRY_BYTES = 2 * BLOCK_BYTES  # apart from its content
_FORM_BYTES = 8192  # of an upload's body, apart from its file


class MeasuredStore(Protocol):
    quick_s: float

    def owners(self) -> list[str]: ...

    def stamp(self, owner: str) -> Stamp | None: ...

    def sweep(self, owner: str) -> Holdings: ...


@dataclass
class _OwnerUsage:
    measuring: threading.Lock = field(default_factory=threading.Lock)
    held: Holdings | None = None  # as last measured, with this process's changes since
    writing: int = 0
    written: Holdings = field(default_factory=Holdings)  # since the last measurement began
    measurements: int = 0  # begun and ended, so it is odd during one
    paused_until: float = 0
    users: int = 0

    @property
    def bytes(self) -> int:
        return self.writing + (self.held.bytes if self.held else 0)


class Quota:
    """Counts stored bytes by owner. It is thread-safe."""

    def __init__(self, settings: StoreSettings, store: MeasuredStore) -> None:
        self._settings = settings
        self._store = store
        self._lock = threading.Lock()  # for the counts, and never held during I/O
        self._owners: dict[str, _OwnerUsage] = {}
        self.groups: Mapping[str, Collection[str]] = {}  # the owners that share an owner's limit
        self._total = 0
        self._all_paused_until = 0.0
        self._swept = threading.Event()
        self._waits_until = time.monotonic() + _FIRST_SWEEP_S

    def sweep(self) -> None:
        """Measure every owner again, which also deletes what has expired."""
        try:
            for owner in self._every_owner():
                with self._usage(owner) as usage, usage.measuring:
                    self._measure(owner, usage)
        finally:
            self._swept.set()
        with self._lock:  # tokens that store nothing must not add up
            self._owners = {o: u for o, u in self._owners.items() if u.users or u.bytes}

    def check_upload(self, owner: str, size: int, *, whole: bool) -> int:
        """Raise QuotaError if a body of `size` bytes, `whole` or so far, could not be kept.

        Return the size up to which that need not be asked again. A body that is as long as one of
        the owner's files may be that file, which takes no more space, so it has to be read.
        """

        def needs(held: Holdings) -> int:
            least, most = size_on_disk(max(0, size - _FORM_BYTES)), size_on_disk(size)
            same = (each for each in held.content_sizes if least <= each)
            return min(size, _ENTRY_BYTES) if any(not whole or e <= most for e in same) else size

        with self._usage(owner) as usage:
            self._admit(owner, usage, needs, reserve=False)
            with self._lock:
                assert usage.held, "admitting has measured it"
                limits, largest = self._settings, max(usage.held.content_sizes, default=0)
                room = min(
                    limits.max_key_bytes - self._held_by(owner), limits.max_bytes - self._total
                )
                return max(room, largest + _FORM_BYTES)

    @contextmanager
    def reserve(
        self, owner: str, size: int, content_sizes: set[int], *, force: bool = False
    ) -> Iterator[None]:
        """Check `size` bytes and hold them during a write. If that succeeds they count as used.

        With `force` they are never refused.
        """
        with self._usage(owner) as usage:
            self._admit(owner, usage, lambda _: size, reserve=True, force=force)
            stored = False
            try:
                yield
                stored = True
            finally:
                with self._lock:
                    assert usage.held, "admitting has measured it"
                    usage.writing -= size
                    self._total -= size * (not stored)
                    for holdings in (usage.held, usage.written) if stored else ():
                        holdings.bytes += size
                        holdings.content_sizes |= content_sizes

    def release(self, owner: str, delete: Callable[[], Freed]) -> None:
        """Call `delete`, and give the owner back what that frees."""
        with self._usage(owner) as usage:
            before = usage.measurements
            freed = delete()
            with self._lock:
                # A measurement that ran meanwhile may have seen the deletion, or not.
                undisturbed = usage.measurements == before and before % 2 == 0
                if usage.held and undisturbed:
                    size = min(freed.bytes, usage.held.bytes)
                    usage.held.bytes -= size
                    self._total -= size
                if not (freed.exact and undisturbed):
                    usage.paused_until = self._all_paused_until = 0
                if usage.held:
                    usage.held.stamp = ()  # two changes within a tick of the clock look like one

    def _admit(
        self,
        owner: str,
        usage: _OwnerUsage,
        needs: Callable[[Holdings], int],
        *,
        reserve: bool,
        force: bool = False,
    ) -> None:
        """Raise QuotaError unless the bytes that it `needs` fit, by counts that are up to date."""
        self._refresh_group(owner, only_unmeasured=True)
        self._swept.wait(self._waits_until - time.monotonic())
        for attempt in range(3):
            with self._lock:
                assert usage.held, "refreshing has measured it"
                size = needs(usage.held)
                own, total = self._held_by(owner), self._total
                is_own = own + size > self._settings.max_key_bytes
                if force or (not is_own and total + size <= self._settings.max_bytes):
                    usage.writing += size * reserve
                    self._total += size * reserve
                    return
            if attempt == 0:
                self._refresh_group(owner)
            elif attempt == 1 and not is_own:
                self._refresh_all()
        raise QuotaError(_refusal(self._settings, size, own if is_own else None))

    def _held_by(self, owner: str) -> int:
        """Return the bytes that count against an owner's limit. The lock is held."""
        found = map(self._owners.get, self.groups.get(owner, (owner,)))
        return sum(usage.bytes for usage in found if usage)

    def _refresh_group(self, owner: str, *, only_unmeasured: bool = False) -> None:
        for member in self.groups.get(owner, (owner,)):
            with self._usage(member) as usage:
                if not (only_unmeasured and usage.held):
                    self._refresh(member, usage)

    def _refresh(self, owner: str, usage: _OwnerUsage, *, wait: bool = True) -> None:
        """Measure an owner if its count may be wrong, unless that was done too recently."""
        if not usage.measuring.acquire(wait):
            return
        try:
            if held := usage.held:
                if time.monotonic() < usage.paused_until:
                    return
                if time.time() < held.next_expiry and self._store.stamp(owner) == held.stamp:
                    return
            self._measure(owner, usage)
        finally:
            usage.measuring.release()

    def _refresh_all(self) -> None:
        if (began := time.monotonic()) < self._all_paused_until:
            return
        for owner in self._every_owner():
            with self._usage(owner) as usage:
                self._refresh(owner, usage, wait=False)
        self._all_paused_until = self._pause_after(began)

    def _measure(self, owner: str, usage: _OwnerUsage) -> None:
        """Measure an owner, whose lock is held. A write that ends meanwhile may count twice."""
        began = time.monotonic()
        with self._lock:
            usage.written = Holdings()
            usage.measurements += 1
        held = None
        try:
            held = self._store.sweep(owner)
        finally:
            with self._lock:
                usage.measurements += 1
                if held:
                    held.bytes += usage.written.bytes
                    held.content_sizes |= usage.written.content_sizes
                    held.stamp = () if usage.written.bytes else held.stamp
                    self._total += held.bytes - (usage.held.bytes if usage.held else 0)
                    usage.held, usage.paused_until = held, self._pause_after(began)

    def _every_owner(self) -> set[str]:
        with self._lock:
            known = set(self._owners)
        return known.union(self._store.owners())

    @contextmanager
    def _usage(self, owner: str) -> Iterator[_OwnerUsage]:
        with self._lock:
            usage = self._owners.get(owner) or self._owners.setdefault(owner, _OwnerUsage())
            usage.users += 1
        try:
            yield usage
        finally:
            with self._lock:
                usage.users -= 1

    def _pause_after(self, began: float) -> float:
        now = time.monotonic()
        return now + _PAUSE_RATIO * (now - began - self._store.quick_s)


def _refusal(limits: StoreSettings, size: int, own: int | None) -> str:
    """Word a refusal by the key's limit, or else by the store's, with nothing of others' use."""
    if own is None:
        return (
            f"This needs {size} bytes, and the store is too near its limit of "
            f"{limits.max_bytes} (store.max_bytes). Delete some files or responses."
        )
    return (
        f"This needs {size} bytes, the API key has stored {own}, and its limit is "
        f"{limits.max_key_bytes} (store.max_key_bytes). Delete some files or responses."
    )
