"""uvicorn's HTTP protocol, with the limits that it lacks. They apply before authentication.

It also ignores an offer to upgrade, as RFC 9110 allows. Java's HTTP client and `curl --http2` make
one with each request, and uvicorn would drop that request's body (Kludex/uvicorn#2722).
"""

import asyncio
import math
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway.server.connection import ClientConnection, WriteBatch

MAX_HEAD_BYTES = 64 * 1024
_INVALID = "Invalid HTTP request received."


def bounded_protocol(stall_s: float) -> type[asyncio.Protocol]:
    """Return a protocol class that limits the size of headers, and the wait for them."""
    batch = WriteBatch()

    class BoundedProtocol(HttpToolsProtocol):
        _timer: asyncio.TimerHandle
        _head_due = _first_byte_due = math.inf  # of the next request, on the loop's clock
        _running: RequestResponseCycle | None = None  # `cycle` may be a later, pipelined one
        _head_bytes = 0
        _close_after_body = False
        _plain_head = b""  # of a request that offered an upgrade, until it is parsed again

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._connection = ClientConnection(
                transport, self.client[0] if self.client else "", batch
            )
            self.transport = cast(asyncio.Transport, self._connection)  # so writes keep their order
            # Each request's state starts as a copy of this.
            self.app_state = {**self.app_state, "connection": self._connection}
            self._head_due = self.loop.time() + stall_s
            self._close_if_overdue()

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)
            if self._running and not self._running.response_complete:
                self._running.disconnected = True
            if self._connection.on_lost:
                self._connection.on_lost()

        def eof_received(self) -> None:
            self._connection.flush()  # the transport closes next, and its client may still read

        def data_received(self, data: bytes) -> None:
            self._head_bytes += len(data)  # reset when the headers end, and by body bytes
            self._first_byte_due = math.inf
            try:
                self._parse(data)
            except HttpParserError:
                self.logger.warning(_INVALID)
                self.send_400_response(_INVALID)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers are over {MAX_HEAD_BYTES} bytes.")

        def on_headers_complete(self) -> None:
            if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
                self._plain_head = self._head_without_upgrade()
                return
            self._head_bytes, self._head_due = 0, math.inf
            super().on_headers_complete()
            # Closing in the middle of a body would reset the connection, and lose an early refusal.
            self._close_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True

        def on_body(self, body: bytes) -> None:
            self._head_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            if self._plain_head:
                return  # the parser has skipped the body
            super().on_message_complete()
            self.scope["state"]["body_arrived"] = True
            if not self.pipeline:  # a long body may have paused it, and hidden a client that leaves
                self.flow.resume_reading()
            if self._close_after_body:
                self.cycle.keep_alive = False
                if self.cycle.response_complete:
                    self.transport.close()

        def on_response_complete(self) -> None:
            if self.pipeline or self.transport.is_closing():
                super().on_response_complete()
                return
            # As uvicorn would, but with no new timer for each request.
            self.flow.resume_reading()
            now = self.loop.time()
            self._head_due = now + stall_s  # which also ends a refused body that goes on
            self._first_byte_due = now + self.timeout_keep_alive

        def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
            self._running = cycle
            super()._start_asgi_task(cycle, app)

        def _parse(self, data: bytes | memoryview) -> None:
            """Feed the parser. Where it stops for an upgrade, parse that request without one."""
            while data:
                try:
                    self.parser.feed_data(data)
                    return
                except HttpParserUpgrade as stop:
                    data = memoryview(data)[stop.args[0] :]
                head, self._plain_head = self._plain_head, b""
                if not head:
                    return  # a CONNECT, after which no bytes are HTTP
                # A new parser, since the old one reads nothing after `Connection: close`.
                self.parser = HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's
                self.parser.feed_data(head)

        def _head_without_upgrade(self) -> bytes:
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            headers = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
            return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))

        def _close_if_overdue(self) -> None:
            """Close the connection if its next request is late, or else look again in time."""
            left_s = min(self._head_due, self._first_byte_due) - self.loop.time()
            if left_s <= 0:
                self.transport.close()
            else:  # no deadline that is set meanwhile can be sooner
                wait_s = min(left_s, stall_s, self.timeout_keep_alive)
                self._timer = self.loop.call_later(wait_s, self._close_if_overdue)

    return BoundedProtocol
