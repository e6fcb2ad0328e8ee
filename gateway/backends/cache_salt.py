"""Keep one key's prompts out of another's hits in a server's prefix cache. No I/O.

A hit shows in `cached_tokens` and in the time to the first token, and so would confirm a guess at
what another key has sent.
"""

import hashlib

from msgspec.json import encode

from gateway.core.request import Json

SALTED_SERVERS = ("vllm", "sglang")


def with_cache_salt(payload: Json, scope: str) -> Json:
    """Return the payload with the scope's `cache_salt`. A client's own salt divides it further."""
    own = payload.get("cache_salt")
    if own is not None and not (own and isinstance(own, str)):
        return payload  # the server refuses it
    return payload | {"cache_salt": hashlib.sha256(encode([scope, own])).hexdigest()}
