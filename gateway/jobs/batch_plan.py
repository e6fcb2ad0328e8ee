"""A batch's PLAN step: validate its input, find the shards to run, or write its files and end it.

It may be cut off anywhere, or run in two processes at once. Storing the batch's record is the one
act that ends it, and the files that this names are the only ones that stay.
"""

import asyncio
import secrets
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from gateway.core.errors import UnavailableError
from gateway.core.media import Upload
from gateway.core.request import Json
from gateway.jobs.batch_input import BatchLine, LineError, ShardSpan, check_input
from gateway.jobs.batch_output import OutputWriter
from gateway.jobs.batch_state import (
    ENDING,
    OUTPUT,
    VALIDATED,
    Ending,
    Validated,
    ended_batch,
    unfinished_batch,
)
from gateway.jobs.entry import add_first, check_out, read_json
from gateway.jobs.shard_results import results_by_shard
from gateway.media.files import hash_file
from gateway.runtime.services import Services
from gateway.storage.files import file_object, put_file
from gateway.storage.store import new_id
from gateway.storage.types import JOBS, EntryExistsError, EntryKey
from gateway.workers.workspace import Workspace

_FILES = {"completed": "output", "failed": "error"}


class BatchPlan:
    """One run of the step."""

    def __init__(
        self, services: Services, job: EntryKey, record: Json, workspace: Workspace
    ) -> None:
        self._services = services
        self._store = services.store
        self._job = job
        self._ended = replace(job, kind="batches")
        self._record = record
        self._workspace = workspace

    async def run(self) -> list[int]:
        """Return the shards that are still to run, or none once the batch has ended."""
        store, job = self._store, self._job
        if not await store.get(self._ended):
            validated = await read_json(store, job, VALIDATED, Validated) or await self._validate()
            if isinstance(validated, list):
                await self._end_invalid(validated)
            else:
                names = await store.file_names(job) or []
                results = results_by_shard(names)
                left = [n for n in range(len(validated.shards)) if not results[n].merged]
                if left and ENDING not in names:
                    return left
                await self._end(validated)
        await self._clean_up()
        return []

    async def _validate(self) -> Validated | list[LineError]:
        store, workspace, services = self._store, self._workspace, self._services
        [path] = await check_out(store, self._job, [self._record["sha256"]], workspace)
        index, name = workspace.new_path(), f"index-{secrets.token_hex(4)}"
        endpoint, most = self._record["object"]["endpoint"], services.settings.jobs.max_batch_lines
        checked = await services.media.parse(
            check_input, path, index, endpoint, most, workspace=workspace, size=path.stat().st_size
        )
        if checked.errors:
            return checked.errors
        await store.add_file(self._job, name, index, force=True)
        validated = Validated(int(time.time()), name, checked.shards, checked.model)
        return await add_first(store, self._job, VALIDATED, validated)

    async def _end_invalid(self, errors: list[LineError]) -> None:
        now = int(time.time())
        ending = await add_first(self._store, self._job, ENDING, Ending(now, "failed"))
        cancelled = ending if ending.status == "cancelled" else None
        batch = unfinished_batch(self._record["object"], None, cancelled, ())
        await self._commit(ended_batch(batch, ending.status, now, errors))

    async def _end(self, validated: Validated) -> None:
        """Write the output and error files, and then the record that names them."""
        store, job = self._store, self._job
        ending = await add_first(store, job, ENDING, Ending(int(time.time()), "completed"))
        ids = {outcome: new_id("file-") for outcome in _FILES}
        # First, so that whoever ends the batch can delete what a killed process had written.
        marker = OUTPUT + "-".join(name.removeprefix("file-") for name in ids.values())
        await store.add_file(job, marker, b"", force=True)
        written = await self._write_files(validated, ending)
        batch = unfinished_batch(self._record["object"], validated, ending, ())
        batch["request_counts"] |= written.counts
        batch["usage"] = written.usage
        for outcome, kind in _FILES.items():
            if written.counts[outcome]:
                await self._put_file(ids[outcome], written.paths[outcome], kind)
                batch[f"{kind}_file_id"] = ids[outcome]
        errors = [ending.error] if ending.error else []
        await self._commit(ended_batch(batch, ending.status, int(time.time()), errors))
        await self._delete_unused(list(ids.values()))

    async def _write_files(self, validated: Validated, ending: Ending) -> OutputWriter:
        store, job, workspace = self._store, self._job, self._workspace
        [index] = await check_out(store, job, [validated.index], workspace)
        results = results_by_shard(await store.file_names(job) or ())
        beside_store = workspace.sibling_on(store.work)
        writer = OutputWriter(beside_store.new_path(), beside_store.new_path(), ending)
        for number, span in enumerate(validated.shards):
            with closing(workspace.child()) as scratch:
                paths = await check_out(store, job, results[number].files, scratch)
                lines = await asyncio.to_thread(read_shard, index, span)
                await asyncio.to_thread(writer.add_shard, lines, results[number].read(paths))
        return writer

    async def _put_file(self, file_id: str, path: Path, kind: str) -> None:
        store, name = self._store, f"{self._job.id}_{kind}.jsonl"
        content = await asyncio.to_thread(hash_file, path)
        upload = Upload(name, "application/jsonl", content, content.path.stat().st_size)
        ttl_s = self._record["output_ttl_s"] or store.ttl_s
        public = file_object(upload, "batch_output", ttl_s, None) | {"id": file_id}
        # Past the quota if need be, since it takes the place of the job's results.
        await put_file(
            store, EntryKey(self._job.owner, "files", file_id), public, upload, force=True
        )

    async def _commit(self, batch: Json) -> None:
        expires_at = int(time.time()) + self._store.ttl_s
        with suppress(EntryExistsError):
            await self._store.put(self._ended, {"object": batch}, {}, expires_at, JOBS, force=True)

    async def _clean_up(self) -> None:
        markers = await self._store.file_names(self._job, OUTPUT) or ()
        digits = (each for name in markers for each in name.removeprefix(OUTPUT).split("-"))
        await self._delete_unused([f"file-{each}" for each in digits])
        await self._store.delete(self._job)

    async def _delete_unused(self, file_ids: list[str]) -> None:
        """Delete those of these files that the ended batch does not name."""
        if (ended := await self._store.get(self._ended)) is None:
            raise UnavailableError("The batch's record cannot be read back.")
        used = {ended["object"][f"{kind}_file_id"] for kind in _FILES.values()}
        for file_id in set(file_ids) - used:
            await self._store.delete(EntryKey(self._job.owner, "files", file_id))


def read_shard(index: Path, span: ShardSpan) -> list[BatchLine]:
    with index.open("rb") as file:
        file.seek(span.offset)
        return msgspec.json.decode(file.read(span.size), type=list[BatchLine])
