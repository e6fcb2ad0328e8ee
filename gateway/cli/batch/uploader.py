"""Keep a run's files on the gateway: upload each once, and delete it when it has served."""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from io import BytesIO
from itertools import count
from pathlib import Path

from aiohttp import FormData

from gateway.cli.batch.api import ApiError, GatewayApi
from gateway.cli.batch.journal import Journal, UploadRecord
from gateway.cli.client import attach, mime_of
from gateway.config.fields import MIB
from gateway.core.request import Json
from gateway.media.files import read_spans
from gateway.media.runner import in_parallel
from gateway.storage.upload_parts import MAX_UPLOAD_BYTES

PARALLEL = 4
PART_BYTES = 32 * MIB  # a larger file goes in parts
_NAME = re.compile(r"batch-([0-9a-f]{24})-")
_RECENT_FILES = 1000
OnBytes = Callable[[int], None]


class Uploader:
    def __init__(self, api: GatewayApi, journal: Journal) -> None:
        self._api = api
        self._journal = journal
        self.records = {upload.token: upload for upload in journal.uploads()}
        self._tokens = {(each.name, each.digest): token for token, each in self.records.items()}
        # One large file at a time, or several could fill the quota with none complete.
        self._in_parts = asyncio.Lock()

    @property
    def ready(self) -> list[UploadRecord]:
        """The folder's files that the gateway has, the oldest first."""
        return [upload for upload in self.records.values() if upload.name and upload.file_id]

    async def reconcile(self) -> None:
        """Learn which of an earlier run's uploads the gateway has, whatever the journal says."""
        if not self.records:
            return
        found = {_token_of(file): file["id"] async for file in self._api.listed("/files", 10_000)}
        for upload in self.records.values():
            if upload.file_id != found.get(upload.token):
                upload.file_id = found.get(upload.token)
                self._journal.save_upload(upload)

    async def upload(self, name: str, digest: str, path: Path, on_bytes: OnBytes) -> UploadRecord:
        """Return the file's record once the gateway has it. An empty `name` is a batch's input."""
        token = self._tokens.setdefault((name, digest), secrets.token_hex(12))
        upload = self.records.setdefault(token, UploadRecord(token, name, digest))
        if upload.file_id:
            return upload
        self._journal.save_upload(upload)
        size = (await asyncio.to_thread(path.stat)).st_size
        try:
            if PART_BYTES < size <= MAX_UPLOAD_BYTES:
                async with self._in_parts:
                    file = await self._send_in_parts(upload, path, size, on_bytes)
            else:
                form, find = partial(_file_form, upload, path), partial(self._find, token)
                file = await self._api.call("POST", "/files", form, find=find)
        except (ApiError, OSError):
            await self.discard(upload)
            raise
        upload.file_id, upload.upload_id, upload.part_ids = file["id"], None, {}
        self._journal.save_upload(upload)
        return upload

    async def discard(self, upload: UploadRecord) -> None:
        """Release an upload, and cancel it if it is part of the way there."""
        if upload.upload_id and not upload.file_id:
            with suppress(ApiError):  # it has expired, or will within an hour
                await self._api.call("POST", f"/uploads/{upload.upload_id}/cancel")
        self.release(upload)

    def release(self, upload: UploadRecord) -> None:
        """Forget an upload, and leave its file for `clean_up`."""
        if upload.file_id:
            self._journal.save_unwanted(upload.file_id)
        self._journal.remove_upload(upload)
        del self.records[upload.token], self._tokens[upload.name, upload.digest]

    async def clean_up(self, on_count: Callable[[int, int], None] = lambda *_: None) -> None:
        """Delete the files that are no longer wanted, which count against the key's quota."""
        unwanted, done = self._journal.unwanted(), count(1)

        async def delete(file_id: str) -> None:
            await self._api.call_if_there("DELETE", f"/files/{file_id}")
            self._journal.remove_unwanted(file_id)
            on_count(next(done), len(unwanted))

        await in_parallel(delete, unwanted, PARALLEL)

    async def _find(self, token: str) -> Json | None:
        page = await self._api.call("GET", f"/files?limit={_RECENT_FILES}")
        return next((file for file in page["data"] if _token_of(file) == token), None)

    async def _send_in_parts(
        self, upload: UploadRecord, path: Path, size: int, on_bytes: OnBytes
    ) -> Json:
        if upload.upload_id:
            try:
                return await self._finish_parts(upload, path, size, on_bytes)
            except ApiError as error:
                if error.status not in (400, 404):  # or it has been cancelled, or has expired
                    raise
        fields = _fields(upload) | {"bytes": size, "mime_type": mime_of(upload.name)}
        created = await self._api.call("POST", "/uploads", fields)
        upload.upload_id, upload.part_ids = created["id"], {}
        self._journal.save_upload(upload)
        return await self._finish_parts(upload, path, size, on_bytes)

    async def _finish_parts(
        self, upload: UploadRecord, path: Path, size: int, on_bytes: OnBytes
    ) -> Json:
        """Send the parts that are missing, and return the file that they make."""
        route, offsets = f"/uploads/{upload.upload_id}", range(0, size, PART_BYTES)

        async def send(offset: int) -> None:
            (data,) = await asyncio.to_thread(list, read_spans(path, [(offset, PART_BYTES)]))
            part = await self._api.call("POST", f"{route}/parts", partial(_part_form, data))
            upload.part_ids[offset] = part["id"]
            self._journal.save_upload(upload)
            on_bytes(min(size, len(upload.part_ids) * PART_BYTES))

        await in_parallel(send, [at for at in offsets if at not in upload.part_ids], PARALLEL)
        # The gateway gives the same file if this is repeated.
        part_ids = [upload.part_ids[offset] for offset in offsets]
        done = await self._api.call("POST", f"{route}/complete", {"part_ids": part_ids})
        file: Json = done["file"]
        return file


def _fields(upload: UploadRecord) -> Json:
    """Return the file's name and purpose on the gateway. Its line gives the model the true name."""
    tail = re.sub(r"[^\w.-]", "_", upload.name[-100:], flags=re.ASCII) or "input.jsonl"
    purpose = "user_data" if upload.name else "batch"
    return {"filename": f"batch-{upload.token}-{tail}", "purpose": purpose}


def _token_of(file: Json) -> str | None:
    match = _NAME.match(file["filename"])
    return match[1] if match else None


def _file_form(upload: UploadRecord, path: Path, files: ExitStack) -> FormData:
    fields = _fields(upload)
    form = FormData({"purpose": fields["purpose"]})
    attach(form, files.enter_context(path.open("rb")), fields["filename"])
    return form


def _part_form(data: bytes, files: ExitStack) -> FormData:
    form = FormData()
    form.add_field("data", files.enter_context(BytesIO(data)), filename="part")
    return form
