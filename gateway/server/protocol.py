"""uvicorn's HTTP protocol, with the limits that it lacks. They apply before authentication."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024


def bounded_protocol(stall_s: float) -> type[asyncio.Protocol]:
    """Return a protocol class that limits the size of headers, and the wait for them."""

    class BoundedProtocol(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _head_bytes = 0
        _close_after_body = False

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._expect_request(stall_s)

        def connection_lost(self, exc: Exception | None) -> None:
            self._expect_request(None)
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._head_bytes += len(data)  # reset when the headers end, and by body bytes
            super().data_received(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers are over {MAX_HEAD_BYTES} bytes.")

        def on_headers_complete(self) -> None:
            self._head_bytes = 0
            self._expect_request(None)
            super().on_headers_complete()
            # Closing in the middle of a body would reset the connection, and lose an early refusal.
            self._close_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True

        def on_body(self, body: bytes) -> None:
            self._head_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            super().on_message_complete()
            if self._close_after_body:
                self.cycle.keep_alive = False
                if self.cycle.response_complete:
                    self.transport.close()

        def on_response_complete(self) -> None:
            if not (self.pipeline or self.transport.is_closing()):
                self._expect_request(stall_s)  # which also ends a refused body that goes on
            super().on_response_complete()

        def _expect_request(self, within_s: float | None) -> None:
            """Close the connection unless headers arrive in time. None cancels the timer."""
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_later(within_s, self.transport.close) if within_s else None

    return BoundedProtocol
