"""An HTTP/1.1 client for one server, on the parser that the gateway's own server uses.

It does only what a backend needs: no redirects, cookies, proxies or compression. A general client
takes a fifth of the gateway's time for a small request.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Protocol, Self, cast

import aiohappyeyeballs
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

from gateway.core.errors import BackendDownError, BackendError, BackendTimeoutError

MAX_HEAD_BYTES = 64 * 1024
READ_BYTES = 32 * 1024  # a slow client holds a parsed batch of this, and about twice it unread
KEEP_ALIVE_S = 4  # vLLM closes an idle connection after 5 s
_ADDRESS_TTL_S = 10
_NEXT_ADDRESS_S = 0.25  # RFC 8305's, so that a broken IPv6 route does not hide the IPv4 one


class StreamedBody(Protocol):
    """A request's body that is too large to hold. aiohttp's forms are such bodies too."""

    @property
    def size(self) -> int | None: ...

    async def write(self, writer: Any) -> None:
        """Pass each piece to `await writer.write(piece)`."""


class _AnsweredError(Exception):
    """The server has answered before the request's end, as it does to refuse a large body."""


class StaleConnectionError(BackendError):
    """A kept connection closed before any of the response, so the request may be sent again."""


class HttpConnection(asyncio.Protocol):
    """One connection, and the response to its latest request.

    Leaving its `with` block keeps it if the whole response has arrived, and otherwise closes it.
    """

    def __init__(self, release: Callable[["HttpConnection"], None]) -> None:
        self._release = release
        self._loop = asyncio.get_running_loop()
        self._body = bytearray()  # what has arrived, and has not been read
        self.on_body = self._body.extend  # so that the parser calls no Python for a token
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._intercept: Callable[[bytes], bool] | None = None
        self._timeout_s: float | None = None
        self._failure = ""
        self._write_paused = self._read_paused = False
        self._sent = self._keep_alive = False
        self._complete = True
        self._head_bytes = self._requests = 0
        self._headers: dict[bytes, bytes] = {}
        self.status = 0
        self.idle_since = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._release(self)

    @property
    def content_type(self) -> bytes:
        """The response's media type, without its parameters."""
        return self._headers.get(b"content-type", b"").partition(b";")[0].strip().lower()

    @property
    def reusable(self) -> bool:
        """Whether the request and its response are both whole, and the server will take another."""
        whole = self._complete and self._sent and self._keep_alive and not self._failure
        return whole and not self._transport.get_write_buffer_size()

    async def send(self, head: bytes, body: bytes | StreamedBody, timeout_s: float | None) -> None:
        """Send a request, and wait for the response's headers. `timeout_s` limits each wait."""
        self._timeout_s, self._requests = timeout_s, self._requests + 1
        self._sent = self._complete = False
        self.status = self._head_bytes = 0
        with suppress(_AnsweredError):
            if isinstance(body, bytes):
                await self.write(head + body)
            else:
                await self.write(head)
                await body.write(self)
            self._sent = True
        while not self.status:
            await self._changed()
        if self._headers.get(b"content-encoding", b"identity").strip().lower() != b"identity":
            raise BackendError("The backend compressed its reply, though it was asked not to.")

    async def write(self, piece: bytes) -> None:
        """Write a piece of the request, once the server has taken those before."""
        while not self.status and (self._write_paused or self._transport.is_closing()):
            await self._changed()
        if self.status:
            raise _AnsweredError
        self._transport.write(piece)

    async def read(self, intercept: Callable[[bytes], bool] | None = None) -> bytes:
        """Return up to READ_BYTES of the body as soon as there are any, or none at its end.

        While this waits, `intercept` is offered what arrives. If it takes that, the wait goes on.
        """
        body, self._intercept = self._body, intercept
        try:
            while not (body or self._complete):
                await self._changed()
        finally:
            self._intercept = None
        data = bytes(body[:READ_BYTES])
        del body[:READ_BYTES]
        if self._read_paused and len(body) < READ_BYTES:
            self._resume_reading()
        return data

    def make_idle(self) -> None:
        """Drop the rest of a complete response."""
        self._body.clear()
        self._resume_reading()
        self.idle_since = time.monotonic()

    def close(self) -> None:
        """Close at once, dropping what is unsent. A server then stops its model."""
        self._fail("closed by the gateway")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._parser:  # TLS may still hand on what it had decrypted
            return
        had = len(self._body)
        self._head_bytes += len(data)  # of headers and trailers, which the parser holds
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail("not HTTP/1.1")
            return
        if (has := len(self._body)) > had:
            self._head_bytes = 0
            if has <= READ_BYTES and self._is_intercepted():
                return
            if has > 2 * READ_BYTES and not self._read_paused:
                self._read_paused = True
                self._transport.pause_reading()
        elif self._head_bytes > MAX_HEAD_BYTES:
            self._fail(f"headers of over {MAX_HEAD_BYTES} bytes")
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status and not (exc or self._failure or _is_framed(self._headers)):
            self._complete = True  # such a body ends with its connection
        self._fail(type(exc).__name__ if exc else "closed by the server")

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused = False
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:
            raise BackendError("The backend sent a response to no request.")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # a trailer changes nothing
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:  # others precede the real response
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)

    def _is_intercepted(self) -> bool:
        """Offer the body so far to the read that waits, and return True if nothing is left."""
        waiter = self._waiter
        if not (self._intercept and waiter) or waiter.done() or self._complete:
            return False
        try:
            taken = self._intercept(bytes(self._body))
        except Exception as error:
            waiter.set_exception(error)
            return False
        if taken:
            self._body.clear()
        return taken

    def _changed(self) -> asyncio.Future[None]:
        """Return a future for the next change of state, or raise if there can be none."""
        if self._failure:
            stale = self._requests > 1 and not (self.status or self._head_bytes)
            error = StaleConnectionError if stale else BackendError
            raise error(f"The connection to the backend broke ({self._failure}).")
        waiter = self._waiter = self._loop.create_future()
        if self._timeout_s:
            timer = self._loop.call_later(self._timeout_s, _time_out, waiter, self._timeout_s)
            waiter.add_done_callback(lambda _: timer.cancel())
        return waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _resume_reading(self) -> None:
        if self._read_paused and not self._failure:
            self._transport.resume_reading()
        self._read_paused = False

    def _fail(self, why: str) -> None:
        """Close the connection. What has arrived can still be read."""
        self._failure = self._failure or why
        self._parser = None  # it refers to this object
        self._transport.abort()
        self._wake()


class HttpClient:
    """Keeps connections to one server, with no limit on their number."""

    def __init__(self, url: str, headers: Mapping[str, str], connect_s: float) -> None:
        """`url` gives the server, and `headers` go with every request."""
        self._url = URL(url)
        self._connect_s = connect_s
        own = {"Host": self._url.host_port_subcomponent or "", "Accept-Encoding": "identity"}
        self._common_headers = _header_lines({**own, **headers})
        self._idle: list[HttpConnection] = []  # the latest last
        self._busy: set[HttpConnection] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._tls: ssl.SSLContext | None = None
        self._lookup: asyncio.Task[list[Any]] | None = None
        self._looked_up_at = 0.0
        self._closed = False

    async def request(
        self,
        url: str,
        body: bytes | StreamedBody | None,
        headers: Mapping[str, str],
        timeout_s: float | None,
    ) -> HttpConnection:
        """Send a POST, or a GET if there is no body. `timeout_s` limits each wait for the server.

        The connection that is returned has the response's headers. Use it in a `with` block.
        """
        method, lines = "GET", self._common_headers + _header_lines(headers)
        if body is not None:
            size = len(body) if isinstance(body, bytes) else body.size
            method, lines = "POST", f"{lines}Content-Length: {size}\r\n"
        head = f"{method} {_target(url)} HTTP/1.1\r\n{lines}\r\n".encode()
        connection = self._take_idle() or await self._connect()
        self._busy.add(connection)
        try:
            await connection.send(head, body or b"", timeout_s)
        except BaseException:
            self._busy.discard(connection)
            connection.close()
            raise
        return connection

    async def close(self) -> None:
        """Close every connection, which fails any request that is still running."""
        self._closed = True
        if self._sweep:
            self._sweep.cancel()
        for connection in (*self._idle, *self._busy):
            connection.close()
        self._idle.clear()
        await asyncio.sleep(0)  # for the loop to close their sockets

    def _release(self, connection: HttpConnection) -> None:
        self._busy.discard(connection)
        if not connection.reusable:
            connection.close()
            return
        connection.make_idle()
        self._idle.append(connection)
        if self._sweep is None:
            self._close_expired()

    def _take_idle(self) -> HttpConnection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.reusable and time.monotonic() - connection.idle_since < KEEP_ALIVE_S:
                return connection
            connection.close()
        return None

    def _close_expired(self) -> None:
        """Close the connections that have been idle too long, and come back while any are left."""
        oldest = time.monotonic() - KEEP_ALIVE_S
        for connection in self._idle:
            if connection.idle_since <= oldest:
                connection.close()
        self._idle = [connection for connection in self._idle if connection.reusable]
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(KEEP_ALIVE_S, self._close_expired) if self._idle else None

    async def _connect(self) -> HttpConnection:
        url, loop = self._url, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._connect_s):
                if url.scheme == "https" and not self._tls:
                    self._tls = await asyncio.to_thread(_tls_context)
                addresses = await self._addresses()
                opened = await aiohappyeyeballs.start_connection(
                    addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S
                )
                name = (url.raw_host or "").rstrip(".") if self._tls else None
                _, connection = await loop.create_connection(
                    lambda: HttpConnection(self._release),
                    sock=opened,
                    ssl=self._tls,
                    server_hostname=name,
                )
        except (OSError, UnicodeError) as error:  # the latter for a name that DNS cannot hold
            # Not the error's own text: that would show clients the backend's address.
            why = type(error).__name__
            raise BackendDownError(f"Cannot connect to the backend ({why}).") from error
        if self._closed:
            connection.close()
        return connection

    async def _addresses(self) -> list[Any]:
        """Return the server's addresses, each first in turn. A burst shares one lookup."""
        if self._lookup is None or time.monotonic() - self._looked_up_at > _ADDRESS_TTL_S:
            loop, url = asyncio.get_running_loop(), self._url
            finding = loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
            self._lookup, self._looked_up_at = loop.create_task(finding), time.monotonic()
            self._lookup.add_done_callback(self._forget_if_failed)
        found = await asyncio.shield(self._lookup)
        found.append(found.pop(0))
        return [found[-1], *found[:-1]]

    def _forget_if_failed(self, lookup: asyncio.Task[list[Any]]) -> None:
        if lookup.cancelled() or lookup.exception():
            self._lookup = None


@lru_cache
def _target(url: str) -> str:
    return URL(url).raw_path_qs


def _header_lines(headers: Mapping[str, str]) -> str:
    if not "".join((*headers, *headers.values())).replace("\t", "").isprintable():
        raise ValueError("A header holds a line break or a control character.")
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


def _is_framed(headers: Mapping[bytes, bytes]) -> bool:
    coding = headers.get(b"transfer-encoding", b"")
    return b"content-length" in headers or b"chunked" in coding.lower()


def _time_out(waiter: asyncio.Future[None], timeout_s: float) -> None:
    if not waiter.done():
        waiter.set_exception(BackendTimeoutError(f"The backend sent nothing for {timeout_s:g} s."))


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()  # slow, since it reads the system's certificates
