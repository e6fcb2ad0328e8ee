"""The entries, formats and errors that a folder and a bucket have in common. No I/O."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

CHAINED = 4  # the format of a response that needs another, or that another needs
JOBS = 5  # the format of uploads in parts, jobs, batches and background responses
# Those that this release opens. An entry has the first that can hold it.
FORMATS = (1, 2, 3, CHAINED, JOBS)
EntryKind = Literal["files", "responses", "uploads", "jobs", "batches", "keys"]
KINDS: tuple[EntryKind, ...] = get_args(EntryKind)
# Nothing with another name is ever deleted.
OWNER, DIGEST = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]{64}")
ENTRY_ID = re.compile(r"(?:file-|resp_|upload_|batch_|keys_)[0-9a-f]{34}")
Stamp = tuple[int, ...]


@dataclass(frozen=True)
class EntryKey:
    """The address of one entry."""

    owner: str
    kind: EntryKind
    id: str


@dataclass(frozen=True)
class NewEntry:
    """What is to be stored under a key."""

    record: bytes
    files: Mapping[str, Path]  # by their SHA-256
    expires_at: int
    format: int = 1
    previous: str | None = None  # the response that it needs, which its record names too


@dataclass(frozen=True)
class ExportedEntry:
    """All of an entry, for another store to take."""

    new: NewEntry
    added: Mapping[str, Path]  # the files that it has gained, by name
    ended: bool  # so it matters only to the responses that continue it


@dataclass(frozen=True)
class PageRequest:
    """Which entries of a kind are to be listed, and in what order."""

    limit: int
    after: str | None  # the id to go on from
    newest_first: bool
    prefix: str = ""  # of the ids

    def includes(self, name: str) -> bool:
        follows = not self.after or (name < self.after if self.newest_first else name > self.after)
        return follows and name.startswith(self.prefix)


@dataclass
class Holdings:
    """What one owner was found to have on disk."""

    bytes: int = 0
    content_sizes: set[int] = field(default_factory=set)  # on disk, so there are few
    next_expiry: float = math.inf
    stamp: Stamp = ()


@dataclass
class Freed:
    """The space that a deletion gave back."""

    bytes: int = 0
    exact: bool = True  # if not, there may be more: some content had other links


class PreviousEndedError(Exception):
    """The response that a new one was to need has been deleted, or has expired."""


class EntryExistsError(Exception):
    """An entry with this key is already stored, and is left as it was."""


class EntryEndedError(Exception):
    """The entry that was to gain a file has been deleted."""
