"""Join the deltas that piled up while the client or the gateway was behind.

Each then costs little more than parsing it, so the gateway catches up. Only chunks that have
already arrived are joined: a token never waits for another.
"""

from operator import countOf
from typing import Any

RawChunk = dict[str, Any]
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content")


def merge_deltas(chunks: list[RawChunk]) -> list[RawChunk]:
    """Join neighbouring chunks that differ only in their text. Mutates the chunks."""
    if len(chunks) < 2:
        return chunks
    merged: list[RawChunk] = []
    growing: RawChunk = {}  # the delta of the last, if it is plain text
    for chunk in chunks:
        delta = _plain_delta(chunk)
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


def _plain_delta(chunk: RawChunk) -> RawChunk:
    """Return the chunk's delta if it is only text, with no per-token data such as logprobs."""
    try:
        (choice,) = chunk["choices"]
        delta: RawChunk = choice["delta"]
        ((field, text),) = delta.items()
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}  # the parser will say if something is wrong with it
    bare = "index" in choice and len(choice) - countOf(choice.values(), None) == 2
    return delta if bare and field in _TEXT_FIELDS and text and isinstance(text, str) else {}
