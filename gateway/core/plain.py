"""Read and write a stream's plain deltas as bytes, with no JSON tree for each token. No I/O.

Nearly every event repeats the one before it, but for its text and its token id. So one event's
encoding, cut at those places, is a template for those that follow.
"""

import re
from collections.abc import Callable
from operator import countOf
from typing import Any

import msgspec

RawChunk = dict[str, Any]
SLOT = msgspec.Raw(b"\0")  # marks where a template is cut, since JSON holds no such byte
MAX_MISSES = 8  # in a row, after which a stream's events are taken to differ in other ways too
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content")
# The text, what follows it, and then any token id and what follows that.
_FROM_TEXT = re.compile(rb'("(?:[^"\\]++|\\.)++")([^\[]*+)(?:\[(0|[1-9]\d{0,9})\](.*))?', re.DOTALL)
_decode_text = msgspec.json.Decoder(str).decode


class PlainDelta(msgspec.Struct):
    """A raw chunk that repeats the one before it, but for its text and its token id."""

    event: bytes  # as the server sent it
    field: str  # that holds the text
    text: str
    token: int | None
    reader: "PlainDeltaReader"

    def as_chunk(self) -> RawChunk:
        """Return the whole chunk, with any change that has been made to these fields."""
        chunk: RawChunk = msgspec.json.decode(self.event.removeprefix(b"data:"))
        (choice,) = chunk["choices"]
        choice["delta"] = {self.field: self.text}
        if self.token is None and choice.get("token_ids"):
            del choice["token_ids"]
        return chunk


RawBatch = list[RawChunk] | PlainDelta  # what one read of a reply held


def chunks_of(batch: RawBatch) -> list[RawChunk]:
    return [batch.as_chunk()] if isinstance(batch, PlainDelta) else batch


def sse(data: RawChunk) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def event_template(data: RawChunk) -> list[bytes]:
    """Return the server-sent event for `data`, cut at each SLOT."""
    return sse(data).split(bytes(SLOT))


def plain_delta(chunk: RawChunk, *, with_token: bool = False) -> RawChunk:
    """Return the chunk's delta if it is only text, with no per-token data such as logprobs.

    `with_token` allows the id of one token.
    """
    try:
        (choice,) = chunk["choices"]
        delta: RawChunk = choice["delta"]
        ((field, text),) = delta.items()
        with_token = with_token and len(choice.get("token_ids") or ()) == 1
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}  # the parser will say if something is wrong with it
    given = len(choice) - countOf(choice.values(), None)
    bare = "index" in choice and "message" not in choice and given == 2 + with_token
    return delta if bare and field in _TEXT_FIELDS and text and isinstance(text, str) else {}


class PlainDeltaReader:
    """Recognises a read that holds one plain delta and nothing else.

    Whoever is given one of its deltas may set `sink`. While all wait for the next, that is then
    offered it straight from the socket, and no coroutine runs unless it declines.
    """

    def __init__(self, rewrite: Callable[[PlainDelta], bool] | None = None) -> None:
        """`rewrite` changes each delta, or returns False if that takes the whole chunk."""
        self.sink: Callable[[PlainDelta], bool] | None = None
        self._rewrite = rewrite
        self._head = b""  # the template up to the text, or none if there is no template
        self._rest: tuple[bytes, bytes | None] = b"", None
        self._field = ""
        self._misses = 0

    def match(self, received: bytes) -> PlainDelta | None:
        """Return the delta, if these bytes are one event that fits the template."""
        head = self._head
        if not (head and received.startswith(head)):
            return None
        found = _FROM_TEXT.fullmatch(received, len(head))
        if not found or found.group(2, 4) != self._rest:
            return None
        try:
            text = _decode_text(found[1])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None  # the whole event will fail in the same way
        self._misses = 0
        delta = PlainDelta(received, self._field, text, int(found[3]) if found[3] else None, self)
        return delta if not self._rewrite or self._rewrite(delta) else None

    def pass_on(self, received: bytes) -> bool:
        """Return True if these bytes are a plain delta, and the sink has taken it."""
        return bool(self.sink and (delta := self.match(received)) and self.sink(delta))

    def follow(self, chunks: list[RawChunk], *, between_events: bool) -> None:
        """Take the template from a read that did not match, if it held one plain chunk.

        Call it before the chunks are changed. Several are a backlog, which is cheaper to merge.
        """
        self._head = b""
        if len(chunks) != 1 or not between_events or self._misses > MAX_MISSES:
            return
        (chunk,) = chunks
        if chunk.get("usage") or not (delta := plain_delta(chunk, with_token=True)):
            return
        self._misses += 1
        (self._field,) = delta
        choice = chunk["choices"][0] | {"delta": {self._field: SLOT}}
        if choice.get("token_ids"):
            choice["token_ids"] = SLOT
        head, after_text, *after_token = event_template(chunk | {"choices": [choice]})
        if head.endswith(b'{"%b":' % self._field.encode()):  # or the token comes first
            self._head, self._rest = head, (after_text, after_token[0] if after_token else None)
