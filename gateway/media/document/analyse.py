"""Inspect a document's pages once, and store their text and pictures."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from gateway.config.media import DocumentSettings
from gateway.core.errors import EmptyClipError, MediaError, MediaLimitError
from gateway.core.media import Size, StoredFile
from gateway.core.options import OPEN_END, PageRanges, pages_in
from gateway.families.tokens import estimate_text_tokens
from gateway.media.document.attachments import (
    MAX_SEARCHED_PAGES,
    AttachmentReader,
    EmbeddedFile,
    file_name,
    known_file_names,
    open_document,
)
from gateway.media.document.embedded import PictureStore, join_marked
from gateway.media.document.office.document import OfficeDocument
from gateway.media.document.pages import ImageDocument, PageContent, PagedDocument
from gateway.media.document.pdf import PdfDocument
from gateway.media.document.text import check_text_size
from gateway.media.document.xfa import form_text
from gateway.media.files import hash_file
from gateway.media.types import DocumentInfo, Page, PageCount, PageUnit, Span

_ALL_PAGES = ((1, OPEN_END),)
_NAMES_IN_A_NOTE = 20
_NOT_SELECTED = "'pages' does not include it: attached files follow the document's own pages."
_NO_PAGES = "'pages' was not applied, since this format has no fixed pages: all of it was sent."
_NOT_SEARCHED = (
    f"Files on the pages of a PDF are opened only if it has {MAX_SEARCHED_PAGES} or fewer."
)


def analyse_document(
    source: StoredFile,
    ranges: PageRanges | None,
    settings: DocumentSettings,
    max_pixels: int,
    out: Path,
) -> DocumentInfo:
    """Describe the selected pages, and write their text to `out`, end to end.

    The pages of attached files follow the document's own. One that cannot be read gets a note.
    """
    with ExitStack() as stack:
        document = open_document(source.path, max_pixels, settings.max_text_bytes, stack)
        unit = _unit(document)
        notes = [_NO_PAGES] if ranges and unit == "section" else []
        ranges = None if notes else ranges
        # A PDF's files must not crowd it out, but an email's are what it was sent for.
        optional = ranges is None and isinstance(document, PdfDocument)
        file = stack.enter_context(out.open("wb"))
        writer = _PageWriter(file, ranges, settings, max_pixels, optional_attachments=optional)
        _check_page_count(len(writer.selected(document, 0)), settings.max_pages, unit)
        writer.add_pages(document, 0)
        total = document.total
        if any(last > total for _, last in ranges or _ALL_PAGES):
            for attachment in AttachmentReader(max_pixels, settings.max_text_bytes).read(document):
                total += writer.add_attachment(attachment, total)
        else:
            writer.skipped[_NOT_SELECTED] += known_file_names(document)
    if not writer.pages:
        raise EmptyClipError(
            f"The document has {total} {unit}{'s' * (total != 1)}, and 'pages' names none of them."
        )
    notes += writer.notes
    notes += [_skipped_note(names, problem) for problem, names in writer.skipped.items() if names]
    if any(first > total or total < last < OPEN_END for first, last in ranges or ()):
        notes.append(f"'pages' goes past the last {unit}, {total}.")
    return DocumentInfo(hash_file(out), tuple(writer.pages), total, tuple(notes))


def count_pages(source: StoredFile, settings: DocumentSettings, max_pixels: int) -> PageCount:
    """Count the pages of a document and its attached files, and inspect none."""
    with _with_attachments(source, settings, max_pixels) as files:
        counts = [PageCount(f.document.total, _unit(f.document)) for f in files if f.document]
    return PageCount(sum(count.total for count in counts), counts[0].unit)


def analyse_page(
    source: StoredFile, number: int, settings: DocumentSettings, max_pixels: int, out: Path
) -> DocumentInfo:
    """Describe one page as `analyse_document` does, and open no attached file that follows it.

    So the result's `total` counts only to the end of the file that the page is in.
    """
    with _with_attachments(source, settings, max_pixels) as files, out.open("wb") as file:
        ranges, total = ((number, number),), 0
        writer = _PageWriter(file, ranges, settings, max_pixels, optional_attachments=False)
        for name, document, data, _ in files:
            if document:
                writer.add_pages(document, total, name, data)
                total += document.total
            if writer.pages:
                break
    return DocumentInfo(hash_file(out), tuple(writer.pages), total, tuple(writer.notes))


@contextmanager
def _with_attachments(
    source: StoredFile, settings: DocumentSettings, max_pixels: int
) -> Iterator[Iterator[EmbeddedFile]]:
    """Open a document as a file with no name. Its attached files follow, each opened in turn."""
    with ExitStack() as stack:
        document = open_document(source.path, max_pixels, settings.max_text_bytes, stack)
        attached = AttachmentReader(max_pixels, settings.max_text_bytes).read(document)
        yield chain([EmbeddedFile("", document)], stack.enter_context(closing(attached)))


def _unit(document: PagedDocument) -> PageUnit:
    return document.unit if isinstance(document, OfficeDocument) else "page"


class _PageWriter:
    """Collects the selected pages of a document and its attachments, and writes their text."""

    def __init__(
        self,
        file: BinaryIO,
        ranges: PageRanges | None,
        limits: DocumentSettings,
        max_pixels: int,
        *,
        optional_attachments: bool,
    ) -> None:
        self._file = file
        self._ranges = ranges
        self._limits = limits
        self._optional_attachments = optional_attachments
        self._pictures = PictureStore(file, max_pixels)
        self._text_bytes = 0
        self.pages: list[Page] = []
        self.notes: list[str] = []
        self.skipped: defaultdict[str, list[str]] = defaultdict(list)  # files' names, by the reason

    def selected(self, document: PagedDocument, before: int) -> list[int]:
        """Return the document's selected pages by its own numbers, when `before` precede it."""
        ranges = tuple((max(1, a - before), b - before) for a, b in self._ranges or _ALL_PAGES)
        return pages_in(ranges, document.total)

    def add_pages(
        self, document: PagedDocument, before: int, name: str = "", data: bytes = b""
    ) -> None:
        """Inspect and add the document's selected pages. An attached one has a name and data."""
        numbers, contents, length = self.selected(document, before), [], self._text_bytes
        for number in numbers:
            contents.append(document.inspect(number, self._limits.dpi))
            length += len(contents[-1].text) + len(contents[-1].unshown)
            check_text_size(length, self._limits.max_text_bytes)
        if isinstance(document, PdfDocument) and contents:
            contents[0] = _with_form(document, contents)
            if document.total > MAX_SEARCHED_PAGES:
                files = document.page_files(inspected_only=True)
                self.skipped[_NOT_SEARCHED] += map(file_name, files)
        source = None
        if name and any(content.size.area for content in contents):
            # Its pages are drawn from this copy, so that no job opens the holder again.
            source = self._file.tell(), self._file.write(data)
        for number, content in zip(numbers, contents, strict=True):
            if name and isinstance(document, ImageDocument):
                document.draw(content.frame, Size(1, 1))  # damage must not fail the request later
            self._write(before + number, content, name, source)
        notes = [note for content in contents for note in content.notes]
        for note in notes + self._pictures.take_notes():
            self.notes.append(f"in {_quoted(name)}, " * bool(name) + note)

    def add_attachment(self, attachment: EmbeddedFile, before: int) -> int:
        """Add the file's selected pages, or record why not. Return how many pages it has."""
        name, document, data, problem = attachment
        if document:
            count, text_bytes = len(self.selected(document, before)), self._text_bytes
            try:
                _check_page_count(len(self.pages) + count, self._limits.max_pages)
                self.add_pages(document, before, name, data)
                problem = "" if count else _NOT_SELECTED
            except (MediaError, MediaLimitError) as error:
                problem = error.message
                self.pages = [page for page in self.pages if page.number <= before]
                self._text_bytes = text_bytes
                self._pictures.take_notes()
        if problem:
            self.skipped[problem].append(name)
        return document.total if document else 0

    def _write(self, number: int, content: PageContent, name: str, source: Span | None) -> None:
        text, runs, length = "\n".join(filter(None, (content.text, content.unshown))), [], 0
        for run in self._pictures.mark(text, content.embedded):
            runs.append(run)
            check_text_size(length := length + len(run[0]), self._limits.max_text_bytes)
        encoded, pictures = join_marked(runs, self._file.tell())
        span = self._file.tell(), self._file.write(encoded)
        self._text_bytes += len(encoded)
        check_text_size(self._text_bytes, self._limits.max_text_bytes)
        unshown_bytes = len(content.unshown.encode(errors="replace"))
        # An attached scan must not cost the request its answer, so it only has first claim.
        attached_scan = bool(name) and content.scanned
        self.pages.append(
            Page(
                number,
                content.size,
                span,
                estimate_text_tokens(encoded.decode()),
                scanned=content.scanned and not attached_scan,
                pictures=content.pictures,
                unread=1 if content.scanned else content.unread,
                unshown=(sum(span) - unshown_bytes, unshown_bytes),
                unshown_tokens=estimate_text_tokens(content.unshown) if unshown_bytes else 0,
                attachment=name,
                optional=bool(name) and self._optional_attachments,
                unit=content.unit,
                title=content.title,
                embedded=pictures,
                frame=content.frame,
                attachment_span=source,
                needs_image=content.needs_image,
            )
        )


def _with_form(pdf: PdfDocument, contents: list[PageContent]) -> PageContent:
    """Return the first of these pages, with the words of the PDF's XFA form if it has one."""
    first, dynamic = contents[0], pdf.is_dynamic_form
    # A static form repeats its values in fields, and those of other pages were not asked for.
    if not dynamic and len(contents) < pdf.total:
        return first
    try:
        known = (text for content in contents for text in (content.text, content.unshown))
        words = form_text(pdf.xfa_packets(), None if dynamic else known)
    except ValueError as error:
        return first._replace(notes=(f"the data of its XFA form could not be read: {error}.",))
    note = "it is a dynamic (XFA) form, so its words and values were sent without their layout."
    if not words:
        note = "it is a dynamic (XFA) form with no words to read: only its placeholder was sent."
    unshown = "\n".join(filter(None, (first.unshown, words)))
    return first._replace(unshown=unshown, notes=(note,) if dynamic else ())


def _check_page_count(count: int, max_pages: int, unit: str = "page") -> None:
    if count > max_pages:
        raise MediaLimitError(
            f"It has {count} {unit}s, and the limit is {max_pages} (media.document.max_pages). "
            f'Choose some with gateway.document.pages, such as "1-{max_pages}".'
        )


def _skipped_note(names: list[str], problem: str) -> str:
    names = list(dict.fromkeys(names))
    listed = ", ".join(map(_quoted, names[:_NAMES_IN_A_NOTE]))
    more = f" and {len(names) - _NAMES_IN_A_NOTE} more" * (len(names) > _NAMES_IN_A_NOTE)
    return f"what is attached as {listed}{more} was not read. {problem}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
