"""Store a file that arrives in parts, which any gateway that shares the store may take.

An upload's entry gains a file for each part, and then one `outcome`, which says whether it was
completed or cancelled. That can be written only once, so it settles every race with no lock.
Completing goes in this order, and a retry takes it up wherever it stopped:

1. Join the parts and check them. Until the next step, nothing has changed.
2. Write the outcome, which names the file.
3. Store the file.
4. Remove the parts.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from gateway.core.context import RequestContext
from gateway.core.errors import DiskFullError, InvalidRequestError, UnknownUploadError
from gateway.core.media import Upload
from gateway.core.request import Json
from gateway.storage.entries import Entries, FoundEntry
from gateway.storage.files import file_object, put_file
from gateway.storage.store import Store, explaining_disk, new_id
from gateway.storage.types import JOBS, EntryEndedError, EntryExistsError, EntryKey
from gateway.storage.upload_parts import (
    PART_PREFIX,
    JoinedFile,
    PartTally,
    UploadPart,
    choose_parts,
    in_groups,
)

LIFETIME_S = 3600
_OUTCOME = "outcome"
Probe = Callable[[Upload, str], Awaitable[str | None]]  # given a purpose, returns a file's fault
# So that a retry waits for the first attempt, and does not join the parts beside it.
_completing: WeakValueDictionary[tuple[Store, EntryKey], asyncio.Lock] = WeakValueDictionary()
_tallies: dict[EntryKey, PartTally] = {}
_MAX_TALLIES = 1024


class _Outcome(msgspec.Struct, omit_defaults=True):
    status: str  # "completed" or "cancelled"
    file: Json | None = None
    order: str = ""  # a digest of the part ids that made the file
    md5: str | None = None


@dataclass(frozen=True)
class StoredUpload:
    """An upload's entry, as it was when it was read."""

    key: EntryKey
    record: Json
    parts: list[UploadPart]
    outcome: _Outcome | None

    def public(self, outcome: _Outcome) -> Json:
        """Return the upload object, as this outcome leaves it."""
        public: Json = self.record["object"]
        return public | {"status": outcome.status, "file": outcome.file}


class UploadStore:
    """One principal's uploads in parts, during one request."""

    def __init__(self, store: Store, context: RequestContext) -> None:
        self._store = store
        self._entries = Entries(store, context.principal, "uploads")
        self._workspace = context.workspace

    async def create(self, size: int, name: str, mime: str, purpose: str, ttl_s: int) -> Json:
        """Begin an upload, and return its object. `ttl_s` is the lifetime of its file."""
        now, upload_id = int(time.time()), new_id("upload_")
        expires_at = now + min(LIFETIME_S, self._store.ttl_s)
        public = {
            "id": upload_id,
            "object": "upload",
            "bytes": size,
            "created_at": now,
            "expires_at": expires_at,
            "filename": name,
            "purpose": purpose,
            "status": "pending",
            "file": None,
        }
        record = {"object": public, "mime": mime, "file_ttl_s": ttl_s}
        await self._store.put(self._entries.new_key(upload_id), record, {}, expires_at, JOBS)
        return public

    async def pending(self, upload_id: str) -> FoundEntry:
        """Return an upload that may gain parts, or raise."""
        if not (upload := await self._entries.find(upload_id)):
            raise _unknown(upload_id)
        if outcome := await self._outcome(upload.key):
            raise _ended(upload_id, outcome, "it takes no more parts")
        return upload

    async def add_part(self, upload: FoundEntry, content: Path, size: int) -> Json:
        """Store a part, and return its object."""
        key, part = upload.key, UploadPart(new_id(PART_PREFIX), size)
        tally = await self._tally(key)
        tally.check_room(size, upload.record["object"]["bytes"])
        try:
            await self._store.add_file(key, part.name, content)
        except EntryEndedError:
            raise _unknown(key.id) from None
        tally.add(size)
        if outcome := await self._outcome(key):  # it came while this part was arriving
            await self._store.remove_files(key, [part.name])
            raise _ended(key.id, outcome, "it takes no more parts")
        now = int(time.time())
        return {"id": part.id, "object": "upload.part", "created_at": now, "upload_id": key.id}

    async def complete(
        self, upload_id: str, part_ids: Sequence[str], md5: str | None, probe: Probe
    ) -> Json:
        """Make a file of these parts, and return the upload object. It is safe to repeat."""
        async with _completing.setdefault(
            (self._store, self._entries.new_key(upload_id)), asyncio.Lock()
        ):
            upload = await self._read(upload_id)
            outcome, content = upload.outcome, None
            if outcome is None and (content := await self._join(upload, part_ids, md5)):
                purpose = upload.record["object"]["purpose"]
                fault = await probe(content, purpose)
                file = file_object(content, purpose, upload.record["file_ttl_s"], fault)
                outcome = await self._settle(
                    upload.key, _Outcome("completed", file, _digest(part_ids), md5)
                )
            # If its parts went while they were read, another request has ended it.
            if (outcome := outcome or await self._outcome(upload.key)) is None:
                raise _unknown(upload_id)
            if outcome.file is None:
                raise _ended(upload_id, outcome, "it cannot be completed")
            if outcome.order != _digest(part_ids) or md5 not in (None, outcome.md5):
                raise _ended(upload_id, outcome, "its part_ids and md5 cannot change")
            await self._store_file(upload, outcome.file, part_ids, content)
            await self._remove_parts(upload.key)
            return upload.public(outcome)

    async def cancel(self, upload_id: str) -> Json:
        """Remove an upload's parts, and return its object. It is safe to repeat."""
        upload, cancelled = await self._read(upload_id), _Outcome("cancelled")
        try:
            outcome = upload.outcome or await self._settle(upload.key, cancelled)
        except DiskFullError:  # when cancelling is needed most; deleting takes no space
            await self._store.delete(upload.key)
            return upload.public(cancelled)
        if outcome.file:
            raise _ended(upload_id, outcome, "it cannot be cancelled")
        await self._remove_parts(upload.key)
        return upload.public(outcome)

    async def _read(self, upload_id: str) -> StoredUpload:
        found = await self._entries.find(upload_id)
        if not found or (names := await self._store.file_names(found.key, PART_PREFIX)) is None:
            raise _unknown(upload_id)
        # After the listing, so that a part can be missing only if there is an outcome.
        outcome = await self._outcome(found.key)
        return StoredUpload(*found, list(map(UploadPart.named, names)), outcome)

    async def _tally(self, key: EntryKey) -> PartTally:
        if (tally := _tallies.get(key)) is None or tally.stale:
            names = await self._store.file_names(key, PART_PREFIX) or ()
            if len(_tallies) >= _MAX_TALLIES:
                _tallies.clear()
            tally = _tallies[key] = PartTally(list(map(UploadPart.named, names)))
        return tally

    async def _outcome(self, key: EntryKey) -> _Outcome | None:
        stored = await self._store.read_file(key, _OUTCOME)
        return None if stored is None else msgspec.json.decode(stored, type=_Outcome)

    async def _settle(self, key: EntryKey, wanted: _Outcome) -> _Outcome:
        """Write the outcome, unless there is one. Return the one that stands."""
        with suppress(EntryEndedError):
            if await self._store.add_file(key, _OUTCOME, msgspec.json.encode(wanted), force=True):
                return wanted
            if outcome := await self._outcome(key):
                return outcome
        raise _unknown(key.id)

    async def _join(
        self, upload: StoredUpload, part_ids: Sequence[str], md5: str | None
    ) -> Upload | None:
        """Return the parts as one checked file in the workspace, or None if some have gone."""
        public = upload.record["object"]
        parts = choose_parts(upload.parts, part_ids, public["bytes"])
        with explaining_disk():
            # Beside the store, so that keeping the file takes a link and no copy.
            joined = JoinedFile(self._workspace.sibling_on(self._store.work).new_path(), md5)
            for group in in_groups(parts):
                # A bucket's parts are downloaded, so only a few are held at once.
                with closing(self._workspace.child()) as held:
                    files = [(upload.key, part.name) for part in group]
                    if (paths := await self._store.checkout(files, held)) is None:
                        return None
                    await joined.extend(paths)
        return Upload(public["filename"], upload.record["mime"], joined.finish(), public["bytes"])

    async def _store_file(
        self, upload: StoredUpload, file: Json, part_ids: Sequence[str], content: Upload | None
    ) -> None:
        """Store the file that the outcome names, unless that has been done."""
        key = EntryKey(upload.key.owner, "files", file["id"])
        left = await self._store.file_names(upload.key, PART_PREFIX)
        # Parts go only once it is stored, so a file that has since been deleted stays deleted.
        if left is not None and not {UploadPart.named(name).id for name in left} >= set(part_ids):
            return
        if await self._store.get(key):
            return
        if content := content or await self._join(upload, part_ids, None):
            with suppress(EntryExistsError):
                # Forced, since its bytes have been counted as parts.
                await put_file(self._store, key, file, content, force=True)
        elif not await self._store.get(key):  # the upload expired meanwhile
            raise _unknown(upload.key.id)

    async def _remove_parts(self, key: EntryKey) -> None:
        if names := await self._store.file_names(key, PART_PREFIX):
            await self._store.remove_files(key, names)


def _digest(part_ids: Sequence[str]) -> str:
    return hashlib.sha256(msgspec.json.encode(part_ids)).hexdigest()


def _ended(upload_id: str, outcome: _Outcome, so: str) -> InvalidRequestError:
    way_out = f"Use or delete its file, {outcome.file['id']}" if outcome.file else "Create another"
    return InvalidRequestError(f"{upload_id} is already {outcome.status}, so {so}. {way_out}.")


def _unknown(upload_id: str) -> UnknownUploadError:
    return UnknownUploadError(
        f"There is no upload {upload_id[:100]!r} for this API key. It may have expired, which it "
        "does within an hour of being created, or belong to another key. Create another."
    )
