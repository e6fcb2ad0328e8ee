"""Find the frames in which a CTC model heard each word of a text.

This is Viterbi's algorithm over the text's letters, with a blank state between each two. It
differs from plain forced alignment in that the text may be wrong:

- Beside the blank between two words, a gap, is a wildcard state that takes any speech. So a
  numeral needs no letters, and speech that the text lacks does not pull its neighbours over it.
  Entering one costs more than staying, or words would scatter over a passage that was dropped.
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
_EXTRA_IN_BLANK = 3.0  # a frame of a letter that the text lacks, as in "Dr"
_EXTRA_IN_WILDCARD = 0.5
_NEW_WILDCARD = 16.0  # nothing where the text has a word without letters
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
    tokens = emissions.scores.shape[1]
    graph = _Graph(words, tokens)
    path = graph.best_path(_with_blank_states(emissions))
    frames = np.flatnonzero(graph.columns[path] < tokens)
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
    """Return each frame's score for each token, then for a blank in a word, a gap, a wildcard."""
    quiet = emissions.scores[:, [emissions.blank, emissions.space]].max(axis=1)
    blanks = (
        np.maximum(quiet, -_EXTRA_IN_BLANK) - _PAUSE_IN_WORD,
        np.maximum(quiet, -_EXTRA_IN_BLANK),
        np.maximum(quiet, -_EXTRA_IN_WILDCARD),
    )
    return np.column_stack([np.maximum(emissions.scores, -_WRONG_LETTER), *blanks])


class _Graph:
    """The states of a text: a chain of blanks and letters in turn, and then each gap's wildcard."""

    def __init__(self, words: Sequence[Spelling], tokens: int) -> None:
        in_word, gap, wildcard = range(tokens, tokens + 3)
        columns, entry_costs = [gap], [_NEW_WILDCARD]
        for word in words:
            if word.letters:
                columns += [column for letter in word.letters for column in (letter, in_word)]
                columns[-1] = gap
                entry_costs.append(_NEW_WILDCARD)
            elif word.length:
                entry_costs[-1] = 0
        chain = np.array(columns)
        self._length = len(chain)
        self.gaps = np.flatnonzero(chain == gap)
        self.columns = np.append(chain, [wildcard] * len(self.gaps))  # of each state's scores
        self._gap_numbers = {int(state): number for number, state in enumerate(self.gaps)}
        self._entry_costs = np.array(entry_costs, np.float32)
        self._skip_costs = (self.gaps // 2 * _SKIPPED_LETTER).astype(np.float32)  # from the start
        # A letter may follow the one before with no blank, unless it is the same or starts a word.
        direct = (chain[1:-1] == in_word) & (chain[2:] != chain[:-2])
        self._direct = np.where(direct, 0, -np.inf).astype(np.float32)

    def best_path(self, frames: Scores) -> Frames:
        """Return the state of each frame."""
        scores = np.full(len(self.columns), -np.inf, np.float32)
        scores[0] = 0
        starts, checkpoints = range(0, len(frames), _BLOCK_FRAMES), []
        for start in starts:
            checkpoints.append(scores)
            scores = self._advance(scores, frames[start : start + _BLOCK_FRAMES])[-1]
        state = self._before(self._length - 1, scores)
        path = np.empty(len(frames), np.intp)
        for start, checkpoint in zip(reversed(starts), reversed(checkpoints), strict=True):
            history = self._advance(checkpoint, frames[start : start + _BLOCK_FRAMES])[:-1]
            for offset in reversed(range(len(history))):
                path[start + offset] = state
                state = self._before(state, history[offset])
        return path

    def _advance(self, scores: Scores, frames: Scores) -> list[Scores]:
        """Return these scores of the states, and those after each frame."""
        history = [scores]
        for frame in frames:
            chain, wildcards = history[-1][: self._length].copy(), history[-1][self._length :]
            gaps = np.maximum(chain[self.gaps], wildcards) + self._skip_costs
            chain[self.gaps] = gaps = np.maximum.accumulate(gaps) - self._skip_costs
            after = np.concatenate([chain, np.maximum(wildcards, gaps - self._entry_costs)])
            moved = after[: self._length]
            np.maximum(moved[1:], chain[:-1], out=moved[1:])
            np.maximum(moved[2:], chain[:-2] + self._direct, out=moved[2:])
            after += frame.take(self.columns)
            history.append(after)
        return history

    def _before(self, state: int, scores: Scores) -> int:
        """Return the state from which `_advance` reached this one, given the scores before."""
        if (number := state - self._length) >= 0:
            score, source = self._source(int(self.gaps[number]), scores)
            return state if scores[state] >= score - self._entry_costs[number] else source
        reach = 2 if state > 1 and self._direct[state - 2] == 0 else min(state, 1)
        return max(self._source(each, scores) for each in range(state - reach, state + 1))[1]

    def _source(self, state: int, scores: Scores) -> tuple[float, int]:
        """Return a state's score and itself; for a gap, the best gap or wildcard up to it."""
        if (number := self._gap_numbers.get(state)) is None:
            return scores[state], state
        gaps = scores[self.gaps[: number + 1]]
        wildcards = scores[self._length : self._length + number + 1]
        reached = np.maximum(gaps, wildcards) + self._skip_costs[: number + 1]
        best = int(reached.argmax())
        source = self.gaps[best] if gaps[best] >= wildcards[best] else self._length + best
        return reached[best] - self._skip_costs[number], int(source)
