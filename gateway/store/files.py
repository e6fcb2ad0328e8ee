"""Uploads. A record holds the public file object, and what the gateway needs beside it."""

import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from gateway.chat.form import Upload
from gateway.chat.request import Json, MediaPart, Stored
from gateway.errors import UnknownFileError, blaming
from gateway.store.shelf import Place
from gateway.store.store import Store, new_id


class Files:
    """One owner's, during one request. `new_path` names files in the store's `work` folder."""

    def __init__(self, store: Store, owner: str, new_path: Callable[[], Path]) -> None:
        self._store = store
        self._owner = owner
        self._new_path = new_path

    async def create(self, upload: Upload, purpose: str, ttl_s: int, fault: str | None) -> Json:
        """`fault` is why the model could not be given it."""
        now, file_id = int(time.time()), new_id("file-")
        public = {
            "id": file_id,
            "object": "file",
            "bytes": upload.size,
            "created_at": now,
            "expires_at": now + ttl_s,
            "filename": upload.name,
            "purpose": purpose,
            "status": "error" if fault else "processed",
            "status_details": fault,
        }
        digest = upload.file.digest
        record = {"object": public, "sha256": digest, "mime": upload.mime}
        await self._store.put(self._place(file_id), record, {digest: upload.file.path}, now + ttl_s)
        return public

    async def describe(self, file_id: str) -> Json:
        public: Json = (await self._record(file_id))["object"]
        return public

    async def open(self, file_id: str) -> Upload:
        """Its path stays readable until the request ends, even if the file is deleted."""
        record = await self._record(file_id)
        public, digest = record["object"], record["sha256"]
        path = await self._store.lend(self._place(file_id), digest, self._new_path)
        if path is None:
            raise _unknown(file_id)
        return Upload(public["filename"], record["mime"], Stored(path, digest), public["bytes"])

    async def attach(self, media: list[MediaPart]) -> None:
        """Gives each part that names a file_id its content."""
        for part in media:
            if part.file_id:
                with blaming(part.param):
                    upload = await self.open(part.file_id)
                part.source, part.mime = upload.file, upload.mime
                part.name = part.name or upload.name

    async def delete(self, file_id: str) -> None:
        await self._record(file_id)
        await self._store.delete(self._place(file_id))

    async def page(
        self, limit: int, after: str | None, purpose: str | None, *, newest_first: bool
    ) -> list[Json]:
        def pick(ids: list[str], read: Callable[[str], Json | None]) -> list[Json]:
            if after:
                ids = [name for name in ids if (name < after if newest_first else name > after)]
            records = filter(None, map(read, reversed(ids) if newest_first else ids))
            files = (record["object"] for record in records)
            return list(islice((f for f in files if purpose in (None, f["purpose"])), limit))

        return await self._store.find(self._owner, "files", pick)

    async def _record(self, file_id: str) -> Json:
        if record := await self._store.get(self._place(file_id)):
            return record
        raise _unknown(file_id)

    def _place(self, file_id: str) -> Place:
        return Place(self._owner, "files", file_id)


def _unknown(file_id: str) -> UnknownFileError:
    return UnknownFileError(
        f"There is no file {file_id[:100]!r} for this API key. It may have expired or been "
        "deleted, or belong to another key. Upload it again."
    )
