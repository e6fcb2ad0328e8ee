"""Store uploads. A record holds the public file object, and its content's digest and MIME type."""

import time
from dataclasses import replace

from gateway.core.context import RequestContext
from gateway.core.errors import UnknownFileError, error_param
from gateway.core.media import StoredFile, Upload
from gateway.core.request import Json, Request
from gateway.storage.entries import Entries, FoundEntry
from gateway.storage.store import Store, new_id
from gateway.storage.types import EntryKey
from gateway.workers.offload import offload


class FileStore:
    """One principal's uploads, during one request."""

    def __init__(self, store: Store, context: RequestContext) -> None:
        self._store = store
        self._entries = Entries(store, context.principal, "files")
        self._workspace = context.workspace

    async def create(self, upload: Upload, purpose: str, ttl_s: int, fault: str | None) -> Json:
        """Store an upload and return its file object. `fault` is why a model cannot use it."""
        public = file_object(upload, purpose, ttl_s, fault)
        await put_file(self._store, self._entries.new_key(public["id"]), public, upload)
        return public

    async def describe(self, file_id: str) -> Json:
        """Return an upload's file object, or raise UnknownFileError."""
        public: Json = (await self.find(file_id)).record["object"]
        return public

    async def open(self, file_id: str) -> Upload:
        """Return an upload, whose path stays readable until the request ends even if deleted."""
        key, record = await self.find(file_id)
        public, digest = record["object"], record["sha256"]
        paths = await self._store.checkout([(key, digest)], self._workspace)
        if paths is None:
            raise _unknown(file_id)
        file = StoredFile(paths[0], digest)
        return Upload(public["filename"], record["mime"], file, public["bytes"])

    async def attach(self, request: Request) -> Request:
        """Return the request with the upload's content in each part that names a file_id."""
        attached = []
        for part in request.media:
            if part.file_id:
                with error_param(part.param):
                    upload = await self.open(part.file_id)
                name = part.name or upload.name
                attached.append(replace(part, source=upload.file, mime=upload.mime, name=name))
        if not attached:
            return request
        return await offload(request.text_bytes, request.with_media, attached)

    async def delete(self, file_id: str) -> None:
        """Delete an upload, or raise UnknownFileError."""
        await self._store.delete((await self.find(file_id)).key)

    async def page(
        self, limit: int, after: str | None, purpose: str | None, *, newest_first: bool
    ) -> list[Json]:
        """Return up to `limit` file objects that follow the id `after`."""

        def wanted(record: Json) -> bool:
            return purpose in (None, record["object"]["purpose"])

        found = await self._entries.page(limit, after, newest_first=newest_first, wanted=wanted)
        return [entry.record["object"] for entry in found]

    async def find(self, file_id: str) -> FoundEntry:
        """Return an upload's entry, or raise UnknownFileError."""
        if found := await self._entries.find(file_id):
            return found
        raise _unknown(file_id)


def file_object(upload: Upload, purpose: str, ttl_s: int, fault: str | None) -> Json:
    """Return the object of a new file, with a new id."""
    now = int(time.time())
    return {
        "id": new_id("file-"),
        "object": "file",
        "bytes": upload.size,
        "created_at": now,
        "expires_at": now + ttl_s,
        "filename": upload.name,
        "purpose": purpose,
        "status": "error" if fault else "processed",
        "status_details": fault,
    }


async def put_file(
    store: Store, key: EntryKey, public: Json, upload: Upload, *, force: bool = False
) -> None:
    """Store a file's object and content, as `Store.put` does."""
    digest = upload.file.digest
    record = {"object": public, "sha256": digest, "mime": upload.mime}
    await store.put(key, record, {digest: upload.file.path}, public["expires_at"], force=force)


def _unknown(file_id: str) -> UnknownFileError:
    return UnknownFileError(
        f"There is no file {file_id[:100]!r} for this API key. It may have expired or been "
        "deleted, or belong to another key. Upload it again."
    )
