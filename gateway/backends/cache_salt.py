"""Keep one key's prompts out of another's hits in a server's prefix cache. No I/O.

A hit shows in `cached_tokens` and in the time to the first token, and so would confirm a guess at
what another key has sent.
"""

import hashlib
from collections.abc import Iterable

from msgspec.json import encode

from gateway.core.request import Json

SALTED_SERVERS = ("vllm", "sglang")
_REPLY_COUNTS = ("timings", "tokens_cached", "__verbose")  # llama.cpp's


def with_cache_salt(payload: Json, scope: str) -> Json:
    """Return the payload with the scope's `cache_salt`. A client's own salt divides it further."""
    own = payload.get("cache_salt")
    if own is not None and not (own and isinstance(own, str)):
        return payload  # the server refuses it
    return payload | {"cache_salt": hashlib.sha256(encode([scope, own])).hexdigest()}


def remove_cache_hits(chunks: Iterable[Json]) -> None:
    """Take out of a reply's chunks all that counts cache hits, for a server that takes no salt."""
    for chunk in chunks:
        for key in _REPLY_COUNTS:
            chunk.pop(key, None)
        if isinstance(usage := chunk.get("usage"), dict):
            chunk["usage"] = _without_cache_counts(usage)


def _without_cache_counts(counts: Json) -> Json:
    """Return usage without the counts that providers name after their cache, in many spellings."""
    return {
        key: _without_cache_counts(value) if isinstance(value, dict) else value
        for key, value in counts.items()
        if "cache" not in key
    }
