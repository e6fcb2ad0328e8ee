"""Write one HTTP response: a body, an event stream, or an error in whichever has begun."""

import asyncio
import json
import math
import time
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Scope, Send

from gateway.auth.limiter import Account
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError
from gateway.core.events import Chunk, TextEvent
from gateway.formats.base import Encoder, WireFormat
from gateway.server.connection import ClientConnection

MAX_NOTES_HEADER = 2048  # proxies commonly allow 4 KiB for all headers
TAIL_BYTES = 64 * 1024  # enough for a stream's last events, at any of which a client may stop
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would buffer the stream
}


class JsonResponse(Response):
    """Encodes with msgspec. Returning one also skips FastAPI's slow walk over the content."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


class Responder:
    """Holds the response's last bytes until `finish`, so that cleaning up comes before them."""

    def __init__(self, scope: Scope, send: Send, account: Account | None = None) -> None:
        self._send = send
        self._send_chunk: Send = scope["send_chunk"]
        self._wire: WireFormat[Any] = scope["state"]["format"]
        self._connection: ClientConnection = scope["state"]["connection"]
        self._has_body = scope["method"] != "HEAD"
        self._account = account
        self._status = 200
        self._headers: dict[str, str] = {}
        self._last = b""
        self.started = False
        self._broken = False
        self._wrote_at = time.monotonic()
        self.encoder: Encoder | None = None  # of a stream, for an error after its start

    def describe(self, context: RequestContext) -> None:
        """Set the headers that say how the request is being served."""
        if self._account:
            self._headers |= self._account.headers
        metadata = context.metadata
        if metadata.backend:
            self._headers["x-gateway-backend"] = metadata.backend
            self._headers["x-gateway-media-tokens"] = str(metadata.media_tokens)
        if metadata.notes:
            self._headers["x-gateway-notes"] = _notes_header(metadata.notes)

    def set_body(self, body: bytes, content_type: str = "application/json") -> None:
        self._headers |= {"content-type": content_type, "content-length": str(len(body))}
        self._last = body

    def end_stream(self, events: bytes) -> None:
        self._headers |= _STREAM_HEADERS
        self._last = events

    async def stream(self, events: bytes) -> None:
        if not self.started:
            self._headers |= _STREAM_HEADERS
            await self._start()
        self._wrote_at = time.monotonic()
        await self._send_chunk({"type": "http.response.body", "body": events, "more_body": True})

    def is_ready(self) -> bool:
        """Return True if a stream that has begun can be written to with no wait."""
        return not self._connection.backlog_bytes()

    def put(self, chunks: list[Chunk]) -> None:
        if self.encoder:
            self._write_now(self.encoder.feed(chunks))

    def put_text(self, event: TextEvent) -> None:
        if self.encoder:
            self._write_now(self.encoder.feed_text(event))

    def _write_now(self, events: bytes) -> None:
        """Write a stream's events as one chunk of HTTP's. ASGI can only be awaited."""
        if events:
            self._wrote_at = time.monotonic()
            self._connection.write(b"%x\r\n%b\r\n" % (len(events), events))

    async def relay(self, app: ASGIApp, scope: Scope, context: RequestContext) -> None:
        """Run an ASGI app, and send what it writes as this response."""

        async def receive() -> Message:
            # The route reads its own body, and the endpoint watches for the client to leave.
            return await asyncio.get_running_loop().create_future()  # type: ignore[no-any-return]

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._status = message["status"]
                self._headers |= {k.decode(): v.decode() for k, v in message["headers"]}
            elif self._has_body and (body := message.get("body")):
                # A block behind, since the one that completes the body may not say so.
                earlier, self._last = self._last, body
                if earlier:
                    self.describe(context)
                    await self._write(earlier)

        await app(scope, receive, send)

    async def keep_alive(self, every_s: float, next_event: Callable[[], bytes | None]) -> None:
        """Send an event after each silence, until cancelled. Proxies drop a silent stream."""
        while True:
            if (wait_s := self._wrote_at + every_s - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            elif event := next_event():
                await self.stream(event)
            else:
                await asyncio.sleep(every_s)

    def fail(self, error: GatewayError) -> None:
        """Make the response an error, or end with one if it has begun."""
        if not self.started:
            self._status, self._headers = error.status, _error_headers(error)
            self.set_body(msgspec.json.encode(self._wire.error(error)))
        elif self.encoder:
            self._last = self.encoder.fail(error)
        else:
            self._broken = True  # a download, which only a closed connection can show to be cut

    @property
    def backlog_bytes(self) -> int:
        """The bytes written that the connection has not taken. With none, a write never waits."""
        return self._connection.backlog_bytes()

    @property
    def must_wait(self) -> bool:
        """Whether there is more to send than the connection is sure to take at once."""
        return len(self._last) + self.backlog_bytes > TAIL_BYTES

    async def send_all_but_tail(self) -> None:
        """Send what `finish` need not, and wait until the connection has taken nearly all of it."""
        if self._broken:
            return
        last, self._last = self._last, self._last[-TAIL_BYTES:]
        if len(last) > TAIL_BYTES:
            await self._write(memoryview(last)[:-TAIL_BYTES])
        if self.started:
            await self._write(b"")  # the server waits for its buffer before a write, and not after

    async def abort(self) -> None:
        """Close the connection, and drop what it has not taken."""
        self._connection.abort()
        await asyncio.sleep(0)  # for the server to see that, or it would log an unfinished reply

    async def finish(self) -> None:
        if not self.started:
            await self._start()
        if not self._broken:
            await self._send({"type": "http.response.body", "body": self._last})

    async def _write(self, body: bytes | memoryview) -> None:
        if not self.started:
            await self._start()
        await self._send_chunk({"type": "http.response.body", "body": body, "more_body": True})

    async def _start(self) -> None:
        self.started = True
        raw = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        await self._send({"type": "http.response.start", "status": self._status, "headers": raw})


def _error_headers(error: GatewayError) -> dict[str, str]:
    """Return the headers that tell a client what to do next. OpenAI's SDKs obey them all."""
    if error.status == 401:
        return {"www-authenticate": "Bearer"}
    if error.status not in (429, 503):
        return {}
    if (wait_s := error.retry_after_s) is None:
        return {"x-should-retry": "false"}
    return {"retry-after": str(math.ceil(wait_s)), "retry-after-ms": str(math.ceil(wait_s * 1000))}


def _notes_header(notes: list[str]) -> str:
    """Return a JSON array in ASCII, so that no note can break out of the header."""
    shown: list[str] = []
    for note in map(json.dumps, notes):
        if sum(len(each) + 2 for each in (*shown, note)) > MAX_NOTES_HEADER:
            shown.append(f'"{len(notes) - len(shown)} more in the body\'s gateway.notes."')
            break
        shown.append(note)
    return f"[{', '.join(shown)}]".replace("\x7f", "\\u007f")
