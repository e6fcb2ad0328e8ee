"""Take every file from the folder to its result, from wherever an earlier run stopped.

Files go in rounds: upload as many as a batch and the key's quota hold, run the batch, record its
results, and delete its files. A result belongs to a question, and to a file's name and content.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from gateway.cli.batch.api import ApiError, GatewayApi
from gateway.cli.batch.batches import ENDED, MAX_LINES, BatchClient
from gateway.cli.batch.folder import FolderFile, stamp_of, unreadable
from gateway.cli.batch.journal import BatchRecord, Journal, UploadRecord
from gateway.cli.batch.lines import Row, input_line
from gateway.cli.batch.progress import ProgressDisplay
from gateway.cli.batch.question import BatchQuestion
from gateway.cli.batch.uploader import PARALLEL, Uploader
from gateway.config.fields import MIB
from gateway.core.errors import BackendError, QuotaError
from gateway.media.runner import in_parallel

UNFINISHED = "The run stopped before this file was answered. Run the command again."
_CHANGED = "The file changed while it was being uploaded. Run the command again."
RESULT_BYTES = 16 * 1024  # a first guess at what a line's result adds to the key's quota
_AMPLE = 20
_MANY_FILES = 100


def files_to_defer(sizes: Sequence[int], refused: int, result_bytes: int) -> int:
    """Return how many of a round's last files should make room for the others' results.

    The quota's free room is somewhere below the size that it `refused`. If that is many times what
    the results need, there is very likely enough, and a large file is not uploaded twice.
    """
    count = freed = 0
    if refused < _AMPLE * len(sizes) * result_bytes:
        while count < len(sizes) // 2 and freed < (len(sizes) - count) * result_bytes:
            count += 1
            freed += sizes[-count]
    return count


class FolderRun:
    def __init__(
        self,
        files: Sequence[FolderFile],
        question: BatchQuestion,
        api: GatewayApi,
        journal: Journal,
        display: ProgressDisplay,
    ) -> None:
        self._files = {file.name: file for file in files}
        self._question = question
        self._journal = journal
        self._display = display
        self._uploader = Uploader(api, journal)
        self._batches = BatchClient(api, journal, self._uploader)
        self._faults = {file.name: file.fault for file in files if file.fault}
        self._digests = {file.name: journal.digest(file.name, file.stamp) for file in files}
        self._max_lines, self._result_bytes = MAX_LINES, RESULT_BYTES
        self._waiting: deque[FolderFile] = deque()  # to be uploaded
        self._sent: dict[str, int] = {}  # bytes, by name
        self._sent_bytes = self._total_bytes = 0
        self._has_new_results = False

    def rows(self) -> Iterator[Row]:
        for name in self._files:
            yield self._row(name) or Row(name, error=UNFINISHED)

    async def run(self, on_results: Callable[[], None]) -> None:
        """Give every file its row. `on_results` is called then, or on stopping with new rows."""
        try:
            await self._run_rounds()
        except BaseException:
            if self._has_new_results:
                on_results()
            raise
        on_results()  # first, since deleting many files under a rate limit takes long
        await self._uploader.clean_up(self._show_deleted)

    async def _run_rounds(self) -> None:
        await self._uploader.reconcile()
        if record := self._journal.batch():
            await self._resume(record)
        await self._discard_stale_uploads()
        ready = {upload.name for upload in self._uploader.ready}
        unanswered = (file for name, file in self._files.items() if not self._row(name))
        self._waiting.extend(file for file in unanswered if file.name not in ready)
        self._total_bytes = sum(file.size for file in self._waiting)
        while self._waiting or self._uploader.ready:
            await self._uploader.clean_up()
            await self._upload_round()
            if record := await self._create_batch():
                left = len(self._waiting) + len(self._uploader.ready)
                await self._finish(record, len(self._files) - left)
        for upload in list(self._uploader.records.values()):  # any input that was never run
            await self._uploader.discard(upload)
        self._display.update("finished", len(self._files), len(self._files))

    def _row(self, name: str) -> Row | None:
        if name in self._faults:
            return Row(name, error=self._faults[name])
        digest = self._digests[name]
        return self._journal.row(self._question.key, name, digest) if digest else None

    async def _resume(self, record: BatchRecord) -> None:
        """See an earlier run's batch to its end. What it leaves undone goes into the next."""
        if (batch := await self._batches.find(record)) is None:
            if record.id:
                self._display.note(f"This gateway has no {record.id} for this key. Starting anew.")
            return self._journal.remove_batch()
        stopped = batch["status"] in (*ENDED, "cancelling")
        if record.question == self._question.key:
            self._display.say(f"going on with {record.id}")
        elif not stopped:
            self._display.note(f"Cancelling {record.id}, which asks another question.")
            await self._batches.cancel(record)
            stopped = True
        before = sum(self._row(name) is not None for name in self._files)
        return await self._finish(record, before, stopped_earlier=stopped)

    async def _discard_stale_uploads(self) -> None:
        """Free the quota of files that have since been answered, changed or removed."""
        for upload in list(self._uploader.records.values()):
            if file := self._files.get(upload.name):
                if not (file.fault or self._digests[file.name]):
                    await self._read(file)
                if self._digests[file.name] == upload.digest and not self._row(file.name):
                    continue
            if upload.name:
                await self._uploader.discard(upload)

    async def _upload_round(self) -> None:
        """Upload files until none is left, or a batch or the quota is full."""
        room = self._max_lines - len(self._uploader.ready)
        refused: list[int] = []  # the sizes that the quota had no room for
        # The first goes alone. If the quota refuses that one, no later round would have room.
        while self._waiting and room == self._max_lines:
            room -= await self._upload(self._waiting.popleft(), alone=True)

        async def work(_: int) -> None:
            nonlocal room
            while self._waiting and room > 0 and not refused:
                file, room = self._waiting.popleft(), room - 1
                try:
                    uploaded = await self._upload(file, alone=False)
                except ApiError as error:
                    if not error.is_store_full:
                        raise
                    self._waiting.appendleft(file)
                    refused.append(file.size)
                else:
                    room += not uploaded

        await in_parallel(work, range(PARALLEL), PARALLEL)
        if refused:
            sizes = [self._files[upload.name].size for upload in self._uploader.ready]
            await self._defer(files_to_defer(sizes, min(refused), self._result_bytes))

    async def _defer(self, count: int) -> None:
        """Delete the last uploads, and leave their files for a later round."""
        for upload in self._uploader.ready[::-1][:count]:
            self._uploader.release(upload)
            self._waiting.appendleft(self._files[upload.name])
        await self._uploader.clean_up()

    async def _upload(self, file: FolderFile, *, alone: bool) -> bool:
        """Return True once the file is ready for a batch, or False if it has its row already."""
        uploaded, stamp = False, await self._read(file)
        if (digest := self._digests[file.name]) and not self._row(file.name):
            try:
                on_bytes = partial(self._show_sent, file)
                upload = await self._uploader.upload(file.name, digest, file.path, on_bytes)
                if not (uploaded := stamp_of(file.path.stat()) == stamp):
                    self._faults[file.name] = _CHANGED
                    await self._uploader.discard(upload)
            except OSError as error:
                self._faults[file.name] = unreadable(error)
            except ApiError as error:
                if error.status in (401, 403) or (error.is_store_full and not alone):
                    raise
                self._faults[file.name] = error.message
        self._total_bytes -= 0 if uploaded else file.size
        self._show_sent(file, file.size if uploaded else 0)
        return uploaded

    async def _read(self, file: FolderFile) -> str | None:
        """Find the file's digest as it is now, or its fault. Return its stamp."""
        try:
            stamp = stamp_of(file.path.stat())
            if not (digest := self._journal.digest(file.name, stamp)):
                self._journal.save_digest(file.name, stamp, digest := await _hash(file.path))
        except OSError as error:
            self._faults[file.name] = unreadable(error)
            return None
        self._digests[file.name] = digest
        return stamp

    def _show_sent(self, file: FolderFile, size: int) -> None:
        self._sent_bytes += size - self._sent.get(file.name, 0)
        self._sent[file.name] = size
        if self._total_bytes:
            self._display.update_bytes("uploaded", self._sent_bytes, self._total_bytes)

    def _show_deleted(self, done: int, total: int) -> None:
        if total >= _MANY_FILES:
            self._display.update("cleaned up", done, total)

    async def _create_batch(self) -> BatchRecord | None:
        """Start a batch of the ready files. The last wait for a later round if it needs room."""
        deferred = 1
        while ready := self._uploader.ready:
            lines = ((upload.token, self._line(upload)) for upload in ready[: self._max_lines])
            try:
                return await self._batches.create(self._question.key, lines)
            except ApiError as error:
                if not error.is_store_full:
                    raise
                if len(ready) == 1:
                    self._faults[ready[0].name] = error.message
            await self._defer(max(1, min(deferred, len(ready) - 1)))
            deferred *= 2
        return None

    def _line(self, upload: UploadRecord) -> bytes:
        assert upload.file_id
        text, fields = self._question.text, self._question.fields
        return input_line(upload.token, upload.name, upload.file_id, text, fields)

    async def _finish(
        self, record: BatchRecord, before: int, *, stopped_earlier: bool = False
    ) -> None:
        """Wait for a batch and record its results. Raise if it shows that the run should stop.

        `before` is how many files have their row already.
        """
        total = len(self._files)

        def show(count: int) -> None:
            if record.question == self._question.key:
                self._display.update("finished", min(before + count, total), total)

        batch = await self._batches.follow(record, show)
        status = batch["status"]
        again = stopped_earlier or status != "completed"
        recorded = await self._batches.collect(record, batch, again=again)
        self._has_new_results |= recorded > 0 and record.question == self._question.key
        errors = (batch.get("errors") or {}).get("data") or []
        codes = {error["code"] for error in errors}
        if "too_many_tasks" in codes:
            self._max_lines = max(1, len(record.tokens) // 2)  # the operator's limit is lower
        elif QuotaError.code in codes and recorded:
            self._result_bytes *= 4
        elif again and not stopped_earlier and not (status == "expired" and recorded):
            why = f"failed: {errors[0]['message']}" if errors else f"is {status}."
            raise BackendError(f"The batch {record.id} {why} Run the command again to go on.")


async def _hash(path: Path) -> str:
    """Return a file's SHA-256. It is read in steps, so that Ctrl-C need not wait for its end."""
    digest = hashlib.sha256()
    with await asyncio.to_thread(path.open, "rb") as file:
        while block := await asyncio.to_thread(file.read, 4 * MIB):
            await asyncio.to_thread(digest.update, block)
    return digest.hexdigest()
