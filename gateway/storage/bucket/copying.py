"""Copy a folder's entries into a bucket, and change nothing in the folder. Every call blocks.

An entry's record goes last, after its added files and the responses before it. So whatever is in
the bucket is whole, and a second run has only to pass over it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from gateway.core.errors import GatewayError, UnavailableError
from gateway.storage.bucket import layout
from gateway.storage.bucket.store import BucketStore
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.types import KINDS, EntryKey, ExportedEntry

_AT_ONCE = 8
Outcome = Literal["copied", "present", "expired"]


@dataclass
class CopyReport:
    """How many entries met each outcome, and why each of the rest could not be read."""

    counts: dict[Outcome, int] = field(default_factory=lambda: defaultdict(int))
    faults: list[str] = field(default_factory=list)


class StoreCopy:
    """One run of the copy. `on_entry` is called as each entry is dealt with."""

    def __init__(
        self, source: FilesystemStore, target: BucketStore, on_entry: Callable[[], None]
    ) -> None:
        self._source = source
        self._target = target
        self._on_entry = on_entry
        self._report = CopyReport()

    def run(self) -> CopyReport:
        """Copy every entry that has not ended. Raises UnavailableError if the bucket fails."""
        with ThreadPoolExecutor(_AT_ONCE, "copy") as threads:
            try:
                for owner in self._source.owners():
                    self._copy_owner(owner, threads)
            except BaseException:
                self._target.client.close()  # so that the transfers under way stop too
                raise
        return self._report

    def _copy_owner(self, owner: str, threads: ThreadPoolExecutor) -> None:
        present = {each.key for each in self._target.client.list(owner)}
        entries = (EntryKey(owner, k, name) for k in KINDS for name in self._source.ids(owner, k))
        for level in self._by_depth(entries):
            for key, outcome in zip(
                level, threads.map(partial(self._copy, present), level), strict=True
            ):
                if isinstance(outcome, Exception):
                    self._add_fault(key, outcome)
                elif outcome:
                    self._count(outcome)

    def _by_depth(self, keys: Iterable[EntryKey]) -> list[list[EntryKey]]:
        """Return the live entries and the turns that they need, each in a later list than those."""
        depths: dict[EntryKey, int] = {}
        for key in keys:
            try:
                chain, depth = self._new_in_chain(key, depths)
            except (GatewayError, OSError) as error:
                self._add_fault(key, error)
            else:
                depths |= {each: at for at, each in enumerate(reversed(chain), depth)}
        levels = defaultdict[int, list[EntryKey]](list)
        for key, depth in depths.items():
            levels[depth].append(key)
        return [levels[depth] for depth in sorted(levels)]

    def _new_in_chain(
        self, key: EntryKey, depths: dict[EntryKey, int]
    ) -> tuple[list[EntryKey], int]:
        """Return a live entry and the turns before it that have no depth yet, and the least."""
        if self._source.get(key) is None:
            self._count("expired")
            return [], 0
        chain: dict[EntryKey, None] = {}
        while key not in depths:
            if key in chain or (entry := self._source.export(key)) is None:
                raise GatewayError("an earlier turn of it is missing")
            chain[key] = None
            if not entry.new.previous:
                return list(chain), 0
            key = EntryKey(key.owner, "responses", entry.new.previous)
        return list(chain), depths[key] + 1

    def _copy(self, present: set[str], key: EntryKey) -> Outcome | Exception | None:
        """Copy an entry, or a turn that has ended, which has no outcome of its own."""
        try:
            if (entry := self._source.export(key)) is None:
                raise GatewayError("it was deleted during the copy")
            for name, path in entry.added.items():
                if f"{layout.added_folder(key)}/{name}" not in present:
                    self._target.write_file(key, name, path)
            there = layout.record_key(key) in present
            there |= key.kind == "responses" and layout.history_key(key) in present
            if not there:
                self._write(key, entry)
        except UnavailableError:
            raise
        except (GatewayError, OSError) as error:
            return error
        return None if entry.ended else "present" if there else "copied"

    def _write(self, key: EntryKey, entry: ExportedEntry) -> None:
        # The same in every run, so that one takes up the markers that the last left.
        writer = hashlib.sha256(layout.record_key(key).encode()).hexdigest()[: layout.TOKEN_CHARS]
        client, stored = self._target.client, self._target.stage(key, entry.new, writer, [])
        if entry.new.previous:
            client.put(layout.next_marker(key, writer, entry.new.previous))
        if not entry.ended:
            client.put(layout.expiry_marker(key, stored.header))
        place = layout.history_key(key) if entry.ended else layout.record_key(key)
        client.create(place, stored.encode())

    def _count(self, outcome: Outcome) -> None:
        self._report.counts[outcome] += 1
        self._on_entry()

    def _add_fault(self, key: EntryKey, error: Exception) -> None:
        self._report.faults.append(f"{layout.record_key(key)}: {error}")
        self._on_entry()
