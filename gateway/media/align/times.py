"""Turn the frames in which words were heard into word times."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from gateway.media.align.path import Emissions, Frames, Match, find_words
from gateway.media.align.spelling import Spelling

Times = list[tuple[float, float]]
FRAME_S = 0.02
LEVEL_S = 0.01  # how often the sound is judged loud or quiet
_MIN_HEARD_SHARE = 0.4
_MAX_LETTERS_IN_FRAME = 2  # fast speech has half a letter
_MIN_WORD_S = 0.02
_LEAD_S, _TAIL_S = 0.2, 0.3  # how far a word's sound may reach beyond its letters
_BOUNDARY_SHARE = 0.5


def word_times(
    emissions: Emissions, words: Sequence[Spelling], loud: NDArray[np.bool_], duration_s: float
) -> Times | None:
    """Return each word's start and end, or None if the text is not what is said.

    The times rise, do not overlap, and lie within the duration.
    """
    letters = sum(len(word.letters) for word in words)
    if letters > _MAX_LETTERS_IN_FRAME * len(emissions.scores) or is_foreign(words):
        return None
    matches = find_words(emissions, words)
    if sum(match.heard for match in matches if match) < _MIN_HEARD_SHARE * letters:
        return None
    spans = _with_unmatched(matches, words, emissions)
    said = [(first * FRAME_S, end * FRAME_S) for first, end in filter(None, spans)]
    if not said:
        return None
    widened = iter(_widen(said, loud, duration_s))
    return _in_order([next(widened) if span else None for span in spans], duration_s)


def is_foreign(words: Sequence[Spelling]) -> bool:
    """Return True if most of the text is in a script that the model does not write."""
    return 2 * sum(word.length for word in words if word.foreign) > sum(w.length for w in words)


def _with_unmatched(
    matches: Sequence[Match | None], words: Sequence[Spelling], emissions: Emissions
) -> list[tuple[int, int] | None]:
    """Return each word's frames. Unmatched words share the speech between their neighbours."""
    tokens = emissions.scores.argmax(axis=1)
    speech = np.flatnonzero((tokens != emissions.blank) & (tokens != emissions.space))
    spans = [match[:2] if match else None for match in matches]
    for unmatched, group in groupby(range(len(words)), lambda number: not matches[number]):
        if unmatched:
            run = list(group)
            before = matches[run[0] - 1] if run[0] else None
            after = matches[run[-1] + 1] if run[-1] + 1 < len(words) else None
            limits = before.end if before else 0, after.first if after else len(tokens)
            frames = speech[slice(*np.searchsorted(speech, limits))]
            spans[run[0] : run[-1] + 1] = _share(frames, [words[number].length for number in run])
    return spans


def _share(frames: Frames, lengths: Sequence[int]) -> list[tuple[int, int] | None]:
    """Divide frames of speech among words, by their lengths."""
    cuts = np.rint(np.cumsum(lengths) * len(frames) / max(1, sum(lengths))).astype(int)
    shares = np.split(frames, cuts[:-1])
    return [(int(share[0]), int(share[-1]) + 1) if len(share) else None for share in shares]


def _widen(said: Times, loud: NDArray[np.bool_], duration_s: float) -> Times:
    """Move each word's edges out to where its sound starts and stops."""
    quiet = np.concatenate([[-LEVEL_S], np.flatnonzero(~loud) * LEVEL_S, [duration_s]])
    starts, ends = np.array(said).T
    earliest = quiet[np.searchsorted(quiet, starts) - 1] + LEVEL_S
    latest = quiet[np.minimum(np.searchsorted(quiet, ends), len(quiet) - 1)]
    wide_starts = np.clip(earliest, starts - _LEAD_S, starts)
    wide_ends = np.clip(latest, ends, ends + _TAIL_S)
    between = ends[:-1] + _BOUNDARY_SHARE * (starts[1:] - ends[:-1])
    joined = wide_ends[:-1] > wide_starts[1:]
    boundary = np.clip(between, wide_starts[1:], wide_ends[:-1])[joined]
    wide_ends[:-1][joined] = wide_starts[1:][joined] = boundary
    return list(zip(wide_starts.tolist(), wide_ends.tolist(), strict=True))


def _in_order(times: Sequence[tuple[float, float] | None], duration_s: float) -> Times:
    """Give every word some time. One that was not said goes beside the word before it."""
    edge = next(filter(None, times))[0]
    edges: list[float] = []
    for time in times:
        edges += time or (edge, edge)
        edge = edges[-1]
    # With each word's least length taken out, the edges only have to rise.
    least = min(_MIN_WORD_S, duration_s / len(times))
    taken = (np.arange(len(edges)) + 1) // 2 * least
    free = np.array(edges) - taken
    rising = (np.maximum.accumulate(free) + np.minimum.accumulate(free[::-1])[::-1]) / 2
    ordered = np.clip(rising, 0, duration_s - taken[-1]) + taken
    rounded = np.clip(np.maximum.accumulate(ordered.round(3)), 0, duration_s).tolist()
    return list(zip(rounded[::2], rounded[1::2], strict=True))
