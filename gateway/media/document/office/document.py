"""Recognise an office file by its content, and read it as a paged document."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import anydoc
from PIL import Image

from gateway.core.errors import GatewayError, MediaError
from gateway.core.media import Size
from gateway.media.document.office.blocks import BlockWriter, to_document
from gateway.media.document.office.conversion import Conversion, Converted, one_section, paragraphs
from gateway.media.document.office.docx import read_docx
from gateway.media.document.office.epub import check_no_drm, read_epub
from gateway.media.document.office.odf import read_odp, read_odt
from gateway.media.document.office.ods import read_ods
from gateway.media.document.office.package import DAMAGED, ENCRYPTED, ENTITIES, Package, attribute
from gateway.media.document.office.pptx import read_pptx
from gateway.media.document.office.rtf import read_rtf
from gateway.media.document.office.xls import read_xls
from gateway.media.document.office.xlsx import read_xlsx
from gateway.media.document.pages import PageContent
from gateway.media.image import Source, read_source

Format = Literal["docx", "pptx", "xlsx", "odt", "odp", "ods", "epub", "rtf", "doc", "ppt", "xls"]

_OPENDOCUMENT = "application/vnd.oasis.opendocument."
_MIME_TYPES: dict[str, Format] = {
    "application/epub+zip": "epub",
    f"{_OPENDOCUMENT}text": "odt",
    f"{_OPENDOCUMENT}presentation": "odp",
    f"{_OPENDOCUMENT}graphics": "odp",
    f"{_OPENDOCUMENT}spreadsheet": "ods",
}
_ROOTS: dict[str, Format] = {"document": "docx", "presentation": "pptx", "workbook": "xlsx"}
_OLD_FORMATS: dict[str | None, Format] = {"doc": "doc", "ppt": "ppt", "xlsx": "xls"}
_MANIFEST, _TYPES, _ROOT = "META-INF/manifest.xml", "[Content_Types].xml", "_rels/.rels"
_SIGNS_OF_A_DOCUMENT = (_MANIFEST, _TYPES, _ROOT, "mimetype", "META-INF/container.xml")
# Small scripts write a package with no list of its parts, and give the main one its usual name.
_USUAL_MAIN_PARTS = ("word/document.xml", "xl/workbook.xml", "ppt/presentation.xml")
_UNKNOWN = "It is a kind of document that cannot be read. Export it as PDF."
_OLD_FORMAT_NOTES = {
    "doc": "it is in Word's old format, whose comments, headers, footers and text boxes are not "
    "read, and whose tracked deletions are read as text. To avoid that, save it as .docx.",
    "ppt": "it is in PowerPoint's old format, so its slides were sent as one text, with no "
    "numbers, comments or charts. To avoid that, save it as .pptx.",
}


def check_office(source: Source) -> None:
    """Raise unless the file is in a format that is read, and may be opened. Converts nothing."""
    with _damage(), ExitStack() as stack:
        _identify(source, stack)


class OfficeDocument:
    """An office file's slides, sheets or chapters, or else its whole text as one section."""

    def __init__(self, source: Source, max_text_bytes: int, stack: ExitStack) -> None:
        self._conversion = Conversion(max_text_bytes)
        self._notes_given = 0
        with _damage():
            self._converted = _convert(source, self._conversion, stack)
        self.total = self._converted.total
        self.unit = self._converted.unit
        if not self.total:
            raise MediaError(f"It has no {self.unit}s.")

    def inspect(self, number: int, dpi: float) -> PageContent:
        with _damage():
            text, title = self._converted.page(number - 1)
        notes = tuple(self._conversion.notes[self._notes_given :])
        self._notes_given += len(notes)
        if not text and self.unit == "section":
            notes += ("it has no text.",)
        return PageContent(
            Size(0, 0),
            text,
            scanned=False,
            pictures=0,
            notes=notes,
            frame=number - 1,
            unit=self.unit,
            title=title,
            embedded=self._conversion.objects,
        )

    def draw(self, frame: int, size: Size) -> Image.Image:
        raise AssertionError("a page with no size is never planned as an image")


@contextmanager
def _damage() -> Iterator[None]:
    """Blame the file for whatever a converter raises, so that an attachment costs only a note."""
    try:
        yield
    except (GatewayError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in anydoc's Rust is not an `Exception`
        # The parser measures entities even when it does not expand them, and may stop first.
        raise MediaError(ENTITIES if "entity amplification" in str(error) else DAMAGED) from None


def _convert(source: Source, conversion: Conversion, stack: ExitStack) -> Converted:
    kind, package = _identify(source, stack)
    if package is None:
        data = read_source(source)
        if kind == "doc" or kind == "ppt":
            conversion.note(_OLD_FORMAT_NOTES[kind])
            document = to_document(data, kind)
            writer = BlockWriter(document, conversion)
            return one_section(
                paragraphs([writer.write(document.blocks), writer.unplaced_pictures()])
            )
        return read_rtf(data, conversion) if kind == "rtf" else read_xls(data, conversion)
    if any(map(_is_macro, package.names)):
        conversion.note("its macros were left out.")
    if kind in ("docx", "pptx", "xlsx"):
        read = {"docx": read_docx, "pptx": read_pptx, "xlsx": read_xlsx}[kind]
        return read(package, _main_part(package), conversion)
    others = {"odt": read_odt, "odp": read_odp, "ods": read_ods, "epub": read_epub}
    return others[kind](package, conversion)


def _is_macro(name: str) -> bool:
    is_script = name.startswith(("basic/", "scripts/")) and not name.endswith(
        ("/", "-lc.xml", "-lb.xml")
    )
    return is_script or name.endswith("vbaproject.bin")


def _identify(source: Source, stack: ExitStack) -> tuple[Format, Package | None]:
    start = read_source(source, 2)
    if start == b"PK":
        package = Package(
            stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        )
        if (kind := _package_format(package)) == "xlsx":
            package.check_numbered_rows()
        elif kind != "ods":
            package.check_text_parts()
        return kind, package
    return _old_format(read_source(source)) if start == b"\xd0\xcf" else "rtf", None


def _package_format(package: Package) -> Format:
    names = package.names
    if any(name.endswith((".iwa", "index.apxl")) or name == "index.zip" for name in names):
        raise MediaError(
            "It is an Apple Pages, Numbers or Keynote file, which cannot be read. Export it as "
            "PDF, Word, Excel or PowerPoint."
        )
    if not any(name in package for name in _SIGNS_OF_A_DOCUMENT + _USUAL_MAIN_PARTS):
        raise MediaError("It is a zip archive, not a document. Unpack it, and send its files.")
    package.check()
    if any(name in package for name in (_ROOT, _TYPES, *_USUAL_MAIN_PARTS)):
        return _ooxml_format(package)
    mime = package.read("mimetype")[:100].decode("latin-1") if "mimetype" in package else ""
    if _MANIFEST in package:
        manifest = package.xml(_MANIFEST)
        if manifest.find(".//{*}encryption-data") is not None:
            raise MediaError(ENCRYPTED)
        roots = (each for each in manifest if attribute(each, "full-path") == "/")
        mime = mime or attribute(next(roots, None), "media-type")
    mime = mime.strip().removesuffix("-template").removesuffix("-master")
    if (kind := _MIME_TYPES.get(mime or "application/epub+zip")) is None:
        raise MediaError(_UNKNOWN)
    if kind == "epub":
        check_no_drm(package)
    return kind


def _main_part(package: Package) -> str:
    listed = package.relationships("").values()
    main = next((each.target for each in listed if each.kind == "officeDocument"), None)
    if main is None and _ROOT in package:
        raise MediaError(_UNKNOWN)
    main = main or next((name for name in _USUAL_MAIN_PARTS if name in package), None)
    if main is None or main not in package:
        raise MediaError(DAMAGED)
    return main


def _ooxml_format(package: Package) -> Format:
    main = _main_part(package)
    if main.endswith(".bin"):
        raise MediaError("It is a binary Excel workbook (.xlsb). Save it as .xlsx.")
    if (kind := _ROOTS.get(package.root_name(main))) is None:
        raise MediaError(_UNKNOWN)
    return kind


def _old_format(data: bytes) -> Format:
    """Identify a compound file, which Office also uses to wrap an encrypted new one."""
    if kind := _OLD_FORMATS.get(anydoc.format_from_bytes(data)):
        return kind
    for stream, refusal in (
        ("EncryptedPackage", ENCRYPTED),
        ("__substg1.0_", "It is an Outlook message (.msg), which is not read. Save it as .eml."),
        ("VisioDocument", _UNKNOWN),
    ):
        if stream.encode("utf-16-le") in data:
            raise MediaError(refusal)
    raise MediaError(DAMAGED)
