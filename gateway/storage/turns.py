"""What later responses need of an earlier one's record, and a cache of that. No I/O."""

from typing import Self

import msgspec
from msgspec import Raw, Struct

from gateway.storage.lru import SizedCache

CACHE_BYTES = 64 * 2**20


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


class TurnCache(SizedCache[StoredTurn]):
    """The turns last read, so that a follow-up reads one record and not its whole chain.

    A turn never changes, and is only looked up from a response that was just found in the store,
    so nothing here can be out of date.
    """

    def __init__(self, max_bytes: int = CACHE_BYTES) -> None:
        super().__init__(max_bytes)
