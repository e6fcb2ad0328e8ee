"""Find the frames in which a CTC model heard each word of a text.

This is Viterbi's algorithm over the text's letters, with a blank state between each two. It
differs from plain forced alignment in that the text may be wrong:

- The blank between two words, a gap, takes any speech at a cost. So a numeral needs no letters,
  and speech that the text lacks does not pull its neighbours over it.
- Any run of words may be skipped at a cost, so words that nobody said take no one's frames.

Time is frames times letters. Scores are kept only at the start of each block of frames, and are
computed again on the way back, so memory stays small. librosa's `viterbi` takes a full matrix of
transitions, which for ten minutes of speech would have 400 million entries.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.media.align.spelling import Spelling

Scores = NDArray[np.float32]
Frames = NDArray[np.intp]

# Costs are in nats, against the token that the model finds likeliest in that frame.
_WRONG_LETTER = 7.0  # the most that a frame of a letter costs
_SKIPPED_LETTER = 3.5
_EXTRA_IN_GAP = 2.0  # a frame of speech between two words
_EXTRA_IN_NUMERAL = 1.0  # the same, where the text has a word without letters
_EXTRA_IN_WORD = 3.0  # the same, between two letters, as in "Dr"
_PAUSE_IN_WORD = 0.125  # each frame, so that a word does not reach across a pause
_BLOCK_FRAMES = 256


class Emissions(NamedTuple):
    """What the model heard."""

    scores: Scores  # for each frame and token, its log probability less that of the likeliest
    blank: int
    space: int

    def is_letter(self) -> NDArray[np.bool_]:
        """Return whether the likeliest token of each frame is a letter."""
        return ~np.isin(self.scores.argmax(axis=1), (self.blank, self.space))

    def letter_numbers(self) -> Frames:
        """Return how many letters the model itself would have written, up to each frame."""
        return np.cumsum(self.is_letter() & (np.diff(self.scores.argmax(axis=1), prepend=-1) != 0))


class Matches(NamedTuple):
    """Where a text's words were heard, and how well."""

    # Each word's first frame and the one after its last; None if it has no letters or was not said.
    spans: list[tuple[int, int] | None]
    agreed: int  # letters that the model would have written too, along with the two before them


def find_words(emissions: Emissions, words: Sequence[Spelling]) -> Matches:
    """Return the frames of each word's letters."""
    spans: list[tuple[int, int] | None] = [None] * len(words)
    spelled = [number for number, word in enumerate(words) if word.letters]
    if not spelled:
        return Matches(spans, 0)
    graph = _Graph(words, emissions.scores.shape[1])
    path = graph.best_path(_with_blank_states(emissions))
    frames = np.flatnonzero(path % 2)
    edges = np.searchsorted(path[frames], graph.gaps)
    for number, (low, high) in zip(spelled, pairwise(edges), strict=True):
        if low < high:
            spans[number] = int(frames[low]), int(frames[high - 1]) + 1
    # Single letters would not do: those of any short text can be found in order in a long one.
    same = np.flatnonzero(graph.columns[path] == emissions.scores.argmax(axis=1))
    states, firsts = np.unique(path[same], return_index=True)
    pairs = (np.diff(states) == 2) & (np.diff(emissions.letter_numbers()[same[firsts]]) == 1)
    return Matches(spans, int(np.sum(pairs[1:] & pairs[:-1])))


def _with_blank_states(emissions: Emissions) -> Scores:
    """Return each frame's score for each token, and then for the three kinds of blank state."""
    quiet = emissions.scores[:, [emissions.blank, emissions.space]].max(axis=1)
    blanks = (
        np.maximum(quiet, -_EXTRA_IN_WORD) - _PAUSE_IN_WORD,
        np.maximum(quiet, -_EXTRA_IN_GAP),
        np.maximum(quiet, -_EXTRA_IN_NUMERAL),
    )
    return np.column_stack([np.maximum(emissions.scores, -_WRONG_LETTER), *blanks])


class _Graph:
    """The states of a text. Odd ones are letters, and even ones are blanks."""

    def __init__(self, words: Sequence[Spelling], tokens: int) -> None:
        in_word, gap, numeral = range(tokens, tokens + 3)
        columns = [gap]
        for word in words:
            if word.letters:
                columns += [column for letter in word.letters for column in (letter, in_word)]
                columns[-1] = gap
            elif word.length:
                columns[-1] = numeral
        self.columns = np.array(columns)
        self._is_gap = self.columns >= gap
        self.gaps = np.flatnonzero(self._is_gap)
        self._skipped = (self.gaps // 2 * _SKIPPED_LETTER).astype(np.float32)
        # A letter may follow the one before with no blank, unless it is the same or starts a word.
        direct = (self.columns[1:-1] == in_word) & (self.columns[2:] != self.columns[:-2])
        self._direct = np.where(direct, 0, -np.inf).astype(np.float32)

    def best_path(self, costs: Scores) -> Frames:
        """Return the state of each frame."""
        scores = np.full(len(self.columns), -np.inf, np.float32)
        scores[0] = 0
        starts, checkpoints = range(0, len(costs), _BLOCK_FRAMES), []
        for start in starts:
            checkpoints.append(scores)
            scores = self._advance(scores, costs[start : start + _BLOCK_FRAMES])[-1]
        last = len(self.columns) - 1
        state = self._best_of(scores, [last, last - 1])
        path = np.empty(len(costs), np.intp)
        for start, checkpoint in zip(reversed(starts), reversed(checkpoints), strict=True):
            before = self._advance(checkpoint, costs[start : start + _BLOCK_FRAMES])[:-1]
            for offset in reversed(range(len(before))):
                path[start + offset] = state
                reach = 2 if state > 1 and self._direct[state - 2] == 0 else min(state, 1)
                state = self._best_of(before[offset], range(state - reach, state + 1))
        return path

    def _advance(self, scores: Scores, costs: Scores) -> list[Scores]:
        """Return these scores of the states, and those after each frame."""
        history = [scores]
        for frame in costs:
            before = history[-1].copy()
            before[self.gaps] = (
                np.maximum.accumulate(before[self.gaps] + self._skipped) - self._skipped
            )
            after = before.copy()
            np.maximum(after[1:], before[:-1], out=after[1:])
            np.maximum(after[2:], before[:-2] + self._direct, out=after[2:])
            after += frame.take(self.columns)
            history.append(after)
        return history

    def _best_of(self, scores: Scores, states: Sequence[int]) -> int:
        """Return the best of these states, or an earlier gap from which words are skipped."""
        options = []
        for state in states:
            if self._is_gap[state]:
                count = int(np.searchsorted(self.gaps, state)) + 1
                reached = scores[self.gaps[:count]] + self._skipped[:count]
                best = int(reached.argmax())
                options.append((reached[best] - self._skipped[count - 1], int(self.gaps[best])))
            else:
                options.append((scores[state], state))
        return max(options)[1]
