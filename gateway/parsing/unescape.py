"""Take the zero-width spaces that escaping put into a prompt out of the model's copies of it.

Escaping puts one space after a word's first character. If the user wrote spaces there, it adds one
more, so each escaped form has one original. Only the forms that this prompt was given are undone.
A space counts in any spelling, since JSON and Python's `repr` write it as `\\u200b`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gateway.core.patterns import find_words

ZERO_WIDTH_SPACE = "\u200b"
MAX_SPACES = 16  # in one word; a longer run is left as it is


class EscapedWord(NamedTuple):
    word: str
    spaces: int  # after its first character, in the prompt


Escapes = frozenset[EscapedWord]

_SPACE = r"(?:\u200b|\\{1,4}u200[bB])"
_FIRST = r"(?P<first>(?P<bracket><|\\u003[cC])|/|\\u002[fF])"
_LETTER = r"[\w|/\\\u200b]"
_SPACES = rf"(?P<space>{_SPACE})(?=(?P<more>{_SPACE}{{0,{MAX_SPACES - 1}}}+)"
# The rest is only looked at, since `</think>` holds a second word.
_SPACED_WORD = re.compile(
    rf"{_FIRST}{_SPACES}(?P<rest>(?(bracket){_LETTER}{{0,64}}?(?:>|\\u003[eE])|(?:no_)?think)))"
)
_CUT_WORD = re.compile(rf"{_FIRST}{_SPACES}(?P<rest>{_LETTER}*)\Z)")
_PARTIAL_WORD = re.compile(rf"(?:{_FIRST}(?:[\\\u200b]{_LETTER}*+)?|\\(?:u0{{0,2}}[23]?)?)\Z")
_LOOKAHEAD = 256  # longer than any spaced word
_SPELLED = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|(?=/))")


def may_hold_spaces(text: str) -> bool:
    """Return False if the text has no zero-width space in any spelling, without a slow search."""
    return ZERO_WIDTH_SPACE in text or ("\\" in text and "u200" in text)


def spaced_words(text: str) -> Iterator[tuple[int, EscapedWord]]:
    """Yield each word that has spaces after its first character, with the offset of those."""
    return ((found.start("space"), _word(found)) for found in find_words(_SPACED_WORD, text))


def unescape(text: str, escapes: Escapes) -> str:
    """Return a complete text as the user wrote it. JSON stays valid."""
    if not escapes:
        return text
    return _SPACED_WORD.sub(lambda found: found["first" if _word(found) in escapes else 0], text)


class Unescaper:
    """Unescapes streamed text, holding back only what may become an escaped word."""

    def __init__(self, escapes: Escapes) -> None:
        self._escapes = escapes
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        partial = _PARTIAL_WORD.search(text, max(0, len(text) - _LOOKAHEAD))
        safe, at, out = partial.start() if partial else len(text), 0, []
        for found in _SPACED_WORD.finditer(text):
            if found.start() < safe and _word(found) in self._escapes:
                out.append(text[at : found.start("space")])
                at = found.end()
        self._held = text[max(at, safe) :]
        return "".join(out) + text[at:safe]

    def flush(self, *, cut_short: bool = False) -> str:
        """Return what is held. With `cut_short`, the start of an escaped word counts as one."""
        held, self._held = self._held, ""
        return unescape(_CUT_WORD.sub(self._cut_word, held) if cut_short else held, self._escapes)

    def _cut_word(self, found: re.Match[str]) -> str:
        start, count = _word(found)
        ours = any(
            spaces == count and word != start and word.startswith(start)
            for word, spaces in self._escapes
        )
        return found["first" if ours else 0]


def _word(found: re.Match[str]) -> EscapedWord:
    word = _decoded(found["first"] + found["rest"]).replace(ZERO_WIDTH_SPACE, "")
    return EscapedWord(word, 1 + len(_decoded(found["more"])))


def _decoded(text: str) -> str:
    return _SPELLED.sub(lambda code: chr(int(code[1], 16)) if code[1] else "", text)
