"""Entries as folders, which several gateways may share. Every call blocks.

docs/storage.md gives the format. An entry is built in `work` and renamed into place, so it is
either whole or absent. It ends when its meta.json is unlinked, which takes no room on a full disk.
Each entry holds its own hard links to its files, so none depends on another.
"""

import logging
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from gateway.errors import GatewayError

log = logging.getLogger(__name__)
FORMAT = 1
Kind = Literal["files", "responses"]
_KINDS: tuple[Kind, ...] = ("files", "responses")
_META, _RECORD = "meta.json", "record.json"
# Nothing with another name is ever deleted.
_OWNER, _DIGEST = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]{64}")
ENTRY_ID = re.compile(r"(?:file-|resp_)[0-9a-f]{34}")
_WORK = "omni-gateway-"
_ABANDONED_S = 86400
_PAGE = 4096  # a small file still takes this much


class _Meta(msgspec.Struct):
    format: int
    expires_at: float = 0


@dataclass(frozen=True)
class Place:
    owner: str
    kind: Kind
    id: str


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.work = folder / "work"

    def prepare(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.work.mkdir(mode=0o700, exist_ok=True)

    def cost(self, owner: str, record: bytes, files: Mapping[str, Path]) -> int:
        """The bytes that `put` would add. An owner's equal files are kept once."""
        new = (path for digest, path in files.items() if not self._shared(owner, digest).exists())
        return _PAGE + _on_disk(len(record)) + sum(_on_disk(path.stat().st_size) for path in new)

    def put(self, place: Place, record: bytes, files: Mapping[str, Path], expires_at: int) -> None:
        """`files` are by their SHA-256."""
        self.prepare()
        home = self._path(place)
        draft = Path(tempfile.mkdtemp(prefix=_WORK, dir=self.work))
        try:
            for digest, source in files.items():
                _link_or_copy(self._shared(place.owner, digest), source, draft / digest)
            (draft / _RECORD).write_bytes(record)
            (draft / _META).write_bytes(msgspec.json.encode(_Meta(FORMAT, expires_at)))
            for path in (*draft.iterdir(), draft):
                _sync(path)
            (self._folder / place.owner).mkdir(mode=0o700, exist_ok=True)
            home.parent.mkdir(exist_ok=True)
            draft = draft.rename(home)
            _sync(home.parent)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        for digest in files:
            with suppress(OSError):  # it is there already, or the disk has no links
                self._shared(place.owner, digest).parent.mkdir(exist_ok=True)
                os.link(home / digest, self._shared(place.owner, digest))

    def get(self, place: Place) -> bytes | None:
        if not ENTRY_ID.fullmatch(place.id):
            return None
        try:
            meta = _meta(self._path(place))
            if meta is None or meta.format != FORMAT:
                why = "is damaged" if meta is None else "was stored by a newer release"
                raise GatewayError(f"{place.id} {why}, so this gateway cannot open it.")
            expired = meta.expires_at <= time.time()
            return None if expired else (self._path(place) / _RECORD).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def lend(self, place: Place, digest: str, link: Path | None) -> Path | None:
        """A link outlasts the entry. Where none can be made, reading must still work."""
        own = self._path(place) / digest
        if link:
            with suppress(OSError):
                os.link(own, link)
                return link
        return own if own.exists() else None

    def ids(self, owner: str, kind: Kind) -> list[str]:
        """Oldest first. Some may have expired."""
        return sorted(path.name for path in _listed(self._folder / owner / kind, ENTRY_ID))

    def delete(self, place: Place) -> None:
        home = self._path(place)
        digests = [path.name for path in _listed(home, _DIGEST)]
        (home / _META).unlink(missing_ok=True)
        shutil.rmtree(home, ignore_errors=True)
        for digest in digests:
            _drop_if_unused(self._shared(place.owner, digest))

    def sweep(self) -> Counter[str]:
        """Deletes what has expired or was left by a crash, and returns each owner's bytes."""
        used: Counter[str] = Counter()
        for path in _listed(self.work, re.compile(rf"{_WORK}\w+")):
            if _is_abandoned(path):
                shutil.rmtree(path, ignore_errors=True)
        for folder in _listed(self._folder, _OWNER):
            sizes: dict[int, int] = {}
            for home in (home for kind in _KINDS for home in _listed(folder / kind, ENTRY_ID)):
                sizes |= _sweep_entry(home)
            for path in _listed(folder / "content", _DIGEST):
                _drop_if_unused(path)
            used[folder.name] = sum(sizes.values())
            for path in (*(folder / name for name in (*_KINDS, "content")), folder):
                if not sizes and _is_abandoned(path):
                    with suppress(OSError):  # not empty
                        path.rmdir()
        return used

    def _path(self, place: Place) -> Path:
        return self._folder / place.owner / place.kind / place.id

    def _shared(self, owner: str, digest: str) -> Path:
        return self._folder / owner / "content" / digest


def _sweep_entry(home: Path) -> dict[int, int]:
    """The sizes of its files by inode, if it stays."""
    try:
        if _has_ended(home):
            (home / _META).unlink(missing_ok=True)
            shutil.rmtree(home, ignore_errors=True)
        return {s.st_ino: _on_disk(s.st_size) for s in map(Path.stat, home.iterdir())}
    except FileNotFoundError:
        return {}
    except OSError as error:
        log.warning("The store's entry %s cannot be read: %s", home, error)
        return {}


def _has_ended(home: Path) -> bool:
    try:
        meta = _meta(home)
    except FileNotFoundError:  # half deleted, or half copied back from a backup
        return _is_abandoned(home)
    return meta is not None and meta.format == FORMAT and meta.expires_at <= time.time()


def _meta(home: Path) -> _Meta | None:
    try:
        return msgspec.json.decode((home / _META).read_bytes(), type=_Meta)
    except msgspec.DecodeError:
        return None


def _link_or_copy(shared: Path, source: Path, target: Path) -> None:
    for path in (shared, source):
        with suppress(OSError):
            os.link(path, target)
            return
    shutil.copyfile(source, target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _drop_if_unused(shared: Path) -> None:
    with suppress(OSError):
        if shared.stat().st_nlink == 1:
            shared.unlink()


def _is_abandoned(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > _ABANDONED_S
    except OSError:
        return False


def _listed(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if pattern.fullmatch(path.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _on_disk(size: int) -> int:
    return -(-size // _PAGE) * _PAGE
