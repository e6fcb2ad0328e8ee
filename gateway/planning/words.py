"""Split a transcript into words, and give them times from the speech spans.

With no aligner, each pause is matched to a gap between words. The match is the one in which pauses
follow punctuation, and each span's words take about as long to say as the span lasts.
"""

import heapq
import math
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

from gateway.core.events import Word

Times = tuple[float, float]  # a start and an end, in seconds

# Scripts that are written without spaces, with their punctuation: Thai and Lao, Burmese, Khmer,
# Japanese and Chinese.
_UNSPACED = (
    ("\u0e00", "\u0eff"),
    ("\u1000", "\u109f"),
    ("\u1780", "\u17ff"),
    ("\u3000", "\u30ff"),
    ("\u3400", "\u9fff"),
    ("\uff00", "\uffef"),
)
# Thai and Lao vowels that are written before or after their consonant, and Japanese small kana.
_LEADING = frozenset("\u0e40\u0e41\u0e42\u0e43\u0e44\u0ec0\u0ec1\u0ec2\u0ec3\u0ec4\u17d2\u200d")
_TRAILING = frozenset("\u0e30\u0e32\u0e33\u0eb0\u0eb2\u0eb3\u200c\u200dゃゅょっャュョッー")
_SENTENCE_ENDS = frozenset(".?!\u2026\u3002\uff01\uff1f\u061f\u0964")
_CLAUSE_ENDS = frozenset(",;:-\u2013\u2014\u3001\uff0c\uff1a\uff1b\u060c")
_CLOSERS = "\"')]\u00bb\u2019\u201d\u300d\u300f\uff09"
_TITLES = frozenset(("mr.", "mrs.", "ms.", "dr.", "prof.", "st.", "vs.", "e.g.", "i.e."))
# A word's length is counted in letters, of which about 18 are said in a second.
_WORD_LETTERS, _DIGIT_LETTERS, _WIDE_LETTERS, _SYMBOL_LETTERS = 1.5, 6, 2, 5
_SPOKEN_SYMBOLS = frozenset("$%&+=@/\u00a3\u20ac\u00b0")
_BEAM = 24  # matches that are kept after each span
_SPREAD_S, _SPREAD = 0.2, 0.15  # of a span's length about its words': fixed, and as a share
_LETTERS_PER_S, _PACE_COST = 18, 40
_UNLIKELY_COST = 3.0  # of a span with no words, or a doubtful one with some
_STRAY_S = 0.1  # how far an aligned word may reach beyond its speech
_WORD_PAUSE_S, _NUMERAL_PAUSE_S = 0.25, 0.5  # the longest inside a word; a numeral may be several


class Punctuation(IntEnum):
    NONE = 0
    CLAUSE = 1
    SENTENCE = 2


class TimedSpan(NamedTuple):
    """A speech span in seconds."""

    start_s: float
    end_s: float
    doubtful: bool = False

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


class _Match(NamedTuple):
    """The words of the spans so far."""

    cost: float
    end: int  # of the latest span's words
    before: "_Match | None"


def is_unspaced(character: str) -> bool:
    return character >= "\u0e00" and any(first <= character <= last for first, last in _UNSPACED)


def is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


def clusters(text: str) -> Iterator[str]:
    """Yield each character with the marks that belong to it."""
    start = 0
    for at, (before, character) in enumerate(pairwise(text), 1):
        is_mark = unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk")
        if not (is_mark or character in _TRAILING or before in _LEADING):
            yield text[start:at]
            start = at
    yield text[start:]


def split_words(text: str) -> list[Word]:
    """Return a text's words, untimed. In a script with no spaces, each character is one."""
    return [
        Word(part, spaced=not number)
        for token in text.split()
        for number, part in enumerate(_parts(token) if any(map(is_unspaced, token)) else [token])
    ]


def _parts(token: str) -> Iterator[str]:
    """Split a token around each character of a script with no spaces. Punctuation stays on."""
    part = ""
    for cluster in clusters(token):
        kind = unicodedata.category(cluster[0])
        closes = kind[0] == "P" and kind not in ("Ps", "Pi")
        is_open = not part or unicodedata.category(part[-1]) in ("Ps", "Pi")
        if not (closes or is_open) and (is_unspaced(cluster[0]) or is_unspaced(part[-1])):
            yield part
            part = ""
        part += cluster
    yield part


def punctuation(words: Sequence[Word]) -> list[Punctuation]:
    """Return what each word ends."""
    found = []
    for word, following in zip(words, [*words[1:], None], strict=False):
        text = word.text.rstrip(_CLOSERS)
        is_initial = len(text) == 2 and text[0].isupper() and text[1] == "."
        if is_initial or text.lower() in _TITLES:
            found.append(Punctuation.NONE)
        elif text[-1:] in _SENTENCE_ENDS:
            found.append(Punctuation.SENTENCE)
        else:
            # Thai has a space where other scripts have a comma or a full stop.
            spaced = following and following.spaced and is_unspaced(word.text[-1])
            found.append(Punctuation(bool(spaced) or text[-1:] in _CLAUSE_ENDS))
    return found


def estimate_times(words: Sequence[Word], spans: Sequence[TimedSpan]) -> list[Word]:
    """Return the words, each with a time inside one of the speech spans."""
    if not words:
        return []
    said = [0.0, *accumulate(map(_spoken_length, words))]
    ends, timed = _best_match(said, punctuation(words), spans), []
    for (first, end), (start_s, end_s, _) in zip(pairwise([0, *ends]), spans, strict=True):
        for at in range(first, end):
            shares = (
                (said[edge] - said[first]) / (said[end] - said[first]) for edge in (at, at + 1)
            )
            times = (start_s + share * (end_s - start_s) for share in shares)
            timed.append(Word(words[at].text, words[at].spaced, *times))
    return timed


def with_times(
    words: Sequence[Word], times: Sequence[Times], spans: Sequence[TimedSpan]
) -> list[Word]:
    """Return the words with an aligner's times, less any silence that it has stretched one over."""
    timed = []
    for word, (start_s, end_s) in zip(words, times, strict=True):
        first = bisect_right(spans, start_s, key=lambda span: span[1])
        heard = spans[first : bisect_left(spans, end_s, key=lambda span: span[0])]
        if heard:
            span = max(heard, key=lambda span: min(span[1], end_s) - max(span[0], start_s))
            pause_s = _NUMERAL_PAUSE_S if any(map(str.isdigit, word.text)) else _WORD_PAUSE_S
            near = [s for s in heard if max(s[0] - span[1], span[0] - s[1]) < pause_s]
            start_s, end_s = max(start_s, near[0][0] - _STRAY_S), min(end_s, near[-1][1] + _STRAY_S)
        timed.append(Word(word.text, word.spaced, start_s, end_s))
    return timed


def _spoken_length(word: Word) -> float:
    """Return about how long a word takes to say, in letters."""
    length = _WORD_LETTERS if word.spaced else 0.1
    for character in word.text:
        if character.isdigit():
            length += _DIGIT_LETTERS
        elif character.isalpha():
            length += _WIDE_LETTERS if is_wide(character) else 1
        elif character in _SPOKEN_SYMBOLS:
            length += _SYMBOL_LETTERS
    return length


def _best_match(
    said: Sequence[float], marks: Sequence[Punctuation], spans: Sequence[TimedSpan]
) -> list[int]:
    """Return the end of each span's words.

    `said` is the length of all the words before each one, and then of all of them. The doubtful
    spans may be speech after all, so both cases are tried, and a usual pace counts in favour.
    """
    cases = [[span._replace(doubtful=False) for span in spans]]
    if 0 < _sure_s(spans) < _sure_s(cases[0]):
        cases.append(list(spans))
    last = min((_match(said, marks, case) for case in cases), key=lambda match: match.cost)
    ends = []
    while last.before:
        ends.append(last.end)
        last = last.before
    return ends[::-1]


def _sure_s(spans: Sequence[TimedSpan]) -> float:
    return sum(span.length_s for span in spans if not span.doubtful)


def _match(
    said: Sequence[float], marks: Sequence[Punctuation], spans: Sequence[TimedSpan]
) -> _Match:
    """Return the likeliest match at the pace that fills the sure spans, by a beam search."""
    left_s, count = _sure_s(spans), len(marks)
    per_s = said[-1] / left_s
    beam = [_Match(_PACE_COST * math.log(per_s / _LETTERS_PER_S) ** 2, 0, None)]
    for span, pause_s in zip(spans, _pauses_s(spans), strict=True):
        length_s, is_last = span.length_s, span is spans[-1]
        left_s = max(0, left_s - length_s * (not span.doubtful))
        pause_costs = _pause_costs(pause_s)
        wordless = 0 if span.doubtful else _UNLIKELY_COST + _mismatch(length_s, 0)
        best: dict[int, _Match] = {}
        for match in beam:
            first = match.end
            most = bisect_left(said, said[first] + (2 * length_s + 1) * per_s)
            for end in (count,) if is_last else range(first, min(most, count) + 1):
                cost = wordless
                if end > first:
                    cost = _mismatch(length_s, (said[end] - said[first]) / per_s)
                    cost += _UNLIKELY_COST * span.doubtful
                    cost += pause_costs[marks[end - 1]] if end < count else 0
                if end not in best or match.cost + cost < best[end].cost:
                    best[end] = _Match(match.cost + cost, end, match)
        outlooks = (
            (match.cost + _mismatch(left_s, (said[-1] - said[end]) / per_s), end)
            for end, match in best.items()
        )
        beam = [best[end] for _, end in heapq.nsmallest(_BEAM, outlooks)]
    return beam[0]


def _pauses_s(spans: Sequence[TimedSpan]) -> list[float]:
    """Return the time from each span's end to the next span that is not doubtful."""
    pauses, next_s = [], math.inf
    for span in reversed(spans):
        pauses.append(next_s - span.end_s)
        next_s = next_s if span.doubtful else span.start_s
    return pauses[::-1]


def _mismatch(heard_s: float, expected_s: float) -> float:
    """Return how unlikely it is that words of one length fill speech of another."""
    spread_s = _SPREAD_S + _SPREAD * (heard_s + expected_s) / 2
    return 2.5 * math.log1p(((heard_s - expected_s) / spread_s) ** 2 / 4)


def _pause_costs(pause_s: float) -> tuple[float, float, float]:
    """Return the cost of a pause after each kind of `Punctuation`."""
    long = min(pause_s, 1.0)
    return 1 + 3 * long, -0.5 + 1.5 * long, -1 - long
