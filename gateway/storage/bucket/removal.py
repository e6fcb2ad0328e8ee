"""Delete entries, and then the content and earlier turns that nothing needs. Every call blocks.

Content and a previous response are shared, and order keeps that safe, as it does in a folder:

- A writer puts its claim, and then checks that the thing is still open.
- A deleter closes the thing, which is never opened again, and then looks for claims.

Content is open while it has its `.open` marker, and a response while it has its expiry marker.
Each step takes all its keys at once, so ten thousand entries cost tens of requests.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from gateway.core.errors import GatewayError
from gateway.storage.bucket import layout
from gateway.storage.bucket.client import PAGE_KEYS, BucketClient, in_parallel
from gateway.storage.bucket.inventory import Inventory, added_size
from gateway.storage.bucket.layout import StoredRecord
from gateway.storage.disk import BLOCK_BYTES, size_on_disk
from gateway.storage.turns import StoredTurn
from gateway.storage.types import EntryKey

_FEW = 16  # things whose claims are listed one by one; for more, all the owner's are listed


class Removal:
    """One deletion or sweep of an owner's entries."""

    def __init__(self, client: BucketClient, owner: str) -> None:
        self._client = client
        self._owner = owner
        self._content_sizes: dict[str, int] = {}  # of what the records that were read name
        self.freed_bytes = 0  # by `delete`
        self.freed_digests: set[str] = set()

    def delete(self, key: EntryKey) -> None:
        if (data := self._client.get(layout.record_key(key))) is None:
            return
        header = StoredRecord.decode(key, data).header
        self._content_sizes |= {content.id: content.size for content in header.content}
        self._end({key: [layout.expiry_marker(key, header), *layout.claims_of(key, header)]})
        # Only now, since a writer checks for the record after it has added a file.
        added = list(self._client.list(layout.added_folder(key)))
        self._client.delete([each.key for each in added])
        self.freed_bytes += BLOCK_BYTES + size_on_disk(len(data)) + sum(map(added_size, added))

    def sweep(self, inventory: Inventory) -> bool:
        """Delete what has expired, or was left by a crash. Return whether there may be any."""
        expired, unsure = inventory.expired()
        answers = in_parallel(self._has_expired, unsure)
        expired += [key for key, answer in zip(unsure, answers, strict=True) if answer]
        self._end({key: inventory.belongings(key) for key in expired})
        left = [
            k for keys in in_parallel(self._left_over, inventory.strays().items()) for k in keys
        ]
        self.release(left, turns := inventory.unneeded_history())
        self._drop_content(inventory.unused_content())
        return bool(expired or left or turns)

    def release(self, keys: Collection[str], turns: Iterable[str] = ()) -> None:
        """Delete markers and added files, and then what only they, or nothing, kept.

        That is their content, their previous responses and these `turns`, and so on up each chain.
        """
        content, turns = set[str](), set(turns)
        while keys or turns:
            self._client.delete(keys)
            for _, fields in filter(None, map(layout.parse, keys)):
                content.update(filter(None, [fields.get("content")]))
                turns.update(filter(None, [fields.get("previous")]))
            keys, turns = self._drop_turns(turns), set()
        self._drop_content(content)

    def _end(self, entries: Mapping[EntryKey, list[str]]) -> None:
        """Delete entries, each with its markers and added files, but keep the needed turns."""
        closing = f"{self._owner}/{layout.EXPIRY}/"
        self._client.delete([k for keys in entries.values() for k in keys if k.startswith(closing)])
        responses = sorted((key.id for key in entries if key.kind == "responses"), reverse=True)
        followers, kept, going = self._claimants(layout.NEXT, responses), set[str](), set[str]()
        for name in responses:  # newest first, so that a chain that ends together keeps nothing
            (kept if followers[name] - going else going).add(name)
        self.freed_bytes -= sum(in_parallel(self._keep_turn, kept))
        self._client.delete([layout.record_key(key) for key in entries])
        gone = (keys for key, keys in entries.items() if key.kind != "responses" or key.id in going)
        claims = {each for keys in gone for each in keys if not each.startswith(closing)}
        inner = {c for c in claims if (p := layout.parse(c)) and p[1].get("previous") in going}
        self._client.delete(inner)  # apart, so that no turn is looked for where none was kept
        # The kept ones too, since their last follower may have gone meanwhile.
        self.release(claims - inner, kept)

    def _keep_turn(self, name: str) -> int:
        """Copy what later responses need of one to `history`. Return the bytes that it takes."""
        key = self._response(name)
        if (data := self._client.get(layout.record_key(key))) is None:
            return 0
        with suppress(GatewayError, msgspec.DecodeError):  # a damaged one is kept as it is
            stored = StoredRecord.decode(key, data)
            turn = msgspec.json.encode(StoredTurn.of(stored.record))
            data = StoredRecord(stored.header, turn).encode()
        self._client.put(layout.history_key(key), data)
        return size_on_disk(len(data))

    def _drop_turns(self, names: Collection[str]) -> list[str]:
        """Delete those of these kept turns that nothing follows. Return their own claims."""
        found = zip(names, in_parallel(self._kept_turn, names), strict=True)
        kept = {name: turn for name, turn in found if turn}
        followers = self._claimants(layout.NEXT, kept)
        going = {self._response(name): turn for name, turn in kept.items() if not followers[name]}
        self._client.delete([layout.history_key(key) for key in going])
        for header, size in going.values():
            self._content_sizes |= {content.id: content.size for content in header.content}
            self.freed_bytes += size_on_disk(size)
        return [c for key, (header, _) in going.items() for c in layout.claims_of(key, header)]

    def _kept_turn(self, name: str) -> tuple[layout.RecordHeader, int] | None:
        """Return the header and size of a response's turn in `history`, if it has ended."""
        key = self._response(name)
        data = self._client.get(layout.history_key(key))
        if data is None or self._client.exists(layout.record_key(key)):
            return None
        with suppress(GatewayError):
            return StoredRecord.decode(key, data).header, len(data)
        return None

    def _drop_content(self, names: Collection[str]) -> None:
        """Delete that of this content which no entry uses."""
        for suffix in layout.OPEN, "":
            users = self._claimants(layout.USES, names)
            names = [name for name in names if not users[name]]
            self._client.delete([layout.content_key(self._owner, n) + suffix for n in names])
        self.freed_bytes += sum(size_on_disk(self._content_sizes.get(name, 0)) for name in names)
        self.freed_digests.update(name.partition("/")[0] for name in names)

    def _claimants(self, folder: str, names: Collection[str]) -> defaultdict[str, set[str]]:
        """Return the ids of the entries that claim each thing, or a thousand of them."""
        root, found = f"{self._owner}/{folder}", defaultdict[str, set[str]](set)

        def read(under: str, most: int | None = None) -> None:
            for each in islice(self._client.list(under), most):
                name, _, marker = each.key.removeprefix(f"{root}/").rpartition("/")
                found[name].add(marker.partition(".")[2].partition(".")[0])

        if len(names) > _FEW:
            read(root)
        else:
            in_parallel(partial(read, most=PAGE_KEYS), [f"{root}/{name}" for name in names])
        return found

    def _has_expired(self, key: EntryKey) -> bool:
        data = self._client.get(layout.record_key(key))
        with suppress(GatewayError):
            return bool(data and StoredRecord.decode(key, data).header.expires_at <= time.time())
        return False

    def _left_over(self, stray: tuple[EntryKey, list[str]]) -> list[str]:
        """Return those of an entry's keys that its record does not need, or all if it has none."""
        key, keys = stray
        if (data := read_anywhere(self._client, key)) is None:
            return keys
        with suppress(GatewayError):
            own = StoredRecord.decode(key, data).header.writer
            return [k for k in keys if (p := layout.parse(k)) and p[1].get("writer", own) != own]
        return []

    def _response(self, name: str) -> EntryKey:
        return EntryKey(self._owner, "responses", name)


def read_anywhere(client: BucketClient, key: EntryKey) -> bytes | None:
    """Return the object of an entry's record, or of its turn if it is a response that has ended."""
    data = client.get(layout.record_key(key))  # first, since a response moves only onwards
    return client.get(layout.history_key(key)) if data is None and key.kind == "responses" else data
