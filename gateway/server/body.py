"""Read a request body. A large one goes to disk and is parsed in a worker, off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from pathlib import Path

from starlette.requests import ClientDisconnect

from gateway.core.errors import BodyTooLargeError, InvalidRequestError
from gateway.formats.base import INLINE_BYTES, Decoded, WireFormat
from gateway.formats.form import Form
from gateway.formats.in_worker import decode_in_worker
from gateway.formats.spooler import Spooler
from gateway.runtime.inference import Body, decode_body
from gateway.server.context import HttpContext
from gateway.server.multipart import FormReader
from gateway.workers.workspace import Workspace

_BLOCK_BYTES = 1024 * 1024
_WAYS_OUT = {
    "max_body_bytes": "Upload the file to /v1/files, or attach it as a form's file.",
    "max_upload_bytes": "Send a shorter or smaller file.",
}


def _is_form(http: HttpContext) -> bool:
    return http.header("content-type").lower().startswith("multipart/")


def promised_bytes(http: HttpContext) -> int:
    return int(http.header("content-length") or 0)


async def read_request(
    http: HttpContext, wire: WireFormat[Decoded], *, must_fit: bool = True
) -> Decoded:
    """Read the body, as JSON or as a form, and decode it in this format.

    With `must_fit`, a prompt that can fit no backend may be refused undecoded.
    """
    media, workspace = http.services.media, http.context.workspace
    if wire.form_texts is None or not _is_form(http):
        head, rest = await _read_head(http)
        if rest is None:
            return await decode_body(wire, head, http.services, workspace)
        spooler = await _spool(_joined(head, rest), workspace)
        decoded = await decode_body(
            wire, spooler.path, http.services, workspace, must_fit=must_fit, files=spooler.files
        )
        await discard(spooler.path)
        return decoded
    limit = http.services.settings.server.max_text_bytes
    form = await read_form(http, workspace, wire.form_texts)
    size = sum(len(value) for _, value in form.entries if isinstance(value, str))
    if size > INLINE_BYTES:
        return await decode_in_worker(media, workspace, size, wire.decode_form, form, limit)
    return wire.decode_form(form, limit)


async def read_json(http: HttpContext) -> Body:
    """Read a JSON body, without decoding it."""
    head, rest = await _read_head(http)
    return head if rest is None else await http.context.workspace.write(_joined(head, rest))


async def _read_head(http: HttpContext) -> tuple[bytes, AsyncIterator[bytes] | None]:
    """Return all of a small JSON body, or the start of a large one and the rest to come."""
    if _is_form(http):
        raise InvalidRequestError("This route takes JSON. Upload files to /v1/files first.")
    chunks, head = _bounded(http, "max_body_bytes"), bytearray()
    async for chunk in chunks:
        head += chunk
        if len(head) > INLINE_BYTES:
            return bytes(head), chunks
    return bytes(head), None


async def _spool(chunks: AsyncIterator[bytes], workspace: Workspace) -> Spooler:
    spooler, block = Spooler(workspace.new_path), bytearray()
    async for chunk in chunks:
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            block = await asyncio.to_thread(spooler.feed, block)
    await asyncio.to_thread(spooler.feed, block, last=True)
    return spooler


async def discard(body: Body) -> None:
    """Free the disk that a decoded body takes, since its request may run for long."""
    if isinstance(body, Path):
        await asyncio.to_thread(body.unlink)


async def read_form(
    http: HttpContext,
    workspace: Workspace,
    texts: Collection[str] = (),
    check: Callable[[int], Awaitable[None]] | None = None,
) -> Form:
    """Read a form, and write its files to `workspace`. Fields in `texts` are never files.

    `check` is told how many bytes have arrived, before they are written, and may refuse them.
    """
    if not _is_form(http):
        raise InvalidRequestError("This route takes a multipart form, as in curl -F file=@NAME.")
    max_text_bytes = http.services.settings.server.max_text_bytes
    reader = FormReader(http.header("content-type"), workspace, texts, max_text_bytes)
    block, arrived = bytearray(), 0
    async for chunk in _bounded(http, "max_upload_bytes"):
        if check:
            await check(arrived := arrived + len(chunk))
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            await asyncio.to_thread(reader.feed, bytes(block))
            block.clear()
    await asyncio.to_thread(reader.feed, bytes(block))
    return reader.close()


async def _bounded(http: HttpContext, key: str) -> AsyncIterator[bytes]:
    """Yield the body, within the server setting `key`."""
    check_size(http, promised_bytes(http), key)
    size, more = 0, True
    while more:
        message = await http.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message["body"], message["more_body"]
        size += len(chunk)
        check_size(http, size, key)
        yield chunk
    http.watch_for_disconnect()


async def _joined(head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield head
    async for chunk in rest:
        yield chunk


def check_size(http: HttpContext, size: int, key: str) -> None:
    if size > (limit := getattr(http.services.settings.server, key)):
        raise BodyTooLargeError(
            f"The body is at least {size} bytes, and the limit is {limit} (server.{key}). "
            + _WAYS_OUT[key]
        )
