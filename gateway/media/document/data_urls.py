"""Take embedded base64 out of a text. A model cannot read it, and it fills the context."""

import re

# Groups are atomic and not possessive: Python 3.11.2, which Debian 12 has, misreads those.
# A line break in the data: as it is, or as an entity, a percent-escape or a string's escape.
_BREAK = r"(?>(?:[ \t]*+(?:\\?\r?\n|\r|&\#(?:1[03]|x0*[ad]);|%0[ad]|\\[rn])){1,8}[ \t]*+)"
# "+", "/" and "=" are escaped in the same ways.
_DIGITS = (
    r"(?>(?:[A-Za-z0-9+/_]++|%2[bf]|&\#0*4[37];|&\#x0*2[bf];|&plus;|&sol;|\\/|\\u002[bf]|\\x2[bf]"
    r"|-++(?!>)){1,2000000})"  # each repeat takes memory
)
_PAD = r"(?:=|%3d|&\#0*61;|&\#x0*3d;|&equals;|\\u003d|\\x3d)"
# Words may follow a URL that has no quotes, so a short line is data only if the URL ends there.
_URL_END = r"\s*+(?:\)|\d+[xw]\b|(?:\\?[\"']|&quot;|&\#39;)(?![\w\"']))"
_LAST_LINE = rf"(?:{_BREAK}| )(?!\d+[xw]\b){_DIGITS}(?={_PAD}{{0,2}}{_URL_END}|{_PAD}{{1,2}}[\s>])"
_FULL_LINE = rf"(?:{_BREAK}| )(?=[\w+/%&#;\\=-]{{40}}){_DIGITS}"
_DATA = rf"(?P<data>{_DIGITS}(?>(?:{_FULL_LINE})*)(?:{_LAST_LINE})?{_PAD}{{0,2}})"
# A notebook's outputs hold the same data under a media type, with no URL around it.
_START = rf"(?:;|%3b) ?base64(?:,|%2c)(?:{_BREAK}| )?|\"image/(?:png|jpeg|gif|webp)\": ?\""
_DATA_URL = re.compile(f"(?:{_START}){_DATA}", re.IGNORECASE | re.ASCII)
# A script's string or an attribute that is nothing but base64.
_QUOTED = re.compile(r"[\"'`](?P<data>[A-Za-z0-9+/]{1024,}+={0,2})(?=\\?[\"'`])")

# Each byte as "a" if base64 may hold it, as a space if it is a blank or a control, or else as ".".
_KINDS = bytes(
    ord(" " if byte <= 32 else "a" if re.match(rb"[\w+/%&#;\\=-]", bytes([byte])) else ".")
    for byte in range(256)
)
_LINE = b"a" * 40
_BLOCK_BYTES = 65_536

MIN_CHARS_IN_HTML = 64  # less costs hardly more than its marker
MIN_CHARS_IN_TEXT = 4096  # an icon in a stylesheet or a program is part of its source


def mentions_base64(data: bytes) -> bool:
    """Return False for a file that plainly has no data URL, without decoding it."""
    return any(word in data for word in (b"base64", b"BASE64", b"Base64", b'"image/'))


def least_left(data: bytes) -> int:
    """Return a low estimate of the bytes that `strip_base64` leaves, in a fraction of its time.

    A block with no line of base64 in it is left whole, apart from its blanks.
    """
    left = 0
    for at in range(0, len(data), _BLOCK_BYTES):
        kinds = data[at : at + _BLOCK_BYTES].translate(_KINDS)
        if _LINE not in kinds:
            left += len(kinds) - kinds.count(b" ")
    return left


def strip_base64(text: str, *, is_html: bool) -> tuple[str, tuple[str, ...]]:
    """Return the text with a marker in place of each embedded file, and a note if there was one."""
    least = MIN_CHARS_IN_HTML if is_html else MIN_CHARS_IN_TEXT
    count = chars = 0

    def marked(match: re.Match[str]) -> str:
        nonlocal count, chars
        length = match.end() - match.start("data")
        if length < least or (match.re is _QUOTED and not _has_both_cases(match["data"])):
            return match[0]
        count, chars = count + 1, chars + length
        return f"{match.string[match.start() : match.start('data')]}[{length}-characters-removed]"

    text = _DATA_URL.sub(marked, text)
    if is_html:
        text = _QUOTED.sub(marked, text)
    note = (
        f"embedded base64 was taken out in {count} place{'s' * (count != 1)} "
        f"({chars} characters), and a marker was left."
    )
    return text, (note,) if count else ()


def _has_both_cases(data: str) -> bool:
    """Return False for digits, hexadecimal or a gene's letters, which a model can read."""
    return data != data.lower() and data != data.upper()
