"""What later responses need of an earlier one's record, and a cache of that. No I/O."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Self

import msgspec
from msgspec import Raw, Struct

CACHE_BYTES = 64 * 2**20
_MAX_CACHED_BYTES = 2**20  # a conversation has few turns so large, so they are few to read
_OVERHEAD_BYTES = 600  # of the objects that hold one


class _Output(Struct, frozen=True):
    output: Raw


class StoredTurn(Struct, frozen=True, omit_defaults=True):
    """A response's own items, still as JSON. Encoded, it is a record with only these keys."""

    input: Raw
    object: _Output
    previous: str | None = None  # with none, `input` is the whole conversation
    gateway: Raw = Raw(b"null")

    @classmethod
    def of(cls, record: bytes) -> Self:
        """Return a record's turn, which keeps none of its other bytes. Raises `DecodeError`."""
        turn = msgspec.json.decode(record, type=cls)
        output = _Output(turn.object.output.copy())
        return cls(turn.input.copy(), output, turn.previous, turn.gateway.copy())

    @property
    def size(self) -> int:
        return len(self.input) + len(self.object.output) + len(self.gateway)


class TurnCache:
    """The turns last read, so that a follow-up reads one record and not its whole chain.

    A turn never changes, and is only looked up from a response that was just found on disk, so
    nothing here can be out of date. It is thread-safe.
    """

    def __init__(self, max_bytes: int = CACHE_BYTES) -> None:
        self._free_bytes = max_bytes
        self._turns: OrderedDict[Hashable, StoredTurn] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> StoredTurn | None:
        with self._lock:
            if turn := self._turns.get(key):
                self._turns.move_to_end(key)
            return turn

    def add(self, key: Hashable, turn: StoredTurn) -> None:
        with self._lock:
            if key in self._turns or turn.size > _MAX_CACHED_BYTES:
                return
            self._turns[key] = turn
            self._free_bytes -= turn.size + _OVERHEAD_BYTES
            while self._free_bytes < 0:
                self._free_bytes += self._turns.popitem(last=False)[1].size + _OVERHEAD_BYTES
