"""The Files API."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, get_args
from urllib.parse import quote

from fastapi import APIRouter, Depends, Response
from starlette.responses import FileResponse

from gateway.core.errors import InvalidRequestError, UnavailableError
from gateway.core.media import Upload
from gateway.core.request import Json, Media
from gateway.formats.form import Form
from gateway.server.body import check_size, promised_bytes, read_form
from gateway.server.context import Http, HttpContext
from gateway.server.download import from_bucket, validators
from gateway.server.endpoint import LimitedRoute, PollingRoute
from gateway.server.paging import PageQuery, page_body, page_query
from gateway.server.responder import JsonResponse
from gateway.storage.files import FileStore
from gateway.storage.store import explaining_disk

MAX_PAGE = 10_000
Purpose = Literal["user_data", "vision", "assistants", "batch", "fine-tune", "evals"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)
KIND_HEADER = "x-gateway-media-kind"
_BLOCK_BYTES = 1024 * 1024  # each is a trip to a thread
_ANCHOR, _SECONDS = "expires_after[anchor]", "expires_after[seconds]"
router = APIRouter(prefix="/v1/files", tags=["Files"], route_class=LimitedRoute)
polling = APIRouter(prefix=router.prefix, tags=router.tags, route_class=PollingRoute)


async def _files(http: Http) -> FileStore:
    return FileStore(http.services.store, http.context)


Files = Annotated[FileStore, Depends(_files)]


@router.post("", operation_id="createFile")
async def upload_file(http: Http, files: Files) -> Response:
    """Upload a file, to name it by its id in any number of requests."""
    with http.context.telemetry.stage("read"):
        form = await read_upload(http, http.context.principal.owner)
    upload, purpose = form.upload(), form.text("purpose") or PURPOSES[0]
    if unknown := form.others(("purpose", _ANCHOR, _SECONDS)):
        raise InvalidRequestError(
            f"{unknown[0]!r} is not a field here. Use file, purpose and {_SECONDS}.", unknown[0]
        )
    if purpose not in PURPOSES:
        raise InvalidRequestError(f"purpose must be one of: {', '.join(PURPOSES)}.", "purpose")
    ttl_s = _lifetime(form, http.services.store.ttl_s)
    probe = UploadProbe(http)
    created = await files.create(upload, purpose, ttl_s, await probe.find_fault(upload, purpose))
    prefetch(http, created)
    return JsonResponse(created, headers=probe.headers)


@router.get("", operation_id="listFiles")
async def list_files(
    files: Files,
    query: Annotated[PageQuery, Depends(page_query(MAX_PAGE, MAX_PAGE))],
    purpose: str = "",
) -> Response:
    """List this key's files."""
    found = await files.page(
        query.limit + 1, query.after, purpose or None, newest_first=query.newest_first
    )
    return JsonResponse(page_body(found, query.limit))


@polling.get("/{file_id}", operation_id="getFile")
async def retrieve_file(files: Files, file_id: str) -> Response:
    """Describe a file.

    This counts against none of the key's limits.
    """
    return JsonResponse(await files.describe(file_id))


@router.delete("/{file_id}", operation_id="deleteFile")
async def delete_file(files: Files, file_id: str) -> Response:
    """Delete a file. Requests that are already reading it go on."""
    await files.delete(file_id)
    return JsonResponse({"id": file_id, "object": "file", "deleted": True})


@router.get("/{file_id}/content", operation_id="getFileContent")
async def download_file(http: Http, files: Files, file_id: str) -> Response:
    """Download a file as it was uploaded."""
    store, file = http.services.store, await files.find(file_id)
    name = quote(file.record["object"]["filename"], safe="")
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{name}",
        "x-content-type-options": "nosniff",
        "cache-control": "private",
    }
    if store.is_remote:
        headers |= validators(file)
        if streamed := from_bucket(store, file, http.scope, headers):
            return streamed
    upload = await files.open(file_id)
    # Never the uploader's own type: a browser would run an HTML file on the gateway's origin.
    response = FileResponse(
        upload.file.path, headers=headers, media_type="application/octet-stream"
    )
    response.chunk_size = _BLOCK_BYTES
    return response


async def read_upload(
    http: HttpContext, owner: str, check_limit: Callable[[int], None] = lambda _: None
) -> Form:
    """Read a form whose file `owner` is to store, and refuse it as soon as it cannot fit.

    `check_limit` is told the body's size, as promised and then so far, and may refuse it too.
    """
    store, context, size = http.services.store, http.context, promised_bytes(http)
    check_size(http, size, "max_upload_bytes")
    check_limit(size)
    check = partial(store.check_upload, owner)
    allowed = await check(size, whole=size > 0)

    async def check_so_far(arrived: int) -> None:
        nonlocal allowed
        check_limit(arrived)
        if not size and arrived > allowed:  # it came with no length
            allowed = await check(arrived, whole=False)

    # Beside the store, so that keeping the file takes a link and no copy.
    with explaining_disk():
        return await read_form(http, context.workspace.sibling_on(store.work), check=check_so_far)


def _lifetime(form: Form, most_s: int) -> int:
    if form.text(_ANCHOR) not in (None, "created_at"):
        raise InvalidRequestError(f"{_ANCHOR} must be created_at.", _ANCHOR)
    text = form.text(_SECONDS) or str(most_s)
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 0 < int(text) <= most_s):
        raise InvalidRequestError(
            f"{_SECONDS} is {text[:20]!r}, and must be from 1 to {most_s} (store.ttl_s).", _SECONDS
        )
    return int(text)


def prefetch(http: HttpContext, file: Json) -> None:
    """Begin to prepare a new file for its first question, if a model could take it."""
    if file["status"] == "processed" and file["purpose"] != "batch":
        http.services.prefetcher.enqueue(http.context.principal, file["id"], file["bytes"])


class UploadProbe:
    """Probes a new file, and keeps the reply's header that says what kind of media it is."""

    def __init__(self, http: HttpContext) -> None:
        self._http = http
        self.headers: dict[str, str] = {}

    async def find_fault(self, upload: Upload, purpose: str) -> str | None:
        """Return what a file's headers show to be wrong with it. It is kept either way."""
        if purpose == "batch":  # it holds requests, which creating a batch checks
            return None
        part = Media("file", upload.file, name=upload.name, mime=upload.mime)
        try:
            (probed,) = await self._http.services.media.probe([part], self._http.context.workspace)
        except InvalidRequestError as error:
            return error.message.removeprefix("file: ")
        except (UnavailableError, OSError):
            return None  # the gateway's trouble, and no reason to lose the upload
        self.headers[KIND_HEADER] = probed.kind
        return None


routes = [*router.routes, *polling.routes]
