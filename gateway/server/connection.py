"""A client's connection. It joins writes, and tells a request when its client has left."""

import asyncio
from collections.abc import Callable

MAX_HELD_BYTES = 16 * 1024  # more goes to the transport at once, so that backpressure still works


class WriteBatch:
    """Sends what all connections wrote in one turn of the event loop, at the start of the next.

    A write wakes its reader, which may take the core and its caches. So parsing every ready token
    and then writing them all costs less than taking turns. No write waits for a timer.
    """

    def __init__(self) -> None:
        self._waiting: list[ClientConnection] = []

    def add(self, connection: "ClientConnection") -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(connection)

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for connection in waiting:
            connection.flush()


class ClientConnection:
    """Stands for the transport in uvicorn, and joins small writes, such as headers and a body."""

    def __init__(self, transport: asyncio.Transport, peer: str, batch: WriteBatch) -> None:
        self.peer = peer  # its address, which no proxy's header replaces
        self.abort, self.is_closing = transport.abort, transport.is_closing
        self.backlog_bytes = transport.get_write_buffer_size
        self.on_lost: Callable[[], None] | None = None  # the running request's
        self._transport = transport
        self._batch = batch
        self._held = b""

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > MAX_HELD_BYTES:
            self.flush()
            self._transport.write(data)
            return
        if not self._held:
            self._batch.add(self)
        self._held += data

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()
