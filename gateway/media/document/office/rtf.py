"""Convert RTF, once its headers, comments and deletions are rewritten, which anydoc mishandles."""

import re
from collections.abc import Iterator

from gateway.core.errors import MediaError
from gateway.media.document.office.blocks import BlockWriter, to_document
from gateway.media.document.office.conversion import (
    QUOTED_CHARS,
    TRACKED_CHANGES,
    Conversion,
    Converted,
    is_page_number,
    one_section,
    superscript,
)
from gateway.media.document.office.package import DAMAGED

# Groups: a control word and its number, which are empty for text and braces.
_TOKEN = re.compile(
    rb"\\([a-z]+)(-?\d{1,10})? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL | re.IGNORECASE
)
_CHARACTERS = {
    *(b"u", b"tab", b"line", b"emdash", b"endash", b"bullet"),
    *(b"lquote", b"rquote", b"ldblquote", b"rdblquote"),
}
_MARGINS = {edge + pages for edge in (b"header", b"footer") for pages in (b"", b"l", b"r", b"f")}
_HEADING = re.compile(rb"\s*heading ([1-9]);", re.IGNORECASE)  # a style's name
_TAKEN = {*_MARGINS, b"annotation", b"atnauthor", b"atrfstart", b"atrfend"}


def read_rtf(data: bytes, conversion: Conversion) -> Converted:
    document = to_document(rewrite(data, conversion), "rtf")
    return one_section(BlockWriter(document, conversion).write(document.blocks))


def rewrite(data: bytes, conversion: Conversion) -> bytes:
    """Return the file without deleted text, and with headers and comments as ordinary text."""
    rewriter = _Rewriter(conversion)
    for token, word, number in _tokens(data[data.find(b"{") :]):
        if rewriter.feed(token, word, number):
            return rewriter.result()
    raise MediaError(DAMAGED)


def _tokens(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    at = 0
    while found := _TOKEN.match(data, at):
        word, number = found[1] or b"", found[2] or b""
        end = found.end() + (max(0, int(number or 0)) if word == b"bin" else 0)
        yield data[at:end], word, number
        at = end


class _Group:
    def __init__(self, start: int, outer: "_Group | None" = None) -> None:
        self.start = start  # of its tokens in the output
        self.deleted: bool = bool(outer and outer.deleted)
        self.raised: bool = bool(outer and outer.raised)
        self.in_styles: bool = bool(outer and outer.in_styles)
        self.skipped: bool = bool(
            outer and outer.skipped
        )  # it holds no words, as a field's code does
        self.taken = b""  # its destination, if it is one that is moved
        self.words: list[bytes] = []


class _Rewriter:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._out: list[bytes] = []
        self._groups = [_Group(0)]
        self._taken: list[_Group] = []
        self._margins: set[bytes] = set()
        self._footers: list[bytes] = []
        self._comments: list[bytes] = []  # which wait for the end of their paragraph
        self._author = b""
        self._quoted: list[bytes] = []
        self._quoting = False

    def feed(self, token: bytes, word: bytes, number: bytes) -> bool:
        """Take one token, and return True if it is the document's last."""
        group = self._groups[-1]
        if token == b"{":
            self._groups.append(_Group(len(self._out), group))
        elif token == b"}":
            if len(self._groups) <= 2:
                return True
            self._out.append(token)
            self._close(self._groups.pop())
            return False
        elif token == b"\\*":
            group.skipped = True
        elif word in _CHARACTERS or not word:
            if group.deleted:
                return False
            if group.in_styles and (heading := _HEADING.fullmatch(token)):
                token = rb"\outlinelevel%d %s" % (int(heading[1]) - 1, token)
            elif group.raised and not group.skipped and token.strip().lstrip(b"-").isdigit():
                token = rb"{\uc0%s }" % b"".join(
                    rb"\u%d" % ord(c) for c in superscript(token.decode().strip("\r\n"))
                )
            if not group.skipped:
                self._collect(token + b" " * (bool(word) and not token.endswith(b" ")))
        else:
            self._control(group, word, number)
        self._out.append(token)
        return False

    def result(self) -> bytes:
        return b"".join([*self._out, *self._comments, rb"\par ", *self._footers, b"}"])

    def _control(self, group: _Group, word: bytes, number: bytes) -> None:
        if word in (b"deleted", b"revised") and number != b"0":
            self._conversion.note(TRACKED_CHANGES)
        if word in (b"super", b"sub", b"nosupersub", b"plain"):
            group.raised = word == b"super"
        if word == b"stylesheet":
            group.in_styles = True
        elif word in (b"deleted", b"plain"):
            group.deleted = word == b"deleted" and number != b"0"
        elif word in _TAKEN and not group.taken and len(self._groups) > 2:
            group.taken, group.skipped = word, False
            self._taken.append(group)
        elif word == b"pict":
            group.skipped = True
        elif word == b"object":
            self._conversion.note("its embedded objects were left out, but for what they show.")
        elif word in (b"par", b"cell"):
            self._collect(b" ")
            if not self._taken:
                self._out += self._comments
                self._comments.clear()

    def _collect(self, text: bytes) -> None:
        if self._taken:
            self._taken[-1].words.append(text)
        elif self._quoting and sum(map(len, self._quoted)) < QUOTED_CHARS:
            self._quoted.append(text if b"\\" in text else text[:QUOTED_CHARS])

    def _close(self, group: _Group) -> None:
        if not group.taken:
            return
        self._taken.pop()
        del self._out[group.start :]
        self._out.append(b"{}")  # which ends a control word before it, as the group did
        words = b"".join(group.words).strip()
        if group.taken in _MARGINS and not is_page_number(words.decode("latin-1")):
            line = rb"{\pard\plain [%s] %s\par}" % (group.taken[:6].title(), words)
            # LibreOffice has a copy in its table of page styles, which readers skip.
            if line not in self._margins and not self._groups[-1].skipped:
                self._margins.add(line)
                (self._out if group.taken.startswith(b"h") else self._footers).append(line)
        elif group.taken == b"atnauthor":
            self._author = b" by %s" % words if words else b""
        elif group.taken == b"annotation":
            on = b' on "%s"' % b"".join(self._quoted).strip() if self._quoted else b""
            self._comments.append(rb"{\plain\line [Comment%s%s: %s]}" % (self._author, on, words))
            self._quoted = []
        elif group.taken in (b"atrfstart", b"atrfend"):
            self._quoting = group.taken == b"atrfstart"
