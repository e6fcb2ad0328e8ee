"""Hold a reply back until the client can use it. Until then, the call can fail over."""

from gateway.core.events import Chunk, events_in
from gateway.parsing.merge import join_chunks

MAX_SILENT_CHUNKS = 4096
JOIN_CHUNKS = 1024


class HeldOutput:
    """Holds a stream's first chunks, or all of a reply that is not streamed."""

    def __init__(self, stream: bool, *, started: bool = False) -> None:
        self._stream = stream
        self._joined = 0
        self.held: list[Chunk] = []
        self.started = started

    def hold(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return all that is held once a stream has its first event, and nothing before."""
        self.held += chunks
        if not self._stream:
            if len(self.held) - self._joined >= JOIN_CHUNKS:
                self.held[self._joined :] = [join_chunks(self.held[self._joined :])]
                self._joined += 1
            return []
        if len(self.held) <= MAX_SILENT_CHUNKS and not any(events_in(chunks)):
            return []
        released, self.held, self.started = self.held, [], True
        return released
