"""Read the pages of a PDF with PDFium, whose build here runs no JavaScript and opens no file."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from gateway.core.errors import MediaError
from gateway.core.media import Size
from gateway.media.document.annotations import attached_files, comment_lines, field_values
from gateway.media.document.layer import is_garbled, is_unreadable
from gateway.media.document.pages import PageContent
from gateway.media.image import Source

_POINTS_PER_INCH = 72
_MAX_SIDE = 16_384
_GRAPHIC_OBJECTS = (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_SHADING)
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f]")
# PDFium's own fonts have the letters of Western Europe. Any others depend on the machine's.
_OTHER_LETTERS = re.compile(r"[^\W\x00-\xffŒœŠšŸŽžƒˆﬁﬂ]{1,8}")  # noqa: RUF001
_BUILT_IN_FONTS = (b"Symbol", b"ZapfDingbats")
_FIELD_CHARS = 60  # a longer value may not fit its box
_STAMP_CHARS = 400  # for a header, a footer and a number
_WATERMARK_CHARS = 120
_MAX_XFA_PACKETS = 64  # the format names about ten
_MAX_FORM_DEPTH = 3
_MARGIN = 0.12  # of the page, at each edge
_MIN_RUN_WIDTH = 0.01  # in points

_PageObject = tuple[object, int, float]  # its handle, its type, and the scale of its area


@contextmanager
def open_pdf(source: Source) -> Iterator["PdfDocument"]:
    """Open a PDF, and turn PDFium's errors inside the block into `MediaError`."""
    with _pdfium_errors(), closing(pdfium.PdfDocument(source)) as document:
        document.init_forms()  # or what was typed into a form is not drawn
        yield PdfDocument(document)


@contextmanager
def _pdfium_errors() -> Iterator[None]:
    try:
        yield
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise MediaError("The PDF is password-protected. Send an unlocked copy.") from None
        raise MediaError("The PDF is damaged or cut off, and cannot be read.") from None


class PdfDocument:
    """The pages of a PDF, and the files and the form that it holds."""

    def __init__(self, document: pdfium.PdfDocument) -> None:
        self._document = document
        self._page_files: dict[int, list[pdfium.PdfAttachment]] = {}  # of the pages inspected
        self.total = len(document)

    def inspect(self, number: int, dpi: float) -> PageContent:
        with self._page(number) as page:
            objects = list(_objects(page.raw))
            pictures = _picture_coverage(page, objects)
            layer = _text_layer(page, objects)  # it closes with the page
            self._page_files[number] = list(attached_files(page))
            points = page.get_size()
            scale = min(dpi / _POINTS_PER_INCH, _MAX_SIDE / max(*points, 1))
            size = Size(*(max(1, round(side * scale)) for side in points))
            # PDFium marks a hyphen at the end of a line with a control character.
            found: str = layer.get_text_range().replace("\ufffe", "-").replace("\x02", "-")
            unreadable = is_unreadable(found)
            words = "" if unreadable else _NOT_TEXT.sub("", found).strip()
            shown = [words] if words else []
            unshown: list[str] = []
            for name, value in field_values(page):
                fits = len(value) <= _FIELD_CHARS and not _OTHER_LETTERS.search(value)
                (shown if fits else unshown).append(f"{name}: {value}")
            unshown += comment_lines(page)
            scanned = not shown and not unshown and not _is_blank(page)
            garbled = unreadable or is_garbled(found)
            unread = 1 if garbled else _stamped_share(page, layer, words, pictures)
            if words and _lacks_a_font(layer, found):
                shown, unshown = [], shown + unshown
            return PageContent(
                size,
                "\n".join(shown),
                scanned,
                pictures,
                unread,
                "\n".join(unshown),
                needs_image=scanned or garbled or (unread > 0 and _is_mostly_raster(page, objects)),
                frame=number - 1,
            )

    def draw(self, frame: int, size: Size) -> Image.Image:
        with self._page(frame + 1) as page:
            picture = _render(
                page, min(s / max(p, 1) for s, p in zip(size, page.get_size(), strict=True))
            )
        return picture.resize(size, Image.Resampling.BICUBIC)

    def listed_files(self) -> Iterator[pdfium.PdfAttachment]:
        """Yield the files that are attached to the whole document, as a portfolio's are."""
        for index in range(self._document.count_attachments()):
            if file := raw.FPDFDoc_GetAttachment(self._document, index):
                yield pdfium.PdfAttachment(file, self._document)

    def page_files(self, *, inspected_only: bool = False) -> Iterator[pdfium.PdfAttachment]:
        """Yield the files that are attached to pages. Finding them means parsing each page."""
        for number in sorted(self._page_files) if inspected_only else range(1, self.total + 1):
            known = self._page_files.get(number)
            yield from self._find_files(number) if known is None else known

    @property
    def is_dynamic_form(self) -> bool:
        """True if the pages are only a placeholder for a form that a viewer builds from XML."""
        return bool(self._document.get_formtype() == raw.FORMTYPE_XFA_FULL)

    def xfa_packets(self) -> Iterator[bytes]:
        """Yield the XML of an XFA form's template and data. One unnamed packet may hold both."""
        name, length = ctypes.create_string_buffer(32), ctypes.c_ulong()
        for index in range(min(raw.FPDF_GetXFAPacketCount(self._document), _MAX_XFA_PACKETS)):
            needed = raw.FPDF_GetXFAPacketName(self._document, index, name, len(name))
            if needed <= len(name) and name.value in (b"", b"template", b"datasets"):
                raw.FPDF_GetXFAPacketContent(self._document, index, None, 0, length)
                content = ctypes.create_string_buffer(length.value)
                raw.FPDF_GetXFAPacketContent(self._document, index, content, len(content), length)
                yield content.raw

    def _find_files(self, number: int) -> list[pdfium.PdfAttachment]:
        try:
            with self._page(number) as page:
                return list(attached_files(page))
        except MediaError:  # on a page that nobody asked for
            return []

    @contextmanager
    def _page(self, number: int) -> Iterator[pdfium.PdfPage]:
        with _pdfium_errors(), closing(self._document[number - 1]) as page:
            yield page


def _text_layer(page: pdfium.PdfPage, objects: list[_PageObject]) -> pdfium.PdfTextPage:
    """Return the page's text, even where no installed font can draw it.

    PDFium skips a run that has no width, as a column or a lone letter in a missing font has none.
    An outline gives it one. Most such runs are only spaces, which are not wanted.
    """
    layer, outlined = page.get_textpage(), False
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for run, kind, _ in objects:
        if (
            kind == raw.FPDF_PAGEOBJ_TEXT
            and raw.FPDFPageObj_GetBounds(run, left, bottom, right, top)
            and right.value - left.value < _MIN_RUN_WIDTH
            and raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(run)) == 0
        ):
            raw.FPDFTextObj_SetTextRenderMode(run, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)
            raw.FPDFPageObj_SetStrokeWidth(run, 1)
            raw.FPDFPageObj_Transform(run, 1, 0, 0, 1, 0, 0)  # so that it is measured again
            outlined = True
    if not outlined:
        return layer
    return max(layer, page.get_textpage(), key=lambda t: len("".join(t.get_text_range().split())))


def _stamped_share(
    page: pdfium.PdfPage, layer: pdfium.PdfTextPage, text: str, pictures: float
) -> float:
    """Return roughly how much of the page its text misses, if that is only a stamp."""
    length = len(text)
    if pictures >= 0.1 and length <= _STAMP_CHARS and not _has_body_text(page, layer):
        return pictures
    # A watermark across a scan, which cannot be told from a title across a photograph.
    return pictures / 2 if pictures >= 0.7 and length <= _WATERMARK_CHARS else 0


def _has_body_text(page: pdfium.PdfPage, layer: pdfium.PdfTextPage) -> bool:
    left, bottom, right, top = page.get_bbox()
    across, down = _MARGIN * (right - left), _MARGIN * (top - bottom)
    return bool(
        layer.get_text_bounded(left + across, bottom + down, right - across, top - down).strip()
    )


def _lacks_a_font(layer: pdfium.PdfTextPage, text: str) -> bool:
    """Return True if some letters are drawn only where a font for them is installed."""
    name = ctypes.create_string_buffer(64)
    for letters in () if text.isascii() else _OTHER_LETTERS.finditer(text):
        index = raw.FPDFText_GetCharIndexFromTextIndex(layer.raw, letters.start())
        run = raw.FPDFText_GetTextObject(layer.raw, index)
        font = raw.FPDFTextObj_GetFont(run)
        if raw.FPDFFont_GetIsEmbedded(font) == 0:
            raw.FPDFFont_GetBaseFontName(font, name, len(name))
            # OCR text is not meant to be drawn: the scan under it shows the words.
            visible = raw.FPDFTextObj_GetTextRenderMode(run) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
            # A Type 3 font has no name and no font file, since the PDF itself draws its letters.
            if visible and name.value and not name.value.startswith(_BUILT_IN_FONTS):
                return True
    return False


def _picture_coverage(page: pdfium.PdfPage, objects: list[_PageObject]) -> float:
    """Return the share of the page that images and drawings cover."""
    width, height = page.get_size()
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    area = 0.0
    for child, kind, scale in objects:
        if kind in _GRAPHIC_OBJECTS and raw.FPDFPageObj_GetBounds(child, left, bottom, right, top):
            box_area = scale * abs((right.value - left.value) * (top.value - bottom.value))
            share = box_area / max(1, width * height)
            # A shape that fills the page is its background.
            area += share if kind == raw.FPDF_PAGEOBJ_IMAGE or share < 0.9 else 0
            if area >= 1:
                return 1
    return round(area, 3)


def _is_mostly_raster(page: pdfium.PdfPage, objects: list[_PageObject]) -> bool:
    images = [each for each in objects if each[1] == raw.FPDF_PAGEOBJ_IMAGE]
    return _picture_coverage(page, images) >= 0.5


def _objects(parent: object, scale: float = 1, depth: int = 0) -> Iterator[_PageObject]:
    """Yield each object in a page, or in a form on it.

    pypdfium2's own walk wraps each run of text in an object, and ignores a form's scale.
    """
    count = raw.FPDFFormObj_CountObjects if depth else raw.FPDFPage_CountObjects
    get = raw.FPDFFormObj_GetObject if depth else raw.FPDFPage_GetObject
    matrix = raw.FS_MATRIX()
    for index in range(count(parent)):
        child = get(parent, index)
        kind = raw.FPDFPageObj_GetType(child)
        if kind != raw.FPDF_PAGEOBJ_FORM:
            yield child, kind, scale
        elif depth < _MAX_FORM_DEPTH:
            raw.FPDFPageObj_GetMatrix(child, matrix)
            inner = scale * abs(matrix.a * matrix.d - matrix.b * matrix.c)
            yield from _objects(child, inner, depth + 1)


def _is_blank(page: pdfium.PdfPage) -> bool:
    shades = _render(page, 512 / max(*page.get_size(), 1)).getcolors(1)
    return shades is not None and shades[0][1] == (255, 255, 255)


def _render(page: pdfium.PdfPage, scale: float) -> Image.Image:
    with closing(page.render(scale=scale)) as bitmap:
        picture: Image.Image = bitmap.to_pil().convert("RGB")
    return picture
