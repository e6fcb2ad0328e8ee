"""Split a text that is too long for one model call into passages.

The passages of a text are contiguous and lose no byte. A cut falls at a blank line where one is
near, and else at the end of a line, a sentence or a word. A passage that starts inside a table
names the table's header row, without which its columns would mean nothing.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gateway.families.tokens import estimate_text_tokens
from gateway.media.files import read_spans
from gateway.media.types import Passage, Span

_LINE = re.compile(r"[^\r\n]+(?:\r\n|[\r\n])?|\r\n|[\r\n]")
_SMALLER_UNITS = (
    re.compile(r".+?(?:[.!?]\s+|[\u3002\uff01\uff1f]|\Z)", re.DOTALL),  # sentences
    re.compile(r"\S+\s*|\s+"),  # words
)
_TABLE_RULE = re.compile(r"\|(?: *:?-+:? *\|)+\s*")
_NEAR_SHARE = 0.75  # a passage may be this short in order to end at a blank line
_HEADER_SHARE = 0.25  # of a passage, at most
_SAMPLED_LINES, _TITLE_LINES, _REGULAR_SHARE = 50, 10, 0.8


class _Unit(NamedTuple):
    """A line, or a piece of one that is too long."""

    offset: int
    length: int
    tokens: int
    line: int
    blank: bool
    header: "_Unit | None"


def split_spans(path: Path, spans: Sequence[Span], max_tokens: int) -> list[list[Passage]]:
    """Return the passages of each span of a UTF-8 file."""
    texts = (data.decode() for data in read_spans(path, spans))
    return [split(text, max_tokens, at) for text, (at, _) in zip(texts, spans, strict=True)]


def split(text: str, max_tokens: int, offset: int = 0) -> list[Passage]:
    """Return the passages of a text that starts at byte `offset` of its file."""
    passages: list[Passage] = []
    held: list[_Unit] = []
    tokens = paragraph_end = 0
    for unit in _units(text, max_tokens, offset):
        while held and tokens + unit.tokens > max_tokens:
            cut = paragraph_end or len(held)
            passages.append(_passage(held[:cut]))
            held, paragraph_end = held[cut:], 0
            tokens = _passage(held).tokens if held else 0
        if not held and unit.header:
            tokens = unit.header.tokens
        held.append(unit)
        tokens += unit.tokens
        if unit.blank and tokens >= _NEAR_SHARE * max_tokens:
            paragraph_end = len(held)
    return [*passages, _passage(held)] if held else passages


def _passage(units: Sequence[_Unit]) -> Passage:
    first, last, header = units[0], units[-1], units[0].header
    return Passage(
        span=(first.offset, last.offset + last.length - first.offset),
        tokens=sum(unit.tokens for unit in units) + (header.tokens if header else 0),
        first_line=first.line,
        last_line=last.line,
        header=(header.offset, header.length) if header else None,
    )


def _units(text: str, max_tokens: int, offset: int) -> Iterator[_Unit]:
    """Yield the text's lines, each with the header of the table that it is in."""
    header_tokens = int(_HEADER_SHARE * max_tokens)
    delimited, header, previous = _delimited_header(text), None, None
    for number, match in enumerate(_LINE.finditer(text), 1):
        line, start = match[0], offset
        if not delimited and not line.startswith("|"):
            header = None
        elif not header and _TABLE_RULE.fullmatch(line):
            header = previous
        total = 0
        for piece, tokens in _pieces(line, max_tokens - header_tokens):
            length = len(piece.encode())
            yield _Unit(offset, length, tokens, number, line.isspace(), header)
            offset, total = offset + length, total + tokens
        whole = _Unit(start, offset - start, total, number, False, None)
        previous = whole if total <= header_tokens else None
        if number == delimited:
            header = previous


def _pieces(text: str, max_tokens: int, depth: int = 0) -> Iterator[tuple[str, int]]:
    """Yield the text with its tokens, in smaller units if it has more than `max_tokens`."""
    # A lone space is no token, and a passage must not hold any number of them.
    tokens = max(1, estimate_text_tokens(text))
    if tokens <= max_tokens:
        yield text, tokens
    elif depth < len(_SMALLER_UNITS):
        for match in _SMALLER_UNITS[depth].finditer(text):
            yield from _pieces(match[0], max_tokens, depth + 1)
    else:
        step = max(1, max_tokens // 8)  # no character is more than one token
        for at in range(0, len(text), step):
            yield text[at : at + step], max(1, estimate_text_tokens(text[at : at + step]))


def _delimited_header(text: str) -> int:
    """Return the number of the line that names a CSV file's columns, or 0 for other text."""
    lines = [match[0][:4096] for match in islice(_LINE.finditer(text), _SAMPLED_LINES)]
    for separator in "\t;,":
        rows = [next(csv.reader([line], delimiter=separator), []) for line in lines]
        filled = [row for row in rows if any(map(str.strip, row))]
        if len(filled) < 3:
            continue
        [(width, count)] = Counter(map(len, filled)).most_common(1)
        if width < 2 or count < _REGULAR_SHARE * len(filled):
            continue
        for number, row in enumerate(rows[:_TITLE_LINES], 1):
            # A spreadsheet pads its title with separators.
            if len(row) == width and sum(bool(field.strip()) for field in row) > width / 2:
                return 0 if row[0].lstrip("[ ")[:1].isdigit() else number
    return 0
