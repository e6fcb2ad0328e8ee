"""Write an HTML page's readable text: all of its words, with its structure in Markdown.

The page is read in one pass and no tree is built, so time is linear and nesting has no limit.
The converters that build one drop deeply nested words, or overflow the stack.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_LISTS = {"ul", "ol", "menu"}
_PREFORMATTED = {"pre", "textarea", "listing", "xmp"}
_PARAGRAPHS = {"p", "table", "blockquote", "title", "hr", "dl", *_HEADINGS, *_PREFORMATTED}
_BLOCKS = {
    *("address", "article", "aside", "body", "caption", "center", "dd", "details", "dialog"),
    *("div", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup"),
    *("legend", "li", "main", "nav", "noscript", "option", "section", "summary", "td", "text"),
    *("th", "tr", *_LISTS, *_PARAGRAPHS),
}
_SPACED = {"a", "button", "label", "select", "time", "rt", "svg", "desc"}
# Without these marks, a price that is struck out would stand, and 10 to the 3rd would be 103.
_MARKS = {"del": ("~~", "~~"), "s": ("~~", "~~"), "strike": ("~~", "~~"), "sup": ("^", "")}
_SPACES = re.compile(r"[ \t\r\n\f]+")
_LINK = re.compile(r"(?:https?|ftp)://[^/?#\s]+|mailto:|tel:", re.IGNORECASE)
# html.parser raises on these, or takes the words after them for a comment, in some versions.
_REPAIRS = {"<![": "<!-[", "<!-->": "<!---->", "<!--->": "<!---->", "--!>": "-->"}
_MISREAD = re.compile("|".join(map(re.escape, _REPAIRS)) + r"|&#\d{20,}")
_MAX_LINK_CHARS = 300
_MAX_INDENTS = 8
_MAX_FRAME_DEPTH = 2
_NOSCRIPT_CHARS = 200  # less only asks the reader to turn scripts on
_FILLERS_PER_CELL = 16  # on average: a few bytes can declare a span of millions of cells

_PROLOG = re.compile(r"(?:[\s\ufeff]++|<!--.*?-->|<\?xml[^>]*+>){0,100}", re.DOTALL)
_DOCUMENT = re.compile(r"<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE)
_TAG = re.compile(r"<([a-zA-Z][\w:-]*+)[\s/>]")
_ELEMENTS = {
    *("a", "b", "base", "br", "button", "code", "col", "em", "font", "i", "iframe", "img", "input"),
    *("label", "link", "meta", "path", "picture", "script", "select", "small", "source", "span"),
    *("strong", "style", "sub", "tbody", "tfoot", "thead", "u", "video", *_MARKS, *_BLOCKS),
}
_MARKDOWN = re.compile(r"\n\r?\n(?:#{1,6} \w|```)")
_SAMPLE_CHARS = 65_536


def is_html(text: str) -> bool:
    """Return True for a page or a fragment of one, and False for other text with tags in it."""
    prolog = _PROLOG.match(text)
    start = prolog.end() if prolog else 0
    if _DOCUMENT.match(text, start):
        return True
    first, sample = _TAG.match(text, start), text[start : start + _SAMPLE_CHARS]
    if not first or first[1].lower() not in _ELEMENTS:
        return False
    # A README may open with a centred logo, and XML may share a few of HTML's names.
    if _MARKDOWN.search(sample.partition("<pre")[0]):
        return False
    tags = _TAG.findall(sample)
    return 2 * sum(tag.lower() in _ELEMENTS or "-" in tag for tag in tags) > len(tags)


def readable_text(html: str, pictures: Mapping[str, str] | None = None) -> str:
    """Return the page's text, or "" if it has none but a title, as when a script draws it.

    `pictures` gives names by URL, for images that have no alt text or are sent beside the text.
    """
    return _Reader(pictures or {}, 0).read(html)


class _Cell(NamedTuple):
    row: int
    start: int  # the index of its first line
    columns: int
    rows: int


@dataclass
class _Table:
    for_layout: bool
    cells: list[_Cell] = field(default_factory=list)
    row: int = 0
    has_header: bool = False
    levels: int = 0  # of tables inside it
    caption: tuple[int, int] = (0, 0)  # the indices of its lines

    @property
    def holds_data(self) -> bool:
        """Whether it is a grid of values. Emails and old pages use tables to place their text."""
        rows = len({cell.row for cell in self.cells})
        if self.for_layout or len(self.cells) == rows:
            return False
        return self.levels <= 1 if self.has_header else rows > 1 and not self.levels


class _Reader(HTMLParser):
    """Turns tags and text into lines as they come. A table's lines become rows when it ends."""

    def __init__(self, pictures: Mapping[str, str], frame_depth: int) -> None:
        super().__init__()
        self._pictures, self._frame_depth = pictures, frame_depth
        self._lines: list[str] = []
        self._pieces: list[str] = []  # of the current line
        self._marker = ""  # of the heading or list item that the line starts
        self._lists: list[int | None] = []  # the next number of each open list
        self._tables: list[_Table] = []
        self._link: tuple[str, list[str]] | None = None  # its target and its text
        self._quotes = self._preformatted = self._svgs = 0
        self._within = ""  # a script, style, title or noscript element
        self._chars = self._noscript_chars = 0

    def read(self, html: str) -> str:
        # No `close`: it takes quadratic time over an unfinished tag, which a browser hides too.
        self.feed(_MISREAD.sub(lambda match: _REPAIRS.get(match[0], "\ufffd"), html) + "<br>")
        while self._tables:
            self._end_table()
        self._end_line()
        if not self._chars and self._noscript_chars < _NOSCRIPT_CHARS:
            return ""
        return "\n".join(self._lines).strip("\n")

    def handle_data(self, data: str) -> None:
        if self._within in ("script", "style"):
            return
        self._pieces.append(data)
        if self._link:
            self._link[1].append(data)
        if self._within == "noscript":
            self._noscript_chars += len(data.strip())
        elif not self._within:
            self._chars += len(data.strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in reversed(attrs)}
        if tag in ("a", "td", "th", "li"):
            self._end_link()
        if tag in _BLOCKS:
            self._end_block(tag)
        elif tag in _SPACED and self._pieces[-1:] == [""]:
            self._pieces.append(" ")  # styles set apart the links of a menu
        if tag in ("script", "style", "noscript") or (tag == "title" and not self._svgs):
            self._within = tag
            self._marker = "Title: " if tag == "title" else self._marker
        elif tag in _BLOCKS:
            self._start_block(tag, values)
        else:
            self._start_inline(tag, values)

    def handle_endtag(self, tag: str) -> None:
        if tag == "br":
            self._start_inline(tag, {})
        elif tag == "a":
            self._end_link()
        elif tag == "svg":
            self._svgs = max(0, self._svgs - 1)
        if tag in _BLOCKS:
            self._end_block(tag)
        elif tag in _SPACED:
            self._pieces.append("")
        elif tag in _MARKS:
            self._pieces.append(_MARKS[tag][1])
        if tag == self._within:
            self._within = ""
        if tag in _HEADINGS or tag in ("li", "title"):
            self._marker = ""
        elif tag in _LISTS and self._lists:
            self._lists.pop()
            if not self._lists:
                self._end_paragraph()
        elif tag == "blockquote":
            self._quotes = max(0, self._quotes - 1)
        elif tag in _PREFORMATTED:
            self._preformatted = max(0, self._preformatted - 1)
        elif tag == "caption" and self._tables:
            self._tables[-1].caption = self._tables[-1].caption[0], len(self._lines)
        elif tag == "tr" and self._tables:
            self._tables[-1].row += 1
        elif tag == "table" and self._tables:
            self._end_table()

    def _start_block(self, tag: str, values: Mapping[str, str]) -> None:
        if self._within == "title":
            self._within = ""
        if tag in _HEADINGS:
            self._marker += _HEADINGS[tag] * ("#" not in self._marker)
        elif tag in _LISTS:
            self._lists.append(_number(values.get("start"), 1) if tag == "ol" else None)
        elif tag == "li":
            self._marker = "- "
            if self._lists and (number := self._lists[-1]) is not None:
                number = _number(values.get("value"), number)
                self._marker, self._lists[-1] = f"{number}. ", number + 1
        elif tag == "blockquote":
            self._quotes += 1
        elif tag in _PREFORMATTED:
            self._preformatted += 1
        elif tag == "table":
            self._tables.append(_Table(values.get("role") in ("presentation", "none")))
        elif self._tables:
            table, line = self._tables[-1], len(self._lines)
            table.row += tag == "tr"
            table.has_header |= tag == "th"
            if tag == "caption":
                table.caption = line, line
            elif tag in ("td", "th"):
                spans = (max(1, _number(values.get(name), 1)) for name in ("colspan", "rowspan"))
                table.cells.append(_Cell(table.row, line, *spans))

    def _start_inline(self, tag: str, values: Mapping[str, str]) -> None:
        if tag == "br":
            if self._preformatted:
                self._pieces.append("\n")
            elif not self._end_line():
                self._end_paragraph()
        elif tag == "a":
            self._link = values.get("href", "").strip(), []
        elif tag == "svg":
            self._svgs += 1
        elif tag in _MARKS:
            self._pieces.append(_MARKS[tag][0])
        elif tag in ("img", "area"):
            names = values.get("alt", "").strip(), self._pictures.get(values.get("src", ""))
            if label := ", ".join(dict.fromkeys(filter(None, names))):
                self.handle_data(f" [Image: {label}] ")
        elif tag == "input" and (label := _input_text(values)):
            self.handle_data(f" [{label}] ")
        elif tag == "iframe" and "srcdoc" in values and self._frame_depth < _MAX_FRAME_DEPTH:
            text = _Reader(self._pictures, self._frame_depth + 1).read(values["srcdoc"])
            self._end_line()
            self._lines += text.split("\n")
            self._chars += len(text)

    def _end_link(self) -> None:
        """Write a link's target after its text, if it leads off the site and says more."""
        if not self._link:
            return
        (target, pieces), self._link = self._link, None
        text, start = "".join(pieces).strip(), _LINK.match(target)
        if start and text and not self._preformatted:
            if len(target) > _MAX_LINK_CHARS:
                target = f"{start[0][:_MAX_LINK_CHARS]}/…"
            if target.partition(":")[2].strip("/") not in text:
                self._pieces.append(f" ({target})")

    def _end_block(self, tag: str) -> None:
        if self._preformatted and tag not in _PREFORMATTED and tag not in ("table", "td", "th"):
            if self._pieces and not self._pieces[-1].endswith("\n"):
                self._pieces.append("\n")
            return
        self._end_line()
        if tag in _PARAGRAPHS and not self._lists:
            self._end_paragraph()

    def _end_line(self) -> bool:
        """Write the text that has gathered. Return False if there was none."""
        text, self._pieces = "".join(self._pieces), []
        if not text.strip():
            return False
        if self._preformatted:
            fence = "~~~~" if "```" in text else "```"
            self._lines += [fence, *re.split(r"\r\n?|\n", text.strip("\r\n").rstrip()), fence]
        else:
            text = _SPACES.sub(" ", text).strip(" ").replace("\xa0", " ").rstrip()
            indents = min(len(self._lists) - bool(self._marker), _MAX_INDENTS)
            quotes = "> " * min(self._quotes, _MAX_INDENTS)
            self._lines.append(quotes + "  " * indents + self._marker + text)
        self._marker = ""
        return True

    def _end_paragraph(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def _end_table(self) -> None:
        table = self._tables.pop()
        if self._tables:
            self._tables[-1].levels = max(self._tables[-1].levels, table.levels + 1)
        if table.holds_data:
            self._lines[table.cells[0].start :] = _table_lines(table, self._lines)
            self._end_paragraph()


def _table_lines(table: _Table, lines: list[str]) -> list[str]:
    """Return a pipe table. Empty cells fill the spans, so that each value stays in its column."""
    rows: dict[int, list[str]] = {}
    covered: dict[int, int] = {}  # by column, the first row that no cell above reaches
    fillers = _FILLERS_PER_CELL * len(table.cells)
    late_caption = range(*table.caption) if table.caption[0] > table.cells[0].start else range(0)
    ends = [cell.start for cell in table.cells[1:]] + [len(lines)]
    for cell, end in zip(table.cells, ends, strict=True):
        row = rows.setdefault(cell.row, [])
        while fillers and covered.get(len(row), 0) >= len(rows):
            row.append("")
            fillers -= 1
        texts = (lines[at].strip() for at in range(cell.start, end) if at not in late_caption)
        text = " ".join(text for text in texts if text not in ("", "```")).replace("|", r"\|")
        more = min(cell.columns - 1, fillers)
        fillers -= more
        covered |= dict.fromkeys(range(len(row), len(row) + 1 + more), len(rows) + cell.rows - 1)
        row += [text, *[""] * more]
    filled = [row for row in rows.values() if any(row)]
    written = [lines[at] for at in late_caption]
    if filled:
        width = max(map(len, filled))
        filled[0] += [""] * (width - len(filled[0]))
        first, *rest = (f"| {' | '.join(row)} |" for row in filled)
        written += [first, "|---" * width + "|", *rest]
    return written


def _input_text(values: Mapping[str, str]) -> str:
    """Return what a form's field shows."""
    kind = values.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return "x" if "checked" in values else " "
    if kind in ("hidden", "password"):
        return ""
    return values.get("value") or values.get("placeholder") or values.get("alt", "")


def _number(value: str | None, default: int) -> int:
    match = re.match(r"\s*(-?[0-9]{1,9})", value or "")
    return int(match[1]) if match else default
