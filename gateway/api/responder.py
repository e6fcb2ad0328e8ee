"""Write one HTTP response: JSON, an event stream, or an error in whichever has begun."""

import asyncio
import json
import time
from collections.abc import Callable

import msgspec
from starlette.types import Send

from gateway.api.chat_format import DONE, sse
from gateway.chat.request import Json
from gateway.errors import GatewayError
from gateway.pipeline import Report

MAX_NOTES_HEADER = 2048  # proxies commonly allow 4 KiB for all headers


def error_body(status: int, code: str, message: str, param: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    kind = "rate_limit_error" if status == 429 else kind
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Responder:
    """The response's last bytes wait for `finish`, so that cleaning up comes before them."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._streaming = False
        self._status = 200
        self._headers: dict[str, str] = {}
        self._last = DONE
        self._wrote_at = time.monotonic()

    def describe(self, report: Report) -> None:
        if not report.backend:
            return
        self._headers["x-gateway-backend"] = report.backend
        self._headers["x-gateway-media-tokens"] = str(report.media_tokens)
        if report.notes:
            self._headers["x-gateway-notes"] = _notes_header(report.notes)

    def json(self, body: Json) -> None:
        self._last = msgspec.json.encode(body)

    async def stream(self, events: bytes) -> None:
        if not self._streaming:
            self._streaming = True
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

    @property
    def streaming(self) -> bool:
        return self._streaming

    def fail(self, error: GatewayError) -> None:
        body = error_body(error.status, error.code, error.message, error.param)
        if self._streaming:
            self._last = sse(body) + DONE
            return
        self._status = error.status
        if error.status in (429, 503):
            self._headers["retry-after"] = str(error.retry_after_s)
        self.json(body)

    async def finish(self) -> None:
        if not self._streaming:
            length = str(len(self._last))
            await self._start({"content-type": "application/json", "content-length": length})
        await self._send({"type": "http.response.body", "body": self._last})

    async def _start(self, headers: dict[str, str]) -> None:
        raw = [(name.encode(), value.encode()) for name, value in (self._headers | headers).items()]
        await self._send({"type": "http.response.start", "status": self._status, "headers": raw})


def _notes_header(notes: list[str]) -> str:
    """A JSON array in ASCII, so that no note can break out of the header."""
    shown: list[str] = []
    for note in notes:
        if len(json.dumps([*shown, note])) > MAX_NOTES_HEADER:
            shown.append(f"{len(notes) - len(shown)} more in the body's gateway.notes.")
            break
        shown.append(note)
    return json.dumps(shown).replace("\x7f", "\\u007f")
