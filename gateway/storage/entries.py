"""Find a principal's entries, which may be under the owners of keys that its key replaces."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.core.principal import Principal
from gateway.core.request import Json
from gateway.storage.store import Store
from gateway.storage.types import EntryKey, EntryKind, PageRequest


class FoundEntry(NamedTuple):
    key: EntryKey
    record: Json


class Entries:
    """One principal's entries of one kind. Each record has the API's `object`."""

    def __init__(self, store: Store, principal: Principal, kind: EntryKind) -> None:
        self._store = store
        self._principal = principal
        self._kind = kind

    def new_key(self, entry_id: str) -> EntryKey:
        """Return where a new entry goes."""
        return EntryKey(self._principal.owner, self._kind, entry_id)

    def keys(self, entry_id: str) -> list[EntryKey]:
        """Return everywhere that an entry may be, the likeliest first."""
        return [EntryKey(owner, self._kind, entry_id) for owner in self._principal.owners]

    async def find(self, entry_id: str) -> FoundEntry | None:
        """Return an entry, or None if it is absent or has expired."""
        for key in self.keys(entry_id):
            if record := await self._store.get(key):
                return FoundEntry(key, record)
        return None

    async def page(
        self,
        limit: int,
        after: str | None,
        *,
        newest_first: bool,
        prefix: str = "",
        wanted: Callable[[Json], bool] = bool,
    ) -> list[FoundEntry]:
        """Return up to `limit` entries that follow the id `after`, and whose ids start so.

        `wanted` is given each record, off the event loop.
        """
        page = PageRequest(limit, after, newest_first, prefix)
        found = [
            FoundEntry(EntryKey(owner, self._kind, name), record)
            for owner in self._principal.owners
            for name, record in await self._store.page(owner, self._kind, page, wanted)
        ]
        return sorted(found, key=lambda entry: entry.key.id, reverse=newest_first)[:limit]
