"""Read the parts of a zip package, and their XML, within limits.

No entity is expanded and no DTD is loaded, and a part that declares entities is refused.
"""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from lxml import etree

from gateway.core.errors import MediaError, MediaLimitError

Element = Any  # lxml has no type annotations

MIB = 2**20
MAX_PARTS = 50_000
MAX_PART_BYTES = 128 * MIB  # of a part that is read whole
MAX_STREAMED_BYTES = 1024 * MIB
DAMAGED = "It is damaged or cut off (truncated), and cannot be read. Save or download it again."
_UNOPENED = (
    "It is damaged or cut off (truncated): it starts like an office file, but lacks the index that "
    "any known format ends with. Save or download it again."
)
ENCRYPTED = "It is password-protected (encrypted). Send a copy that is saved with no password."
ENTITIES = "Its XML declares entities, which are not expanded. Save it again."
# Sizes over which so high a ratio is absurd. Deflate reaches 1,030 on one repeated byte, and about
# 400 on identical rows or paragraphs, which real files do have.
_ABSURD_ANYWHERE = ((128 * MIB, 100),)
_ABSURD_XML = ((8 * MIB, 700), (32 * MIB, 200), *_ABSURD_ANYWHERE)
_ABSURD_TREE = ((16 * MIB, 100),)
_ABSURD_NUMBERED = ((8 * MIB, 200),)
_XML_SUFFIXES = (".xml", ".rels", ".xhtml", ".html", ".htm", ".opf", ".css")
_SAFE = {"resolve_entities": False, "no_network": True, "load_dtd": False}
_PLAIN = {"remove_comments": True, "remove_pis": True}
# NotImplementedError is for an unknown compression method, and OSError for a bad offset.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)


class Relationship(NamedTuple):
    kind: str  # the last word of its type, such as "image"
    target: str  # a part's name, or a URL
    external: bool


class Package:
    """An open zip file. Names are matched whatever their case, as OOXML demands."""

    def __init__(self, file: IO[bytes]) -> None:
        with _zip_errors(_UNOPENED):
            self._zip = zipfile.ZipFile(file)
        self._entries = {_key(entry.filename): entry for entry in self._zip.infolist()}
        self._relationships: dict[str, dict[str, Relationship]] = {}
        self._readers: dict[str, Callable[[], bytes]] = {}

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._entries

    @property
    def names(self) -> list[str]:
        """The parts' names, in lower case."""
        return list(self._entries)

    def check(self) -> None:
        """Raise if the directory shows encryption or absurd compression. Unpacks nothing.

        zipfile stops at a part's declared size, so a false one gains nothing.
        """
        entries = list(self._entries.values())
        if len(entries) > MAX_PARTS:
            raise MediaLimitError(f"It has {len(entries)} parts, and the limit is {MAX_PARTS}.")
        if any(entry.flag_bits & 1 for entry in entries):
            raise MediaError(ENCRYPTED)
        for group in (*([entry] for entry in self._xml_entries), self._xml_entries):
            _check_ratio(group, _ABSURD_XML)
        for group in (*([entry] for entry in entries), entries):
            _check_ratio(group, _ABSURD_ANYWHERE)

    def check_text_parts(self, names: Sequence[str] = ()) -> None:
        """Raise if these parts, or else all the XML, are too much to hold in memory."""
        entries = [self._entry(name) for name in names if name in self] or self._xml_entries
        _check_ratio(entries, _ABSURD_TREE)
        _check_size(sum(entry.file_size for entry in entries), 2 * MAX_PART_BYTES)

    def check_numbered_rows(self) -> None:
        """Raise if the XML is more repetitive than rows can be that each have a number."""
        _check_ratio(self._xml_entries, _ABSURD_NUMBERED)

    @property
    def _xml_entries(self) -> list[zipfile.ZipInfo]:
        return [entry for key, entry in self._entries.items() if key.endswith(_XML_SUFFIXES)]

    def read(self, name: str) -> bytes:
        with self._open(name, MAX_PART_BYTES) as file:
            # With no size, zipfile would unpack all that there is before it cut that short.
            return file.read(self._entry(name).file_size + 1)

    def reader(self, name: str) -> Callable[[], bytes]:
        """Return a function that reads the part: the same one each time, so repeats are known."""
        return self._readers.setdefault(_key(name), partial(self.read, name))

    def xml(self, name: str) -> Element:
        _check_ratio([self._entry(name)], _ABSURD_TREE)
        root = etree.fromstring(self.read(name), etree.XMLParser(**_SAFE, **_PLAIN))
        _refuse_entities(root)
        return root

    def root_name(self, name: str) -> str:
        """Return the local name of a part's first element, and read little more of it."""
        with self._open(name, MAX_STREAMED_BYTES) as file:
            return local_name(next(etree.iterparse(file, events=("start",), **_SAFE))[1])

    def stream(self, name: str, *tags: str) -> Iterator[Element]:
        """Yield each element with one of these local names as it ends, and then free it."""
        with self._open(name, MAX_STREAMED_BYTES) as file:
            wanted = [f"{{*}}{tag}" for tag in tags]
            for at, (_, element) in enumerate(etree.iterparse(file, tag=wanted, **_SAFE, **_PLAIN)):
                if not at:
                    _refuse_entities(element)
                yield element
                element.clear()
                # The parser may still refer to this one.
                if (before := element.getprevious()) is not None and before.tag == element.tag:
                    element.getparent().remove(before)

    def relationships(self, part: str) -> dict[str, Relationship]:
        """Return what an OOXML part refers to, by id. The package's own are those of ""."""
        if part not in self._relationships:
            folder, name = posixpath.split(part)
            listing, found = posixpath.join(folder, "_rels", f"{name}.rels"), {}
            for entry in self.xml(listing) if listing in self else ():
                external, target = entry.get("TargetMode") == "External", entry.get("Target", "")
                kind = entry.get("Type", "").rpartition("/")[2]
                target = target if external else self.resolve(part, target)
                found[entry.get("Id", "")] = Relationship(kind, target, external)
            self._relationships[part] = found
        return self._relationships[part]

    def related(self, part: str, kind: str) -> list[str]:
        """Return the parts of one kind that this one refers to, if they exist."""
        targets = (each.target for each in self.relationships(part).values() if each.kind == kind)
        return [target for target in dict.fromkeys(targets) if target in self]

    def target(self, part: str, element: Element, name: str = "id") -> str:
        """Return the part or URL that the element's `r:id`, or the like, names; or else ""."""
        keys = (value for key, value in element.items() if key.endswith(f"relationships}}{name}"))
        found = self.relationships(part).get(next(keys, ""))
        return found.target if found else ""

    def resolve(self, base: str, reference: str) -> str:
        """Return the name of the part that a reference in the part `base` points to."""
        path = posixpath.join("/", posixpath.dirname(base), reference.replace("\\", "/"))
        name = posixpath.normpath(path).lstrip("/")
        return name if name in self else unquote(name)

    def rewritten(self, roots: Mapping[str, Element | bytes], keep: Callable[[str], bool]) -> bytes:
        """Return a copy with these parts replaced, and those that `keep` rejects left empty."""
        self.check_text_parts(list(filter(keep, self._entries)))
        replaced, out = {_key(name): root for name, root in roots.items()}, io.BytesIO()
        with zipfile.ZipFile(out, "w") as copy:
            for key, entry in self._entries.items():
                data = replaced.get(key)
                if data is None:
                    data = self.read(key) if keep(key) else b""
                elif not isinstance(data, bytes):
                    data = etree.tostring(data, encoding="utf-8")
                copy.writestr(zipfile.ZipInfo(entry.filename.replace("\\", "/")), data)
        return out.getvalue()

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self:
            raise MediaError(DAMAGED)
        return self._entries[_key(name)]

    @contextmanager
    def _open(self, name: str, max_bytes: int) -> Iterator[IO[bytes]]:
        entry = self._entry(name)
        _check_size(entry.file_size, max_bytes)
        # zipfile unpacks the other methods with no bound, and no office format allows them.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MediaError(DAMAGED)
        with _zip_errors(), self._zip.open(entry) as file:
            yield file


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element, name: str, default: str = "") -> str:
    """Return an attribute in any namespace, since strict OOXML has namespaces of its own."""
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), default)


def remove(element: Element) -> None:
    """Take an element out of its tree, and leave the text that follows it."""
    if (parent := element.getparent()) is None:
        return
    if element.tail and (before := element.getprevious()) is not None:
        before.tail = (before.tail or "") + element.tail
    elif element.tail:
        parent.text = (parent.text or "") + element.tail
    parent.remove(element)


def _key(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()


@contextmanager
def _zip_errors(message: str = DAMAGED) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS:
        raise MediaError(message) from None


def _check_ratio(entries: Sequence[zipfile.ZipInfo], limits: Sequence[tuple[int, int]]) -> None:
    size = sum(entry.file_size for entry in entries)
    packed = max(1, sum(entry.compress_size for entry in entries))
    if any(size > least and size > ratio * packed for least, ratio in limits):
        raise MediaLimitError(
            f"It is absurdly compressed, like a zip bomb: {packed} bytes of it would unpack to "
            f"{size}. If it is a real document, send a part of it."
        )


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise MediaLimitError(
            f"It is too large: some of it unpacks to {size} bytes, and the limit is {max_bytes}. "
            "Send a part of it."
        )


def _refuse_entities(element: Element) -> None:
    dtd = element.getroottree().docinfo.internalDTD
    if dtd is not None and dtd.entities():
        raise MediaError(ENTITIES)
