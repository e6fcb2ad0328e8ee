"""Join the deltas that piled up while the client or the gateway was behind.

Each then costs little more than parsing it, so the gateway catches up. Only chunks that have
already arrived are joined: a token never waits for another.
"""

from operator import countOf

from gateway.core.events import ChoiceDelta, Chunk, TextEvent
from gateway.core.plain import RawChunk, plain_delta


def merge_deltas(chunks: list[RawChunk]) -> list[RawChunk]:
    """Join neighbouring chunks that differ only in their text. Mutates the chunks."""
    if len(chunks) < 2:
        return chunks
    merged: list[RawChunk] = []
    growing: RawChunk = {}  # the delta of the last, if it is plain text
    for chunk in chunks:
        delta = plain_delta(chunk)
        if delta and delta.keys() == growing.keys():
            ((field, text),) = delta.items()
            delta[field] = growing[field]
            if chunk == merged[-1]:
                growing[field] += text
                continue
            delta[field] = text
        merged.append(chunk)
        growing = delta
    return merged


def join_chunks(chunks: list[Chunk]) -> Chunk:
    """Return parsed chunks as one, in which each choice's neighbouring texts are joined.

    It is for a reply that is not streamed. A chunk takes hundreds of times its token's memory.
    """
    joined = Chunk([], {})
    growing: dict[int, ChoiceDelta] = {}  # each choice's last delta, if it has no per-token data
    for chunk in chunks:
        joined.extra |= chunk.extra
        joined.usage = chunk.usage or joined.usage
        for delta in chunk.choices:
            others = *delta.extra.values(), *delta.message_extra.values()
            if countOf(others, None) < len(others):
                growing.pop(delta.index, None)
                joined.choices.append(delta)
            elif (last := growing.setdefault(delta.index, delta)) is delta:
                joined.choices.append(delta)
            else:
                _extend(last, delta)
    return joined


def _extend(last: ChoiceDelta, delta: ChoiceDelta) -> None:
    last.extra |= delta.extra
    last.message_extra |= delta.message_extra
    for event in delta.events:
        before = last.events[-1] if last.events else None
        if isinstance(event, TextEvent) and isinstance(before, type(event)):
            before.text += event.text
        else:
            last.events.append(event)
