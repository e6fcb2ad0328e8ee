"""Group timed words into subtitle cues, by Netflix's rules.

Every word is in a cue. Cues are in order, never overlap, last from 1 ms to 7 s, and hold at most
two lines of 42 columns. Of the ways to meet that, the one that breaks most naturally is chosen.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from gateway.core.events import Cue, Word
from gateway.planning.words import Punctuation, clusters, is_unspaced, is_wide, punctuation

MAX_CUE_S, LINE_COLUMNS = 7, 42
SILENCE_S = 0.7  # no cue lasts through a pause this long
_MIN_CUE_S, _LINGER_S = 5 / 6, 0.3  # a brief cue stays up a little after its speech
_GAP_S = 0.08  # two frames between cues
_URL_PART = re.compile(r"[^/?&=._-]*[/?&=._-]*")
# A break is natural before a conjunction or a preposition, and not after one or after an article.
_OPENER = re.compile(
    "about|after|although|and|as|at|because|before|but|by|for|from|if|in|into|on|or|since|so|than|"
    "that|though|to|unless|until|when|where|which|while|who|with"
)
_BOUND = re.compile(f"{_OPENER.pattern}|a|an|her|his|i|its|my|of|our|the|their|your")
_BREAK_COSTS = {Punctuation.SENTENCE: -2.0, Punctuation.CLAUSE: 0.5, Punctuation.NONE: 5.0}
_OPENER_COST, _BOUND_COST, _INSIDE_WORD_COST = 3.0, 7.0, 9.0
_LINE_SHARE = 0.5  # a break between lines matters less than one between cues
_CUE_COST, _BRIEF_COST_PER_S, _PAUSE_GAIN_PER_S, _UNEVEN_COST = 1.5, 4.0, 6.0, 0.1


def build_cues(words: Sequence[Word], after_s: float, until_s: float) -> list[Cue]:
    """Return the cues of one piece, whose sound ends at `until_s`.

    `after_s` is the end of the cue before them, or 0.
    """
    text = _Text([part for word in words for part in _within_a_line(word)])
    bounds = list(pairwise(text.cue_breaks()))
    cues, free_ms = [], round(after_s * 1000)
    for first, end in bounds:
        start_s, end_s = text.words[first].start_s, text.words[end - 1].end_s
        if end_s - start_s > MAX_CUE_S and first and start_s == text.words[first - 1].end_s:
            start_s = end_s - MAX_CUE_S  # one word for a long sound: show where that ends
        next_s = text.words[end].start_s - _GAP_S if end < len(text.words) else until_s
        lingering_s = max(end_s, min(start_s + _MIN_CUE_S, end_s + _LINGER_S))
        end_s = max(min(lingering_s, next_s), (start_s + end_s) / 2)
        start_ms = max(round(start_s * 1000), free_ms)
        free_ms = min(max(round(end_s * 1000), start_ms + 1), start_ms + MAX_CUE_S * 1000 - 1)
        cues.append(
            Cue(start_ms / 1000, free_ms / 1000, text.of(first, end), text.lines(first, end))
        )
    return cues


def columns(text: str) -> int:
    """Return a text's width. A Chinese or Japanese character takes two columns."""
    return len(text) if text.isascii() else len(text) + sum(map(is_wide, text))


class _Text:
    """Words that each fit a line, with the cost of a break before each."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words = words
        self._edges = [0, *accumulate(columns(word.text) + word.spaced for word in words)]
        self._costs = [0.0, *map(_break_cost, words, words[1:], punctuation(words)), 0.0]

    def of(self, first: int, end: int) -> str:
        return "".join(" " * word.spaced + word.text for word in self.words[first:end]).lstrip(" ")

    def cue_breaks(self) -> list[int]:
        """Return the first word of each cue, and then the number of words."""
        words, count = self.words, len(self.words)
        costs, ends = [0.0] * (count + 1), [count] * (count + 1)
        for first in reversed(range(count)):
            costs[first], start_s = math.inf, words[first].start_s
            line_end = self._line_end(first)
            for end in range(first + 1, self._line_end(line_end) + 1):
                length_s = words[end - 1].end_s - start_s
                if length_s > MAX_CUE_S and end > first + 1:
                    break
                pause_s = words[end].start_s - words[end - 1].end_s if end < count else 0
                cost = costs[end] + _CUE_COST + self._costs[end] - _PAUSE_GAIN_PER_S * pause_s
                cost += _BRIEF_COST_PER_S * max(0, 1.5 * _MIN_CUE_S - length_s - pause_s)
                if end > line_end:
                    cost += _LINE_SHARE * max(
                        0, min(self._costs[self._line_start(end) : line_end + 1])
                    )
                if cost <= costs[first]:
                    costs[first], ends[first] = cost, end
                if pause_s >= SILENCE_S:
                    break
        breaks = [0]
        while breaks[-1] < count:
            breaks.append(ends[breaks[-1]])
        return breaks

    def lines(self, first: int, end: int) -> tuple[str, ...]:
        """Return a cue's text on one line if it fits, and else on two."""
        if (latest := self._line_end(first)) >= end:
            return (self.of(first, end),)

        def cost(at: int) -> float:
            uneven = abs(2 * self._edges[at] - self._edges[first] - self._edges[end])
            return self._costs[at] + _UNEVEN_COST * uneven

        at = min(range(self._line_start(end), latest + 1), key=cost)
        return self.of(first, at), self.of(at, end)

    def _line_start(self, end: int) -> int:
        """Return the first of the most words before `end` that fit on a line."""
        first = bisect_left(self._edges, self._edges[end] - LINE_COLUMNS - 1)
        width = self._edges[end] - self._edges[first] - self.words[first].spaced
        return first + (width > LINE_COLUMNS)

    def _line_end(self, first: int) -> int:
        """Return the end of the most words that fit on a line."""
        if first == len(self.words):
            return first
        edge = self._edges[first] + self.words[first].spaced + LINE_COLUMNS
        return bisect_right(self._edges, edge) - 1


def _break_cost(before: Word, after: Word, mark: Punctuation) -> float:
    if not any(map(str.isalnum, after.text)):  # such as a dash, or a French question mark
        return _BOUND_COST
    if not (after.spaced or is_unspaced(before.text[-1]) or is_unspaced(after.text[0])):
        return _INSIDE_WORD_COST
    if mark is Punctuation.NONE and _BOUND.fullmatch(before.text.lower()):
        return _BOUND_COST
    if mark is Punctuation.NONE and _OPENER.fullmatch(after.text.lower()):
        return _OPENER_COST
    return _BREAK_COSTS[mark]


def _within_a_line(word: Word) -> list[Word]:
    """Return the word, in parts that share its time if it is longer than a line."""
    if columns(word.text) <= LINE_COLUMNS:
        return [word]
    parts = list(_parts(word.text))
    each_s = (word.end_s - word.start_s) / len(word.text)
    times = [word.start_s + each_s * at for at in accumulate(map(len, parts), initial=0)]
    return [
        Word(part, word.spaced and not number, times[number], times[number + 1])
        for number, part in enumerate(parts)
    ]


def _parts(text: str) -> Iterator[str]:
    """Yield a long word's largest parts that fit a line: a URL's parts, or its characters."""
    for part in filter(None, _URL_PART.findall(text)):
        for unit in [part] if columns(part) <= LINE_COLUMNS else clusters(part):
            yield from [unit] if columns(unit) <= LINE_COLUMNS else unit
