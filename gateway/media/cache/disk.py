"""Store cache entries as files in a folder that several gateways may share. Every call blocks.

A file is a checksum, the length of the result, the result, and the job's file. The checksum
covers the key too. A reader takes a copy, so any process may delete any entry at any time.
"""

import hashlib
import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)
_CACHE_FILE = re.compile(r"[0-9a-f]{64}(\.\w+\.part|\.entry)")  # nothing else is ever deleted
_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 4
_BLOCK_BYTES = 1024 * 1024
_PAGE_BYTES = 4096  # a small file still takes this much
_ABANDONED_S = 3600


class DiskCache:
    """A least-recently-used cache in a folder, bounded in bytes and in idle time."""

    def __init__(self, folder: Path, max_bytes: int, max_idle_s: float) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._max_idle_s = max_idle_s
        self._lock = threading.Lock()
        self._headroom = 0  # what may be written before the folder is measured again
        self._writing = 0  # the bytes of entries that are not whole yet
        self._failing = False

    def size(self, key: str) -> int | None:
        """Return the entry's bytes, or None if it is missing."""
        with suppress(OSError):
            return self._path(key).stat().st_size
        return None

    def read(self, key: str, out: Path, age_s: float = 0) -> bytes | None:
        """Copy the entry's file to `out` and return its result. None if missing or damaged."""
        path = self._path(key)
        try:
            with path.open("rb") as entry, out.open("wb") as copy:
                checksum, length = entry.read(_CHECKSUM_BYTES), entry.read(_LENGTH_BYTES)
                result = entry.read(min(int.from_bytes(length), path.stat().st_size))
                if _copy_and_hash(entry, copy, key.encode() + length + result) == checksum:
                    self.touch(key, age_s)
                    return result
            log.warning("A damaged cache entry will be rebuilt: %s", path)
            path.unlink()
        except OSError:
            pass
        out.unlink(missing_ok=True)
        return None

    def touch(self, key: str, age_s: float = 0) -> None:
        """Mark the entry as used `age_s` ago, unless it has been used since."""
        path, used_at = self._path(key), time.time() - age_s
        with suppress(OSError):
            if not age_s:
                os.utime(path)
            elif path.stat().st_mtime < used_at:
                os.utime(path, (used_at, used_at))

    def write(self, key: str, result: bytes, file: Path, age_s: float = 0) -> None:
        """Store an entry as used `age_s` ago. A failure only slows requests, so it is logged."""
        partial = self._folder / f"{key}.{secrets.token_hex(8)}.part"
        try:
            size = _size_on_disk(
                _CHECKSUM_BYTES + _LENGTH_BYTES + len(result) + file.stat().st_size
            )
            if size > self._max_bytes // 2:
                return
            with file.open("rb") as source, self._room_for(size):
                with open(partial, "xb", opener=_open_private) as entry:
                    head = len(result).to_bytes(_LENGTH_BYTES) + result
                    entry.write(bytes(_CHECKSUM_BYTES) + head)
                    checksum = _copy_and_hash(source, entry, key.encode() + head)
                    entry.seek(0)
                    entry.write(checksum)
                partial.replace(self._path(key))
            if age_s:
                with suppress(OSError):  # it may have been evicted already
                    os.utime(self._path(key), (time.time() - age_s,) * 2)
            self._failing = False
        except OSError as error:
            if not self._failing and file.exists():
                log.warning("The disk cache (media.cache.dir) cannot be written: %s", error)
                self._failing = True
            with suppress(OSError):
                partial.unlink()

    def sweep(self) -> None:
        """Delete idle entries and abandoned partial files, and enforce the size limit."""
        with self._lock, suppress(OSError):
            self._evict(0)

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Keep room for an entry while it is written. The lock is free meanwhile, for others."""
        with self._lock:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if size > self._headroom:
                self._evict(size)
            self._headroom -= size
            self._writing += size
        try:
            yield
        finally:
            with self._lock:
                self._writing -= size

    def _evict(self, needed: int) -> None:
        """Delete idle entries, then the least recently used, until `needed` bytes fit."""
        files = []
        for name in filter(_CACHE_FILE.fullmatch, os.listdir(self._folder)):  # noqa: PTH208
            with suppress(FileNotFoundError):
                status = (self._folder / name).stat()
                files.append((status.st_mtime, name, _size_on_disk(status.st_size)))
        used, now = self._writing + sum(size for *_, size in files), time.time()
        # Some slack, so that a full cache is not measured for every write.
        slack = self._max_bytes // 16
        for used_at, name, size in sorted(files):
            finished = name.endswith(".entry")
            idle = now - used_at > (self._max_idle_s if finished else _ABANDONED_S)
            if idle or (finished and used + needed + slack > self._max_bytes):
                (self._folder / name).unlink(missing_ok=True)
                used -= size
        self._headroom = needed + slack

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.entry"


def _copy_and_hash(source: BinaryIO, target: BinaryIO, head: bytes) -> bytes:
    checksum = hashlib.sha256(head)
    while block := source.read(_BLOCK_BYTES):
        checksum.update(block)
        target.write(block)
    return checksum.digest()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _size_on_disk(size: int) -> int:
    return -(-size // _PAGE_BYTES) * _PAGE_BYTES
