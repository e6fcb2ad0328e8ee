"""Read an OpenDocument spreadsheet, a row at a time. Repeats of empty cells cost nothing."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from lxml import etree

from gateway.media.document.office.conversion import (
    TRACKED_CHANGES,
    Conversion,
    Converted,
    PageText,
    is_page_number,
)
from gateway.media.document.office.grid import Grid
from gateway.media.document.office.number_formats import clock, formatter, general, with_value
from gateway.media.document.office.odf import CONTENT, STYLES, styles_with
from gateway.media.document.office.odf_content import (
    DRAW,
    OFFICE,
    PARAGRAPHS,
    TABLE,
    Formatting,
    apply_formatting,
    frame_text,
    paragraph_text,
    plain_text,
    read_comment,
    read_formatting,
)
from gateway.media.document.office.package import Element, Package, attribute, local_name

_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_UNIT_MS = (86_400_000, 3_600_000, 60_000, 1000)
_SCIENTIFIC = re.compile(r"-?[\d.,]+E[+-]\d+", re.IGNORECASE)
_FIELDS = ("sheet-name", "page-number", "page-count", "date", "time", "title", "file-name")
_REFERENCE = re.compile(r"\[\$?([^\[\]]*)\]")


def read_ods(package: Package, conversion: Conversion) -> Converted:
    reader = _SheetReader(package, conversion)
    return Converted("sheet", len(reader.sheets), reader.page)


class _SheetReader:
    """All the sheets are in one part, which is read once to list them and once for their cells."""

    def __init__(self, package: Package, conversion: Conversion) -> None:
        self._package = package
        self._conversion = conversion
        self.sheets: list[tuple[str, bool, str]] = []  # name, whether hidden, and master page
        self._formatting: Formatting = {}
        hidden, masters = set[str](), dict[str, str]()
        for element in package.stream(CONTENT, "automatic-styles", "table", "table-row"):
            if element.tag == f"{OFFICE}automatic-styles":
                hidden = styles_with(element, "table-properties", "display", "false")
                self._formatting = read_formatting(element, strike=True)
                masters = {attribute(s, "name"): attribute(s, "master-page-name") for s in element}
            elif _is_sheet(element):
                style = attribute(element, "style-name")
                self.sheets.append(
                    (attribute(element, "name"), style in hidden, masters.get(style, ""))
                )
        self._elements = self._stream()

    def page(self, index: int) -> PageText:
        name, hidden, master = self.sheets[index]
        grid, row, column = Grid(self._conversion, hidden=hidden), 1, 1
        for sheet, element in self._elements:
            if sheet < index:
                continue
            if _is_sheet(element):
                break
            match local_name(element):
                case "table-row":
                    rows = range(row, row := row + _count(element, "number-rows-repeated"))
                    self._read_row(element, rows, grid)
                case "table-column":
                    first, column = column, column + _count(element, "number-columns-repeated")
                    if element.get(f"{TABLE}visibility", "visible") != "visible":
                        grid.hidden_columns.append(range(first, column))
                case "shapes":
                    for shape in element:
                        grid.extras += self._shape_texts(shape)
                case "tracked-changes" if len(element):
                    self._conversion.note(TRACKED_CHANGES)
        grid.extras += self._margins.get(master, ())
        return PageText(grid.text(), name)

    @cached_property
    def _margins(self) -> dict[str, list[str]]:
        """The typed words of each master page's header and footer."""
        margins = defaultdict[str, list[str]](list)
        styles = [self._package.xml(STYLES)] if STYLES in self._package else []
        for margin in (each for root in styles for each in root.iterfind("*/{*}master-page/*")):
            etree.strip_elements(margin, *(f"{{*}}{name}" for name in _FIELDS), with_tail=False)
            kind, words = local_name(margin), " ".join(plain_text(margin).split())
            shown = kind in ("header", "footer") and attribute(margin, "display") != "false"
            if shown and any(map(str.isalnum, words)) and not is_page_number(words):
                margins[attribute(margin.getparent(), "name")].append(f"[{kind.title()}] {words}")
        return margins

    def _stream(self) -> Iterator[tuple[int, Element]]:
        """Yield the elements that matter, each with the index of its sheet."""
        sheet = 0
        tags = ("table", "table-row", "table-column", "shapes", "tracked-changes")
        for element in self._package.stream(CONTENT, *tags):
            yield sheet, element
            sheet += _is_sheet(element)

    def _read_row(self, cells: Element, rows: range, grid: Grid) -> None:
        if cells.get(f"{TABLE}visibility", "visible") != "visible":
            grid.hidden_rows.append(rows.start)
        apply_formatting(cells, self._formatting)
        end, texts = 1, dict[range, str]()
        for cell in cells:
            values = dict(cell.items())
            column, end = end, end + max(1, int(values.get(f"{TABLE}number-columns-repeated", 1)))
            lines = []
            for child in cell:
                if (tag := child.tag) in PARAGRAPHS:
                    lines.append(paragraph_text(child))
                elif tag == f"{OFFICE}annotation":
                    grid.comment(rows.start, column, *read_comment(child))
                else:
                    grid.extras += self._shape_texts(child)
            text = _value(values, "\n".join(lines), grid)
            if not text and not lines and (formula := values.get(f"{TABLE}formula")):
                text = grid.uncalculated(_plain_formula(formula))
            for step in self._formatting.get(values.get(f"{TABLE}style-name", ""), ()):
                text = text if "~~" in text else step(text)  # or its spans have said which words
            if text := text.strip():
                texts[range(column, end)] = text
            if spanned := values.get(f"{TABLE}number-rows-spanned"):
                grid.merge(rows.start, column, rows.start + int(spanned) - 1)
        grid.fill(rows, texts)

    def _shape_texts(self, shape: Element) -> Iterator[str]:
        for frame in shape.iter(f"{DRAW}frame"):
            text = frame_text(frame, self._package, self._conversion)
            if text is None and frame.find(f"{DRAW}object") is not None:
                text = self._conversion.omitted("equation")
            yield (text or "").strip()
        yield plain_text(shape)


def _is_sheet(element: Element) -> bool:
    return bool(
        element.tag == f"{TABLE}table" and element.getparent().tag == f"{OFFICE}spreadsheet"
    )


def _count(element: Element, name: str) -> int:
    return max(1, int(element.get(f"{TABLE}{name}", 1)))


def _value(values: dict[str, str], shown: str, grid: Grid) -> str:
    """Return a cell's text as it is shown, but a date in ISO 8601, and a number in full."""
    kind = values.get(f"{OFFICE}value-type", "string")
    if kind == "date" and (date := values.get(f"{OFFICE}date-value")):
        return date.replace("T", " ").removesuffix(" 00:00:00")
    if kind == "time" and (found := _DURATION.fullmatch(values.get(f"{OFFICE}time-value", ""))):
        total = sum(float(n or 0) * ms for n, ms in zip(found.groups()[1:], _UNIT_MS, strict=True))
        return clock(round(-total if found[1] else total))
    if stored := values.get(f"{OFFICE}value"):
        if shown in ("TRUE", "FALSE"):
            return shown
        if shown in ("", "###", stored) or _SCIENTIFIC.fullmatch(shown):
            if kind == "percentage":
                return formatter("0.##########%")(stored)
            return f"{general(stored)} {values.get(f'{OFFICE}currency', '')}".strip()
        return grid.number(with_value(shown.strip(), stored, percent=kind == "percentage"))
    boolean = values.get(f"{OFFICE}boolean-value", "").upper()
    return shown or values.get(f"{OFFICE}string-value") or boolean


def _plain_formula(formula: str) -> str:
    """Return `of:=SUM([.A1:.A3])` as `SUM(A1:A3)`."""
    text = formula.partition("=")[2] or formula
    return _REFERENCE.sub(lambda found: found[1].removeprefix(".").replace(":.", ":"), text)
