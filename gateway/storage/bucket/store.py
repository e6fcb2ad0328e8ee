"""Store entries as objects, with the operations that `FilesystemStore` has. Every call blocks.

An entry's markers and content go first, and its record last, with a conditional write. So it is
either complete or absent, and what a crash leaves names its entry, for a sweep to find.
"""

import hashlib
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from os.path import commonprefix
from pathlib import Path

from gateway.core.errors import GatewayError, UnavailableError
from gateway.storage.bucket import layout
from gateway.storage.bucket.client import SMALL_BYTES, BucketClient, ListedObject, in_parallel
from gateway.storage.bucket.copies import KeyedLocks, LocalCopies
from gateway.storage.bucket.inventory import Inventory, added_size
from gateway.storage.bucket.layout import RecordHeader, StoredContent, StoredRecord
from gateway.storage.bucket.listing import BucketListing
from gateway.storage.bucket.removal import Removal, read_anywhere
from gateway.storage.disk import BLOCK_BYTES, size_on_disk
from gateway.storage.types import (
    DIGEST,
    ENTRY_ID,
    OWNER,
    EntryEndedError,
    EntryExistsError,
    EntryKey,
    EntryKind,
    Freed,
    Holdings,
    NewEntry,
    PageRequest,
    PreviousEndedError,
)

_FILES_AT_ONCE = 4  # that one call uploads or downloads


class BucketStore:
    """Reads and writes the entries under one s3:// URL. `folder` is this gateway's own."""

    quick_s = 0.5  # a measurement that takes less, a few requests, may be repeated at once

    def __init__(self, url: str, folder: Path, cache_bytes: int) -> None:
        self.client = BucketClient(url)
        self._copies = LocalCopies(folder / "copies", cache_bytes)
        self._listing = BucketListing(self.client)
        self._uploads = KeyedLocks()

    def cost(self, owner: str, new: NewEntry) -> tuple[int, set[int]]:
        """Return the bytes that `put` would add, and the sizes of the content among them."""
        token, found = layout.new_token(), in_parallel(partial(self._open_copy, owner), new.files)
        content = [StoredContent(d, token, path.stat().st_size) for d, path in new.files.items()]
        sizes = [size_on_disk(c.size) for c, held in zip(content, found, strict=True) if not held]
        header = RecordHeader(new.format, new.expires_at, token, new.previous, tuple(content))
        own = BLOCK_BYTES + size_on_disk(StoredRecord(header, new.record).size)
        return own + sum(sizes), set(sizes)

    def put(self, key: EntryKey, new: NewEntry) -> None:
        """Write an entry atomically. Raises EntryExistsError or PreviousEndedError."""
        writer, markers = layout.new_token(), list[str]()
        try:
            if new.previous:
                self._mark(layout.next_marker(key, writer, new.previous), markers)
                self._check_open(EntryKey(key.owner, "responses", new.previous))
            stored = self.stage(key, new, writer, markers)
            self._mark(layout.expiry_marker(key, stored.header), markers)
        except Exception:
            self._withdraw(key, markers)
            raise
        # Nothing is withdrawn if this fails, since the record may yet arrive.
        if (etag := self.client.create(layout.record_key(key), stored.encode())) is None:
            self._withdraw(key, markers)
            raise EntryExistsError
        self._listing.remember(key, etag, stored)
        for digest, path in new.files.items():
            self._copies.keep(key.owner, digest, path)

    def stage(self, key: EntryKey, new: NewEntry, writer: str, markers: list[str]) -> StoredRecord:
        """Store or claim an entry's content, and return its record. `markers` gains the claims."""

        def claim(digest: str) -> StoredContent:
            with self._uploads.of((key.owner, digest)):  # so that equal files at once go up once
                return store_or_share(digest, new.files[digest])

        def store_or_share(digest: str, path: Path) -> StoredContent:
            if held := self._open_copy(key.owner, digest):
                self._mark(marker := layout.use_marker(key, writer, held), markers)
                if self.client.exists(
                    layout.content_key(key.owner, held) + layout.OPEN, empty=True
                ):
                    return StoredContent(digest, held.partition("/")[2], path.stat().st_size)
                Removal(self.client, key.owner).release([marker])
            content = StoredContent(digest, writer, path.stat().st_size)
            self._mark(layout.use_marker(key, writer, content.id), markers)
            self.client.upload(layout.content_key(key.owner, content.id), path)
            self.client.put(layout.content_key(key.owner, content.id) + layout.OPEN)
            return content

        content = tuple(in_parallel(claim, new.files, _FILES_AT_ONCE))
        header = RecordHeader(new.format, new.expires_at, writer, new.previous, content)
        return StoredRecord(header, new.record)

    def add_file(self, key: EntryKey, name: str, content: bytes | Path) -> bool:
        """Add a file to an entry, atomically. Return False if it has that name."""
        written = self.write_file(key, name, content)
        if not self.client.exists(layout.record_key(key)):
            self.client.delete(written)
            raise EntryEndedError
        return bool(written)

    def write_file(self, key: EntryKey, name: str, content: bytes | Path) -> list[str]:
        """Write an added file unless its name is taken. Return the keys that were written.

        obstore makes a conditional write only from memory, so a large file goes to a key of its
        own, which a small conditional write then names.
        """
        own, writer = f"{layout.added_folder(key)}/{name}", layout.new_token()
        if isinstance(content, Path) and content.stat().st_size > SMALL_BYTES:
            self.client.upload(away := f"{own}.{writer}", content)
            if self.client.create(own, writer.encode() + layout.AWAY) is not None:
                return [own, away]
            self.client.delete([away])
            return []
        data = content.read_bytes() if isinstance(content, Path) else content
        return (
            [] if self.client.create(own, writer.encode() + layout.HERE + data) is None else [own]
        )

    def file_names(self, key: EntryKey, prefix: str) -> list[str] | None:
        """Return the names of an entry's files that start with `prefix`, or None if it is gone."""
        names = [name for name in map(_name_of, self._added_files(key, prefix)) if "." not in name]
        return names if self.client.exists(layout.record_key(key)) else None

    def read_file(self, key: EntryKey, name: str) -> bytes | None:
        found = self._added(key, name)
        return self.client.get(found) if isinstance(found, str) else found

    def remove_files(self, key: EntryKey, names: Collection[str]) -> Freed:
        wanted, listed = set(names), self._added_files(key, commonprefix(list(names)))  # noqa: RUF071
        found = [each for each in listed if _name_of(each).partition(".")[0] in wanted]
        for away in False, True:  # the names first, so that none is left with no bytes
            self.client.delete([each.key for each in found if ("." in _name_of(each)) == away])
        return Freed(sum(map(added_size, found)))

    def get(self, key: EntryKey) -> bytes | None:
        """Return an entry's record, or None if it is absent or has expired."""
        stored = self._read(key)
        return stored.record if stored and stored.header.expires_at > time.time() else None

    def get_earlier(self, key: EntryKey) -> bytes | None:
        """Return the record of a response that a later one needs, even if it has ended."""
        return stored.record if (stored := self._read_anywhere(key)) else None

    def checkout(
        self, files: Sequence[tuple[EntryKey, str]], paths: list[Path]
    ) -> list[Path] | None:
        """Put entries' files at `paths` and return those, or return None if one is gone."""
        found = in_parallel(
            lambda at: self._fetch(*files[at], paths[at]), range(len(files)), _FILES_AT_ONCE
        )
        return paths if all(found) else None

    def blocks(self, key: EntryKey, digest: str, start: int, end: int) -> Iterator[bytes]:
        """Yield a range of an entry's content, or less if it has been deleted."""
        if content := self._content(key, digest):
            source = layout.content_key(key.owner, content.id)
            yield from self.client.blocks(source, start, end, SMALL_BYTES)  # a thread's trip each

    def ids(self, owner: str, kind: EntryKind) -> list[str]:
        """Return an owner's ids of one kind, oldest first. Some may have expired."""
        return self._listing.ids(owner, kind)

    def records(
        self, owner: str, kind: EntryKind, page: PageRequest
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the ids and records of the entries from a page's start on."""
        for name, stored in self._listing.records(owner, kind, page):
            if stored.header.expires_at > time.time():
                yield name, stored.record

    def owners(self) -> list[str]:
        """Return those with objects, and those with local copies, which a sweep must visit too."""
        return sorted({*filter(OWNER.fullmatch, self.client.top_folders()), *self._copies.owners()})

    def stamp(self, owner: str) -> None:
        """Return None, since only a listing shows whether an owner's entries have changed."""

    def delete(self, key: EntryKey) -> Freed:
        """End an entry, and delete all that no other entry needs, of it and of those before it."""
        removal = Removal(self.client, key.owner)
        removal.delete(key)
        self._copies.drop(key.owner, removal.freed_digests)
        return Freed(removal.freed_bytes)

    def sweep(self, owner: str) -> Holdings:
        """Delete what has expired of an owner's, or was left by a crash, and measure the rest."""
        inventory = Inventory(owner, self.client.list(owner), time.time())
        if Removal(self.client, owner).sweep(inventory):
            inventory = Inventory(owner, self.client.list(owner), time.time())
        self._copies.retain(owner, inventory.digests())
        return inventory.holdings()

    def _mark(self, marker: str, markers: list[str]) -> None:
        markers.append(marker)  # first, since a write that fails may have arrived
        self.client.put(marker)

    def _withdraw(self, key: EntryKey, markers: list[str]) -> None:
        with suppress(UnavailableError):  # a sweep will
            Removal(self.client, key.owner).release(markers)

    def _check_open(self, previous: EntryKey) -> None:
        """Raise PreviousEndedError if a response's deletion has begun."""
        stored = self._read(previous)
        marker = stored and layout.expiry_marker(previous, stored.header)
        if not (marker and self.client.exists(marker, empty=True)):
            raise PreviousEndedError

    def _open_copy(self, owner: str, digest: str) -> str | None:
        """Return the id of a copy of this content that another entry may share, if there is one."""
        names = map(_name_of, self.client.list(layout.content_key(owner, digest)))
        copies = (name.removesuffix(layout.OPEN) for name in names if name.endswith(layout.OPEN))
        return next((f"{digest}/{copy}" for copy in copies), None)

    def _fetch(self, key: EntryKey, name: str, path: Path) -> bool:
        if DIGEST.fullmatch(name):
            download = partial(self._download_content, key, name, path)
            return self._copies.checkout(key.owner, name, path, download)
        if isinstance(found := self._added(key, name), bytes):
            path.write_bytes(found)
            return True
        if found is None or (size := self.client.size(found)) is None:
            return False
        with path.open("wb") as file:
            file.writelines(self.client.blocks(found, 0, size))
            return file.tell() == size

    def _download_content(self, key: EntryKey, digest: str, path: Path) -> bool:
        if (content := self._content(key, digest)) is None:
            return False
        found = hashlib.sha256()
        with path.open("wb") as file:
            source = layout.content_key(key.owner, content.id)
            for block in self.client.blocks(source, 0, content.size):
                found.update(block)
                file.write(block)
        if found.hexdigest() == digest:
            return True
        if self._content(key, digest):
            raise GatewayError(f"{key.id} is damaged: its content is not what was stored.")
        return False

    def _content(self, key: EntryKey, digest: str) -> StoredContent | None:
        stored = self._read_anywhere(key)
        return (
            next((c for c in stored.header.content if c.digest == digest), None) if stored else None
        )

    def _added_files(self, key: EntryKey, prefix: str) -> list[ListedObject]:
        """Return the objects whose names start so. obstore lists only whole folders by prefix."""
        listed = self.client.list(layout.added_folder(key), after=prefix[:-1])
        near = takewhile(lambda each: _name_of(each)[: len(prefix)] <= prefix, listed)
        return [each for each in near if _name_of(each).startswith(prefix)]

    def _added(self, key: EntryKey, name: str) -> bytes | str | None:
        """Return an added file's bytes, or the key that holds them."""
        if (data := self.client.get(own := f"{layout.added_folder(key)}/{name}")) is None:
            return None
        writer, rest = data[: layout.TOKEN_CHARS], data[layout.TOKEN_CHARS :]
        return f"{own}.{writer.decode()}" if rest == layout.AWAY else rest[len(layout.HERE) :]

    def _read_anywhere(self, key: EntryKey) -> StoredRecord | None:
        data = read_anywhere(self.client, key) if ENTRY_ID.fullmatch(key.id) else None
        return None if data is None else StoredRecord.decode(key, data)

    def _read(self, key: EntryKey) -> StoredRecord | None:
        data = self.client.get(layout.record_key(key)) if ENTRY_ID.fullmatch(key.id) else None
        return None if data is None else StoredRecord.decode(key, data)


def _name_of(listed: ListedObject) -> str:
    return listed.key.rpartition("/")[2]
