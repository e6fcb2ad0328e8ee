"""uvicorn's HTTP protocol, with the limits that it lacks. They apply before authentication.

It also ignores an offer to upgrade, as RFC 9110 allows. Java's HTTP client and `curl --http2` make
one with each request, and uvicorn would drop that request's body (Kludex/uvicorn#2722).
"""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
_INVALID = "Invalid HTTP request received."


def bounded_protocol(stall_s: float) -> type[asyncio.Protocol]:
    """Return a protocol class that limits the size of headers, and the wait for them."""

    class BoundedProtocol(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _head_bytes = 0
        _close_after_body = False
        _plain_head = b""  # of a request that offered an upgrade, until it is parsed again

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            # Each request's state starts as a copy of this. A proxy's headers replace its `client`.
            peer = self.client[0] if self.client else ""
            self.app_state = {**self.app_state, "transport": transport, "peer": peer}
            self._expect_request(stall_s)

        def connection_lost(self, exc: Exception | None) -> None:
            self._expect_request(None)
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._head_bytes += len(data)  # reset when the headers end, and by body bytes
            self._unset_keepalive_if_required()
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
            self._head_bytes = 0
            self._expect_request(None)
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
            if self._close_after_body:
                self.cycle.keep_alive = False
                if self.cycle.response_complete:
                    self.transport.close()

        def on_response_complete(self) -> None:
            if not (self.pipeline or self.transport.is_closing()):
                self._expect_request(stall_s)  # which also ends a refused body that goes on
            super().on_response_complete()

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

        def _expect_request(self, within_s: float | None) -> None:
            """Close the connection unless headers arrive in time. None cancels the timer."""
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_later(within_s, self.transport.close) if within_s else None

    return BoundedProtocol
