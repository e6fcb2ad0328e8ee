"""Turn a request's credential into a principal. No I/O."""

import hmac
from collections.abc import Sequence

from gateway.config.auth import KeySettings, hashed
from gateway.core.errors import KeyRefusedError
from gateway.core.keys import group_scope, key_id_of, owner_of
from gateway.core.principal import Principal


def identify(keys: Sequence[KeySettings], token: str) -> Principal:
    """Return the principal whose key is `token`. With no keys, any token is its own owner."""
    digest = hashed(token.encode())
    if not keys:
        return Principal(owner=owner_of(token), key_id=key_id_of(digest))
    # Every key is compared in full, so that timing leaks nothing about any.
    found = [key for key in keys if hmac.compare_digest(key.key, digest)]
    if not token:
        raise KeyRefusedError("This gateway needs an API key. Send 'Authorization: Bearer KEY'.")
    if not found:
        raise KeyRefusedError("The API key is not one of this gateway's.")
    return _principal(found[0], owner_of(token))


def principal_for(keys: Sequence[KeySettings], key_id: str, owner: str) -> Principal | None:
    """Return the principal of the key with this id and owner, or None if it is not listed."""
    if not keys:
        return Principal(owner=owner, key_id=key_id)
    return next((_principal(key, owner) for key in keys if key.id == key_id), None)


def _principal(key: KeySettings, owner: str) -> Principal:
    return Principal(
        name=key.name,
        owner=owner,
        models=None if key.models is None else tuple(key.models),
        reads_metrics=key.metrics,
        reads_usage=key.usage == "all",
        requests_per_minute=key.requests_per_minute,
        tokens_per_minute=key.tokens_per_minute,
        max_concurrent=key.max_concurrent,
        weight=key.weight,
        priority=key.priority,
        cache_scope=group_scope(key.cache_group) if key.cache_group else owner,
        key_id=key.id,
    )
