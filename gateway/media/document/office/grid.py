"""Lay out a sheet's cells as tables. The cost follows the cells that are filled, not the area."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from gateway.core.errors import MediaLimitError
from gateway.core.options import write_pages
from gateway.media.document.office.conversion import (
    Conversion,
    below_merged,
    comment,
    paragraphs,
    pipe_table,
    quote,
)
from gateway.media.document.office.number_formats import APPROXIMATELY, MIN_DECIMALS
from gateway.media.document.text import check_text_size

MAX_COPIES = 1_000_000  # of cells that a file only says to repeat
_ADDRESS = re.compile(r"\$?([A-Za-z]{1,3})\$?([0-9]{1,7})")
_NUMERIC = re.compile(r"[^\w=]{0,3}\d|=")
_CELL_BYTES = 3  # for the bar and spaces around a cell
_FAR_ROWS = 100  # so many empty rows always end a table
_MAX_TITLE_ROWS = 10
_SPARSE_SLOTS, _SPARSE_SHARE = 10_000, 0.05  # a table so large and so empty is listed instead
_ROUNDED = f"numbers marked {APPROXIMATELY} were rounded, to {MIN_DECIMALS} decimal places or more."
_UNCALCULATED = (
    "some formulas have no saved result, so they were sent as formulas. To get their values, "
    "open the file in a spreadsheet program and save it."
)


@cache
def column_number(letters: str) -> int:
    """Return 1 for "A", and 27 for "AA"."""
    if not (letters.isascii() and letters.isalpha() and len(letters) <= 3):
        raise ValueError("not a column")
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper())))


def column_name(number: int) -> str:
    rest, letter = divmod(number - 1, 26)
    return (column_name(rest) if rest > 0 else "") + chr(65 + letter)


def corners(reference: str) -> list[tuple[int, int]]:
    """Return the row and column of each address in a reference such as `B2:C9`."""
    return [(int(row), column_number(letters)) for letters, row in _ADDRESS.findall(reference)]


class Grid:
    """One sheet: its cells, by row and column from 1, and what goes around them."""

    def __init__(self, conversion: Conversion, *, hidden: bool) -> None:
        self._conversion = conversion
        self._hidden = hidden
        self._rows: dict[int, dict[int, str]] = {}
        self._repeats: list[tuple[range, dict[int, str]]] = []  # copied once all are known to fit
        self._merges: list[tuple[int, int, int]] = []
        self._comments: list[tuple[int, int, str, str, bool]] = []
        self._size = self._copies = 0
        self._has_formulas = False
        self.hidden_rows: list[int] = []
        self.hidden_columns: list[range] = []
        self.extras: list[str] = []  # charts, pictures, text boxes, headers and footers

    def get(self, row: int, column: int) -> str:
        return self._rows.get(row, {}).get(column, "")

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self._spend(len(text) + _CELL_BYTES)
            self._rows.setdefault(row, {})[column] = text

    def fill(self, rows: range, texts: Mapping[range, str]) -> None:
        """Put texts, by their columns, in each of these rows. The limits are checked first."""
        self._spend(len(rows) * sum(len(at) * (len(t) + _CELL_BYTES) for at, t in texts.items()))
        self._copies += len(rows) * sum(map(len, texts)) - len(texts)
        if self._copies > MAX_COPIES:
            raise MediaLimitError(
                f"It is absurdly compressed: a sheet repeats its cells over {MAX_COPIES} times. "
                "If it is a real document, send a part of it."
            )
        cells: dict[int, str] = {}
        for columns, text in texts.items():
            cells |= dict.fromkeys(columns, text)
        if cells:
            self._repeats.append((rows, cells))

    def number(self, text: str) -> str:
        """Return the text of a number, and add a note if it was rounded."""
        if APPROXIMATELY in text:
            self._conversion.note(_ROUNDED)
        return text

    def uncalculated(self, formula: str) -> str:
        """Return the text of a cell whose formula has no result, and add a note."""
        self._has_formulas = True
        self._conversion.note(_UNCALCULATED)
        return f"={formula.removeprefix('=')}"

    def merge(self, row: int, column: int, last_row: int) -> None:
        if last_row > row:
            self._merges.append((row, column, last_row))

    def comment(self, row: int, column: int, author: str, text: str, reply: bool = False) -> None:
        self._comments.append((row, column, author, text, reply))

    def text(self) -> str:
        self._rows |= {row: cells.copy() for rows, cells in self._repeats for row in rows}
        numbers = sorted(self._rows)
        for row, column, last_row in self._merges:
            if label := below_merged(self.get(row, column)):
                for below in numbers[bisect_right(numbers, row) : bisect_right(numbers, last_row)]:
                    self.put(below, column, self.get(below, column) or label)
        tables = list(self._tables(numbers))
        placed = len(tables) > 1 or self._has_formulas
        body = paragraphs(
            [
                *(text for rows in tables for text in self._table(rows, placed)),
                *self.extras,
                "\n".join(self._comment_lines()),
            ]
        )
        return "\n".join([*self._hidden_lines(), body or "[This sheet is empty]"])

    def _spend(self, size: int) -> None:
        self._size += size
        if self._size > self._conversion.max_text_bytes:
            check_text_size(self._size, self._conversion.max_text_bytes)

    def _tables(self, numbers: Sequence[int]) -> Iterator[Sequence[int]]:
        """Yield each table's rows. An empty row ends one only if a new header follows it."""
        start = 0
        for at, (above, row) in enumerate(pairwise(numbers), 1):
            if row - above > _FAR_ROWS or (
                row - above > 1 and self._starts_table(above, numbers[at : at + 3])
            ):
                yield numbers[start:at]
                start = at
        if numbers:
            yield numbers[start:]

    def _starts_table(self, above: int, rows: Sequence[int]) -> bool:
        """Return True if the first full row has words where the row above had a number."""
        last = self._rows[above]
        header = next((self._rows[row] for row in rows if len(self._rows[row]) > 1), {})
        return (
            len(last) > 1
            and not any(map(_NUMERIC.match, header.values()))
            and any(_NUMERIC.match(last.get(column, "")) for column in header)
        )

    def _table(self, rows: Sequence[int], placed: bool) -> Iterator[str]:
        columns = self._columns(rows)
        filled, slots = sum(len(self._rows[row]) for row in rows), len(rows) * len(columns)
        if filled == 1 or (slots > _SPARSE_SLOTS and filled < _SPARSE_SHARE * slots):
            yield "\n".join(
                f"{column_name(column)}{row}: {text}"
                for row in rows
                for column, text in sorted(self._rows[row].items())
            )
            return
        titles = self._count_titles(rows, columns)
        for row in rows[:titles]:
            yield " ".join(text for _, text in sorted(self._rows[row].items()))
        rows = rows[titles:]
        columns = self._columns(rows)
        self._spend(_CELL_BYTES * max(0, len(rows) * len(columns) - filled))
        place = f"[Cells {column_name(columns[0])}{rows[0]}:{column_name(columns[-1])}{rows[-1]}]\n"
        cells = (self._rows[row] for row in rows)
        yield place * placed + pipe_table([row.get(at, "") for at in columns] for row in cells)

    def _columns(self, rows: Iterable[int]) -> list[int]:
        return sorted({column for row in rows for column in self._rows[row]})

    def _count_titles(self, rows: Sequence[int], columns: Sequence[int]) -> int:
        """Return how many rows stand above the table's header."""
        count = 0
        for at, (row, below) in enumerate(pairwise(rows[: _MAX_TITLE_ROWS + 1])):
            cells, spaced = self._rows[row], below > row + 1
            if len(cells) > max(1, len(columns) // 2) or len(columns) == 1:
                return count
            # Over a number, a lone word is that column's header.
            over_number = any(_NUMERIC.match(self.get(below, column)) for column in cells)
            is_centred = len(columns) > 2 and not over_number
            if spaced or (len(cells) == 1 and count == at and (columns[0] in cells or is_centred)):
                count = at + 1
        return count if len(self._rows[rows[count]]) > 1 else 0

    def _comment_lines(self) -> Iterator[str]:
        for row, column, author, text, reply in self._comments:
            cells = self._rows.get(row, {})
            about = [quote(cells.get(column, ""))]
            if cells and (first := next(iter(cells))) < column:
                about.append(f"in the row of {quote(cells[first])}")
            context = ", ".join(filter(None, about))
            on = f"{column_name(column)}{row}" + f" ({context})" * bool(context)
            yield comment(author, text, on, reply=reply)

    def _hidden_lines(self) -> Iterator[str]:
        if self._hidden:
            yield "[This sheet is hidden]"
        if rows := [row for row in self.hidden_rows if row in self._rows]:
            yield f"[Hidden rows, which are included: {write_pages(rows)[:200]}]"
        used = self._columns(self._rows) if self.hidden_columns else []
        spans = self.hidden_columns[:1000]
        if names := [column_name(at) for at in used if any(at in span for span in spans)]:
            yield f"[Hidden columns, which are included: {', '.join(names)[:200]}]"
