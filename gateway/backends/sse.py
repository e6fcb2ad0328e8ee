"""Split a stream of server-sent events, or of JSON lines, into the data of each. No I/O."""

import re
from collections.abc import Callable

from gateway.core.errors import BackendError

MAX_EVENT_BYTES = 64 * 1024 * 1024
_LONE_EVENT = re.compile(rb"data: (\{.*\})\n\n")  # what nearly every read holds


class EventSplitter:
    """Splits the stream incrementally, and raises on an event over `MAX_EVENT_BYTES`.

    It works on bytes: text would also break at U+2028, which a model can write inside JSON.
    """

    def __init__(self, on_comment: Callable[[bytes], None] | None = None) -> None:
        self._on_comment = on_comment
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0

    @property
    def between_events(self) -> bool:
        return not (self._held or self._data)

    def feed(self, received: bytes) -> list[bytes]:
        """Return the data of each event that these bytes complete."""
        if self.between_events and (lone := _LONE_EVENT.fullmatch(received)):
            return [lone[1]]
        *lines, rest = received.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished = []
        if rest:
            self._unfinished.append(rest)
        self._held += len(received)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif line in (b"", b"\r"):
                if self._data:
                    events.append(b"\n".join(self._data))
                self._data, self._held = [], len(rest)
            elif self._on_comment and line.startswith(b":"):
                self._on_comment(line)
        if self._held > MAX_EVENT_BYTES:
            raise BackendError(f"The backend sent an event of over {MAX_EVENT_BYTES} bytes.")
        return events


class LineSplitter:
    """Splits JSON lines incrementally, and raises on a line over `MAX_EVENT_BYTES`."""

    between_events = False  # it has lines

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, received: bytes) -> list[bytes]:
        """Return each line that these bytes complete."""
        *lines, rest = received.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise BackendError(f"The backend sent a line of over {MAX_EVENT_BYTES} bytes.")
        return lines
