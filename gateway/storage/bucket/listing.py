"""List entries a page at a time, at a cost that does not grow with their number. Every call blocks.

A record never changes, so it is read once and then known by the ETag that a listing shows. S3 lists
only forwards, so a page of the newest starts from an id that an earlier listing passed.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile

from gateway.core.errors import GatewayError
from gateway.storage.bucket.client import PAGE_KEYS, BucketClient, ListedObject, in_parallel
from gateway.storage.bucket.layout import StoredRecord, record_key
from gateway.storage.lru import SizedCache
from gateway.storage.types import ENTRY_ID, EntryKey, EntryKind, PageRequest

CACHE_BYTES = 64 * 2**20
_OFFSET_EVERY = PAGE_KEYS // 2
_READ_AHEAD = 256
_LAST = "~"  # sorts after every id


class BucketListing:
    """Lists a bucket's entries. One owner's pages are read one at a time."""

    def __init__(self, client: BucketClient) -> None:
        self._client = client
        self._records = SizedCache[StoredRecord](CACHE_BYTES)
        self._offsets: dict[str, list[str]] = {}  # sorted ids, in the folders that have many

    def remember(self, key: EntryKey, etag: str, stored: StoredRecord) -> None:
        if key.kind != "responses":  # which are never listed
            self._records.add((record_key(key), etag), stored)

    def ids(self, owner: str, kind: EntryKind) -> list[str]:
        return list(map(_id_of, self._forwards(f"{owner}/{kind}", "")))

    def records(
        self, owner: str, kind: EntryKind, page: PageRequest
    ) -> Iterator[tuple[str, StoredRecord]]:
        """Yield the ids and records from a page's start on, but for those that cannot be opened."""
        listing = self._backwards if page.newest_first else self._forwards
        listed = listing(f"{owner}/{kind}", page.after or "")
        wanted = (each for each in listed if page.includes(_id_of(each)))
        ahead = min(page.limit, _READ_AHEAD)
        while group := list(islice(wanted, ahead)):
            found = {each: self._records.get((each.key, each.etag)) for each in group}
            unread = [each for each in group if not found[each]]
            found |= zip(unread, in_parallel(partial(self._read, owner, kind), unread), strict=True)
            yield from ((_id_of(each), stored) for each, stored in found.items() if stored)
            ahead = min(2 * ahead, _READ_AHEAD)  # since the caller is passing over some

    def _read(self, owner: str, kind: EntryKind, listed: ListedObject) -> StoredRecord | None:
        key, data = EntryKey(owner, kind, _id_of(listed)), self._client.get(listed.key)
        with suppress(GatewayError):  # one damaged entry must not hide the rest
            if data is not None:
                self.remember(key, listed.etag, stored := StoredRecord.decode(key, data))
                return stored
        return None

    def _forwards(self, folder: str, after: str) -> Iterator[ListedObject]:
        # `after` is the client's text, so only an id may become part of a key.
        listed = self._client.list(folder, after if ENTRY_ID.fullmatch(after) else "")
        return (e for e in listed if ENTRY_ID.fullmatch(e.key.removeprefix(f"{folder}/")))

    def _backwards(self, folder: str, last: str) -> Iterator[ListedObject]:
        """Yield the records from the id `last` back, a stretch between two offsets at a time."""
        offsets, last = self._offsets.get(folder, []), last or _LAST
        while last:
            at = bisect_left(offsets, last)
            start, end = offsets[at - 1] if at else "", f"{folder}/{last}"
            found = _up_to(end, self._forwards(folder, start))
            if start and not found:  # its entries have gone
                del offsets[at - 1]
            elif more := found[_OFFSET_EVERY:-1:_OFFSET_EVERY]:
                offsets[at:at] = map(_id_of, more)
                self._offsets[folder] = offsets
            yield from reversed(found)
            last = start


def _up_to(key: str, listed: Iterator[ListedObject]) -> list[ListedObject]:
    return list(takewhile(lambda each: each.key <= key, listed))


def _id_of(listed: ListedObject) -> str:
    return listed.key.rpartition("/")[2]
