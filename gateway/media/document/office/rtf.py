"""Convert RTF, once its headers, comments and deletions are rewritten, which anydoc mishandles."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from gateway.core.errors import MediaError
from gateway.media.document.office.blocks import BlockWriter, to_document
from gateway.media.document.office.characters import SYMBOL_FONTS, in_font, subscript, superscript
from gateway.media.document.office.conversion import (
    HIDDEN_TEXT,
    QUOTED_CHARS,
    TRACKED_CHANGES,
    Conversion,
    Converted,
    is_page_number,
    one_section,
)
from gateway.media.document.office.package import DAMAGED
from gateway.media.document.text import check_text_size

# Groups: a control word and its number, which are empty for text and braces.
_TOKEN = re.compile(
    rb"\\([a-z]+)(-?\d{1,10})? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL | re.IGNORECASE
)
_CHARACTERS = {
    *(b"u", b"tab", b"line", b"emdash", b"endash", b"bullet"),
    *(b"lquote", b"rquote", b"ldblquote", b"rdblquote"),
}
_MARGINS = {edge + pages for edge in (b"header", b"footer") for pages in (b"", b"l", b"r", b"f")}
_HEADING = re.compile(rb"\s*(?:heading ([1-9])|title);", re.IGNORECASE)  # a style's name
_TAKEN = {*_MARGINS, b"annotation", b"atnauthor", b"atrfstart", b"atrfend"}
_MARGIN_PICTURES = "the pictures in its headers, footers and comments were left out."
_HEIGHTS = {b"super": superscript, b"sub": subscript, b"nosupersub": None, b"plain": None}


def read_rtf(data: bytes, conversion: Conversion) -> Converted:
    document = to_document(rewrite(data, conversion), "rtf")
    return one_section(BlockWriter(document, conversion).write(document.blocks))


def rewrite(data: bytes, conversion: Conversion) -> bytes:
    """Return the file without deleted text, and with headers and comments as ordinary text."""
    if _lacks_closing_braces(data):
        raise MediaError(DAMAGED)
    rewriter = _Rewriter(conversion)
    for token, word, number in _tokens(data[data.find(b"{") :]):
        if rewriter.feed(token, word, number):
            return rewriter.result()
    raise MediaError(DAMAGED)


def _lacks_closing_braces(data: bytes) -> bool:
    """Return True if counting shows that the file is cut off, which parsing takes long to find."""
    if b"\\bin" in data:  # whose bytes may be any
        return False
    data = data.replace(b"\\\\", b"")
    return data.count(b"{") - data.count(b"\\{") > data.count(b"}") - data.count(b"\\}")


def _tokens(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    at = 0
    while found := _TOKEN.match(data, at):
        word, number = found[1] or b"", found[2] or b""
        end = found.end() + (max(0, int(number or 0)) if word == b"bin" else 0)
        yield data[at:end], word, number
        at = end


def _characters(token: bytes, word: bytes, number: bytes) -> str:
    """Return a token's text with each byte as Latin-1, or "" if it is another control."""
    if word == b"u":
        return chr(int(number or 0) % 65_536)
    if re.fullmatch(rb"\\'[0-9a-fA-F]{2}", token):
        return chr(int(token[2:], 16))
    return "" if token.startswith(b"\\") else token.translate(None, b"\r\n").decode("latin-1")


@dataclass
class _Group:
    start: int  # of its tokens in the output
    taken: bytes = b""  # its destination, if it is one that is moved
    words: list[bytes] = field(default_factory=list)
    # The groups inside it inherit the rest.
    deleted: bool = False
    skipped: bool = False  # it holds no words, as a field's code does
    table: bytes = b""  # of styles or fonts, if it is in one
    font: bytes = b""  # its number
    height: Callable[[str], str] | None = None
    fallback: int = 1  # how many characters follow each Unicode one, for old readers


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
        self._symbol_fonts: dict[bytes, str] = {}  # their names, by number
        self._collected_font = b""
        self._fallback_left = 0
        self._text_bytes = 0  # a low count of the words so far
        self._word_art = False  # the next value of a shape's property is its text

    def feed(self, token: bytes, word: bytes, number: bytes) -> bool:
        """Take one token, and return True if it is the document's last."""
        group = self._groups[-1]
        if token == b"{":
            self._groups.append(replace(group, start=len(self._out), taken=b"", words=[]))
            self._fallback_left = 0
        elif token == b"}":
            if len(self._groups) <= 2:
                return True
            self._out.append(token)
            self._close(self._groups.pop())
            self._fallback_left = 0
            return False
        elif token == b"\\*":
            group.skipped = True
        elif word in _CHARACTERS or not word:
            token = b"" if group.deleted else self._text(group, token, word, number)
            if not token:
                return False
        elif word == b"uc":
            group.fallback, token = max(0, int(number or 1)), rb"\uc0 "
        else:
            self._control(group, word, number)
            self._fallback_left = 0
            token += rb"\line " * (word == b"shptxt")  # or a text box would join the word before it
        self._out.append(token)
        return False

    def result(self) -> bytes:
        return b"".join([*self._out, *self._comments, rb"\par ", *self._footers, b"}"])

    def _text(self, group: _Group, token: bytes, word: bytes, number: bytes) -> bytes:
        """Return a token of text as its formatting shows it, and collect it."""
        token = self._without_fallback(token + b" " * (bool(word) and not token.endswith(b" ")))
        if word == b"u":  # with no fallback, it means the same wherever it is moved
            token, self._fallback_left = rb"\uc0" + token, group.fallback
        if group.table == b"stylesheet" and (heading := _HEADING.fullmatch(token)):
            return rb"\outlinelevel%d %s" % (int(heading[1] or 1) - 1, token)
        if group.table == b"fonttbl":
            if (name := token.decode("latin-1").strip("; \r\n").lower()) in SYMBOL_FONTS:
                self._symbol_fonts[group.font] = name
            return token
        if group.skipped:
            self._word_art |= token.strip() == b"gtextUNICODE"
            return token
        if not self._taken and not word and b" " in token:  # an object's hex has no spaces
            self._text_bytes += len(token) - sum(map(token.count, b" \r\n"))
            check_text_size(self._text_bytes, self._conversion.max_text_bytes)
        if (font := self._symbol_fonts.get(group.font, "")) or group.height:
            typed = _characters(token, word, number)
            shown = in_font(font, typed)
            shown = group.height(shown) if group.height and typed.isascii() else shown
            if shown != typed:
                token = rb"\uc0%s " % b"".join(rb"\u%d" % ord(each) for each in shown)
        if self._taken and token.startswith(b"\\'") and group.font != self._collected_font:
            self._collected_font = group.font  # whose code page gives the byte its meaning
            self._collect(rb"\f%s " % group.font)
        self._collect(token)
        return token

    def _without_fallback(self, token: bytes) -> bytes:
        if not self._fallback_left:
            return token
        if token.startswith(b"\\"):
            self._fallback_left -= 1
            return b""
        token, left = token.lstrip(b"\r\n"), self._fallback_left
        self._fallback_left = max(0, left - len(token))
        return token[left:]

    def _control(self, group: _Group, word: bytes, number: bytes) -> None:
        if word in (b"deleted", b"revised") and number != b"0":
            self._conversion.note(TRACKED_CHANGES)
        is_taken = word in _TAKEN or (word == b"sv" and self._word_art)
        if word in _HEIGHTS:
            group.height = _HEIGHTS[word]
        if word in (b"f", b"plain"):
            group.font = number
        if word in (b"stylesheet", b"fonttbl"):
            group.table = word
        elif word in (b"deleted", b"plain"):
            group.deleted = word == b"deleted" and number != b"0"
        elif is_taken and not group.taken and len(self._groups) > 2:
            group.taken, group.skipped = word, False
            self._taken.append(group)
            self._collected_font, self._word_art = b"", False
        elif word == b"pict":
            group.skipped = True
            if self._taken:
                self._conversion.note(_MARGIN_PICTURES)
        elif word == b"v" and number != b"0" and not group.table:
            self._conversion.note(HIDDEN_TEXT)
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
        self._collected_font = b""
        self._out.append(b"{}")  # which ends a control word before it, as the group did
        words = b"".join(group.words).strip()
        if group.taken in _MARGINS and not is_page_number(words.decode("latin-1")):
            line = rb"{\pard\plain [%s] %s\par}" % (group.taken[:6].title(), words)
            # LibreOffice has a copy in its table of page styles, which readers skip.
            if line not in self._margins and not self._groups[-1].skipped:
                self._margins.add(line)
                (self._out if group.taken.startswith(b"h") else self._footers).append(line)
        elif group.taken == b"sv" and self._taken:  # a watermark, which is in a header
            self._collect(words + b" ")
        elif group.taken == b"sv":
            self._comments.append(rb"{\plain\line %s}" % words)
        elif group.taken == b"atnauthor":
            self._author = b" by %s" % words if words else b""
        elif group.taken == b"annotation":
            on = b' on "%s"' % b"".join(self._quoted).strip() if self._quoted else b""
            self._comments.append(rb"{\plain\line [Comment%s%s: %s]}" % (self._author, on, words))
            self._quoted = []
        elif group.taken in (b"atrfstart", b"atrfend"):
            self._quoting = group.taken == b"atrfstart"
