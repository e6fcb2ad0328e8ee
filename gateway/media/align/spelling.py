"""Spell a transcript's words in the letters that a CTC model writes."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

_APOSTROPHES = "'\u2018\u2019\u02bc`\u00b4"
_SPOKEN_MARKS = "%\u2030&@#\u00a7"  # Unicode counts these as punctuation
# Latin letters that are no other letter with an accent.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "\u0131": "i"}
)
_LETTERS_IN_DIGIT, _LETTERS_IN_SYMBOL = 5, 6  # as in "seven" and "dollar"


class Spelling(NamedTuple):
    """A word as the model would write it."""

    letters: tuple[int, ...]  # none if its spelling does not tell how it is said, as with "$4,500"
    length: int  # about how many letters it has when it is said; 0 for punctuation
    foreign: bool = False  # it is in a script that the model does not write


def spell(word: str, alphabet: Mapping[str, int]) -> Spelling:
    """Return the word's spelling. `alphabet` gives the token of each lower-case letter."""
    letters: list[int] = []
    unspelled = foreign = 0
    for character in unicodedata.normalize("NFC", word).lower():
        for plain in _plain(character, alphabet):
            kind = unicodedata.category(plain)
            if kind[0] == "N":
                unspelled += _LETTERS_IN_DIGIT
            elif kind in ("Sc", "Sm", "So") or plain in _SPOKEN_MARKS:
                unspelled += _LETTERS_IN_SYMBOL
            elif kind[0] == "L" and plain in alphabet:
                letters.append(alphabet[plain])
            elif kind[0] == "L":
                foreign += 1
    length = len(letters) + unspelled + foreign
    return Spelling(() if unspelled or foreign else tuple(letters), length, foreign > len(letters))


def _plain(character: str, alphabet: Mapping[str, int]) -> str:
    """Return the character, or its unaccented form if the model lacks it."""
    if character in _APOSTROPHES:  # not heard, and often a quotation mark
        return ""
    if character in alphabet:
        return character
    return unicodedata.normalize("NFKD", character).casefold().translate(_PLAIN)
