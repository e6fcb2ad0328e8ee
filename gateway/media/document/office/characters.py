"""Write text whose formatting changes what it says: raised, lowered, struck out or symbols."""

import re

_SUPERSCRIPTS = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_EXPONENT = re.compile(r"(?!(?:st|nd|rd|th)\b)[-\u2212(\d]*[^\W\d]")
_GREEK = "αβχδεφγηιϕκλμνοπθρστυϖωξψζ"
# What the common codes of two symbol fonts show.
_SYMBOLS = {
    "wingdings": dict(zip("o\xa7\xa8\xfb\xfc\xfd\xfe\xdf\xe0\xe8JL", "☐▪☐✗✓☒☑←→→☺☹", strict=True)),
    "symbol": {
        **{same: same for same in " !#%&()+,-./0123456789:;<=>?[]_{|}°±"},
        **dict(zip("abcdefghijklmnopqrstuvwxyz", _GREEK, strict=True)),
        **dict(zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", _GREEK.upper(), strict=True)),
        **dict(zip("\xa3\xb3\xb4\xb8\xb9\xbb\xac\xae\xb7\xa5", "≤≥\xd7÷≠≈←→•∞", strict=True)),
    },
}
SYMBOL_FONTS = tuple(_SYMBOLS)
_PRIVATE = range(0xF000, 0xF100)  # a symbol font's codes may be stored here


def superscript(text: str) -> str:
    """Return raised text so that 10³ does not read as 103, nor 2^n as 2n."""
    return f"^{text}" if _EXPONENT.match(text) else text.translate(_SUPERSCRIPTS)


def subscript(text: str) -> str:
    return text.translate(_SUBSCRIPTS)


def struck_out(text: str) -> str:
    return text.replace(words, f"~~{words}~~") if (words := text.strip()) else text


def symbol(font: str, code: int) -> str:
    """Return the character that a symbol font draws for this code, or "" if that is not known."""
    return _SYMBOLS.get(font.lower(), {}).get(chr(code & 0xFF if code in _PRIVATE else code), "")


def in_font(font: str, text: str) -> str:
    """Return text as its font shows it, so that μg in Symbol does not read as mg."""
    if font.lower() not in _SYMBOLS:
        return text
    return "".join(symbol(font, ord(each)) or each for each in text)
