"""Join the deltas that piled up while the client or the gateway was behind.

Each then costs little more than parsing it, so the gateway catches up. Only chunks that have
already arrived are joined: a token never waits for another.
"""

from operator import countOf
from typing import Any

Chunk = dict[str, Any]
_TEXTS = ("content", "reasoning", "reasoning_content")


def merge_deltas(chunks: list[Chunk]) -> list[Chunk]:
    """Neighbours that differ only in their text become one, in place."""
    if len(chunks) < 2:
        return chunks
    merged: list[Chunk] = []
    growing: Chunk = {}  # the delta of the last, if it is plain text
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


def _plain_delta(chunk: Chunk) -> Chunk:
    """Empty if it has anything that belongs to one token, such as logprobs, or has no text."""
    try:
        (choice,) = chunk["choices"]
        delta: Chunk = choice["delta"]
        ((field, text),) = delta.items()
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}  # the reader will say if something is wrong with it
    bare = "index" in choice and len(choice) - countOf(choice.values(), None) == 2
    return delta if bare and field in _TEXTS and text and isinstance(text, str) else {}
