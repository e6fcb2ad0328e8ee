"""Background responses. Each is a job of one step, which ends by storing the response."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gateway.core.context import RequestContext
from gateway.core.errors import (
    DeadlineError,
    GatewayError,
    InvalidRequestError,
    UnavailableError,
    error_param,
)
from gateway.core.request import Json
from gateway.flows.tasks import cancel_all
from gateway.formats.base import INLINE_BYTES
from gateway.formats.responses.decode import ResponsesRequest
from gateway.formats.responses.encode import failure_of
from gateway.formats.responses.format import ResponsesFormat
from gateway.formats.responses.store import STARTED, put_without_conversation
from gateway.jobs.entry import RESPONSE_PREFIX, check_out, check_room, put_job
from gateway.jobs.pacing import Pacer
from gateway.jobs.queue import Step, UnfinishedStepError
from gateway.jobs.request import RequestRunner, Submitter
from gateway.media.files import hash_file
from gateway.runtime.inference import Body, Inference, decode_body
from gateway.runtime.runtime import Runtime
from gateway.runtime.services import Services
from gateway.storage.entries import Entries, FoundEntry
from gateway.storage.files import FileStore
from gateway.storage.outage import through_outage
from gateway.storage.store import Store
from gateway.storage.types import EntryEndedError, EntryKey

_WIRE = ResponsesFormat()


async def create_background(
    decoded: ResponsesRequest, body: Body, services: Services, context: RequestContext
) -> tuple[EntryKey, Json]:
    """Store a request as a job, and return its queued response.

    What can be checked without reading any media is checked first, so that it is refused at once.
    """
    store, settings, principal = services.store, services.settings.jobs, context.principal
    await check_room(
        store, principal, RESPONSE_PREFIX, settings.max_background, "jobs.max_background"
    )
    request, record = await _WIRE.accept(decoded, services, context)
    for part in request.media:
        if part.file_id:
            with error_param(part.param):
                await FileStore(store, context).describe(part.file_id)
    with suppress(UnavailableError):  # the job waits for its backend
        await services.engine.resolve(request, context)
    context.telemetry.model = ""  # its usage is counted when it runs
    if not isinstance(body, Path):
        await asyncio.to_thread((path := context.workspace.new_path()).write_bytes, body)
        body = path
    content = await asyncio.to_thread(hash_file, body)
    record |= {"sha256": content.digest, "expires_at": int(time.time()) + settings.background_s}
    key = await put_job(store, principal, record, {content.digest: body}, settings.background_s)
    return key, record["object"]


async def cancel_background(
    store: Store, context: RequestContext, response_id: str
) -> EntryKey | None:
    """Store a response as cancelled, unless it has ended. Return its job, if it still had one."""
    jobs = Entries(store, context.principal, "jobs")
    if not (response_id.startswith(RESPONSE_PREFIX) and (job := await jobs.find(response_id))):
        return None
    await _end_early(store, job.key, job.record, {"status": "cancelled"})
    return job.key


def check_cancelled(response: Json) -> Json:
    """Return a response that was to be cancelled, or raise why it was not."""
    if response["status"] == "cancelled":
        return response
    why = f"is {response['status']}" if response["background"] else "was not made with background"
    raise InvalidRequestError(f"The response {why}, so it cannot be cancelled.")


async def _end_early(store: Store, job: EntryKey, record: Json, changes: Json) -> None:
    """Store a job's response with no answer, unless it is stored already, and delete the job."""
    await put_without_conversation(store, job.owner, record["object"] | changes, record["items"])
    await store.delete(job)


class BackgroundSteps:
    """Runs one owner's background responses in this process."""

    def __init__(self, runtime: Runtime, requests: RequestRunner, pacer: Pacer, owner: str) -> None:
        self._runtime = runtime
        self._requests = requests
        self._pacer = pacer
        self._owner = owner
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, step: Step, on_started: Callable[[], None]) -> list[str]:
        job = EntryKey(self._owner, "jobs", step.job)
        with self._runtime.using() as services:
            store = services.store
            if not (record := await store.get(job)):
                return []
            if await store.get(replace(job, kind="responses")):
                await store.delete(job)
                return []
            try:
                await store.add_file(job, STARTED, b"", force=True)
            except EntryEndedError:
                return []
        if self._pacer.closed:
            raise UnfinishedStepError
        task = self._tasks[job.id] = self._pacer.start(self._answer(job, record))
        on_started()
        try:
            await asyncio.wait([task], timeout=record["expires_at"] - time.time())
        finally:
            expired = not task.done()
            del self._tasks[job.id]
            await cancel_all([task])
        if expired:
            late = DeadlineError("The response had not ended in its time (jobs.background_s).")
            await self._fail(job, record, late)
        elif not task.cancelled():
            task.result()
        elif self._pacer.closed:
            raise UnfinishedStepError
        return []

    async def watch(self) -> None:
        """Stop the responses whose jobs are gone, since they were cancelled or deleted."""
        if running := dict(self._tasks):
            with self._runtime.using() as services:
                for name in running.keys() - await services.store.ids(self._owner, "jobs"):
                    running[name].cancel()

    def close(self) -> None:
        pass

    async def _answer(self, job: EntryKey, record: Json) -> None:
        submitter = Submitter(record["key_id"], self._owner, "background")
        _, reply = await self._requests.run(submitter, partial(_start, job, record), self._pacer)
        if isinstance(reply, GatewayError):
            await through_outage(partial(self._fail, job, record, reply))
        else:
            with self._runtime.using() as services:
                await services.store.delete(job)

    async def _fail(self, job: EntryKey, record: Json, error: GatewayError) -> None:
        with self._runtime.using() as services:
            if await services.store.get(job):  # or it has been deleted
                changes = {"status": "failed", "error": failure_of(error)}
                await _end_early(services.store, job, record, changes)


async def _start(
    job: EntryKey, record: Json, services: Services, context: RequestContext
) -> Inference:
    with context.telemetry.stage("read"):
        [path] = await check_out(services.store, job, [record["sha256"]], context.workspace)
        body = await asyncio.to_thread(_read_body, path, context.workspace.new_path())
        decoded = await decode_body(_WIRE, body, services, context.workspace)
        wire = ResponsesFormat(FoundEntry(job, record))
        return await Inference.start(wire, decoded, services, context)


def _read_body(stored: Path, spool: Path) -> Body:
    """Return a stored body. A large one is named in the spool, since its media goes beside it."""
    if stored.stat().st_size <= INLINE_BYTES:
        return stored.read_bytes()
    spool.symlink_to(stored)
    return spool
