"""Read an Excel 97-2003 workbook with xlrd, which gives hidden sheets and comments too."""

import io

import xlrd

from gateway.core.errors import MediaError
from gateway.media.document.office.characters import struck_out
from gateway.media.document.office.conversion import Conversion, Converted, PageText, link
from gateway.media.document.office.grid import Grid
from gateway.media.document.office.number_formats import built_in_code, formatter
from gateway.media.document.office.package import DAMAGED, ENCRYPTED


def read_xls(data: bytes, conversion: Conversion) -> Converted:
    try:
        book = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            ragged_rows=True,
            logfile=io.StringIO(),
        )
    except Exception as error:  # xlrd has no one error for a damaged file
        raise MediaError(ENCRYPTED if "encrypted" in str(error) else DAMAGED) from None
    conversion.note(
        "it is in Excel's old format, whose charts, pictures, text boxes and macros are not read. "
        "To send those, save it as .xlsx."
    )
    return Converted("sheet", book.nsheets, lambda at: _page(book, at, conversion))


def _page(book: xlrd.Book, index: int, conversion: Conversion) -> PageText:
    sheet = book.sheet_by_index(index)
    grid = Grid(conversion, hidden=bool(sheet.visibility))
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row), 1):
            text = _cell(book, cell, grid)
            font = book.font_list[book.xf_list[cell.xf_index].font_index]
            grid.put(row + 1, column, struck_out(text) if font.struck_out else text)
    for row, end, column, _ in sheet.merged_cells:
        grid.merge(row + 1, column + 1, end)
    for each in sheet.hyperlink_list:
        row, column = each.frowx + 1, each.fcolx + 1
        grid.put(
            row, column, link(grid.get(row, column), each.url_or_path if each.type == "url" else "")
        )
    for (row, column), note in sorted(sheet.cell_note_map.items()):
        grid.comment(row + 1, column + 1, note.author, note.text.removeprefix(f"{note.author}:"))
    grid.hidden_rows += sorted(at + 1 for at, row in sheet.rowinfo_map.items() if row.hidden)
    columns = (at + 1 for at, column in sheet.colinfo_map.items() if column.hidden)
    grid.hidden_columns += (range(at, at + 1) for at in columns)
    return PageText(grid.text(), sheet.name)


def _cell(book: xlrd.Book, cell: xlrd.sheet.Cell, grid: Grid) -> str:
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if cell.value else "FALSE"
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#N/A"))
    if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return str(cell.value)
    key = book.xf_list[cell.xf_index].format_key
    code = getattr(book.format_map.get(key), "format_str", None) or built_in_code(key)
    return grid.number(formatter(code, since_1904=bool(book.datemode))(repr(cell.value)))
