"""Spell a transcript's words in the letters that a CTC model writes."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_APOSTROPHES = "'\u2018\u2019\u02bc`\u00b4"
_SPOKEN_MARKS = "%\u2030&@#\u00a7"  # Unicode counts these as punctuation
# Latin letters that are no other letter with an accent.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "\u0131": "i"}
)
_NUMBER = re.compile(r"\d+(?:,\d{3})*")
_YEAR = re.compile(r"1[1-9]\d\d|20[1-9]\d")  # said as two numbers
# About how many letters these have in English.
_PLACE_LENGTHS = 4, 6, 12  # "five", "twenty", "five hundred"
_GROUP_LENGTH, _SYMBOL_LENGTH = 8, 6  # "thousand", "dollar"
_MAX_PLACES = 12  # a longer number is said digit by digit


class Spelling(NamedTuple):
    """A word as the model would write it."""

    letters: tuple[int, ...]  # none if its spelling does not tell how it is said, as with "$4,500"
    length: int  # about how many letters it has when it is said; 0 for punctuation
    foreign: bool = False  # it is in a script that the model does not write


def spell(word: str, alphabet: Mapping[str, int]) -> Spelling:
    """Return the word's spelling. `alphabet` gives the token of each lower-case letter."""
    characters = unicodedata.normalize("NFC", word).lower()
    plain = "".join(_plain(character, alphabet) for character in characters)
    letters: list[int] = []
    unspelled, foreign = sum(map(_number_length, _NUMBER.findall(plain))), 0
    for character in plain:
        kind = unicodedata.category(character)
        if kind in ("Sc", "Sm", "So") or character in _SPOKEN_MARKS:
            unspelled += _SYMBOL_LENGTH
        elif kind[0] in "LM" and character in alphabet:
            letters.append(alphabet[character])
        elif kind[0] == "L":
            foreign += 1
    length = len(letters) + unspelled + foreign
    return Spelling(() if unspelled or foreign else tuple(letters), length, foreign > len(letters))


def is_foreign(words: Sequence[Spelling]) -> bool:
    """Return True if most of the text is in a script that the model does not write."""
    foreign = sum(word.length for word in words if word.foreign)
    return foreign > sum(len(word.letters) for word in words)


def _plain(character: str, alphabet: Mapping[str, int]) -> str:
    """Return the character, or its unaccented form if the model lacks it."""
    if character in _APOSTROPHES:  # not heard, and often a quotation mark
        return ""
    if character in alphabet:
        return character
    return unicodedata.normalize("NFKD", character).casefold().translate(_PLAIN)


def _number_length(number: str) -> int:
    """Return about how many letters a number has in words."""
    if _YEAR.fullmatch(number):
        return _number_length(number[:2]) + _number_length(number[2:])
    digits = number.replace(",", "")
    if digits.startswith("0") or len(digits) > _MAX_PLACES:
        return _PLACE_LENGTHS[0] * len(digits)
    places = [place for place, digit in enumerate(reversed(digits)) if digit != "0"]
    groups = {place // 3 for place in places} - {0}
    return sum(_PLACE_LENGTHS[place % 3] for place in places) + _GROUP_LENGTH * len(groups)
