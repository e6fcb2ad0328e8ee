"""Hold the store to its limits without measuring it for every write. Every call blocks.

The count only grows between measurements, so it is measured again before anything is refused.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.config.settings import StoreSettings
from gateway.core.errors import QuotaError

_FRESH_S = 1  # a client that keeps trying must not keep the disk busy


class Quota:
    """Counts stored bytes by owner. It is thread-safe, and `measure` gives the true counts."""

    def __init__(self, settings: StoreSettings, measure: Callable[[], Counter[str]]) -> None:
        self._settings = settings
        self._measure = measure
        self._lock = threading.Lock()
        self._used: Counter[str] | None = None
        self._writing: Counter[str] = Counter()
        self._written: Counter[str] = Counter()  # since the last refresh began
        self._fresh_until = 0.0

    def refresh(self) -> None:
        """Measure the store again, outside the lock so that writes need not wait."""
        with self._lock:
            self._written.clear()
        measured = self._measure()
        with self._lock:
            self._used = measured + self._written
            self.changed()

    def changed(self) -> None:
        """Mark the last measurement as stale, so that the next refusal measures first."""
        self._fresh_until = 0

    def check(self, owner: str, size: int) -> None:
        """Raise QuotaError if `size` more bytes would pass the owner's limit or the store's."""
        with self._lock:
            self._check(owner, size)

    @contextmanager
    def reserve(self, owner: str, size: int) -> Iterator[None]:
        """Check `size` bytes and hold them during a write. Afterwards they count as used."""
        with self._lock:
            self._check(owner, size)
            self._writing[owner] += size
        try:
            yield
        finally:
            with self._lock:
                self._writing -= Counter({owner: size})
                assert self._used is not None, "checking has measured it"
                self._used[owner] += size
                self._written[owner] += size
                self.changed()

    def _check(self, owner: str, size: int) -> None:
        used = self._measured() if self._used is None else self._used
        refusal = self._refusal(used, owner, size)
        if refusal and time.monotonic() > self._fresh_until:
            refusal = self._refusal(self._measured(), owner, size)
        if refusal:
            raise QuotaError(refusal)

    def _measured(self) -> Counter[str]:
        self._used = self._measure()
        self._fresh_until = time.monotonic() + _FRESH_S
        return self._used

    def _refusal(self, used: Counter[str], owner: str, size: int) -> str | None:
        limits, own = self._settings, used[owner] + self._writing[owner]
        if own + size > limits.max_key_bytes:
            return (
                f"This needs {size} bytes, the API key has stored {own}, and its limit is "
                f"{limits.max_key_bytes} (store.max_key_bytes). Delete some files or responses."
            )
        if used.total() + self._writing.total() + size > limits.max_bytes:
            return (
                f"This needs {size} bytes, and the store is too near its limit of "
                f"{limits.max_bytes} (store.max_bytes). Delete some files or responses."
            )
        return None
