"""Store entries as folders, which several gateways may share. Every call blocks.

docs/storage.md gives the format. An entry is built in `work` and renamed into place, so it is
either complete or absent. It ends when its meta.json is unlinked, which needs no space on a full
disk.

A response holds only its own turn, and needs the one before it. Order keeps that safe, not locks:

- A writer puts a marker in the previous response, and then checks that this has not ended.
- A deleter ends a response, and then looks for markers.

So one always sees the other. The writer stores the whole conversation instead, or the deleter keeps
the turn, in `history`, until its last marker goes. A crash can leave too much, never too little.
"""

import errno
import logging
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gateway.core.errors import GatewayError
from gateway.storage import disk
from gateway.storage.disk import names_in, size_on_disk
from gateway.storage.turns import StoredTurn
from gateway.storage.types import (
    CHAINED,
    DIGEST,
    ENTRY_ID,
    FORMATS,
    KINDS,
    OWNER,
    EntryEndedError,
    EntryExistsError,
    EntryKey,
    EntryKind,
    ExportedEntry,
    Freed,
    Holdings,
    NewEntry,
    PageRequest,
    PreviousEndedError,
    Stamp,
)

log = logging.getLogger(__name__)
_HISTORY, _CONTENT = "history", "content"
_META, _RECORD, _NEXT = "meta.json", "record.json", "next-"
_ADDED = re.compile(r"[\w-]+", re.ASCII)  # a file that an entry may gain
_MARKER = re.compile(_NEXT + ENTRY_ID.pattern)
_DRAFT_PREFIX = "omni-gateway-"


class _Meta(msgspec.Struct):
    format: int
    expires_at: float = 0


class FilesystemStore:
    """Reads and writes the entries under one folder."""

    quick_s = 0.02  # a measurement that takes less may be repeated at once

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.work = folder / "work"

    def prepare(self) -> None:
        """Create the store's folders if they are missing."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.work.mkdir(mode=0o700, exist_ok=True)

    def cost(self, owner: str, new: NewEntry) -> tuple[int, set[int]]:
        """Return the bytes that `put` would add, and the sizes of the content among them.

        An owner's equal files are kept once.
        """
        sizes = [
            size_on_disk(path.stat().st_size)
            for digest, path in new.files.items()
            if not self._shared_path(owner, digest).exists()
        ]
        return disk.BLOCK_BYTES + size_on_disk(len(new.record)) + sum(sizes), set(sizes)

    def put(self, key: EntryKey, new: NewEntry) -> None:
        """Write an entry atomically and durably. Raises EntryExistsError or PreviousEndedError."""
        entry = self._path(key)
        with self._draft() as draft:
            for digest, source in new.files.items():
                disk.link_or_copy(draft / digest, self._shared_path(key.owner, digest), source)
            (draft / _RECORD).write_bytes(new.record)
            (draft / _META).write_bytes(msgspec.json.encode(_Meta(new.format, new.expires_at)))
            for path in (*draft.iterdir(), draft):
                disk.fsync(path)
            (self._folder / key.owner).mkdir(mode=0o700, exist_ok=True)
            entry.parent.mkdir(exist_ok=True)
            try:
                if new.previous:
                    self._mark(entry.with_name(new.previous), key.id)
                draft.rename(entry)
                disk.fsync(entry.parent)
            except BaseException as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise EntryExistsError from None
                with suppress(OSError):
                    shutil.rmtree(entry, ignore_errors=True)
                    if new.previous:
                        self._remove_unneeded(
                            self._unmark(key.owner, new.previous, key.id), Freed()
                        )
                raise
        for digest in new.files:
            with suppress(OSError):  # it is there already, or the disk has no links
                self._shared_path(key.owner, digest).parent.mkdir(exist_ok=True)
                os.link(entry / digest, self._shared_path(key.owner, digest))

    def add_file(self, key: EntryKey, name: str, content: bytes | Path) -> bool:
        """Add a file to an entry, atomically and durably. Return False if it has that name."""
        entry = self._path(key)
        with self._draft() as draft:
            if isinstance(content, Path):
                disk.link_or_copy(draft / name, content)
            else:
                (draft / name).write_bytes(content)
            disk.fsync(draft / name)
            added = False
            try:
                added = disk.move_unless_taken(draft / name, entry / name)
                disk.fsync(entry)
                (entry / _META).stat()
            except FileNotFoundError:
                if added:  # perhaps too late for the deleter, which then left the folder
                    (entry / name).unlink(missing_ok=True)
                    with suppress(OSError):
                        entry.rmdir()
                raise EntryEndedError from None
        return added

    def file_names(self, key: EntryKey, prefix: str) -> list[str] | None:
        """Return the names of an entry's files that start with `prefix`, or None if it is gone."""
        names = [name for name in names_in(self._path(key), _ADDED) if name.startswith(prefix)]
        return names if disk.stat_of(self._path(key) / _META) else None

    def read_file(self, key: EntryKey, name: str) -> bytes | None:
        try:
            return (self._path(key) / name).read_bytes()
        except FileNotFoundError:
            return None

    def remove_files(self, key: EntryKey, names: Iterable[str]) -> Freed:
        freed = Freed()
        for name in names:
            with suppress(FileNotFoundError):
                size = (self._path(key) / name).stat().st_size
                (self._path(key) / name).unlink()
                freed.bytes += size_on_disk(size)
        with suppress(OSError):  # for the stamp, by which other processes learn of the space
            os.utime(self._path(key).parent)
        return freed

    def get(self, key: EntryKey) -> bytes | None:
        """Return an entry's record, or None if it is absent or has expired."""
        if not ENTRY_ID.fullmatch(key.id):
            return None
        try:
            meta = _read_meta(self._path(key))
            if meta is None or meta.format not in FORMATS:
                why = "is damaged" if meta is None else "was stored by a newer release"
                raise GatewayError(f"{key.id} {why}, so this gateway cannot open it.")
            expired = meta.expires_at <= time.time()
            return None if expired else (self._path(key) / _RECORD).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def get_earlier(self, key: EntryKey) -> bytes | None:
        """Return the record of a response that a later one needs, even if it has ended."""
        for entry in self._places(key.owner, key.id) if ENTRY_ID.fullmatch(key.id) else ():
            with suppress(FileNotFoundError, NotADirectoryError):
                return (entry / _RECORD).read_bytes()
        return None

    def checkout(self, key: EntryKey, digest: str, link: Path | None) -> Path | None:
        """Return a path to an entry's file, at `link` if possible, or None if the file is gone.

        The link outlasts the entry. Where none can be made, a response's file is copied, since it
        may move to `history`, and any other entry's own file is returned.
        """
        stays = key.kind != "responses"
        for entry in [self._path(key)] if stays else self._places(key.owner, key.id):
            own = entry / digest
            if link:
                with suppress(OSError):
                    os.link(own, link) if stays else disk.link_or_copy(link, own)
                    return link
            if own.exists():
                return own
        return None

    def export(self, key: EntryKey) -> ExportedEntry | None:
        """Return an entry where it is, even if it has ended, or None if nothing is left of it."""
        is_response = key.kind == "responses"
        places = self._places(key.owner, key.id) if is_response else [self._path(key)]
        if (entry := next(filter(disk.stat_of, places), None)) is None:
            return None
        ended, record = self.get(key) is None, (entry / _RECORD).read_bytes()
        meta = (None if ended else _read_meta(entry)) or _Meta(CHAINED)
        files = {n: entry / n for n in names_in(entry, _ADDED) if not _MARKER.fullmatch(n)}
        content = {name: files.pop(name) for name in list(filter(DIGEST.fullmatch, files))}
        previous = _previous_of(entry) if is_response else None
        new = NewEntry(record, content, int(meta.expires_at), meta.format, previous)
        return ExportedEntry(new, files, ended)

    def ids(self, owner: str, kind: EntryKind) -> list[str]:
        """Return an owner's ids of one kind, oldest first. Some may have expired."""
        return names_in(self._folder / owner / kind, ENTRY_ID)

    def records(
        self, owner: str, kind: EntryKind, page: PageRequest
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the ids and records of the entries from a page's start on."""
        names = list(filter(page.includes, self.ids(owner, kind)))
        for name in reversed(names) if page.newest_first else names:
            with suppress(GatewayError):  # one damaged entry must not hide the rest
                if (record := self.get(EntryKey(owner, kind, name))) is not None:
                    yield name, record

    def owners(self) -> list[str]:
        return names_in(self._folder, OWNER)

    def stamp(self, owner: str) -> Stamp:
        """Return a value that changes when any process adds or removes an entry of this owner."""
        found = (disk.stat_of(self._folder / owner / name) for name in (*KINDS, _HISTORY))
        return tuple(each.st_mtime_ns if each else 0 for each in found)

    def delete(self, key: EntryKey) -> Freed:
        """End an entry, and delete all that no other entry needs, of it and of those before it."""
        entry, freed = self._path(key), Freed()
        with suppress(FileNotFoundError):
            (entry / _META).unlink()
            freed.bytes += disk.BLOCK_BYTES
        if names_in(entry, _MARKER):
            with suppress(OSError):  # on a full disk it stays where it is, which readers allow
                entry = entry.rename(self._places(key.owner, key.id)[1])
                self._trim(entry, freed)
        self._remove_unneeded(entry, freed)
        return freed

    def sweep_drafts(self) -> None:
        """Delete the entries that a crash left half built."""
        for name in names_in(self.work, re.compile(rf"{_DRAFT_PREFIX}\w+")):
            if disk.is_abandoned(self.work / name):
                shutil.rmtree(self.work / name, ignore_errors=True)

    def sweep(self, owner: str) -> Holdings:
        """Delete what has expired of an owner's, or was left by a crash, and measure the rest."""
        folder, held = self._folder / owner, Holdings()
        for kind in KINDS:
            for name in reversed(self.ids(owner, kind)):  # newest first, so that few are kept
                with _skipping(name):
                    held.next_expiry = min(
                        held.next_expiry, self._expire(EntryKey(owner, kind, name))
                    )
        for name in reversed(names_in(folder / _HISTORY, ENTRY_ID)):
            with _skipping(name):
                self._sweep_history(owner, folder / _HISTORY / name)
        for digest in names_in(folder / _CONTENT, DIGEST):
            disk.drop_if_unused(folder / _CONTENT / digest)
        held.stamp = self.stamp(owner)
        _measure(folder, held)
        for path in (*(folder / name for name in (*KINDS, _HISTORY, _CONTENT)), folder):
            if not held.bytes and disk.is_abandoned(path):
                with suppress(OSError):  # not empty
                    path.rmdir()
        return held

    def _expire(self, key: EntryKey) -> float:
        """Delete an entry if it has ended. Return when it will, if that is still to come."""
        try:
            meta = _read_meta(self._path(key))
        except FileNotFoundError:  # half deleted, or half copied back from a backup
            meta = _Meta(CHAINED) if disk.is_abandoned(self._path(key)) else None
        if meta is None or meta.format not in FORMATS:
            return math.inf
        if meta.expires_at > time.time():
            return meta.expires_at
        self.delete(key)
        return math.inf

    def _sweep_history(self, owner: str, entry: Path) -> None:
        """Delete a kept turn that has only the markers of writers that crashed, or none."""
        if not disk.is_abandoned(entry):
            return
        for marker in names_in(entry, _MARKER):
            if any(map(disk.stat_of, self._places(owner, marker.removeprefix(_NEXT)))):
                return
            # Its ctime, since a backup that is being copied back keeps its old mtime.
            if time.time() - (entry / marker).stat().st_ctime <= disk.ABANDONED_S:
                return
            (entry / marker).unlink()
        self._remove_unneeded(entry, Freed())

    def _mark(self, previous: Path, name: str) -> None:
        """Record durably that the response `name` needs this one, or raise PreviousEndedError."""
        (previous.parent.parent / _HISTORY).mkdir(exist_ok=True)  # while there is space for it
        try:
            (previous / f"{_NEXT}{name}").touch()
            if (meta := _read_meta(previous)) is None:
                raise PreviousEndedError
            if meta.format < CHAINED:  # or a release that knows no markers could delete it
                self._replace(
                    previous / _META, msgspec.json.encode(_Meta(CHAINED, meta.expires_at))
                )
            disk.fsync(previous)
        except FileNotFoundError:
            raise PreviousEndedError from None

    def _unmark(self, owner: str, previous: str, name: str) -> Path | None:
        """Remove the marker of `name` from a response. Return its folder if it has ended."""
        live, kept = self._places(owner, previous)
        for entry in live, kept:
            (entry / f"{_NEXT}{name}").unlink(missing_ok=True)
        if disk.stat_of(live / _META):
            return None
        return live if disk.stat_of(live) else kept

    def _remove_unneeded(self, entry: Path | None, freed: Freed) -> None:
        """Delete an entry that has ended, unless it has markers, and so on up its chain."""
        while entry and not names_in(entry, _MARKER):
            owner, previous = entry.parent.parent.name, _previous_of(entry)
            earlier = self._unmark(owner, previous, entry.name) if previous else None
            self._remove(owner, entry, freed)
            entry = earlier

    def _remove(self, owner: str, entry: Path, freed: Freed) -> None:
        files = disk.files_in(entry)
        for name, file in files.items():
            shared = disk.stat_of(self._shared_path(owner, name)) if file.st_nlink > 1 else None
            last_link = file.st_nlink <= 1 + bool(shared and shared.st_ino == file.st_ino)
            if last_link or not DIGEST.fullmatch(name):  # only content is shared by entries
                freed.bytes += size_on_disk(file.st_size)
            else:
                freed.exact = False
        shutil.rmtree(entry, ignore_errors=True)
        for digest in filter(DIGEST.fullmatch, files):
            disk.drop_if_unused(self._shared_path(owner, digest))

    def _trim(self, entry: Path, freed: Freed) -> None:
        """Cut an ended response's record to what later ones need."""
        record = (entry / _RECORD).read_bytes()
        with suppress(msgspec.DecodeError):
            trimmed = msgspec.json.encode(StoredTurn.of(record))
            self._replace(entry / _RECORD, trimmed)
            freed.bytes += size_on_disk(len(record)) - size_on_disk(len(trimmed))

    def _replace(self, path: Path, data: bytes) -> None:
        with self._draft() as draft:
            (draft / path.name).write_bytes(data)
            disk.fsync(draft / path.name)
            (draft / path.name).replace(path)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Yield a new folder in `work`, and then delete it unless it was renamed."""
        self.prepare()
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=self.work))
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _path(self, key: EntryKey) -> Path:
        return self._folder.joinpath(key.owner, key.kind, key.id)

    def _places(self, owner: str, name: str) -> tuple[Path, Path]:
        """Return where a response may be. It moves only onwards, so look in this order."""
        folder = self._folder / owner
        return folder.joinpath("responses", name), folder.joinpath(_HISTORY, name)

    def _shared_path(self, owner: str, digest: str) -> Path:
        return self._folder.joinpath(owner, _CONTENT, digest)


def _measure(folder: Path, held: Holdings) -> None:
    """Add the files of an owner's entries to `held`, each once however many links it has."""
    linked: set[int] = set()
    for kind in (*KINDS, _HISTORY):
        for entry in names_in(folder / kind, ENTRY_ID):
            with _skipping(entry):
                for name, file in disk.files_in(folder.joinpath(kind, entry)).items():
                    size = size_on_disk(file.st_size)
                    held.bytes += size * (file.st_ino not in linked)
                    if file.st_nlink > 1:
                        linked.add(file.st_ino)
                    if DIGEST.fullmatch(name):
                        held.content_sizes.add(size)


@contextmanager
def _skipping(name: str) -> Iterator[None]:
    """Let a sweep go on past an entry that another process has deleted, or that cannot be read."""
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        log.warning("The store's entry %s cannot be read: %s", name, error)


def _read_meta(entry: Path) -> _Meta | None:
    """Return an entry's meta.json, or None if it is damaged."""
    try:
        return msgspec.json.decode((entry / _META).read_bytes(), type=_Meta)
    except msgspec.DecodeError:
        return None


def _previous_of(entry: Path) -> str | None:
    """Return the id of the response that an entry needs, if it names one."""
    try:
        previous = StoredTurn.of((entry / _RECORD).read_bytes()).previous
    except (FileNotFoundError, msgspec.DecodeError):  # an upload's record is no turn
        return None
    return previous if previous and ENTRY_ID.fullmatch(previous) else None
