"""Read what a PDF page holds outside its text layer: form fields, comments and attached files."""

import ctypes
import html
import re
from collections.abc import Callable, Iterator

import pypdfium2 as pdfium
import pypdfium2.raw as raw

_TAG = re.compile(r"<[^<>]*>")


def field_values(page: pdfium.PdfPage) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each form field that has been filled in."""
    form = page.pdf.formenv
    for annotation, subtype in _annotations(page) if form else ():
        if subtype == raw.FPDF_ANNOT_WIDGET:
            value = read_utf16(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
            if value.strip():
                yield read_utf16(raw.FPDFAnnot_GetFormFieldName, form, annotation), value


def comment_lines(page: pdfium.PdfPage) -> list[str]:
    """Return each comment with its author. A page's image shows most only as an icon or a mark."""
    comments: list[tuple[str, str]] = []
    popups: list[tuple[str, str]] = []  # a popup usually repeats the comment that it shows
    for annotation, subtype in _annotations(page):
        # A link's words only describe it to a screen reader.
        if subtype == raw.FPDF_ANNOT_LINK or (
            subtype == raw.FPDF_ANNOT_WIDGET and page.pdf.formenv
        ):
            continue
        words = _string(annotation, b"Contents").strip()
        if not words:  # some editors write only the rich text
            words = " ".join(html.unescape(_TAG.sub(" ", _string(annotation, b"RC"))).split())
        if words:
            found = popups if subtype == raw.FPDF_ANNOT_POPUP else comments
            found.append((_string(annotation, b"T").strip(), words))
    said = {words for _, words in comments}
    comments += [(author, words) for author, words in popups if words not in said]
    return [f"Comment: {words}" + f" (by {author})" * bool(author) for author, words in comments]


def attached_files(page: pdfium.PdfPage) -> Iterator[pdfium.PdfAttachment]:
    """Yield the files that are attached to this page, and not to the whole document."""
    for annotation, subtype in _annotations(page):
        if subtype == raw.FPDF_ANNOT_FILEATTACHMENT and (
            file := raw.FPDFAnnot_GetFileAttachment(annotation)
        ):
            yield pdfium.PdfAttachment(file, page.pdf)


def read_utf16(getter: Callable[..., int], *args: object) -> str:
    """Call a PDFium string getter twice: for the length, and then for the text."""
    length = getter(*args, None, 0)
    buffer = ctypes.create_string_buffer(length)
    getter(*args, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), length)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _string(annotation: raw.FPDF_ANNOTATION, key: bytes) -> str:
    return read_utf16(raw.FPDFAnnot_GetStringValue, annotation, key)


def _annotations(page: pdfium.PdfPage) -> Iterator[tuple[raw.FPDF_ANNOTATION, int]]:
    for position in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, position)
        try:
            yield annotation, raw.FPDFAnnot_GetSubtype(annotation)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
