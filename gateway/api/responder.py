"""Write one HTTP response: a body, an event stream, or an error in whichever has begun."""

import asyncio
import json
import math
import time
from collections.abc import Callable

import msgspec
from starlette.responses import Response
from starlette.types import Message, Scope, Send

from gateway.api.formats.wire import DONE, body_of, error_event
from gateway.chat.request import Json
from gateway.errors import GatewayError
from gateway.exchange import Exchange

MAX_NOTES_HEADER = 2048  # proxies commonly allow 4 KiB for all headers


class Responder:
    """The response's last bytes wait for `finish`, so that cleaning up comes before them."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.streaming = False
        self._status = 200
        self._headers: dict[str, str] = {}
        self._type = "application/json"
        self._last = DONE
        self._handed_over = False
        self._held: Message | None = None
        self.as_event: Callable[[GatewayError], bytes] = error_event
        self._wrote_at = time.monotonic()

    def describe(self, exchange: Exchange) -> None:
        report = exchange.report
        if exchange.account:
            self._headers |= exchange.account.headers
        if report.backend:
            self._headers["x-gateway-backend"] = report.backend
            self._headers["x-gateway-media-tokens"] = str(report.media_tokens)
        if report.notes:
            self._headers["x-gateway-notes"] = _notes_header(report.notes)

    def json(self, body: Json) -> None:
        self._last = msgspec.json.encode(body)

    def text(self, body: str, kind: str) -> None:
        self._last, self._type = body.encode(), f"{kind}; charset=utf-8"

    def end_with(self, events: bytes) -> None:
        """For a stream that has its own ending."""
        self._last = events

    async def hand_over(self, response: Response, scope: Scope) -> None:
        """It writes itself. The endpoint is already watching for the client to leave."""

        async def never() -> Message:
            return await asyncio.get_running_loop().create_future()  # type: ignore[no-any-return]

        async def send(message: Message) -> None:
            self._handed_over = True
            if message["type"] == "http.response.body" and not message.get("more_body"):
                self._held = message
            else:
                await self._send(message)

        response.headers.update(self._headers)
        await response(scope, never, send)

    async def stream(self, events: bytes) -> None:
        if not self.streaming:
            self.streaming = True
            # The last of these stops nginx from buffering the stream.
            await self._start(
                {
                    "content-type": "text/event-stream; charset=utf-8",
                    "cache-control": "no-cache",
                    "x-accel-buffering": "no",
                }
            )
        if events:
            self._wrote_at = time.monotonic()
            await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def keep_alive(self, every_s: float, sign: Callable[[], bytes | None]) -> None:
        """Runs until cancelled. Proxies and clients give up on a stream that is silent for long."""
        while True:
            if (wait_s := self._wrote_at + every_s - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            elif events := sign():
                await self.stream(events)
            else:
                await asyncio.sleep(every_s)

    def fail(self, error: GatewayError) -> None:
        if self.streaming:
            self._last = self.as_event(error)
            return
        self._status = error.status
        if error.status == 401:
            self._headers["www-authenticate"] = "Bearer"
        elif error.status in (429, 503):
            self._headers |= _retry_headers(error.retry_after_s)
        self.json(body_of(error))

    async def finish(self) -> None:
        if self._handed_over:
            if self._held:
                await self._send(self._held)
            return
        if not self.streaming:
            length = str(len(self._last))
            await self._start({"content-type": self._type, "content-length": length})
        await self._send({"type": "http.response.body", "body": self._last})

    async def _start(self, headers: dict[str, str]) -> None:
        raw = [(name.encode(), value.encode()) for name, value in (self._headers | headers).items()]
        await self._send({"type": "http.response.start", "status": self._status, "headers": raw})


def _retry_headers(wait_s: float | None) -> dict[str, str]:
    """OpenAI's SDKs obey all three."""
    if wait_s is None:
        return {"x-should-retry": "false"}
    return {"retry-after": str(math.ceil(wait_s)), "retry-after-ms": str(math.ceil(wait_s * 1000))}


def _notes_header(notes: list[str]) -> str:
    """A JSON array in ASCII, so that no note can break out of the header."""
    shown: list[str] = []
    for note in map(json.dumps, notes):
        if sum(len(each) + 2 for each in (*shown, note)) > MAX_NOTES_HEADER:
            shown.append(f'"{len(notes) - len(shown)} more in the body\'s gateway.notes."')
            break
        shown.append(note)
    return f"[{', '.join(shown)}]".replace("\x7f", "\\u007f")
