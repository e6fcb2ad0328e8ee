"""Read the pages of a PDF or a multi-page TIFF, behind one interface.

PDFs go through PDFium, whose build here runs no JavaScript and opens no other file.
"""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import ExifTags, Image

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import Size
from gateway.media.image import check_size, to_picture

_POINTS_PER_INCH = 72
_MAX_SIDE = 16_384
_GRAPHIC_OBJECTS = (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_SHADING)
# What a font with no Unicode table comes out as: control and private characters.
_UNREADABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff]")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f]")
MAX_TIFF_FRAMES = 20_000
_THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType


class PageContent(NamedTuple):
    """What one page holds."""

    size: Size  # in pixels, at full detail
    text: str
    scanned: bool  # it shows something, and has no text layer
    pictures: float  # the share of it that pictures and drawings cover


class PagedDocument(Protocol):
    """The interface of a paged format. Pages are numbered from 1."""

    total: int

    def inspect(self, number: int, dpi: float) -> PageContent:
        """Return the page's text, and its size at `dpi`."""

    def draw(self, number: int, size: Size) -> Image.Image:
        """Return the page as an RGB image of `size`."""


@contextmanager
def open_pdf(path: Path) -> Iterator["PdfDocument"]:
    """Open a PDF, and turn PDFium's errors inside the block into `MediaError`."""
    try:
        with closing(pdfium.PdfDocument(path)) as document:
            document.init_forms()  # or what was typed into a form is not drawn
            yield PdfDocument(document)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise MediaError("The PDF is password-protected. Send an unlocked copy.") from None
        raise MediaError("The PDF is damaged or cut off, and cannot be read.") from None


class PdfDocument:
    """The pages of a PDF."""

    def __init__(self, document: pdfium.PdfDocument) -> None:
        self._document = document
        self.total = len(document)

    def inspect(self, number: int, dpi: float) -> PageContent:
        with closing(self._document[number - 1]) as page:
            points = page.get_size()
            scale = min(dpi / _POINTS_PER_INCH, _MAX_SIDE / max(*points, 1))
            size = Size(*(max(1, round(side * scale)) for side in points))
            text = "\n".join(filter(None, [_text_layer(page), *self._annotation_lines(page)]))
            scanned = not text and not _is_blank(page)
            return PageContent(size, text, scanned, _picture_coverage(page))

    def draw(self, number: int, size: Size) -> Image.Image:
        with closing(self._document[number - 1]) as page:
            picture = _render(
                page, min(s / max(p, 1) for s, p in zip(size, page.get_size(), strict=True))
            )
        return picture.resize(size, Image.Resampling.BICUBIC)

    def _annotation_lines(self, page: pdfium.PdfPage) -> Iterator[str]:
        """Yield form fields and typed comments, which are not in the text layer."""
        form = self._document.formenv
        for position in range(raw.FPDFPage_GetAnnotCount(page)):
            annotation = raw.FPDFPage_GetAnnot(page, position)
            try:
                if raw.FPDFAnnot_GetSubtype(annotation) != raw.FPDF_ANNOT_WIDGET or not form:
                    label = "Comment"
                    value = _read_utf16(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
                else:
                    label = _read_utf16(raw.FPDFAnnot_GetFormFieldName, form, annotation)
                    value = _read_utf16(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
            finally:
                raw.FPDFPage_CloseAnnot(annotation)
            if value.strip():
                yield f"{label}: {value}"


def _text_layer(page: pdfium.PdfPage) -> str:
    """Return the page's text, or nothing if most of it is unreadable."""
    with closing(page.get_textpage()) as layer:
        # PDFium marks a hyphen at the end of a line with a control character.
        text: str = layer.get_text_range().replace("\ufffe", "-").replace("\x02", "-")
    if 2 * len(_UNREADABLE.findall(text)) > len("".join(text.split())):
        return ""
    return _NOT_TEXT.sub("", text).strip()


def _read_utf16(getter: Callable[..., int], *args: object) -> str:
    """Call a PDFium string getter twice: for the length, and then for the text."""
    length = getter(*args, None, 0)
    buffer = ctypes.create_string_buffer(length)
    getter(*args, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), length)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _picture_coverage(page: pdfium.PdfPage) -> float:
    """Return the share of the page that images and drawings cover."""
    width, height = page.get_size()
    area = 0.0
    for graphic in page.get_objects(filter=_GRAPHIC_OBJECTS, max_depth=4):
        left, bottom, right, top = graphic.get_bounds()
        share = abs((right - left) * (top - bottom)) / max(1, width * height)
        # A shape that fills the page is its background.
        area += share if graphic.type == raw.FPDF_PAGEOBJ_IMAGE or share < 0.9 else 0
        if area >= 1:
            return 1
    return round(area, 3)


def _is_blank(page: pdfium.PdfPage) -> bool:
    shades = _render(page, 512 / max(*page.get_size(), 1)).getcolors(1)
    return shades is not None and shades[0][1] == (255, 255, 255)


def _render(page: pdfium.PdfPage, scale: float) -> Image.Image:
    with closing(page.render(scale=scale)) as bitmap:
        picture: Image.Image = bitmap.to_pil().convert("RGB")
    return picture


def is_paged(image: Image.Image) -> bool:
    """Return True for a TIFF with more than one page."""
    return len(list(islice(_page_frames(image), 2))) > 1


class TiffDocument:
    """The pages of a TIFF, as scanners and fax machines write them."""

    def __init__(self, image: Image.Image, max_pixels: int) -> None:
        self._image = image
        self._max_pixels = max_pixels
        self._frames = list(_page_frames(image))
        self.total = len(self._frames)

    def inspect(self, number: int, dpi: float) -> PageContent:
        image = self._page(number)
        check_size(Size(*image.size), self._max_pixels)
        across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
        width, height = image.size
        if 50 <= across <= 2400 and 50 <= down <= 2400:
            # A fax has half as many lines an inch as it has dots.
            used_dpi = min(dpi, max(across, down))
            width, height = round(width * used_dpi / across), round(height * used_dpi / down)
        return PageContent(Size(max(1, width), max(1, height)), "", scanned=True, pictures=1)

    def draw(self, number: int, size: Size) -> Image.Image:
        return to_picture(self._page(number), size)

    def _page(self, number: int) -> Image.Image:
        self._image.seek(self._frames[number - 1])
        return self._image


def _page_frames(image: Image.Image) -> Iterator[int]:
    """Yield the numbers of the frames that are pages, and not thumbnails or masks."""
    for frame in count():
        if frame == MAX_TIFF_FRAMES:
            raise MediaLimitError(f"The TIFF has over {MAX_TIFF_FRAMES} pages. Send a part of it.")
        try:
            image.seek(frame)
        except EOFError:
            return
        if (
            not frame
            or not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK
        ):
            yield frame
