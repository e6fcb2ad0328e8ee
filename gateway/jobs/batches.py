"""Create, describe, list and cancel batches. One is a job until it ends, and then a record."""

import asyncio
import time
from contextlib import suppress

from gateway.config.jobs import JobSettings, window_s
from gateway.core.context import RequestContext
from gateway.core.errors import InvalidRequestError, UnknownBatchError, error_param
from gateway.core.request import Json
from gateway.jobs.batch_request import BatchRequest
from gateway.jobs.batch_state import (
    ENDING,
    VALIDATED,
    Ending,
    Validated,
    new_batch,
    unfinished_batch,
)
from gateway.jobs.entry import BATCH_PREFIX, add_first, check_room, put_job, read_json
from gateway.storage.entries import Entries, FoundEntry
from gateway.storage.files import FileStore
from gateway.storage.store import Store, new_id
from gateway.storage.types import EntryEndedError, EntryKey


class BatchStore:
    """One principal's batches, during one request."""

    def __init__(self, store: Store, context: RequestContext) -> None:
        self._store = store
        self._context = context
        self._jobs = Entries(store, context.principal, "jobs")
        self._ended = Entries(store, context.principal, "batches")

    async def create(self, request: BatchRequest, settings: JobSettings) -> tuple[EntryKey, Json]:
        """Store a batch's job, with its own hold on the input, so that the file may be deleted."""
        store, principal, echo = self._store, self._context.principal, request.echo
        files = FileStore(store, self._context)
        with error_param("input_file_id"):
            _check_input_file(await files.describe(echo["input_file_id"]), settings)
        await check_room(store, principal, BATCH_PREFIX, settings.max_batches, "jobs.max_batches")
        content = (await files.open(echo["input_file_id"])).file
        seconds = window_s(echo["completion_window"])
        batch = new_batch(new_id(BATCH_PREFIX), int(time.time()), seconds, echo)
        record = {"object": batch, "sha256": content.digest, "output_ttl_s": request.output_ttl_s}
        key = await put_job(store, principal, record, {content.digest: content.path}, seconds)
        return key, batch

    async def describe(self, batch_id: str) -> Json:
        """Return a batch's object, or raise UnknownBatchError."""
        job = await self._find_job(batch_id)
        running = job and await self._describe_job(job)
        # Last, since a batch's record is written before its job is deleted.
        if ended := await self._ended.find(batch_id):
            batch: Json = ended.record["object"]
            return batch
        if not running:
            raise UnknownBatchError(
                f"There is no batch {batch_id[:100]!r} for this API key. It may have expired, or "
                "belong to another key."
            )
        return running

    async def page(self, limit: int, after: str | None, *, newest_first: bool) -> list[Json]:
        """Return up to `limit` batch objects that follow the id `after`."""
        jobs = await self._jobs.page(limit, after, newest_first=newest_first, prefix=BATCH_PREFIX)
        running = filter(None, await asyncio.gather(*map(self._describe_job, jobs)))
        ended = await self._ended.page(limit, after, newest_first=newest_first)
        batches = {b["id"]: b for b in (*running, *(entry.record["object"] for entry in ended))}
        return [batches[name] for name in sorted(batches, reverse=newest_first)[:limit]]

    async def cancel(self, batch_id: str) -> tuple[EntryKey | None, Json]:
        """Cancel a batch, unless it is already ending. Return its job, if any, and its object."""
        ending = None
        if job := await self._find_job(batch_id):
            with suppress(EntryEndedError):
                cancelled = Ending(int(time.time()), "cancelled")
                ending = await add_first(self._store, job.key, ENDING, cancelled)
        batch = await self.describe(batch_id)
        if (ending.status if ending else batch["status"]) != "cancelled":
            raise InvalidRequestError(f"The batch is {batch['status']}, so it cannot be cancelled.")
        return job and job.key, batch

    async def _find_job(self, batch_id: str) -> FoundEntry | None:
        return await self._jobs.find(batch_id) if batch_id.startswith(BATCH_PREFIX) else None

    async def _describe_job(self, job: FoundEntry) -> Json | None:
        store, key = self._store, job.key
        if (names := await store.file_names(key)) is None:
            return None
        validated = await read_json(store, key, VALIDATED, Validated)
        ending = await read_json(store, key, ENDING, Ending) if ENDING in names else None
        return unfinished_batch(job.record["object"], validated, ending, names)


def _check_input_file(file: Json, settings: JobSettings) -> None:
    if file["purpose"] != "batch":
        raise InvalidRequestError(
            f"The file's purpose is {file['purpose']}. Upload it with the purpose batch."
        )
    if file["bytes"] > settings.max_batch_bytes:
        raise InvalidRequestError(
            f"The file is {file['bytes']} bytes, and the limit is {settings.max_batch_bytes} "
            "(jobs.max_batch_bytes). Split it, or upload its media and name that by file_id."
        )
