"""One page of an uploaded document, read and drawn by the jobs that do so for a model."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi import Path as InPath

from gateway.core.errors import InvalidRequestError
from gateway.core.media import Size, StoredFile
from gateway.core.options import write_pages
from gateway.core.request import Json, Media
from gateway.media.files import read_spans
from gateway.media.service import MediaService
from gateway.media.types import DocumentInfo, ImageSpec, Page, PageCount, Span
from gateway.planning.document import page_spec, quoted_name
from gateway.planning.pictures import PICTURE_PIXELS, ranked_pictures
from gateway.server.context import Http
from gateway.server.endpoint import LimitedRoute
from gateway.server.responder import JsonResponse
from gateway.server.routes.files import Files
from gateway.workers.workspace import Workspace

MAX_TEXT_BYTES = 256 * 2**10
MAX_PICTURES = 16
MAX_PICTURE_BYTES = 16 * 2**20  # of a reply's data URLs together
MAX_SIDE = 8192
MAX_TITLE_CHARS = 300
_NUMBER: Json = {"type": "integer", "minimum": 1}
_KINDS = {"image": "an image", "audio": "a recording", "video": "a video"}
router = APIRouter(prefix="/v1/gateway/files", tags=["Files"], route_class=LimitedRoute)


@router.get("/{file_id}/pages/{number}", operation_id="getFilePage")
async def read_page(
    http: Http,
    files: Files,
    file_id: str,
    # As text, so that a bad one gets our own 400.
    number: Annotated[str, InPath(json_schema_extra=_NUMBER, examples=[1])],
) -> Response:
    """Show one page of a document, as a model gets it.

    Pages are numbered as in the option `pages`. A text file has one. No model runs.
    """
    media, workspace = http.services.media, http.context.workspace
    upload = await files.open(file_id)
    part = Media("file_id", upload.file, name=upload.name, mime=upload.mime)
    (probed,) = await media.probe([part], workspace)
    if probed.kind in _KINDS:
        raise InvalidRequestError(
            f"The file{quoted_name(part)} is {_KINDS[probed.kind]}, and has no pages. "
            f"Download it from /v1/files/{file_id}/content.",
            "file_id",
        )
    read = _text_page if probed.kind == "text" else _document_page
    page = await read(part, number, media, workspace)
    return JsonResponse(page | {"notes": [*probed.result.notes, *page["notes"]]})


async def _text_page(part: Media, asked: str, media: MediaService, workspace: Workspace) -> Json:
    count = PageCount(1, "section")
    number, info = _page_number(asked, count, part), await media.text(part, workspace)
    text, cut = await asyncio.to_thread(_read_text, info.file, info.span)
    place = {"page": number, "pages": count.total, "unit": count.unit, "title": ""}
    return place | {"text": text, "images": [], "notes": [*info.notes, *cut]}


async def _document_page(
    part: Media, asked: str, media: MediaService, workspace: Workspace
) -> Json:
    count = await media.page_count(part, workspace)
    info = await media.page(part, _page_number(asked, count, part), workspace)
    (page,) = info.pages
    text, cut = await asyncio.to_thread(_read_text, info.file, page.span)
    specs, reduced = _image_specs(part, info, page)
    paths = await media.draw(part, specs, workspace)
    images, left_out = await asyncio.to_thread(_read_images, paths)
    place = {"page": page.number, "pages": count.total, "unit": count.unit, "title": _title(page)}
    notes = [*info.notes, *cut, *reduced, *left_out]
    return place | {"text": text, "images": images, "notes": notes}


def _page_number(asked: str, count: PageCount, part: Media) -> int:
    total, unit = count
    if asked.isascii() and asked.isdigit() and len(asked) < 10 and 0 < int(asked) <= total:
        return int(asked)
    way_out = f"Choose a number from 1 to {total}." if total > 1 else "Ask for number 1."
    raise InvalidRequestError(
        f"The file{quoted_name(part)} has {total} {unit}{'s' * (total != 1)}, so there is no "
        f"{unit} {asked[:20]!r}. {way_out}",
        "number",
    )


def _title(page: Page) -> str:
    """Return the name of the attached file that the page is in, and the page's own title."""
    title = ": ".join(filter(None, (page.attachment, page.title)))
    return title if len(title) <= MAX_TITLE_CHARS else f"{title[: MAX_TITLE_CHARS - 1]}…"


def _image_specs(part: Media, info: DocumentInfo, page: Page) -> tuple[list[ImageSpec], list[str]]:
    """Return what to draw, which is the page or else its pictures, and notes on what is lost."""
    if page.size.area:
        size = _within_limits(page.size)
        note = f"the page was shrunk to {size.width}x{size.height} pixels."
        return [page_spec(part, info, page, size)], [note] * (size != page.size)
    pictures = sorted(ranked_pictures([page]), key=lambda each: each.number)
    shown, excess = pictures[:MAX_PICTURES], pictures[MAX_PICTURES:]
    losses = {
        "left out, as too small to show anything": {each.number for each in page.embedded}
        - {each.number for each in pictures},
        f"left out, since a reply holds only {MAX_PICTURES}": {each.number for each in excess},
        "shrunk": {each.number for each in shown if _within_limits(each.size) != each.size},
    }
    notes = [f"{_name_pictures(numbers)} {what}." for what, numbers in losses.items() if numbers]
    return [ImageSpec(info.file, _within_limits(p.size), span=p.span) for p in shown], notes


def _name_pictures(numbers: set[int]) -> str:
    listed = write_pages(sorted(numbers))[:200]
    return f"pictures {listed} were" if len(numbers) > 1 else f"picture {listed} was"


def _within_limits(size: Size) -> Size:
    scale = min(1, math.sqrt(PICTURE_PIXELS / size.area), MAX_SIDE / max(size))
    return Size(*(max(1, int(side * scale)) for side in size))


def _read_text(file: StoredFile, span: Span) -> tuple[str, list[str]]:
    """Return a span's text up to the limit, and a note if there is more."""
    offset, length = span
    (data,) = read_spans(file.path, [(offset, min(length, MAX_TEXT_BYTES))])
    note = f"only the first {MAX_TEXT_BYTES} of its {length} bytes of text are shown here."
    # The cut may fall inside a character.
    return data.decode(errors="ignore"), [note] * (length > MAX_TEXT_BYTES)


def _read_images(paths: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Return the data URLs that fit in a reply, and a note if some do not."""
    urls, left = [], MAX_PICTURE_BYTES
    for path in paths:
        if (size := path.stat().st_size) <= left:
            urls.append(path.read_text())
            left -= size
    note = (
        f"{len(paths) - len(urls)} of its pictures did not fit the {MAX_PICTURE_BYTES} bytes "
        "that a reply holds."
    )
    return urls, [note] * (len(urls) < len(paths))
