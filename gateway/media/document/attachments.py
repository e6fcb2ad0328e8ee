"""Open the files inside a PDF, so that their pages can be numbered after its own.

Each page is drawn in a job of its own, which finds it by that number. So which files are opened,
and in what order, depends on the PDF alone and never on a setting or an option.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import Size
from gateway.media.document.annotations import read_utf16
from gateway.media.document.pages import ImageDocument, PageContent, PagedDocument
from gateway.media.document.pdf import PdfDocument, open_pdf
from gateway.media.document.text import read_text
from gateway.media.image import identify
from gateway.media.sniff import HEAD_BYTES, sniff

MAX_DEPTH = 3
MAX_FILES = 100
MAX_BYTES = 128 * 2**20  # of all the files together, unpacked
MAX_TEXT_BYTES = 4 * 2**20  # of one text file
MAX_SEARCHED_PAGES = 300  # a longer PDF is not parsed whole to find the files on its pages
_NAME_CHARS = 100


class EmbeddedFile(NamedTuple):
    """One attached file, with its pages or else the reason why it has none."""

    name: str  # after the names of the files that it is inside
    document: PagedDocument | None = None
    problem: str = ""


class TextDocument:
    """A text file, as one page that has no image."""

    total = 1

    def __init__(self, data: bytes) -> None:
        self._data = data

    def inspect(self, number: int, dpi: float) -> PageContent:
        text, notes = read_text(self._data)
        return PageContent(Size(0, 0), text, scanned=False, pictures=0, notes=notes)

    def draw(self, number: int, size: Size) -> Image.Image:
        raise AssertionError("a page with no size is never planned as an image")


class AttachmentReader:
    """Opens attached files within one set of limits, and keeps them open until `stack` closes."""

    def __init__(self, stack: ExitStack, max_pixels: int) -> None:
        self._stack = stack
        self._max_pixels = max_pixels
        self._files_left, self._bytes_left = MAX_FILES, MAX_BYTES
        self._seen: set[tuple[str, bytes]] = set()

    def read(self, pdf: PdfDocument, inside: tuple[str, ...] = ()) -> Iterator[EmbeddedFile]:
        """Yield the PDF's files, each followed by those inside it."""
        on_pages = pdf.page_files() if pdf.total <= MAX_SEARCHED_PAGES else ()
        for file in chain(pdf.listed_files(), on_pages):
            path = (*inside, file_name(file))
            name = "/".join(path)
            try:
                document = self._open(name, self._unpack(file, len(path)))
            except (MediaError, MediaLimitError) as error:
                yield EmbeddedFile(name, problem=error.message)
                continue
            if document:
                yield EmbeddedFile(name, document)
            if isinstance(document, PdfDocument):
                yield from self.read(document, path)

    def _unpack(self, file: pdfium.PdfAttachment, depth: int) -> bytes:
        if depth > MAX_DEPTH:
            raise MediaLimitError(f"It is inside more than {MAX_DEPTH} other files.")
        if not self._files_left:
            raise MediaLimitError(f"Only {MAX_FILES} attached files are opened.")
        self._files_left -= 1
        if self._bytes_left > 0:
            try:
                data = file.get_data()
            except pdfium.PdfiumError:
                raise MediaError("It is empty, or only a link.") from None
            self._bytes_left -= len(data)
            if self._bytes_left >= 0:
                return bytes(data)
        raise MediaLimitError(f"Only {MAX_BYTES} bytes of attached files are opened.")

    def _open(self, name: str, data: bytes) -> PagedDocument | None:
        """Return the file's pages, or None for a repeat: a page often points to a listed file."""
        identity = name, hashlib.sha256(data).digest()
        if identity in self._seen:
            return None
        self._seen.add(identity)
        kind = sniff(data[:HEAD_BYTES])
        if kind == "pdf":
            return self._stack.enter_context(open_pdf(data))
        if kind in ("text", "html", "playlist"):
            if len(data) > MAX_TEXT_BYTES:
                raise MediaLimitError(f"Its text is over {MAX_TEXT_BYTES} bytes.")
            return TextDocument(data)
        if image := identify(io.BytesIO(data)):
            return ImageDocument(self._stack.enter_context(image), self._max_pixels)
        raise MediaError("It is not a PDF, an image or text.")


def file_name(file: pdfium.PdfAttachment) -> str:
    return read_utf16(raw.FPDFAttachment_GetName, file)[-_NAME_CHARS:] or "unnamed"
