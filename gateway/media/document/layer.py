"""Judge whether a page's text layer can stand for what the page says. No I/O.

A font with a wrong Unicode table draws the right words, and gives symbols or other letters as
text. Each test here is for one way in which that looks like no real writing in any script.
"""

import re
import unicodedata
from string import ascii_lowercase

_SAMPLE_CHARS = 1000
_MIN_CHARS = 20  # less is too little to judge
# What a font with no Unicode table comes out as: control and private characters.
_UNREADABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff\U000f0000-\U0010ffff]"
)
# Dot leaders, blanks to fill in and drawn tables.
_RULES = re.compile(r"[-._=*~+|·…\u2010-\u2015]{3,}|[\u2500-\u259f]+")
# Amounts, dates and lone signs, which fill tables and formulas.
_FIGURES = re.compile(
    r"(?<!\S)(?:[-+\u2212(\[<>$£€¥]{0,3}\d[\d.,:/-]*[%*)\],;]{0,4}|\S{1,2})(?!\S)"
)
_ASCII_WORD = re.compile(r"[a-z]{3,}")
_INNER_CAPITAL = re.compile(r"[a-z][A-Z]")
_NOT_LETTERS = re.compile(r"[^a-z\s]")
_ACCENTED = re.compile(r"[\xa1-\u024f]")
_HAN = re.compile(r"[\u3400-\u9fff]")
# About half or more of the letters in languages that use this alphabet, and a third by chance.
_COMMON_LETTERS = "aeinorstl"


def is_unreadable(text: str) -> bool:
    """Return True if most of the text has no characters at all, so that it is of no use."""
    return 2 * len(_UNREADABLE.findall(text)) > len("".join(text.split()))


def is_garbled(text: str) -> bool:
    """Return True if the text is probably not what the page shows."""
    start = max(0, (len(text) - _SAMPLE_CHARS) // 2)  # headers often have a sound font
    sample = _RULES.sub(" ", text[start : start + _SAMPLE_CHARS])
    length = len("".join(sample.split()))
    return length >= _MIN_CHARS and (
        len(_UNREADABLE.findall(sample)) > 0.25 * length
        or len(_ACCENTED.findall(sample)) > 0.6 * length  # another alphabet, read as Latin-1
        or _is_mostly_symbols(sample, length)
        or _has_wrong_letters(sample, length)
        or _has_rare_ideographs(sample)
    )


def _is_mostly_symbols(sample: str, length: int) -> bool:
    words = _FIGURES.sub("", sample)
    symbols = [char for char in set(words) if unicodedata.category(char)[0] in "PS"]
    return sum(map(words.count, symbols)) > 0.45 * length


def _has_wrong_letters(sample: str, length: int) -> bool:
    """Return True for Latin text where vowels and other usual letters are rare, or shifted."""
    # A table that shuffles all of ASCII mixes the case in words, and breaks them up with signs.
    shuffled = len(_INNER_CAPITAL.findall(sample)) > 0.02 * length
    lower = sample.lower()
    words = _NOT_LETTERS.sub("", lower).split() if shuffled else _ASCII_WORD.findall(lower)
    letters = "".join(set(words))  # a table repeats its codes
    is_prose = sum(map(len, words)) >= 0.6 * length and len(set(letters)) >= 15
    if len(letters) < 80 or not (is_prose or shuffled):
        return False
    shares = [letters.count(letter) / len(letters) for letter in ascii_lowercase]

    def share(of: str, shift: int = 0) -> float:
        return sum(shares[(ord(letter) - ord("a") + shift) % 26] for letter in of)

    common = share(_COMMON_LETTERS)
    if common > 0.55:
        return False
    shifted = max(share(_COMMON_LETTERS, shift) for shift in range(26))
    return shifted > max(0.6, common + 0.15) or common + share("aeiouy") < 0.72


def _has_rare_ideographs(sample: str) -> bool:
    """Return True if many ideographs are in none of the national sets of common ones."""
    rare = ideographs = set(_HAN.findall(sample))
    if len(ideographs) < 20:
        return False
    for charset in ("gb2312", "big5", "shift_jis"):
        rare = rare - set("".join(rare).encode(charset, "ignore").decode(charset))
    return len(rare) > 0.12 * len(ideographs)
