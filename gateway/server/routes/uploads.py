"""The Uploads API: a file that arrives in parts."""

import base64
import re
from functools import partial
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Depends, Response
from pydantic import Field, ValidationError, field_validator
from starlette.requests import ClientDisconnect

from gateway.config.settings import Settings
from gateway.core.errors import BodyTooLargeError, InvalidRequestError, QuotaError
from gateway.core.media import Upload
from gateway.core.validation import StrictModel, path_of, problems
from gateway.server.context import Http, HttpContext
from gateway.server.endpoint import LimitedRoute
from gateway.server.multipart import MAX_FILENAME, media_type
from gateway.server.responder import JsonResponse
from gateway.server.routes.files import Purpose, UploadProbe, prefetch, read_upload
from gateway.storage.upload_parts import MAX_PART_BYTES, MAX_UPLOAD_BYTES, MAX_UPLOAD_PARTS
from gateway.storage.uploads import UploadStore

Body = TypeVar("Body", bound=StrictModel)
_MAX_JSON_BYTES = 1024 * 1024  # twice what the ids of the most parts take
_FORM_BYTES = 64 * 1024  # around a part
router = APIRouter(prefix="/v1/uploads", tags=["Uploads"], route_class=LimitedRoute)


class FileExpiry(StrictModel):
    """When the file expires, counted from the upload's completion."""

    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(gt=0)]


class UploadRequest(StrictModel):
    bytes: Annotated[int, Field(ge=0, le=MAX_UPLOAD_BYTES)]
    """The size of the whole file."""

    filename: Annotated[str, Field(min_length=1, max_length=MAX_FILENAME)]
    mime_type: str
    purpose: Purpose
    expires_after: FileExpiry | None = None


class CompleteUploadRequest(StrictModel):
    part_ids: Annotated[list[str], Field(max_length=MAX_UPLOAD_PARTS, fail_fast=True)]
    """The parts that make the file, in its order. Any others are removed."""

    md5: str | None = None
    """The MD5 of the whole file, in hex or base64."""

    @field_validator("md5")
    @classmethod
    def _in_hex(cls, given: str | None) -> str | None:
        if given is None:
            return None
        text = given.strip()
        if re.fullmatch(r"[A-Za-z0-9+/]{22}==", text):
            return base64.b64decode(text).hex()
        if not re.fullmatch(r"[0-9a-fA-F]{32}", text):
            raise ValueError(f"should be 32 hex digits, as md5sum prints, not {text[:40]!r}")
        return text.lower()


async def _uploads(http: Http) -> UploadStore:
    return UploadStore(http.services.store, http.context)


Uploads = Annotated[UploadStore, Depends(_uploads)]


@router.post("", operation_id="createUpload")
async def create_upload(http: Http, uploads: Uploads) -> Response:
    """Begin a file that will arrive in parts, within an hour."""
    asked, most_s = await _read_body(http, UploadRequest), http.services.store.ttl_s
    _check_size(http.services.settings, asked.bytes)
    ttl_s = asked.expires_after.seconds if asked.expires_after else most_s
    if ttl_s > most_s:
        raise InvalidRequestError(
            f"expires_after.seconds is {ttl_s}, and must be from 1 to {most_s} (store.ttl_s).",
            "expires_after.seconds",
        )
    mime = media_type(asked.mime_type.encode())
    return JsonResponse(
        await uploads.create(asked.bytes, asked.filename, mime, asked.purpose, ttl_s)
    )


@router.post("/{upload_id}/parts", operation_id="addUploadPart")
async def add_part(http: Http, uploads: Uploads, upload_id: str) -> Response:
    """Add a part of up to 64 MiB.

    Parts may come in any order, in parallel, and to any replica.
    """
    upload = await uploads.pending(upload_id)
    with http.context.telemetry.stage("read"):
        form = await read_upload(http, upload.key.owner, partial(_check_part, around=_FORM_BYTES))
    name, part = form.entries[0] if len(form.entries) == 1 else ("", "")
    if name != "data" or not isinstance(part, Upload):
        raise InvalidRequestError(
            "Send the part as a file named data, and no other field. With curl, that is "
            "-F data=@NAME.",
            "data",
        )
    if not part.size:
        raise InvalidRequestError("The part is empty. Leave it out.", "data")
    _check_part(part.size)
    return JsonResponse(await uploads.add_part(upload, part.file.path, part.size))


@router.post("/{upload_id}/complete", operation_id="completeUpload")
async def complete_upload(http: Http, uploads: Uploads, upload_id: str) -> Response:
    """Join the parts into a file.

    A refusal loses no part, and the same request again gets the same file.
    """
    asked, probe = await _read_body(http, CompleteUploadRequest), UploadProbe(http)
    done = await uploads.complete(upload_id, asked.part_ids, asked.md5, probe.find_fault)
    prefetch(http, done["file"])
    return JsonResponse(done, headers=probe.headers)


@router.post("/{upload_id}/cancel", operation_id="cancelUpload")
async def cancel_upload(uploads: Uploads, upload_id: str) -> Response:
    """Cancel an upload, and remove its parts."""
    return JsonResponse(await uploads.cancel(upload_id))


async def _read_body(http: HttpContext, model: type[Body]) -> Body:
    """Read and check a small JSON body.

    The request then goes on if its client leaves. A proxy may time out a long completion, and
    the client's retry should find it done.
    """
    body, more = bytearray(), True
    while more:
        message = await http.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message["body"]
        more = message["more_body"]
        if len(body) > _MAX_JSON_BYTES:
            raise BodyTooLargeError(
                f"The body is over {_MAX_JSON_BYTES} bytes. Send the file's content to "
                "/v1/uploads/ID/parts."
            )
    try:
        return model.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        at, why = problems(error, model)[0]
        param = path_of(at)[:100]
        raise InvalidRequestError(f"{param or 'The body'}: {why}.", param or None) from None


def _check_size(settings: Settings, size: int) -> None:
    """Refuse a file that the operator's limits could never allow."""
    for error, key, limit in (
        (BodyTooLargeError, "server.max_upload_bytes", settings.server.max_upload_bytes),
        (QuotaError, "store.max_key_bytes", settings.store.max_key_bytes),
        (QuotaError, "store.max_bytes", settings.store.max_bytes),
    ):
        if size > limit:
            raise error(
                f"bytes is {size}, and the limit is {limit} ({key}). Send a smaller file.", "bytes"
            )


def _check_part(size: int, around: int = 0) -> None:
    if size - around > MAX_PART_BYTES:
        raise BodyTooLargeError(
            f"The part is at least {size - around} bytes, and the limit is {MAX_PART_BYTES}. "
            "Send smaller parts.",
            "data",
        )
