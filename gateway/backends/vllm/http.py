"""HTTP to one vLLM server. aiohttp's errors become the gateway's here and nowhere else."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import aiohttp
import msgspec

from gateway.backends.base import Tracing
from gateway.backends.vllm.body import encode_body
from gateway.backends.vllm.refusals import error_from
from gateway.backends.vllm.sse import EventSplitter
from gateway.chat.request import Json
from gateway.config.settings import BackendSettings, Timeouts
from gateway.errors import BackendDownError, BackendError, BackendTimeoutError

MAX_REPLY_BYTES = 128 * 1024 * 1024
MAX_ERROR_BYTES = 1024 * 1024
MAX_METRICS_BYTES = 4 * 1024 * 1024
_KEEP_ALIVE_S = 4  # vLLM closes an idle connection after 5 s
_MAX_STALE = 3
_BATCH_BYTES = 32 * 1024  # a slow client holds a parsed batch, and about twice this unread
_LEAST_SECRET = 8  # a shorter key, such as EMPTY, could be a word of the message
_NONE: Tracing = {}


class Connection:
    def __init__(self, settings: BackendSettings, timeouts: Timeouts) -> None:
        self.api = settings.url
        self.root = settings.url.removesuffix("/v1")
        self._timeouts = timeouts
        key = settings.api_key
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[reuse],
            read_bufsize=_BATCH_BYTES,
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self, url: str, payload: Json | None, silence_s: float | None, tracing: Tracing = _NONE
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving before the reply's end closes the connection, and vLLM then stops the model."""
        try:
            async with await self._send(url, payload, silence_s, tracing) as response:
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            # Not the error's own text: that would show clients the backend's address.
            why = type(getattr(error, "os_error", error)).__name__
            raise BackendDownError(f"Cannot connect to the backend ({why}).") from error
        except aiohttp.SocketTimeoutError:
            raise BackendTimeoutError(f"The backend sent nothing for {silence_s:g} s.") from None
        except aiohttp.ClientError as error:
            why = type(error).__name__
            raise BackendError(f"The connection to the backend broke ({why}).") from error

    async def _send(
        self, url: str, payload: Json | None, silence_s: float | None, tracing: Tracing
    ) -> aiohttp.ClientResponse:
        timeout = aiohttp.ClientTimeout(connect=self._timeouts.connect_s, sock_read=silence_s)
        tries = 0
        while True:
            method, body, headers = "GET", None, dict(tracing)
            if payload is not None:
                method, (body, length) = "POST", encode_body(payload)
                headers |= {"Content-Type": "application/json", "Content-Length": str(length)}
            trace = {"reused": False}
            try:
                return await self._session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    timeout=timeout,
                    allow_redirects=False,
                    trace_request_ctx=trace,
                )
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError, ConnectionResetError):
                # vLLM 0.20 closes a kept connection, unannounced, just after some of its 400s.
                tries += 1
                if not trace["reused"] or tries > _MAX_STALE:
                    raise

    async def call(self, url: str, payload: Json | None, silence_s: float) -> Json:
        async with self.open(url, payload, silence_s) as response:
            await _raise_for_status(response)
            return await _read_object(response)

    async def metrics(self, silence_s: float) -> bytes | None:
        """None if the server offers none."""
        async with self.open(f"{self.root}/metrics", None, silence_s) as response:
            if response.status >= 500:
                raise BackendError(f"The backend's /metrics answers {response.status}.")
            page = await _read(response, MAX_METRICS_BYTES)
            return bytes(page) if response.status == 200 else None

    async def chat(
        self,
        payload: Json,
        silence_s: float | None,
        tracing: Tracing = _NONE,
        route: str = "chat/completions",
    ) -> AsyncGenerator[list[Json], None]:
        url = f"{self.api}/{route}"
        async with self.open(url, payload, silence_s, tracing) as response:
            await _raise_for_status(response)
            if response.content_type != "text/event-stream":
                yield [await _read_object(response)]
                return
            splitter = EventSplitter()
            while received := await response.content.read(_BATCH_BYTES):
                chunks = []
                try:
                    for data in splitter.feed(received):
                        if data and data != b"[DONE]":
                            chunks.append(_parse_object(data, response))
                except BackendError:
                    yield chunks  # what came before the failure is still the model's output
                    raise
                yield chunks


async def _note_reuse(session: aiohttp.ClientSession, context: SimpleNamespace, _: object) -> None:
    context.trace_request_ctx["reused"] = True


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status == 200:
        return
    data = _without_key(await _read(response, MAX_ERROR_BYTES), response)
    body: Any
    try:
        body = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        body = data[:200].decode(errors="replace")
    raise error_from(response.status, body)


async def _read_object(response: aiohttp.ClientResponse) -> Json:
    data = await _read(response, MAX_REPLY_BYTES)
    if len(data) > MAX_REPLY_BYTES:
        raise BackendError(f"The backend's reply is over {MAX_REPLY_BYTES} bytes. Stream it.")
    return _parse_object(data, response)


def _parse_object(data: bytes | bytearray, response: aiohttp.ClientResponse) -> Json:
    try:
        parsed = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise BackendError("The backend's reply is not a JSON object.")
    if error := parsed.get("error"):  # how vLLM fails once it has sent status 200
        code = error.get("code") if isinstance(error, dict) else None
        parsed = msgspec.json.decode(_without_key(msgspec.json.encode(parsed), response))
        raise error_from(code if isinstance(code, int) else 500, parsed)
    return parsed


def _without_key(error: bytes | bytearray, response: aiohttp.ClientResponse) -> bytes:
    """A server, or a proxy before it, may quote the request's headers in an error."""
    key = response.request_info.headers.get("Authorization", "").removeprefix("Bearer ")
    if len(key) >= _LEAST_SECRET:
        in_json = msgspec.json.encode(key)[1:-1]
        for spelling in (in_json.replace(b"/", rb"\/"), in_json, key.encode()):
            error = error.replace(spelling, b"[key]")
    return bytes(error)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytearray:
    data = bytearray()
    while len(data) <= limit and (chunk := await response.content.readany()):
        data += chunk
    return data
