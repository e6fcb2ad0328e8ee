"""Keep the content that was last used on the local disk, so that it is downloaded once.

A copy is named by its digest, so it is never out of date. A reader takes a hard link, so any
process may delete any copy at any time. Every call blocks.
"""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from gateway.storage import disk
from gateway.storage.disk import names_in, size_on_disk
from gateway.storage.types import DIGEST, OWNER


class KeyedLocks:
    """A lock for each key, which exists only while it is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._locks: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    def of(self, key: Hashable) -> threading.Semaphore:
        with self._lock:
            return self._locks.setdefault(key, threading.Semaphore())


class LocalCopies:
    """A least-recently-used cache of whole files, bounded in bytes. It is thread-safe."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._headroom = 0  # what may be added before the folder is measured again
        self._downloads = KeyedLocks()

    def checkout(self, owner: str, digest: str, link: Path, download: Callable[[], bool]) -> bool:
        """Put content at `link`, from a copy or else by `download`. Return whether it exists.

        Those that ask for the same content meanwhile wait, and share that download.
        """
        path = self._folder / owner / digest
        with self._downloads.of(path):
            with suppress(OSError):
                os.utime(path)
                os.link(path, link)
                return True
            if found := download():
                self.keep(owner, digest, link)
            return found

    def keep(self, owner: str, digest: str, source: Path) -> None:
        """Keep a link to a file. If that fails, the content is only downloaded again."""
        path = self._folder / owner / digest
        with suppress(OSError):
            if (size := size_on_disk(source.stat().st_size)) > self._max_bytes or path.exists():
                return
            disk.fsync(source)  # or a power cut could leave a short copy
            with self._lock:
                if size > self._headroom:
                    self._evict(size)
                self._headroom -= size
                self._folder.mkdir(mode=0o700, exist_ok=True)
                path.parent.mkdir(exist_ok=True)
                os.link(source, path)
                os.utime(path)

    def owners(self) -> list[str]:
        with suppress(OSError):
            return names_in(self._folder, OWNER)
        return []

    def drop(self, owner: str, digests: Iterable[str]) -> None:
        for digest in digests:
            with suppress(OSError):
                (self._folder / owner / digest).unlink()

    def retain(self, owner: str, digests: Collection[str]) -> None:
        """Delete an owner's other copies, whose content another gateway has deleted."""
        with suppress(OSError):
            self.drop(
                owner, (d for d in names_in(self._folder / owner, DIGEST) if d not in digests)
            )
            (self._folder / owner).rmdir()  # if it is empty

    def _evict(self, needed: int) -> None:
        """Delete the least recently used until `needed` bytes fit, with some to spare."""
        copies = sorted(
            (file.st_mtime_ns, size_on_disk(file.st_size), owner, name)
            for owner in self.owners()
            for name, file in disk.files_in(self._folder / owner).items()
            if DIGEST.fullmatch(name)
        )
        used, slack = sum(copy[1] for copy in copies), self._max_bytes // 16
        for _, size, owner, name in copies:
            if used + needed + slack > self._max_bytes:
                self.drop(owner, [name])
                used -= size
        # No more, since other processes add to the folder too.
        self._headroom = min(needed + slack, self._max_bytes)
