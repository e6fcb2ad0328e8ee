"""Run one batch at a time on the gateway: create it, follow it, and record its results."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import msgspec

from gateway.cli.batch.api import ApiError, GatewayApi
from gateway.cli.batch.journal import BatchRecord, Journal, UploadRecord
from gateway.cli.batch.lines import ENDPOINT, FileResult, Row, read_result
from gateway.cli.batch.uploader import Uploader
from gateway.core.request import Json
from gateway.media.files import hash_file

MAX_LINES, MAX_BYTES = 50_000, 200_000_000  # OpenAI's limits
FIRST_POLL_S, MAX_POLL_S = 0.1, 5
ENDED = ("completed", "failed", "expired", "cancelled")


class BatchClient:
    def __init__(self, api: GatewayApi, journal: Journal, uploader: Uploader) -> None:
        self._api = api
        self._journal = journal
        self._uploader = uploader

    async def create(self, question: str, lines: Iterable[tuple[str, bytes]]) -> BatchRecord:
        """Start a batch of as many lines as its file holds. Each comes with its upload's token."""
        tokens = []
        with TemporaryDirectory(prefix="omni-gateway-") as folder:
            with (path := Path(folder, "input")).open("wb") as file:
                for token, line in lines:
                    if file.tell() + len(line) > MAX_BYTES:
                        break
                    file.write(line)
                    tokens.append(token)
            upload = await self._uploader.upload("", hash_file(path).digest, path, lambda _: None)
        assert upload.file_id
        self._journal.save_batch(record := BatchRecord(question, upload.file_id, tokens))
        body = {"input_file_id": upload.file_id, "endpoint": ENDPOINT, "completion_window": "24h"}
        try:
            batch = await self._api.call("POST", "/batches", body, find=partial(self.find, record))
        except ApiError as error:
            if error.status < 500:
                self._journal.remove_batch()
                self._uploader.release(upload)
            raise
        record.id = batch["id"]
        self._journal.save_batch(record)
        return record

    async def find(self, record: BatchRecord) -> Json | None:
        """Return the batch, if the gateway has it. Its input file finds one whose id was lost."""
        if record.id:
            return await self._api.call_if_there("GET", f"/batches/{record.id}")
        async for batch in self._api.listed("/batches", 100):
            if batch["input_file_id"] == record.input_file_id:
                record.id = batch["id"]
                return batch
        return None

    async def cancel(self, record: BatchRecord) -> None:
        with suppress(ApiError):  # it has ended meanwhile
            await self._api.call("POST", f"/batches/{record.id}/cancel")

    async def follow(self, record: BatchRecord, on_count: Callable[[int], None]) -> Json:
        """Return the batch once it has ended. `on_count` is told how many lines have."""
        started = time.monotonic()
        while True:
            batch = await self._api.call("GET", f"/batches/{record.id}")
            if batch["status"] in ENDED:
                return batch
            counts = batch.get("request_counts") or {}
            on_count(counts.get("completed", 0) + counts.get("failed", 0))
            await asyncio.sleep(min(FIRST_POLL_S + (time.monotonic() - started) / 10, MAX_POLL_S))

    async def collect(self, record: BatchRecord, batch: Json, *, again: bool) -> int:
        """Record an ended batch's results, release its files, and return how many were recorded.

        With `again`, a line that may yet succeed gets no result, and so is left for the next batch.
        """
        records = self._uploader.records
        left = {token: records[token] for token in record.tokens if token in records}
        file_ids = [batch[key] for key in ("output_file_id", "error_file_id") if batch.get(key)]
        recorded = 0

        def save(upload: UploadRecord, result: FileResult) -> None:
            nonlocal recorded
            if result.final or not again:
                self._journal.save_result(record.question, upload.digest, result)
                self._uploader.release(upload)
                recorded += 1

        for file_id in file_ids:
            with TemporaryFile() as file:
                try:
                    await self._api.call("GET", f"/files/{file_id}/content", sink=file)
                except ApiError as error:
                    if error.status != 404:
                        raise
                with self._journal.transaction():
                    for line in map(msgspec.json.decode, file):
                        if upload := left.pop(line["custom_id"], None):
                            save(upload, read_result(line, upload.name))
        with self._journal.transaction():
            for upload in left.values():
                row = Row(upload.name, error=f"The gateway has no result for it in {record.id}.")
                save(upload, FileResult(row, final=False))
            for file_id in file_ids:
                self._journal.save_unwanted(file_id)
            for upload in [each for each in records.values() if not each.name]:
                self._uploader.release(upload)
            self._journal.remove_batch()
        return recorded
