"""Keep what `keys.replaces` needs to know of keys that have left the config.

It is one entry, under an owner that no key has. It gains two kinds of file, whose names say so much
that one listing reads nearly all of it:

    use-KEY-OWNER-NAME      empty: the key with this id has this owner, and had this name
    replaced-KEY-VERSION    JSON: the keys that it took over; the highest version stands
"""

import re
import time
from collections.abc import Collection
from contextlib import suppress

import msgspec

from gateway.core.keys import KeyHistory, KeyRef, KeyUse
from gateway.storage.store import Store, new_id
from gateway.storage.types import JOBS, EntryExistsError, EntryKey

ENTRY = EntryKey("0" * 32, "keys", "keys_" + "0" * 34)
_KEPT_S = 100 * 365 * 86400  # as long as any entry can be
_USE = re.compile(r"use-(\w+)-(\w+)-(\w+)")
_REPLACED = re.compile(r"replaced-(\w+)-\w+")


class KeyHistoryStore:
    """Reads and adds to one store's history of keys."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._replaced: dict[str, frozenset[KeyRef]] = {}  # by file, since those never change

    async def read(self, owners: Collection[str]) -> KeyHistory:
        """Return the history, with these as the owners that have entries."""
        names = await self._store.file_names(ENTRY) or []
        uses = frozenset(KeyUse(*found.groups()) for found in map(_USE.fullmatch, names) if found)
        latest = {found[1]: found[0] for found in map(_REPLACED.fullmatch, names) if found}
        for name in set(latest.values()) - self._replaced.keys():
            # If it has gone there is a later one, which the next reading finds.
            if stored := await self._store.read_file(ENTRY, name):
                with suppress(msgspec.DecodeError):
                    self._replaced[name] = msgspec.json.decode(stored, type=frozenset[KeyRef])
        replaced = {k: self._replaced[name] for k, name in latest.items() if name in self._replaced}
        return KeyHistory(uses, replaced, frozenset(owners))

    async def add_use(self, use: KeyUse) -> None:
        await self._add("-".join(("use", *use)), b"")

    async def set_replaced(self, key_id: str, earlier: Collection[KeyRef]) -> None:
        """Record which keys one has taken over, in place of any earlier record."""
        prefix = f"replaced-{key_id}-"
        outdated = await self._store.file_names(ENTRY, prefix)
        await self._add(new_id(prefix), msgspec.json.encode(sorted(earlier)))
        if outdated:
            await self._store.remove_files(ENTRY, outdated)

    async def _add(self, name: str, content: bytes) -> None:
        # Forced, since it is small, and a key that has filled the store may be rotated too.
        if not await self._store.get(ENTRY):
            with suppress(EntryExistsError):
                expires_at = int(time.time()) + _KEPT_S
                await self._store.put(ENTRY, {"object": "keys"}, {}, expires_at, JOBS, force=True)
        await self._store.add_file(ENTRY, name, content, force=True)
