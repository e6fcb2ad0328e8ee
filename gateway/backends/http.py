"""Call one server's JSON routes, and read its replies and errors.

Request bodies stream their attachments from disk, and every reply is read up to a limit.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast
from urllib.parse import urlsplit

import msgspec

from gateway import __version__
from gateway.backends.base import Attachment, TraceHeaders
from gateway.backends.errors import error_from
from gateway.backends.http_client import (
    HttpClient,
    HttpConnection,
    StaleConnectionError,
    StreamedBody,
)
from gateway.backends.sse import EventSplitter, LineSplitter
from gateway.config.backends import BackendSettings
from gateway.config.settings import Timeouts
from gateway.core.errors import BackendError
from gateway.core.plain import PlainDeltaReader, RawBatch
from gateway.core.request import Json

T = TypeVar("T")
_BLOCK_BYTES = 1024 * 1024

HEALTH_TIMEOUT_S = 10  # vLLM's front end can stall for seconds on another client's video
PROBE_S = 5
LOAD_TIMEOUT_S = 300  # as long as Ollama itself waits for a model
MAX_REPLY_BYTES = 128 * 1024 * 1024
MAX_ERROR_BYTES = 1024 * 1024
MAX_METRICS_BYTES = 4 * 1024 * 1024
_MAX_STALE_RETRIES = 3
_MIN_SECRET_CHARS = 8  # a shorter key, such as EMPTY, could be a word of the message
_NO_HEADERS: TraceHeaders = {}
_JSON = "application/json"
ErrorReader = Callable[[int, Any], BackendError]  # of a response's status and body
_Decoded = AsyncGenerator[list[Json], None]  # batches that hold no plain delta


class FormBody(NamedTuple):
    """A multipart body, which only a gateway takes."""

    body: StreamedBody
    content_type: str


class _JsonWithFiles(NamedTuple):
    """JSON in `parts`, with a span of a file between each two."""

    parts: list[bytes]
    paths: list[Path]
    spans: list[range]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts)) + sum(map(len, self.spans))

    async def write(self, writer: HttpConnection) -> None:
        for part, path, span in zip(self.parts, self.paths, self.spans, strict=False):
            await writer.write(part)
            for start in range(0, len(span), _BLOCK_BYTES):
                block = span[start : start + _BLOCK_BYTES]
                await writer.write(await asyncio.to_thread(_read_block, path, block))
        await writer.write(self.parts[-1])


def encode_body(payload: Json) -> bytes | StreamedBody:
    """Return the JSON body. Data URLs need no escaping, and are copied verbatim."""
    attachments: list[Attachment] = []
    markers: list[str] = []  # one, made only if it is needed

    def mark(attachment: Attachment) -> str:
        attachments.append(attachment)
        if not markers:
            markers.append(secrets.token_hex(16))
        return attachment.prefix + markers[0]

    text = msgspec.json.encode(payload, enc_hook=mark)
    if not attachments:
        return text
    spans = [each.span or range(each.path.stat().st_size) for each in attachments]
    paths = [each.path for each in attachments]
    return _JsonWithFiles(text.split(markers[0].encode()), paths, spans)


def _read_block(path: Path, span: range) -> bytes:
    with path.open("rb") as file:
        file.seek(span.start)
        return file.read(len(span))


class Connection:
    """A pool of connections to one server, with its API key."""

    def __init__(self, settings: BackendSettings, timeouts: Timeouts) -> None:
        self.api = settings.url
        self.root = settings.url.removesuffix("/v1")
        self._read_error: ErrorReader = error_from
        self._key = settings.api_key.get_secret_value() if settings.api_key else ""
        headers = {"User-Agent": f"omni-gateway/{__version__}", "Accept": "*/*"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._client = HttpClient(settings.url, headers, timeouts.connect_s)

    def with_errors(self, read_error: ErrorReader) -> Self:
        """Return a view of the same pool that reads errors as one kind of server words them."""
        view = copy(self)
        view._read_error = read_error
        return view

    async def close(self) -> None:
        await self._client.close()

    async def _send(
        self,
        url: str,
        payload: Json | FormBody | None,
        read_timeout_s: float | None,
        tracing: TraceHeaders = _NO_HEADERS,
    ) -> HttpConnection:
        """Send a POST, or a GET if there is no payload, and return the response, for `with`."""
        body: bytes | StreamedBody | None = None
        if isinstance(payload, FormBody):
            body, tracing = payload.body, {**tracing, "Content-Type": payload.content_type}
        elif payload is not None:
            body, tracing = encode_body(payload), {**tracing, "Content-Type": _JSON}
        for _ in range(_MAX_STALE_RETRIES):
            try:
                return await self._client.request(url, body, tracing, read_timeout_s)
            except StaleConnectionError:
                # vLLM 0.20 closes a kept connection, unannounced, just after some of its 400s.
                continue
        return await self._client.request(url, body, tracing, read_timeout_s)

    async def call(self, url: str, payload: Json | None, read_timeout_s: float) -> Json:
        """Return the JSON object that a URL answers with. Raises `BackendError` unless 200."""
        with await self._send(url, payload, read_timeout_s) as response:
            if response.status != 200:
                raise await self._refusal(response)
            return await self._read_object(response)

    async def read(
        self,
        url: str,
        kind: type[T],
        payload: Json | None = None,
        timeout_s: float = HEALTH_TIMEOUT_S,
    ) -> T:
        """Return what a URL answers as a `kind`. Raises `BackendError` if it has another shape."""
        try:
            return msgspec.convert(await self.call(url, payload, timeout_s), kind)
        except msgspec.ValidationError as error:
            route = urlsplit(url).path
            raise BackendError(f"The backend's {route} is not as expected: {error}.") from None

    async def status_of(self, url: str) -> int:
        """Return the status with which a health route answers."""
        with await self._send(url, None, HEALTH_TIMEOUT_S) as response:
            return response.status

    async def metrics(self, read_timeout_s: float) -> bytes | None:
        """Return the /metrics page, or None if the server has none."""
        with await self._send(f"{self.root}/metrics", None, read_timeout_s) as response:
            if response.status >= 500:
                raise BackendError(f"The backend's /metrics answers {response.status}.")
            page = await _read(response, MAX_METRICS_BYTES)
            return bytes(page) if response.status == 200 else None

    def chat(
        self,
        payload: Json | FormBody,
        read_timeout_s: float | None,
        tracing: TraceHeaders = _NO_HEADERS,
        route: str = "chat/completions",
        on_comment: Callable[[bytes], None] | None = None,
    ) -> _Decoded:
        """Yield the reply of one of OpenAI's routes."""
        url = f"{self.api}/{route}"
        return cast(_Decoded, self._batches(url, payload, read_timeout_s, tracing, on_comment))

    def chat_with_plain_deltas(
        self, payload: Json, tracing: TraceHeaders, plain: PlainDeltaReader
    ) -> AsyncGenerator[RawBatch, None]:
        """Yield a chat's reply, leaving a read that holds one plain delta undecoded."""
        url = f"{self.api}/chat/completions"
        return self._batches(url, payload, None, tracing, plain=plain)

    def stream(self, url: str, payload: Json, tracing: TraceHeaders) -> _Decoded:
        """Yield the reply of a server's own route."""
        return cast(_Decoded, self._batches(url, payload, None, tracing))

    async def _batches(
        self,
        url: str,
        payload: Json | FormBody,
        read_timeout_s: float | None,
        tracing: TraceHeaders,
        on_comment: Callable[[bytes], None] | None = None,
        plain: PlainDeltaReader | None = None,
    ) -> AsyncGenerator[RawBatch, None]:
        """Yield the reply's chunks, a batch for each read. A non-streaming reply is one chunk.

        Leaving before the reply's end closes the connection, and the server stops the model.
        """
        with await self._send(url, payload, read_timeout_s, tracing) as response:
            if response.status != 200:
                raise await self._refusal(response)
            splitter: EventSplitter | LineSplitter
            if (content_type := response.content_type) == b"text/event-stream":
                splitter = EventSplitter(on_comment)
            elif content_type == b"application/x-ndjson":
                splitter = LineSplitter()
            else:
                yield [await self._read_object(response)]
                return
            while received := await response.read(plain.pass_on if plain else None):
                if plain and (delta := plain.match(received)):
                    yield delta
                    continue
                chunks = []
                try:
                    for data in splitter.feed(received):
                        if data and data != b"[DONE]":
                            chunks.append(self._parse_object(data))
                except BackendError:
                    yield chunks  # what came before the failure is still the model's output
                    raise
                if plain:
                    plain.follow(chunks, between_events=splitter.between_events)
                yield chunks

    async def _refusal(self, response: HttpConnection) -> BackendError:
        data = _redact_key(await _read(response, MAX_ERROR_BYTES), self._key)
        body: Any
        try:
            body = msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            body = data[:200].decode(errors="replace")
        return self._read_error(response.status, body)

    async def _read_object(self, response: HttpConnection) -> Json:
        data = await _read(response, MAX_REPLY_BYTES)
        if len(data) > MAX_REPLY_BYTES:
            raise BackendError(f"The backend's reply is over {MAX_REPLY_BYTES} bytes. Stream it.")
        return self._parse_object(data)

    def _parse_object(self, data: bytes | bytearray) -> Json:
        try:
            parsed = msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise BackendError("The backend's reply is not a JSON object.")
        if error := parsed.get("error"):  # how a server fails once it has sent status 200
            code = error.get("code") if isinstance(error, dict) else None
            parsed = msgspec.json.decode(_redact_key(msgspec.json.encode(parsed), self._key))
            raise self._read_error(code if isinstance(code, int) else 500, parsed)
        return parsed


def _redact_key(error: bytes | bytearray, key: str) -> bytes:
    """Remove the API key from an error, since a server or proxy may quote request headers."""
    if len(key) >= _MIN_SECRET_CHARS:
        in_json = msgspec.json.encode(key)[1:-1]
        for spelling in (in_json.replace(b"/", rb"\/"), in_json, key.encode()):
            error = error.replace(spelling, b"[key]")
    return bytes(error)


async def _read(response: HttpConnection, limit: int) -> bytearray:
    """Read the body, stopping once it is over `limit` bytes."""
    data = bytearray()
    while len(data) <= limit and (chunk := await response.read()):
        data += chunk
    return data
