"""The hashes by which the store knows an API key, and what it has recorded of them.

A key's id follows from the `sha256:HEX` in the config. Its owner follows only from the key itself,
so the two can be paired only by someone who has seen the key. Changing any hash loses entries.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


def owner_of(token: str) -> str:
    """Return the name of a token's folder in the store."""
    return _hash("owner", token)


def key_id_of(digest: str) -> str:
    """Return the id of the key whose hash, as `sha256:HEX`, is `digest`."""
    return _hash("key", digest)


def name_id_of(name: str) -> str:
    """Return the hash of a key's name, since text that may be a name may also be a key."""
    return _hash("name", name)


def group_scope(group: str) -> str:
    return _hash("cache group", group)


def _hash(kind: str, text: str) -> str:
    return hashlib.sha256(f"omni-gateway {kind}\0{text}".encode()).hexdigest()[:32]


class KeyRef(NamedTuple):
    """One API key. Either hash is empty if it is not known."""

    key_id: str = ""
    owner: str = ""


class KeyUse(NamedTuple):
    """That a key has this owner, and had this name."""

    key_id: str
    owner: str
    name_id: str


@dataclass(frozen=True)
class KeyHistory:
    """What a store knows of the keys that it has served."""

    uses: frozenset[KeyUse] = frozenset()
    replaced: Mapping[str, frozenset[KeyRef]] = field(default_factory=dict)  # by a key's id
    owners: frozenset[str] = frozenset()  # that have entries
