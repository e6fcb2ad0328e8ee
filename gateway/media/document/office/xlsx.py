"""Read an Excel workbook's sheets, a row at a time."""

import re
from functools import cached_property

from lxml import etree

from gateway.media.document.office.characters import in_font, struck_out, subscript, superscript
from gateway.media.document.office.conversion import (
    Conversion,
    Converted,
    PageText,
    is_page_number,
    link,
)
from gateway.media.document.office.drawings import Drawings, choose_alternatives, plain_text
from gateway.media.document.office.grid import Grid, column_number, corners
from gateway.media.document.office.number_formats import (
    Formatter,
    built_in_code,
    formatter,
    general,
)
from gateway.media.document.office.package import Element, Package, attribute, local_name

_TRUE = ("1", "true")
_MAX_ARRAY_COLUMNS = 1000
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")  # for a character that XML does not allow
_PRINT_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-Fa-f+-]{6}|\d+|[A-Za-z]|(&))')
_MARGINS = [f"{pages}{edge}" for pages in ("odd", "even", "first") for edge in ("Header", "Footer")]


def read_xlsx(package: Package, main: str, conversion: Conversion) -> Converted:
    workbook = _Workbook(package, main, conversion)
    return Converted("sheet", len(workbook.sheets), workbook.page)


class _Workbook:
    def __init__(self, package: Package, main: str, conversion: Conversion) -> None:
        self._package = package
        self._main = main
        self._conversion = conversion
        self._drawings = Drawings(package, conversion)
        root = package.xml(main)
        self.sheets = root.findall("{*}sheets/{*}sheet")
        self._since_1904 = attribute(root.find("{*}workbookPr"), "date1904") in _TRUE
        # XlsxWriter and others save 0 for every formula, and ask the reader to calculate.
        self._zero_is_unknown = attribute(root.find("{*}calcPr"), "fullCalcOnLoad") in _TRUE
        self._array_ends: dict[int, int] = {}  # the last row of such an array formula, by column

    def page(self, index: int) -> PageText:
        sheet, self._array_ends = self.sheets[index], {}
        grid = Grid(self._conversion, hidden=sheet.get("state", "visible") != "visible")
        if part := self._package.target(self._main, sheet):  # a sheet of macros has none
            self._read_sheet(part, grid)
            self._read_comments(part, grid)
            self._read_drawings(part, grid)
        return PageText(grid.text(), _unescape(sheet.get("name", "")))

    @cached_property
    def _strings(self) -> list[str]:
        parts = self._package.related(self._main, "sharedStrings")[:1]
        return [_string(item) for part in parts for item in self._package.stream(part, "si")]

    @cached_property
    def _styles(self) -> Element:
        parts = self._package.related(self._main, "styles")
        return self._package.xml(parts[0]) if parts else etree.Element("styleSheet")

    @cached_property
    def _formats(self) -> dict[str, Formatter]:
        """The number formats, by the `s` of a cell."""
        listed = self._styles.iterfind("{*}numFmts/{*}numFmt")
        codes = {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in listed}
        used = (int(each.get("numFmtId", 0)) for each in self._styles.iterfind("{*}cellXfs/{*}xf"))
        return {
            str(at): formatter(codes.get(n, built_in_code(n)), since_1904=self._since_1904)
            for at, n in enumerate(used)
        }

    @cached_property
    def _struck_styles(self) -> set[str]:
        """The `s` of the cells that are struck out."""
        fonts = enumerate(self._styles.iterfind("{*}fonts/{*}font"))
        struck = {str(at) for at, font in fonts if _is_struck(font)}
        styles = enumerate(self._styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(at) for at, style in styles if style.get("fontId") in struck}

    def _read_sheet(self, part: str, grid: Grid) -> None:
        row, shared = 0, dict[str, str]()
        for element in self._package.stream(
            part, "row", "col", "mergeCell", "hyperlink", *_MARGINS
        ):
            kind = local_name(element)
            if kind in ("row", "col") and element.text and element.text.strip():
                continue  # the place of a form control, which has the same names
            if kind == "row":
                row = int(element.get("r") or row + 1)
                self._read_row(element, row, grid, shared)
            elif kind == "col" and element.get("hidden") in _TRUE:
                first, last = int(element.get("min", 1)), int(element.get("max", 0))
                grid.hidden_columns.append(range(first, last + 1))
            elif kind == "mergeCell" and (cells := corners(element.get("ref", ""))):
                grid.merge(*cells[0], cells[-1][0])
            elif kind == "hyperlink" and (cells := corners(element.get("ref", ""))):
                url = self._package.target(part, element)
                grid.put(*cells[0], link(grid.get(*cells[0]), url))
            elif kind in _MARGINS:
                words = _PRINT_CODE.sub(lambda code: code[1] or " ", _unescape(element.text or ""))
                if not is_page_number(words):
                    grid.extras.append(f"[{kind[-6:]}] {' '.join(words.split())}")

    def _read_row(self, cells: Element, row: int, grid: Grid, shared: dict[str, str]) -> None:
        if cells.get("hidden") in _TRUE:
            grid.hidden_rows.append(row)
        column = 0
        for cell in cells:
            address = cell.get("r")
            column = column_number(address.rstrip("0123456789")) if address else column + 1
            if len(cell):
                text = self._cell(cell, grid, shared)
                if text == "0" and self._zero_is_unknown and self._is_in_array(row, column):
                    continue
                # A text in runs says itself which of them are struck out.
                is_struck = cell.get("s") in self._struck_styles and "~~" not in text
                grid.put(row, column, struck_out(text) if is_struck else text)

    def _is_in_array(self, row: int, column: int) -> bool:
        """Return True for a cell that an array formula with no saved result would fill."""
        return row <= self._array_ends.get(column, 0)

    def _cell(self, cell: Element, grid: Grid, shared: dict[str, str]) -> str:
        value, formula, kind = "", None, cell.get("t")
        for child in cell:
            if (tag := child.tag).endswith("}v"):
                value = child.text or ""
            elif tag.endswith("}f"):
                formula = child
            elif tag.endswith("}is"):
                return _string(child)
        if formula is not None:
            text = formula.text or shared.get(formula.get("si"), "")
            if formula.text and formula.get("t") == "shared":
                shared[formula.get("si")] = f"(filled from {cell.get('r')}: ={text})"
            is_empty_text = kind == "str" and cell.find("{*}v") is not None
            if (value in ("", "0") and self._zero_is_unknown) or not (value or is_empty_text):
                if formula.get("t") == "array" and ":" in (ref := formula.get("ref", "")):
                    (_, first), (last_row, last) = corners(ref)
                    columns = range(first, min(last, first + _MAX_ARRAY_COLUMNS) + 1)
                    self._array_ends |= dict.fromkeys(columns, last_row)
                    text += f" (fills {ref})"
                return grid.uncalculated(text)
        if not value:
            return ""
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return "TRUE" if value in _TRUE else "FALSE"
        if kind == "e" and cell.get("vm"):
            return self._conversion.omitted("in-cell object")
        if kind == "d":
            return value.removesuffix("Z").replace("T", " ").removesuffix(" 00:00:00").strip()
        if kind in ("str", "e", "inlineStr"):
            return _unescape(value)
        try:
            return grid.number(self._formats.get(cell.get("s", "0"), general)(value))
        except ValueError:  # some programs leave the type off text
            return value

    def _read_comments(self, part: str, grid: Grid) -> None:
        package, threaded = self._package, set()
        for root in map(package.xml, package.related(part, "threadedComment")):
            for entry in root.iterfind("{*}threadedComment"):
                author, text = (
                    self._people.get(entry.get("personId"), ""),
                    entry.findtext("{*}text"),
                )
                for cell in corners(entry.get("ref", ""))[:1]:
                    threaded.add(cell)
                    grid.comment(*cell, author, text or "", reply=bool(entry.get("parentId")))
        for root in map(package.xml, package.related(part, "comments")):
            authors = {str(at): each.text for at, each in enumerate(root.iter("{*}author"))}
            for entry in root.iter("{*}comment"):
                author = authors.get(entry.get("authorId")) or ""
                text = "".join(map(_string, entry.iterfind("{*}text")))
                for cell in corners(entry.get("ref", ""))[:1]:
                    if cell not in threaded:  # Excel saves a copy of each thread for old versions
                        grid.comment(*cell, author, text.removeprefix(f"{author}:"))

    @cached_property
    def _people(self) -> dict[str, str]:
        roots = map(self._package.xml, self._package.related(self._main, "person"))
        return {each.get("id"): each.get("displayName", "") for root in roots for each in root}

    def _read_drawings(self, part: str, grid: Grid) -> None:
        for name in self._package.related(part, "drawing"):
            choose_alternatives(root := self._package.xml(name))
            for anchor in root:
                grid.extras += self._drawings.text(name, anchor).strip(), plain_text(anchor)
        for kind in ("oleObject", "package"):
            objects = self._package.related(part, kind)
            grid.extras += (self._conversion.omitted("embedded object") for _ in objects)
        controls = self._package.related(part, "ctrlProp")
        grid.extras += [" ".join(self._conversion.omitted("form control") for _ in controls)]


def _string(item: Element) -> str:
    """Return a string's text, without the readings that Japanese has above it."""
    texts = []
    for child in item:
        if child.tag.endswith("}t"):
            texts.append(child.text or "")
        elif child.tag.endswith("}r"):
            texts.append(_run_text(child))
    return _unescape("".join(texts))


def _run_text(run: Element) -> str:
    text = run.findtext("{*}t") or ""
    if (font := run.find("{*}rPr")) is None:
        return text
    text = in_font(attribute(font.find("{*}rFont"), "val"), text)
    if (height := attribute(font.find("{*}vertAlign"), "val")) == "superscript":
        text = superscript(text)
    elif height == "subscript":
        text = subscript(text)
    return struck_out(text) if _is_struck(font) else text


def _is_struck(font: Element) -> bool:
    return any(each.get("val", "1") in _TRUE for each in font.iterfind("{*}strike"))


def _unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text) if "_x" in text else text


def _character(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if character.isprintable() or character in "\n\t" else ""
