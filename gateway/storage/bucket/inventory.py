"""What one listing of an owner's objects shows: what has expired, is left over, or counts. No I/O.

A listing takes many requests, and is no snapshot. So what seems left over is only a candidate.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from gateway.storage import disk
from gateway.storage.bucket import layout
from gateway.storage.bucket.client import ListedObject
from gateway.storage.disk import BLOCK_BYTES, size_on_disk
from gateway.storage.types import FORMATS, KINDS, EntryKey, Holdings


class Inventory:
    """One owner's objects, by the entry or the content that each belongs to."""

    def __init__(self, owner: str, listed: Iterable[ListedObject], now: float) -> None:
        self._now = now
        self._records: dict[EntryKey, ListedObject] = {}
        self._history: dict[EntryKey, ListedObject] = {}
        self._expiry: dict[EntryKey, float] = {}
        self._belongings: defaultdict[EntryKey, list[ListedObject]] = defaultdict(list)
        self._content: defaultdict[str, list[ListedObject]] = defaultdict(list)
        self._users: defaultdict[str, list[EntryKey]] = defaultdict(list)
        self._followed: set[str] = set()
        self._writers: dict[EntryKey, str] = {}
        self._retried: set[EntryKey] = set()
        kinds = {str(kind): kind for kind in KINDS}
        for each in listed:
            if not (parsed := layout.parse(each.key)):
                continue
            folder, fields = parsed
            if folder == layout.CONTENT:
                self._content[fields["content"]].append(each)
            elif folder == layout.HISTORY:
                self._history[EntryKey(owner, "responses", fields["id"])] = each
            elif folder in kinds:
                self._records[EntryKey(owner, kinds[folder], fields["id"])] = each
            else:
                self._add_belonging(
                    EntryKey(owner, kinds[fields["kind"]], fields["id"]), each, fields
                )

    def belongings(self, key: EntryKey) -> list[str]:
        """Return the keys of an entry's markers and added files."""
        return [each.key for each in self._belongings.get(key, ())]

    def expired(self) -> tuple[list[EntryKey], list[EntryKey]]:
        """Return the entries that have expired, and those of which only the record can tell.

        Those have no marker, or one that may be an earlier attempt's.
        """
        sure, unsure = list[EntryKey](), list[EntryKey]()
        for key, record in self._records.items():
            if (expires_at := self._expiry.get(key)) is None:
                unsure += [key] * self._is_abandoned(record)
            elif expires_at <= self._now:
                (sure if record.modified < expires_at else unsure).append(key)
        return sure, unsure

    def strays(self) -> dict[EntryKey, list[str]]:
        """Return the old objects of entries that seem not to exist, or to have had two writers."""
        odd = (key for key in self._belongings if key in self._retried or not self._exists(key))
        found = {k: [o.key for o in self._belongings[k] if self._is_abandoned(o)] for k in odd}
        return {key: keys for key, keys in found.items() if keys}

    def unneeded_history(self) -> list[str]:
        """Return the ids of old kept turns that no response seems to follow."""
        old = (key.id for key, turn in self._history.items() if self._is_abandoned(turn))
        return [name for name in old if name not in self._followed]

    def unused_content(self) -> list[str]:
        """Return the ids of old content that no entry seems to use."""
        unused = (name for name in self._content if name not in self._users)
        return [name for name in unused if all(map(self._is_abandoned, self._content[name]))]

    def digests(self) -> set[str]:
        return {name.partition("/")[0] for name in self._content}

    def holdings(self) -> Holdings:
        """Return what the entries take. What a failed write left does not count against them."""
        records = (*self._records.values(), *self._history.values())
        added = (o for key in self._records for o in self._belongings.get(key, ()))
        used = (name for name, users in self._users.items() if any(map(self._exists, users)))
        # A digest counts once, though two gateways that took it at once have a copy each.
        copies = (o for name in used for o in self._content.get(name, ()) if o.size)
        sizes = {o.key.split("/")[-2]: size_on_disk(o.size) for o in copies}.values()
        total = sum(size_on_disk(each.size) for each in records) + sum(map(added_size, added))
        return Holdings(total + BLOCK_BYTES * len(self._records) + sum(sizes), set(sizes))

    def _add_belonging(self, key: EntryKey, each: ListedObject, fields: dict[str, str]) -> None:
        self._belongings[key].append(each)
        if (writer := fields.get("writer")) and self._writers.setdefault(key, writer) != writer:
            self._retried.add(key)
        if "content" in fields:
            self._users[fields["content"]].append(key)
        elif "previous" in fields:
            self._followed.add(fields["previous"])
        elif "expires_at" in fields:
            known = int(fields["format"]) in FORMATS  # a newer release's entry is never deleted
            expires_at = int(fields["expires_at"]) if known else math.inf
            self._expiry[key] = max(expires_at, self._expiry.get(key, 0))

    def _exists(self, key: EntryKey) -> bool:
        return key in self._records or key in self._history

    def _is_abandoned(self, each: ListedObject) -> bool:
        return self._now - each.modified > disk.ABANDONED_S


def added_size(each: ListedObject) -> int:
    """Return what an added file's object counts against the quota: its bytes with no header."""
    has_header = "." not in each.key.rpartition("/")[2]
    return size_on_disk(each.size - layout.ADDED_HEADER_BYTES * has_header)
