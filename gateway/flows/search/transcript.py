"""Shorten a timed transcript to fit a prompt, keeping what a question is likeliest to need. No I/O.

Pieces are kept whole: first those in the windows, then those that share rare words with the
question, and then others from all over the recording.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

from gateway.core.events import Segment
from gateway.families.tokens import estimate_prompt_tokens
from gateway.flows.search.spans import TimeSpan
from gateway.media.types import Transcript

_STEM = re.compile(r"(\w{1,5})\w*")  # so that "parcels" matches "parcel"
_COMMON_SHARE = 0.25  # a word in more of the pieces than this points nowhere
_HEADING_TOKENS = 32


def fit_transcript(
    segments: Sequence[Segment],
    most_tokens: int,
    question: str = "",
    windows: Sequence[TimeSpan] = (),
    origin_s: float = 0,
) -> tuple[Transcript | None, int]:
    """Return the transcript within `most_tokens`, timed from `origin_s`, and its piece count."""
    lines = [
        f"[{s.start_s - origin_s:.0f}-{s.end_s - origin_s:.0f} s] {s.text}\n" for s in segments
    ]
    kept, left = [], most_tokens - _HEADING_TOKENS
    for at in _ranked(segments, question, windows):
        if (tokens := estimate_prompt_tokens(lines[at].encode())) <= left:
            kept.append(at)
            left -= tokens
    if not kept:
        return None, 0
    title = "Transcript" if len(kept) == len(lines) else "Parts of the transcript"
    body = "".join(lines[at] for at in sorted(kept))
    text = f"[{title} of the video]\n{body}[End of transcript]\n"
    return Transcript(text, estimate_prompt_tokens(text.encode())), len(kept)


def _ranked(segments: Sequence[Segment], question: str, windows: Sequence[TimeSpan]) -> list[int]:
    """Return the positions of the pieces, the last to give up first."""
    asked = _stems(question)
    shared = [asked & _stems(segment.text) for segment in segments]
    counts, total = Counter(stem for stems in shared for stem in stems), len(segments)
    rare = {stem for stem, count in counts.items() if count <= max(1, _COMMON_SHARE * total)}

    def rank(at: int) -> tuple[bool, float, str]:
        span = TimeSpan(segments[at].start_s, segments[at].end_s)
        score = math.fsum(math.log(total / counts[stem]) for stem in shared[at] & rare)
        # In the order of their reversed bits, the first of any number of positions are spread out.
        return not any(map(span.overlaps, windows)), -score, f"{at:032b}"[::-1]

    return sorted(range(total), key=rank)


def _stems(text: str) -> set[str]:
    return set(_STEM.findall(text.casefold()))
