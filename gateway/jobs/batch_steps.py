"""Run one batch's steps in this process: its PLAN, and the lines of each shard."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gateway.core.context import RequestContext
from gateway.core.errors import InvalidRequestError, QuotaError, UnavailableError
from gateway.core.request import Json
from gateway.flows.tasks import cancel_all
from gateway.formats.base import INLINE_BYTES
from gateway.formats.responses.decode import ResponsesRequest
from gateway.jobs.batch_input import BatchLine, LineError
from gateway.jobs.batch_output import result_line
from gateway.jobs.batch_plan import BatchPlan, read_shard
from gateway.jobs.batch_request import ENDPOINTS
from gateway.jobs.batch_state import ENDING, VALIDATED, Ending, Validated
from gateway.jobs.entry import add_first, check_out, read_json
from gateway.jobs.pacing import Pacer
from gateway.jobs.queue import PLAN, Step, UnfinishedStepError
from gateway.jobs.request import RequestRunner, Submitter
from gateway.jobs.shard_results import (
    LineResult,
    ShardResults,
    ShardWriter,
    merged_name,
    results_by_shard,
    shard_prefix,
)
from gateway.runtime.inference import Body, Inference, decode_body
from gateway.runtime.runtime import Runtime
from gateway.runtime.services import Services
from gateway.storage.outage import through_outage
from gateway.storage.types import EntryEndedError, EntryKey
from gateway.workers.workspace import Workspace

_BLOCK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class _Input:
    """A batch's input and index, as this process can read them."""

    validated: Validated
    content: Path
    index: Path


class BatchSteps:
    """Lasts as long as the batch's queue has steps."""

    def __init__(
        self, runtime: Runtime, requests: RequestRunner, pacer: Pacer, job: EntryKey
    ) -> None:
        self._runtime = runtime
        self._requests = requests
        self._pacer = pacer
        self._job = job
        self._record: Json = {}
        self._workspace = Workspace(runtime.services.settings.server.spool_dir)
        self._input: _Input | None = None
        self._opening = asyncio.Lock()
        self._ending = False

    async def run(self, step: Step, on_started: Callable[[], None]) -> list[str]:
        if step.name == PLAN or not self._record:
            with self._runtime.using() as services:
                if (record := await services.store.get(self._job)) is None:
                    return []
            self._record = record
        with suppress(EntryEndedError):
            if step.name == PLAN:
                return [str(shard) for shard in await self._plan()]
            if not self._ending:
                await self._run_shard(int(step.name), on_started)
        return []

    async def watch(self) -> None:
        """Stop the lines if the batch has been cancelled, or its window has ended."""
        if self._ending or not self._record:
            return
        with self._runtime.using() as services:
            if await services.store.file_names(self._job, ENDING) != []:
                self._stop_lines()
            elif time.time() >= self._record["object"]["expires_at"]:
                await self._end(Ending(int(time.time()), "expired"))

    def close(self) -> None:
        self._workspace.close()

    @property
    def _submitter(self) -> Submitter:
        return Submitter(self._record["key_id"], self._job.owner, "batch", self._job.id)

    async def _plan(self) -> list[int]:
        was_ending = self._ending
        with self._runtime.using() as services, closing(self._workspace.child()) as workspace:
            with suppress(UnavailableError):  # a batch whose key has gone must still end
                workspace.principal = self._requests.principal(self._submitter)
            left = await BatchPlan(services, self._job, self._record, workspace).run()
        await self.watch()  # so that nothing starts if it expired while the gateway was off
        # Its lines were stopped because a reload had changed the store. A scan starts them again.
        return [] if was_ending else left

    async def _run_shard(self, shard: int, on_started: Callable[[], None]) -> None:
        """Run the lines that have no result, and then merge the shard's results into one file."""
        source = await self._open_input()
        lines = await asyncio.to_thread(read_shard, source.index, source.validated.shards[shard])
        results = await self._results(shard)
        writer = ShardWriter(shard, lambda *file: through_outage(partial(self._add, *file)))
        tasks: list[asyncio.Task[None]] = []
        try:
            for place, line in enumerate(lines):
                if not results.has(place) and await self._pacer.wait_for_room():
                    tasks.append(self._pacer.start(self._run_line(writer, place, line)))
            on_started()
            if tasks:
                await asyncio.wait(tasks)
            for task in tasks:
                if not task.cancelled():
                    task.result()
        finally:
            await cancel_all(tasks)
        # Not once the batch is ending, when its files may already be being read.
        if not self._ending and not await self._merge(shard, len(lines)):
            raise UnfinishedStepError

    async def _run_line(self, writer: ShardWriter, place: int, line: BatchLine) -> None:
        start = partial(self._start_inference, line)
        request_id, reply = await self._requests.run(self._submitter, start, self._pacer)
        text = result_line(line.custom_id, request_id, reply)
        await writer.add(LineResult(place, not isinstance(reply, bytes), text))

    async def _add(self, name: str, results: bytes) -> None:
        """Store some results. Those that pass the quota are kept, and end the batch."""
        with self._runtime.using() as services:
            try:
                await services.store.add_file(self._job, name, results, force=self._ending)
            except QuotaError as error:
                await services.store.add_file(self._job, name, results, force=True)
                why = f"The batch stopped, since its results cannot be stored. {error.message}"
                await self._end(Ending(int(time.time()), "failed", LineError(error.code, why)))

    async def _start_inference(
        self, line: BatchLine, services: Services, context: RequestContext
    ) -> Inference:
        wire = ENDPOINTS[self._record["object"]["endpoint"]]
        with context.telemetry.stage("read"):
            source = await self._open_input()
            spool = context.workspace.new_path() if line.size > INLINE_BYTES else None
            try:
                body = await asyncio.to_thread(_read_body, source.content, line, spool)
            except OSError as error:
                raise UnavailableError(f"The batch's input cannot be read: {error}") from None
            decoded = await decode_body(wire, body, services, context.workspace)
            if isinstance(decoded, ResponsesRequest) and decoded.background:
                raise InvalidRequestError("A batch's request takes no background.", "background")
            inference = await Inference.start(wire, decoded, services, context)
        if inference.request.stream:
            raise InvalidRequestError("A batch's request cannot stream. Leave it out.", "stream")
        return inference

    async def _merge(self, shard: int, count: int) -> bool:
        """Replace a shard's results by one file. Return False if some line has none."""
        results = await self._results(shard)
        with self._runtime.using() as services, closing(self._workspace.child()) as scratch:
            store = services.store
            if not results.merged:
                if sum(results.counts) < count:
                    return False
                paths = await check_out(store, self._job, results.files, scratch)
                joined = scratch.sibling_on(store.work).new_path()
                await asyncio.to_thread(_write_lines, results.read(paths), joined)
                merged = merged_name(shard, *results.counts)
                await store.add_file(self._job, merged, joined, force=True)
            await store.remove_files(self._job, list(results.groups))
        return True

    async def _results(self, shard: int) -> ShardResults:
        with self._runtime.using() as services:
            names = await services.store.file_names(self._job, shard_prefix(shard))
        if names is None:
            raise EntryEndedError
        return results_by_shard(names)[shard]

    async def _open_input(self) -> _Input:
        """Return the input, which is checked out once, and again if its folder is deleted."""
        async with self._opening:
            if not (self._input and self._input.content.exists()):
                with self._runtime.using() as services:
                    store, job = services.store, self._job
                    if (validated := await read_json(store, job, VALIDATED, Validated)) is None:
                        raise EntryEndedError
                    self._workspace.close()
                    self._workspace = Workspace(services.settings.server.spool_dir)
                    names = [self._record["sha256"], validated.index]
                    paths = await check_out(store, job, names, self._workspace)
                self._input = _Input(validated, *paths)
            return self._input

    async def _end(self, ending: Ending) -> None:
        with self._runtime.using() as services:
            await add_first(services.store, self._job, ENDING, ending)
        self._stop_lines()

    def _stop_lines(self) -> None:
        self._ending = True
        self._pacer.close(cancel_running=True)


def _read_body(source: Path, line: BatchLine, spool: Path | None) -> Body:
    """Return a line's body, in the file `spool` if that is given."""
    with source.open("rb") as file:
        file.seek(line.offset)
        if spool is None:
            return file.read(line.size)
        with spool.open("wb") as out:
            for at in range(0, line.size, _BLOCK_BYTES):
                out.write(file.read(min(_BLOCK_BYTES, line.size - at)))
    return spool


def _write_lines(lines: Iterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(lines)
