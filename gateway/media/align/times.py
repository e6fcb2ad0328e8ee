"""Turn the frames in which words were heard into word times.

A CTC model marks each letter in a frame or two, somewhere within its sound. So a word is first
given the frames of its letters, and its edges then move out to where its sound starts and stops.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from gateway.media.align.path import Emissions, Frames, find_words
from gateway.media.align.spelling import Spelling, is_foreign

Times = list[tuple[float, float]]
FrameSpan = tuple[int, int]  # the first frame, and the one after the last
FRAME_S = 0.02
LEVEL_S = 0.01  # how often the sound is judged loud or quiet
_MAX_LETTERS_IN_FRAME = 2  # fast speech has half a letter
# Of letters that agree, three in a row. Clear speech has 0.8, noisy 0.3 and another text 0.05.
_MIN_AGREEMENT = 0.13
_FEW_LETTERS = 16  # too few to judge: out of context, the model misspells a word or two
_PAUSE_FRAMES, _LONG_PAUSE_FRAMES = 15, 40  # the one ends a word, and no numeral holds the other
_FRAMES_IN_LETTER, _FAR_MORE = 1.4, 5
_LEAD_S, _TAIL_S = (0.01, 0.2), (0.03, 0.3)  # the least and most sound beyond a word's letters
_MIN_WORD_S = 0.02
_MAX_UNSAID_S = 0.2  # for a run of words that nobody said, however long


def word_times(
    emissions: Emissions, words: Sequence[Spelling], loud: NDArray[np.bool_], duration_s: float
) -> Times | None:
    """Return each word's start and end, or None if the text is not what is said.

    The times rise, do not overlap, and lie within the duration.
    """
    letters = sum(len(word.letters) for word in words)
    if letters > _MAX_LETTERS_IN_FRAME * len(emissions.scores) or is_foreign(words):
        return None
    matches, agreed = find_words(emissions, words)
    heard = emissions.letter_numbers()[-1] * letters / max(1, sum(word.length for word in words))
    if not _is_what_was_said(letters, heard, agreed):
        return None
    speech = _Speech(emissions)
    spans = _with_unmatched(matches, words, speech)
    said = [span for span in spans if span]
    if not said:
        return None
    widened = iter(_widen(np.array(speech.whole_words(said)) * FRAME_S, loud, duration_s))
    return _in_order([next(widened) if span else None for span in spans], duration_s)


def _is_what_was_said(letters: int, heard: float, agreed: int) -> bool:
    """Judge a text by its letters, those that were heard outside numerals, and those that agree."""
    if max(letters, heard) <= _FEW_LETTERS:
        return heard >= letters / 3
    # Against the mean of both lengths, so that no dropped or invented passage decides alone.
    return agreed >= int(_MIN_AGREEMENT * math.sqrt(letters * max(heard, _FEW_LETTERS)))


class _Speech:
    """The frames in which the model would write a letter, and how it would group them in words."""

    def __init__(self, emissions: Emissions) -> None:
        self.total = len(emissions.scores)
        self._frames = np.flatnonzero(emissions.is_letter())
        spaces = np.cumsum(emissions.scores.argmax(axis=1) == emissions.space)[self._frames]
        self._pauses = np.diff(self._frames, prepend=0)
        self._starts_word = (np.diff(spaces, prepend=-1) > 0) | (self._pauses > _PAUSE_FRAMES)

    def share(self, first: int, end: int, lengths: Sequence[int]) -> Iterator[FrameSpan | None]:
        """Divide the speech in these frames among words of about these lengths."""
        low, high = map(int, np.searchsorted(self._frames, (first, end)))
        remaining = sum(lengths)
        if high - low > _FAR_MORE * _FRAMES_IN_LETTER * remaining:  # the text lacks the rest
            remaining = round((high - low) / _FRAMES_IN_LETTER)
        for length in lengths:
            cut = self._cut(low, high, length / remaining) if length else low
            yield _longest_stretch(self._frames[low:cut])
            low, remaining = cut, remaining - length

    def _cut(self, low: int, high: int, share: float) -> int:
        """Return where this share of the letters ends, moved to the clearest break near it."""
        size = share * (high - low)
        if share == 1 or size < 2:
            return low + round(size)
        cuts = np.arange(low + 1, min(high, low + round(3 * size)))
        clarity = 3 * self._starts_word[cuts] + np.minimum(self._pauses[cuts] / _PAUSE_FRAMES, 2)
        return int(cuts[np.argmax(clarity - 2 * np.abs(np.log2((cuts - low) / size)))])

    def whole_words(self, spans: Sequence[FrameSpan]) -> list[FrameSpan]:
        """Extend each span over the rest of the word that was heard, as "St" over "street"."""
        whole: list[FrameSpan] = []
        limits = [first for first, _ in spans[1:]] + [self.total]
        for (first, end), limit in zip(spans, limits, strict=True):
            bounds = whole[-1][1] if whole else 0, first, end, limit
            least, low, high, most = np.searchsorted(self._frames, bounds)
            if low < high:
                while low > least and not self._starts_word[low]:
                    low -= 1
                while high < most and not self._starts_word[high]:
                    high += 1
                first = min(first, int(self._frames[low]))
                end = max(end, int(self._frames[high - 1]) + 1)
            whole.append((first, end))
        return whole


def _longest_stretch(frames: Frames) -> FrameSpan | None:
    """Return the span of the most frames with no long pause among them."""
    stretch = max(
        np.split(frames, np.flatnonzero(np.diff(frames) > _LONG_PAUSE_FRAMES) + 1), key=len
    )
    return (int(stretch[0]), int(stretch[-1]) + 1) if len(stretch) else None


def _with_unmatched(
    matches: Sequence[FrameSpan | None], words: Sequence[Spelling], speech: _Speech
) -> list[FrameSpan | None]:
    """Give numerals and misheard words the speech between their neighbours, if there is any."""
    spans = list(matches)
    for run in _runs_of_none(matches):
        before = matches[run.start - 1] if run.start else None
        after = matches[run.stop] if run.stop < len(words) else None
        limits = before[1] if before else 0, after[0] if after else speech.total
        spans[run] = speech.share(*limits, [word.length for word in words[run]])
    return spans


def _widen(said: NDArray[np.float64], loud: NDArray[np.bool_], duration_s: float) -> Times:
    """Move each word's edges out to where its sound starts and stops, or to the next word."""
    quiet = np.concatenate([[-LEVEL_S], np.flatnonzero(~loud) * LEVEL_S, [duration_s]])
    first, last = said.T
    onsets = quiet[np.searchsorted(quiet, first) - 1] + LEVEL_S
    offsets = quiet[np.minimum(np.searchsorted(quiet, last), len(quiet) - 1)]
    starts = first - np.clip(first - onsets, *_LEAD_S)
    ends = last + np.clip(offsets - last, *_TAIL_S)
    meet = ends[:-1] > starts[1:]
    boundaries = np.clip((last[:-1] + first[1:]) / 2, starts[1:], ends[:-1])
    ends[:-1][meet] = starts[1:][meet] = boundaries[meet]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _in_order(times: Sequence[tuple[float, float] | None], duration_s: float) -> Times:
    """Give every word some time. Those that nobody said get a moment after the word before."""
    edges = np.array([time or (0, 0) for time in times], float)
    least = np.full(len(times), min(_MIN_WORD_S, duration_s / len(times)))
    for run in _runs_of_none(times):
        count = run.stop - run.start
        least[run] = each = min(least[run.start], _MAX_UNSAID_S / count)
        start = edges[run.start - 1, 1] if run.start else edges[run.stop, 0] - count * each
        edges[run] = start + each * (np.arange(count)[:, None] + (0, 1))
    # With each word's least length taken out, the edges only have to rise.
    taken = np.column_stack([np.zeros(len(times)), least]).cumsum()
    free = edges.ravel() - taken
    rising = (np.maximum.accumulate(free) + np.minimum.accumulate(free[::-1])[::-1]) / 2
    ordered = np.clip(rising, 0, duration_s - taken[-1]) + taken
    rounded = np.clip(np.maximum.accumulate(ordered.round(3)), 0, duration_s).tolist()
    return list(zip(rounded[::2], rounded[1::2], strict=True))


def _runs_of_none(values: Sequence[object]) -> Iterator[slice]:
    start = 0
    for missing, run in groupby(value is None for value in values):
        stop = start + len(list(run))
        if missing:
            yield slice(start, stop)
        start = stop
