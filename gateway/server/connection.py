"""A client's connection, as a request sees it: what ASGI does not offer, or offers at a cost."""

import asyncio
from collections.abc import Callable


class ClientConnection:
    """Wraps a connection's transport. uvicorn writes each response through it."""

    def __init__(self, transport: asyncio.Transport, peer: str) -> None:
        self.peer = peer  # its address, which no proxy's header replaces
        self.close, self.abort = transport.close, transport.abort
        self.is_closing = transport.is_closing
        self.backlog_bytes = transport.get_write_buffer_size
        self.on_lost: Callable[[], None] | None = None  # the running request's
        self._transport = transport
        self._joining = False
        self._held = b""

    def join_next_writes(self) -> None:
        """Send the next two writes as one, which saves a system call and a packet."""
        self._joining = True

    def write(self, data: bytes) -> None:
        if self._joining:
            self._joining, self._held = False, data
        elif self._held:
            held, self._held = self._held, b""
            self._transport.writelines((held, data))
        else:
            self._transport.write(data)
