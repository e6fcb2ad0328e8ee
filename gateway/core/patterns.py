"""Search a long text without keeping other threads waiting."""

import re
from collections.abc import Iterator

_WINDOW_CHARS = 64 * 1024
_MAX_WORD_CHARS = 1024


def find_words(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Return what `finditer` would, for a pattern whose matches are short and never empty.

    A search holds the interpreter lock until its next match, so this one goes a window at a time.
    """
    return pattern.finditer(text) if len(text) <= _WINDOW_CHARS else _by_window(pattern, text)


def _by_window(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(text):
        end = at + _WINDOW_CHARS
        found = pattern.search(text, at, end + _MAX_WORD_CHARS)
        if found is None or found.start() >= end:
            at = end
        # Again, since a lookahead may have taken the window's end for the text's.
        elif word := pattern.match(text, found.start()):
            yield word
            at = word.end()
        else:
            at = found.start() + 1
