"""Cut a recording into the pieces that are transcribed, one model call each.

Every speech span is in a piece. Long silence is in none, since a model may invent words for it.
"""

import math
from collections.abc import Iterator, Sequence

from gateway.core.media import SAMPLE_RATE
from gateway.media.types import AudioInfo, SpeechSpan
from gateway.planning.audio import quietest

LONG_SILENCE = 3 * SAMPLE_RATE  # a shorter pause is not worth another call
_MARGIN = round(0.3 * SAMPLE_RATE)  # holds the faint sounds with which words begin and end


def cut_into_pieces(sound: AudioInfo, longest_s: float) -> list[AudioInfo]:
    """Return pieces of at most `longest_s`. Each has speech spans of its own."""
    longest = max(1, math.floor(longest_s * SAMPLE_RATE))
    margin = min(_MARGIN, longest // 10)
    groups = list(_groups(sound, longest - 2 * margin))
    pieces = []
    for number, spans in enumerate(groups):
        start, stop = spans[0].first, spans[-1].end
        earliest = (groups[number - 1][-1].end + start) // 2 if number else 0
        is_last = number + 1 == len(groups)
        latest = sound.samples if is_last else (stop + groups[number + 1][0].first) // 2
        first, end = max(start - margin, earliest), min(stop + margin, latest)
        speech = tuple(s._replace(first=s.first - first, end=s.end - first) for s in spans)
        pieces.append(
            AudioInfo(sound.file, end - first, False, first=sound.first + first, speech=speech)
        )
    return pieces


def _groups(sound: AudioInfo, longest: int) -> Iterator[list[SpeechSpan]]:
    """Yield the speech spans of each piece, which reach over at most `longest` samples."""
    held: list[SpeechSpan] = []
    for span in sound.speech:
        if held and span.first - held[-1].end >= LONG_SILENCE:
            yield held
            held = []
        held.append(span)
        while span.end - held[0].first > longest:
            if count := _before_pause(held, longest):
                yield held[:count]
                held = held[count:]
                continue
            start, span = held[0].first, held[-1]
            # A sliver at the end would be of no use to the model.
            latest = min(start + longest, span.end - longest // 20)
            cut = quietest(sound.loudness, start + max(1, longest // 2), latest)
            yield [*held[:-1], span._replace(end=cut)]
            held = [span._replace(first=cut)]
    if held:
        yield held


def _doubtful_length(span: SpeechSpan) -> int:
    return span.end - span.first if span.doubtful else 0


def _before_pause(spans: Sequence[SpeechSpan], longest: int) -> int:
    """Return how many spans come before the best pause to cut at, or 0 to cut the last span."""
    middle = spans[0].first + longest // 2
    pauses = [
        (spans[at].first - spans[at - 1].end + _doubtful_length(spans[at - 1]), at)
        for at in range(1, len(spans))
        if spans[at].first >= middle
    ]
    if pauses:
        return max(pauses)[1]
    return len(spans) - 1 if spans[-1].end - spans[-1].first <= longest else 0
