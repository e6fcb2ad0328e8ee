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


class Match(NamedTuple):
    """Where a word was heard."""

    first: int  # frame
    end: int  # the frame after its last
    heard: int  # how many of its letters the model itself would have written there


def find_words(emissions: Emissions, words: Sequence[Spelling]) -> list[Match | None]:
    """Return each word's match, or None for one that has no letters or was not said."""
    matches: list[Match | None] = [None] * len(words)
    if not any(word.letters for word in words):
        return matches
    graph = _Graph(words, emissions.scores.shape[1])
    costs = _with_blank_states(emissions)
    path = graph.best_path(costs)
    frames = np.flatnonzero(path % 2)
    states = path[frames]
    agreed = np.unique(states[costs[frames, graph.columns[states]] == 0])
    edges, agreed_edges = np.searchsorted(states, graph.gaps), np.searchsorted(agreed, graph.gaps)
    spelled = (number for number, word in enumerate(words) if word.letters)
    for number, (low, high), heard in zip(
        spelled, pairwise(edges), np.diff(agreed_edges), strict=True
    ):
        if low < high:
            matches[number] = Match(int(frames[low]), int(frames[high - 1]) + 1, int(heard))
    return matches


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
