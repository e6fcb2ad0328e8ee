"""Send a stored file from a bucket as it arrives, and fetch only the range that was asked for."""

import re
from collections.abc import AsyncIterator
from email.utils import formatdate

from starlette.datastructures import Headers
from starlette.responses import Response, StreamingResponse
from starlette.types import Scope

from gateway.core.errors import UnknownFileError
from gateway.storage.entries import FoundEntry
from gateway.storage.store import Store

_ONE_RANGE = re.compile(r"bytes=(\d{0,20})-(\d{0,20})", re.ASCII | re.IGNORECASE)


def validators(file: FoundEntry) -> dict[str, str]:
    """Return the headers that an If-Range may name, which are the same on every replica."""
    modified = formatdate(file.record["object"]["created_at"], usegmt=True)
    return {"etag": f'"{file.record["sha256"]}"', "last-modified": modified}


def from_bucket(
    store: Store, file: FoundEntry, scope: Scope, headers: dict[str, str]
) -> Response | None:
    """Return a whole file or one range of it, or None for any other Range, which needs a copy."""
    asked, size = Headers(scope=scope), file.record["object"]["bytes"]
    headers, status, span = headers | {"accept-ranges": "bytes"}, 200, range(size)
    if "range" in asked and asked.get("if-range") in (None, *validators(file).values()):
        if (found := _one_range(asked["range"], size)) is None:
            return None
        if not found:
            return Response(status_code=416, headers={"content-range": f"bytes */{size}"})
        status, span = 206, found
        headers["content-range"] = f"bytes {span[0]}-{span[-1]}/{size}"
    headers["content-length"] = str(len(span))
    body = _blocks(store, file, range(0) if scope["method"] == "HEAD" else span)
    return StreamingResponse(body, status, headers, "application/octet-stream")


def _one_range(header: str, size: int) -> range | None:
    """Return the bytes that a Range names, which may be none, or None if it is not one range."""
    if not (found := _ONE_RANGE.fullmatch(header)) or not any(found.groups()):
        return None
    first, last = found.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


async def _blocks(store: Store, file: FoundEntry, span: range) -> AsyncIterator[bytes]:
    if left := len(span):
        async for block in store.stream(file.key, file.record["sha256"], span.start, span.stop):
            left -= len(block)
            yield block
    if left:
        raise UnknownFileError(f"{file.key.id} was deleted while it was being downloaded.")
