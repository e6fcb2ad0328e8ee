"""The Files API."""

from urllib.parse import quote

from starlette.responses import FileResponse

from gateway.api.body import check_size, promised_bytes, read_form
from gateway.api.call import Call
from gateway.api.formats.wire import page_body
from gateway.chat.form import Form, Upload
from gateway.chat.request import MediaPart
from gateway.errors import InvalidRequestError, UnavailableError
from gateway.store.store import explaining_disk

MAX_PAGE = 10_000
_BLOCK_BYTES = 1024 * 1024  # each is a trip to a thread
PURPOSES = ("user_data", "vision", "assistants", "batch", "fine-tune", "evals")
_ANCHOR, _SECONDS = "expires_after[anchor]", "expires_after[seconds]"


async def read_upload(call: Call) -> Form:
    check_size(call, promised_bytes(call), "max_upload_bytes")
    await call.services.store.expect(call.owner, promised_bytes(call))
    # Beside the store, so that keeping the file takes a link and no copy.
    with explaining_disk():
        return await read_form(call, call.workspace_by_store)


async def create(call: Call, form: Form) -> None:
    upload, purpose = form.upload(), form.text("purpose") or PURPOSES[0]
    if unknown := form.others(("purpose", _ANCHOR, _SECONDS)):
        raise InvalidRequestError(
            f"{unknown[0]!r} is not a field here. Use file, purpose and {_SECONDS}.", unknown[0]
        )
    if purpose not in PURPOSES:
        raise InvalidRequestError(f"purpose must be one of: {', '.join(PURPOSES)}.", "purpose")
    ttl_s = _lifetime(form, call.services.store.ttl_s)
    fault = await _fault(call, upload)
    created = await call.files.create(upload, purpose, ttl_s, fault)
    if not fault:
        call.services.head_start.give(call.owner, created["id"])
    call.out.json(created)


def _lifetime(form: Form, most_s: int) -> int:
    if form.text(_ANCHOR) not in (None, "created_at"):
        raise InvalidRequestError(f"{_ANCHOR} must be created_at.", _ANCHOR)
    text = form.text(_SECONDS) or str(most_s)
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 0 < int(text) <= most_s):
        raise InvalidRequestError(
            f"{_SECONDS} is {text[:20]!r}, and must be from 1 to {most_s} (store.ttl_s).", _SECONDS
        )
    return int(text)


async def _fault(call: Call, upload: Upload) -> str | None:
    """What its headers show to be wrong with it. It is kept either way."""
    part = MediaPart(0, 0, None, upload.file, old=False, name=upload.name, label="file")
    part.mime = upload.mime
    try:
        await call.services.media.probe([part], call.exchange.workspace)
    except InvalidRequestError as error:
        return error.message.removeprefix("file: ")
    except (UnavailableError, OSError):
        pass  # the gateway's trouble, and no reason to lose the upload
    return None


async def listing(call: Call, _: None) -> None:
    limit, after, newest_first = call.paging(MAX_PAGE, MAX_PAGE)
    purpose = call.http.query_params.get("purpose") or None
    files = await call.files.page(limit + 1, after, purpose, newest_first=newest_first)
    call.out.json(page_body(files, limit))


async def retrieve(call: Call, _: None) -> None:
    call.out.json(await call.files.describe(call.http.path_params["file_id"]))


async def content(call: Call, _: None) -> None:
    upload = await call.files.open(call.http.path_params["file_id"])
    # Never the uploader's own type: a browser would run an HTML file on the gateway's origin.
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(upload.name, safe='')}",
        "x-content-type-options": "nosniff",
        "cache-control": "private",
    }
    response = FileResponse(
        upload.file.path, headers=headers, media_type="application/octet-stream"
    )
    response.chunk_size = _BLOCK_BYTES
    call.out.describe(call.exchange)
    await call.out.hand_over(response, call.http.scope)


async def delete(call: Call, _: None) -> None:
    file_id = call.http.path_params["file_id"]
    await call.files.delete(file_id)
    call.out.json({"id": file_id, "object": "file", "deleted": True})
