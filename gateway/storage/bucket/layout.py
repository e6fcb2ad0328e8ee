"""The keys of a store's objects, and the header that its records begin with. No I/O.

docs/s3.md gives the layout. An entry exists when its record does, which is written last and only
once. Its markers are empty objects whose keys hold all that a sweep needs, so a sweep only lists.
"""

import re
import secrets
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from gateway.core.errors import GatewayError
from gateway.storage.types import ENTRY_ID, FORMATS, KINDS, EntryKey

HISTORY, CONTENT, ADDED = "history", "content", "added"
EXPIRY, NEXT, USES = "expiry", "next", "uses"  # the markers
OPEN = ".open"  # after a content's key: further entries may use it
TOKEN_CHARS = 16
HERE, AWAY = b" here\n", b" away\n"  # after an added file's writer: where its bytes are
ADDED_HEADER_BYTES = TOKEN_CHARS + len(HERE)
_TOKEN, _KIND = rf"[0-9a-f]{{{TOKEN_CHARS}}}", "|".join(KINDS)
_ENTRY = rf"(?P<kind>{_KIND})\.(?P<id>{ENTRY_ID.pattern})"
_MARKER = rf"{_ENTRY}\.(?P<writer>{_TOKEN})"
_CONTENT_ID = rf"(?P<content>[0-9a-f]{{64}}/{_TOKEN})"
# By the folder under an owner's. Nothing with another key is ever deleted.
PATTERNS = {
    **{kind: re.compile(rf"(?P<id>{ENTRY_ID.pattern})") for kind in (*KINDS, HISTORY)},
    EXPIRY: re.compile(rf"{_MARKER}\.(?P<format>\d+)\.(?P<expires_at>\d+)"),
    NEXT: re.compile(rf"(?P<previous>{ENTRY_ID.pattern})/{_MARKER}"),
    USES: re.compile(rf"{_CONTENT_ID}/{_MARKER}"),
    CONTENT: re.compile(rf"{_CONTENT_ID}(?:{re.escape(OPEN)})?"),
    ADDED: re.compile(rf"{_ENTRY}/[\w-]+(?:\.{_TOKEN})?", re.ASCII),
}


class StoredContent(NamedTuple):
    """One copy of some bytes. A new one is made whenever the last may be on its way out."""

    digest: str
    copy: str  # its first writer
    size: int

    @property
    def id(self) -> str:
        return f"{self.digest}/{self.copy}"


class RecordHeader(msgspec.Struct, frozen=True, omit_defaults=True):
    """The first line of a record's object."""

    format: int
    expires_at: int
    writer: str  # random, so that no two attempts at one entry share a marker
    previous: str | None = None
    content: tuple[StoredContent, ...] = ()


class _AnyFormat(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class StoredRecord:
    header: RecordHeader
    record: bytes

    @classmethod
    def decode(cls, key: EntryKey, data: bytes) -> Self:
        """Read a record's object, or raise GatewayError if this release cannot."""
        line, _, record = data.partition(b"\n")
        try:
            if msgspec.json.decode(line, type=_AnyFormat).format in FORMATS:
                return cls(msgspec.json.decode(line, type=RecordHeader), record)
            why = "was stored by a newer release"
        except msgspec.DecodeError:
            why = "is damaged"
        raise GatewayError(f"{key.id} {why}, so this gateway cannot open it.")

    def encode(self) -> bytes:
        return msgspec.json.encode(self.header) + b"\n" + self.record

    @property
    def size(self) -> int:
        return len(msgspec.json.encode(self.header)) + 1 + len(self.record)


def new_token() -> str:
    return secrets.token_hex(TOKEN_CHARS // 2)


def record_key(key: EntryKey) -> str:
    return f"{key.owner}/{key.kind}/{key.id}"


def history_key(key: EntryKey) -> str:
    return f"{key.owner}/{HISTORY}/{key.id}"


def added_folder(key: EntryKey) -> str:
    return f"{key.owner}/{ADDED}/{key.kind}.{key.id}"


def content_key(owner: str, content_id: str) -> str:
    return f"{owner}/{CONTENT}/{content_id}"


def expiry_marker(key: EntryKey, header: RecordHeader) -> str:
    name = _marker_name(key, header.writer)
    return f"{key.owner}/{EXPIRY}/{name}.{header.format}.{header.expires_at}"


def next_marker(key: EntryKey, writer: str, previous: str) -> str:
    return f"{key.owner}/{NEXT}/{previous}/{_marker_name(key, writer)}"


def use_marker(key: EntryKey, writer: str, content_id: str) -> str:
    return f"{key.owner}/{USES}/{content_id}/{_marker_name(key, writer)}"


def claims_of(key: EntryKey, header: RecordHeader) -> list[str]:
    """Return the markers by which an entry keeps its content and its previous response."""
    uses = [use_marker(key, header.writer, content.id) for content in header.content]
    return uses + ([next_marker(key, header.writer, header.previous)] if header.previous else [])


def parse(key: str) -> tuple[str, dict[str, str]] | None:
    """Return the folder of a key under an owner, and the fields in its name, if it is ours."""
    folder, _, name = key.partition("/")[2].partition("/")
    found = folder in PATTERNS and PATTERNS[folder].fullmatch(name)
    return (folder, found.groupdict()) if found else None


def _marker_name(key: EntryKey, writer: str) -> str:
    return f"{key.kind}.{key.id}.{writer}"
