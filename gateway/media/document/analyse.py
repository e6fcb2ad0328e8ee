"""Inspect a document's pages once, and draw those that a plan sends as images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.config.media import DocumentSettings
from gateway.core.errors import EmptyClipError, MediaLimitError
from gateway.core.media import Size, StoredFile
from gateway.core.options import OPEN_END, PageRanges, pages_in
from gateway.families.tokens import estimate_text_tokens
from gateway.media.document.pages import PagedDocument, TiffDocument, open_pdf
from gateway.media.document.text import check_text_size
from gateway.media.files import hash_file
from gateway.media.image import decoding, identify, to_jpeg
from gateway.media.types import DocumentInfo, Page


def analyse_document(
    source: StoredFile,
    ranges: PageRanges | None,
    settings: DocumentSettings,
    max_pixels: int,
    out: Path,
) -> DocumentInfo:
    """Describe the selected pages, and write their text layers to `out`, end to end."""
    pages = []
    with _open(source.path, max_pixels) as document, out.open("wb") as texts:
        total = document.total
        for number in _select_pages(ranges, total, settings.max_pages):
            size, text, scanned, pictures = document.inspect(number, settings.dpi)
            span = texts.tell(), texts.write(text.encode(errors="replace"))
            check_text_size(sum(span), settings.max_text_bytes)
            pages.append(Page(number, size, span, estimate_text_tokens(text), scanned, pictures))
    past_the_end = any(first > total or total < last < OPEN_END for first, last in ranges or ())
    notes = (f"'pages' goes past the last page, {total}.",) if past_the_end else ()
    return DocumentInfo(hash_file(out), tuple(pages), total, notes)


def draw_page(path: Path, number: int, size: Size, max_pixels: int) -> bytes:
    """Return one page as a JPEG of `size`."""
    with _open(path, max_pixels) as document:
        return to_jpeg(document.draw(number, size))


@contextmanager
def _open(path: Path, max_pixels: int) -> Iterator[PagedDocument]:
    if image := identify(path):
        with image, decoding():
            yield TiffDocument(image, max_pixels)
    else:
        with open_pdf(path) as pdf:
            yield pdf


def _select_pages(ranges: PageRanges | None, total: int, max_pages: int) -> list[int]:
    numbers = pages_in(ranges or ((1, OPEN_END),), total)
    if not numbers:
        raise EmptyClipError(f"The document has {total} pages, and 'pages' names none of them.")
    if len(numbers) > max_pages:
        raise MediaLimitError(
            f"It has {len(numbers)} pages, and the limit is {max_pages} "
            "(media.document.max_pages). "
            f'Choose some with gateway.document.pages, such as "1-{max_pages}".'
        )
    return numbers
