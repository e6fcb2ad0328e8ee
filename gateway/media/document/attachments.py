"""Open a document by its content, and then the files that are attached to a PDF or an email."""

import hashlib
import io
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import Size
from gateway.media.document.annotations import read_utf16
from gateway.media.document.embedded import Placeholders
from gateway.media.document.html import is_html, readable_text
from gateway.media.document.mail import is_mail, read_mail
from gateway.media.document.office.document import OfficeDocument
from gateway.media.document.pages import ImageDocument, PageContent, PagedDocument
from gateway.media.document.pdf import PdfDocument, open_pdf
from gateway.media.document.text import RAW_SIZE_FACTOR, read_text
from gateway.media.image import Source, identify, read_source
from gateway.media.sniff import HEAD_BYTES, TEXT_KINDS, sniff

MAX_DEPTH = 3
MAX_FILES = 100
MAX_BYTES = 128 * 2**20  # of all the files together, unpacked
MAX_TEXT_BYTES = 4 * 2**20  # of one text file
MAX_SEARCHED_PAGES = 300  # a longer PDF is not parsed whole to find the files on its pages
MAX_SOURCE_CHARS = 8192  # of an HTML file; more markup would crowd out the other pages
_READABLE = "the HTML source was long, so its readable text was sent, without markup or scripts."
_NAME_CHARS = 100
_WINMAIL = b"\x78\x9f\x3e\x22"


class EmbeddedFile(NamedTuple):
    """One attached file, with its pages or else the reason why it has none."""

    name: str  # after the names of the files that it is inside
    document: PagedDocument | None = None
    data: bytes = b""
    problem: str = ""


class TextDocument:
    """A text, as one page that has no image."""

    total = 1

    def __init__(self, content: PageContent) -> None:
        self._content = content

    def inspect(self, number: int, dpi: float) -> PageContent:
        return self._content

    def draw(self, frame: int, size: Size) -> Image.Image:
        raise AssertionError("a page with no size is never planned as an image")


class MailDocument(TextDocument):
    """An email's headers and body, with the pictures that it shows."""

    def __init__(self, data: bytes) -> None:
        mail, placeholders = read_mail(data), Placeholders()
        self.files = [each for each in mail.attachments if not each.inline]
        pictures = [
            placeholders.picture(partial(bytes, each.data), each.name)
            for each in mail.attachments
            if each.inline
        ]
        text = "\n".join([mail.text, *pictures])
        super().__init__(_text_page(text, mail.notes)._replace(embedded=placeholders.objects))


def open_document(
    source: Source, max_pixels: int, max_text_bytes: int, stack: ExitStack
) -> PagedDocument:
    """Return the file's pages. It stays open until `stack` closes."""
    head = read_source(source, HEAD_BYTES)
    if is_mail(head):  # first, since one may hold a PDF as plain text
        return MailDocument(read_source(source))
    kind = sniff(head)
    if kind == "pdf":
        return stack.enter_context(open_pdf(source))
    if kind == "office":
        return OfficeDocument(source, max_text_bytes, stack)
    if kind in TEXT_KINDS:
        return _open_text(read_source(source))
    if image := identify(source):
        return ImageDocument(stack.enter_context(image), max_pixels)
    if head.startswith(_WINMAIL):
        raise MediaError("It is Outlook's winmail.dat. Ask the sender to send the message as HTML.")
    raise MediaError("It is not a document, an image or text." if head else "It is empty.")


def _open_text(data: bytes) -> TextDocument:
    if len(data) <= RAW_SIZE_FACTOR * MAX_TEXT_BYTES:
        text, notes = read_text(data)
        if len(text) > MAX_SOURCE_CHARS and is_html(text) and (readable := readable_text(text)):
            text, notes = readable, (*notes, _READABLE)
        if len(text) <= MAX_TEXT_BYTES:
            return TextDocument(_text_page(text, notes))
    raise MediaLimitError(f"Its text is over {MAX_TEXT_BYTES} bytes.")


def _text_page(text: str, notes: tuple[str, ...]) -> PageContent:
    return PageContent(Size(0, 0), text, scanned=False, pictures=0, notes=notes)


class AttachmentReader:
    """Opens attached files within one set of limits. Each is closed when the next is asked for."""

    def __init__(self, max_pixels: int, max_text_bytes: int) -> None:
        self._open = partial(open_document, max_pixels=max_pixels, max_text_bytes=max_text_bytes)
        self._files_left, self._bytes_left = MAX_FILES, MAX_BYTES
        self._seen: set[tuple[str, bytes]] = set()

    def read(
        self, holder: PagedDocument, inside: tuple[str, ...] = ()
    ) -> Generator[EmbeddedFile, None, None]:
        """Yield the document's files, each followed by those inside it."""
        for own_name, get_data in _files(holder):
            path = (*inside, own_name)
            name = "/".join(path)
            with ExitStack() as stack:
                try:
                    data = self._unpack(get_data, len(path))
                    if self._is_repeat(name, data):
                        continue
                    document = self._open(io.BytesIO(data), stack=stack)
                except (MediaError, MediaLimitError) as error:
                    yield EmbeddedFile(name, problem=error.message)
                    continue
                yield EmbeddedFile(name, document, data)
                yield from self.read(document, path)

    def _unpack(self, get_data: Callable[[], bytes], depth: int) -> bytes:
        if depth > MAX_DEPTH:
            raise MediaLimitError(f"It is inside more than {MAX_DEPTH} other files.")
        if not self._files_left:
            raise MediaLimitError(f"Only {MAX_FILES} attached files are opened.")
        self._files_left -= 1
        if self._bytes_left > 0:
            try:
                data = get_data()
            except pdfium.PdfiumError:
                raise MediaError("It is empty, or only a link.") from None
            self._bytes_left -= len(data)
            if self._bytes_left >= 0:
                return bytes(data)
        raise MediaLimitError(f"Only {MAX_BYTES} bytes of attached files are opened.")

    def _is_repeat(self, name: str, data: bytes) -> bool:
        """Return True for a file that was read already: a page often points to a listed file."""
        count = len(self._seen)
        self._seen.add((name, hashlib.sha256(data).digest()))
        return len(self._seen) == count


def _files(holder: PagedDocument) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yield the name of each attached file, and a function that returns its bytes."""
    if isinstance(holder, MailDocument):
        yield from ((file.name, partial(bytes, file.data)) for file in holder.files)
    elif isinstance(holder, PdfDocument):
        on_pages = holder.page_files() if holder.total <= MAX_SEARCHED_PAGES else ()
        for file in chain(holder.listed_files(), on_pages):
            yield file_name(file), file.get_data


def known_file_names(holder: PagedDocument) -> list[str]:
    """Return the names of the attached files that can be found with no more parsing."""
    if isinstance(holder, PdfDocument):
        files = chain(holder.listed_files(), holder.page_files(inspected_only=True))
        return list(map(file_name, files))
    return [name for name, _ in _files(holder)]


def file_name(file: pdfium.PdfAttachment) -> str:
    return read_utf16(raw.FPDFAttachment_GetName, file)[-_NAME_CHARS:] or "unnamed"
