"""Mark the places of pictures and other objects in a page's text, and store the pictures.

A converter puts a placeholder in its text for each object. Only the objects on the pages that the
client chose are then read, numbered and counted in notes.
"""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import Size
from gateway.media.image import check_size, decoding, identify, to_picture, upright_size
from gateway.media.types import Picture

MAX_PICTURES = 1000
MAX_PICTURE_BYTES = 256 * 2**20  # of all a document's pictures
MAX_PICTURE_PIXELS = 2 * 10**9  # likewise, since each is decoded to find damage
# Unicode reserves these characters for a program's own use, and XML allows them.
PLACEHOLDER = re.compile("\ufdd0([0-9]{1,9})\ufdd1")
_UNREADABLE = "in a format that is not read, such as EMF, WMF or SVG"
_OVER_LIMIT = "over the limits on the number and size of pictures"


class Embedded(NamedTuple):
    """A picture, or an object that cannot be sent."""

    noun: str
    alt: str
    read: Callable[[], bytes] | None = None  # returns a picture's bytes
    note: str = ""  # on an object that is in the text already, and so needs no marker


class Placeholders:
    """Hands out a placeholder for each of a document's objects."""

    def __init__(self) -> None:
        self.objects: list[Embedded] = []

    def picture(self, read: Callable[[], bytes], alt: str = "") -> str:
        return self._add(Embedded("picture", alt, read))

    def omitted(self, noun: str, alt: str = "") -> str:
        return self._add(Embedded(noun, alt))

    def noted(self, note: str) -> str:
        """Return a placeholder that shows nothing, and adds a note if its page is chosen."""
        return self._add(Embedded("", "", note=note))

    def _add(self, embedded: Embedded) -> str:
        self.objects.append(embedded)
        return f"\ufdd0{len(self.objects) - 1}\ufdd1"


class PictureStore:
    """Writes each distinct picture to a document's file once, and counts what is left out."""

    def __init__(self, file: BinaryIO, max_pixels: int) -> None:
        self._file = file
        self._max_pixels = max_pixels
        self._known: dict[object, Picture | str] = {}  # by reader and by digest; or why it has none
        self._count = self._bytes = self._pixels = 0
        self._omitted: Counter[tuple[str, str]] = Counter()
        self._notes: set[str] = set()

    def mark(self, text: str, objects: Sequence[Embedded]) -> Iterator[tuple[str, Picture | None]]:
        """Yield the text in runs, with a marker for each placeholder and the picture it names."""
        for at, run in enumerate(PLACEHOLDER.split(text) if objects else [text]):
            if at % 2 == 0:
                yield run, None
            elif int(run) < len(objects):
                yield self._marker(objects[int(run)])

    def take_notes(self) -> list[str]:
        """Return the notes on the objects that were marked since the last call."""
        counts = [
            f"{count} {noun}{'s' * (count != 1)} {why}".strip()
            for (noun, why), count in self._omitted.items()
        ]
        lost = [f"some of its content was left out: {'; '.join(counts)}."] if counts else []
        notes = sorted(self._notes) + lost
        self._omitted.clear()
        self._notes.clear()
        return notes

    def _marker(self, embedded: Embedded) -> tuple[str, Picture | None]:
        if embedded.note:
            self._notes.add(embedded.note)
            return "", None
        alt = " ".join(embedded.alt.split()).replace("|", "/")  # it may be in a table's cell
        alt = f": {alt}" if alt else ""
        picture = self._picture(embedded.read) if embedded.read else ""
        if isinstance(picture, Picture):
            return f"[Picture {picture.number}{alt}]", picture
        self._omitted[embedded.noun, picture] += 1
        return f"[{embedded.noun[0].upper()}{embedded.noun[1:]}, not included{alt}]", None

    def _picture(self, read: Callable[[], bytes]) -> Picture | str:
        if read not in self._known:
            try:
                data = read()
                digest = hashlib.sha256(data).digest()
                self._known[read] = self._known[digest] = self._known.get(digest) or self._add(data)
            except MediaLimitError:
                self._known[read] = _OVER_LIMIT
            except MediaError:
                self._known[read] = "that could not be decoded"
        return self._known[read]

    def _add(self, data: bytes) -> Picture | str:
        if self._count == MAX_PICTURES or self._bytes + len(data) > MAX_PICTURE_BYTES:
            return _OVER_LIMIT
        if (image := identify(io.BytesIO(data))) is None:
            return _UNREADABLE
        with image, decoding():
            check_size(Size(*image.size), self._max_pixels)
            size = upright_size(image)
            if self._pixels + size.area > MAX_PICTURE_PIXELS:
                return _OVER_LIMIT
            self._pixels += size.area
            to_picture(image, Size(1, 1))  # damage must not fail the request later
        self._count, self._bytes = self._count + 1, self._bytes + len(data)
        return Picture(self._count, 0, (self._file.tell(), self._file.write(data)), size)


def join_marked(
    runs: Sequence[tuple[str, Picture | None]], offset: int
) -> tuple[bytes, tuple[Picture, ...]]:
    """Return the runs as UTF-8, and their pictures with markers that count from `offset`."""
    text, pictures = bytearray(), []
    for run, picture in runs:
        if picture:
            pictures.append(replace(picture, marker=offset + len(text)))
        text += run.encode(errors="replace")
    return bytes(text), tuple(pictures)
