"""Read a request body. A large one goes to disk and is parsed in a worker, off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Collection

from starlette.requests import ClientDisconnect

from gateway.api.call import Call
from gateway.api.multipart import FormReader
from gateway.chat.form import Form
from gateway.errors import BodyTooLargeError, InvalidRequestError, SlowBodyError
from gateway.media.spooled import Decoded, Decoder, decode_spooled
from gateway.media.workspace import Workspace

INLINE_BYTES = 256 * 1024  # parsed in less time than a trip to a worker takes
SILENCE_S = 60
_BLOCK_BYTES = 1024 * 1024
_WAYS_OUT = {
    "max_body_bytes": "Upload the file to /v1/files, or attach it as a form's file.",
    "max_upload_bytes": "Send a shorter or smaller file.",
}


def is_form(call: Call) -> bool:
    return call.header("content-type").lower().startswith("multipart/")


def promised_bytes(call: Call) -> int:
    return int(call.header("content-length") or 0)


async def read_json(call: Call, decode: Decoder[Decoded]) -> Decoded:
    if is_form(call):
        raise InvalidRequestError("This route takes JSON. Upload files to /v1/files first.")
    max_text_bytes = call.services.settings.server.max_text_bytes
    chunks, head = _bounded(call, "max_body_bytes"), bytearray()
    async for chunk in chunks:
        head += chunk
        if len(head) > INLINE_BYTES:
            path = await call.exchange.workspace.write(_joined(bytes(head), chunks))
            request = await call.services.media.parse(decode_spooled, path, max_text_bytes, decode)
            await asyncio.to_thread(path.unlink)
            return request
    return decode(bytes(head), max_text_bytes)


async def read_form(call: Call, workspace: Workspace, texts: Collection[str] = ()) -> Form:
    """Files go to `workspace` as they arrive. Fields named in `texts` are text even if attached."""
    if not is_form(call):
        raise InvalidRequestError("This route takes a multipart form, as in curl -F file=@NAME.")
    max_text_bytes = call.services.settings.server.max_text_bytes
    reader = FormReader(call.header("content-type"), workspace, texts, max_text_bytes)
    block = bytearray()
    async for chunk in _bounded(call, "max_upload_bytes"):
        block += chunk
        if len(block) >= _BLOCK_BYTES:
            await asyncio.to_thread(reader.feed, bytes(block))
            block.clear()
    await asyncio.to_thread(reader.feed, bytes(block))
    return reader.close()


async def _bounded(call: Call, key: str) -> AsyncIterator[bytes]:
    check_size(call, promised_bytes(call), key)
    size, more = 0, True
    while more:
        try:
            async with asyncio.timeout(SILENCE_S):
                message = await call.http.receive()
        except TimeoutError:
            raise SlowBodyError(f"The body stopped arriving for {SILENCE_S} s.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message["body"], message["more_body"]
        size += len(chunk)
        check_size(call, size, key)
        yield chunk


async def _joined(head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield head
    async for chunk in rest:
        yield chunk


def check_size(call: Call, size: int, key: str) -> None:
    if size > (limit := getattr(call.services.settings.server, key)):
        raise BodyTooLargeError(
            f"The body is at least {size} bytes, and the limit is {limit} (server.{key}). "
            + _WAYS_OUT[key]
        )
