"""Decide which audio fits no backend, and replace it with a transcript."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gateway.core.errors import ContextError
from gateway.core.events import Segment
from gateway.core.request import Request
from gateway.families.tokens import estimate_prompt_tokens
from gateway.media.types import AnalysedMedia, AudioInfo, TextInfo, Transcript
from gateway.planning.audio import slots_needed
from gateway.planning.budget import SAMPLE_BYTES, TokenBudget, token_budget
from gateway.planning.capabilities import Capabilities
from gateway.planning.document import quoted_name
from gateway.planning.parts import PART_TOKENS
from gateway.planning.plan import TEMPLATE_TOKENS
from gateway.planning.text import markup_tokens

MIN_PICTURE_TOKENS = 320  # a small image, or one pair of frames
SPOKEN_TOKENS_PER_S = 4  # 150 words a minute, and the labels
_LINE_TIMES = re.compile(r"\[(\d+)-(\d+) s\] ")


def needs_transcription(
    backends: Sequence[Capabilities], request: Request, items: Sequence[AnalysedMedia]
) -> list[AnalysedMedia]:
    """Return the items whose audio must become a transcript for the request to fit a backend."""
    sounds = [(item, a) for item in items if (a := item.audio) and not (item.sound and a.silent)]
    if not sounds or request.options.overflow == "reject":
        return []
    budgets = []
    for backend in backends:
        with suppress(ContextError):
            budgets.append(
                token_budget(TEMPLATE_TOKENS + request.text_tokens, request.max_tokens, backend)
            )
    # Earlier media can be omitted instead. The latest stays, since a follow-up is about it.
    latest = items[-1].part.message
    current = [item for item in items if not item.part.old or item.part.message == latest]
    other_tokens = sum(map(_min_tokens, current))
    if all(budget.soft_limit <= other_tokens for budget in budgets):
        # Text files that leave no room are read in parts, and their findings are short.
        other_tokens = sum(min(_min_tokens(item), MIN_PICTURE_TOKENS) for item in current)
    if not (budgets := [budget for budget in budgets if budget.soft_limit > other_tokens]):
        return []  # a transcript would not fit either

    def fit(audio: list[AudioInfo]) -> bool:
        return any(_audio_fits(budget, audio, other_tokens) for budget in budgets)

    to_transcribe = [item for item, sound in sounds if not fit([sound])]
    rest = [
        (item, sound) for item, sound in sounds if item in current and item not in to_transcribe
    ]
    # Soundtracks go first, since a recording beside a video is often the question itself.
    rest.sort(key=lambda pair: (pair[0].sound is not None, pair[1].samples))
    while not fit([sound for _, sound in rest]):
        to_transcribe.append(rest.pop()[0])
    return to_transcribe


def _min_tokens(item: AnalysedMedia) -> int:
    """Return the fewest tokens that an item can be reduced to, not counting its audio."""
    if isinstance(item.info, TextInfo):
        return item.info.tokens - markup_tokens(item)
    return 0 if isinstance(item.info, AudioInfo) else MIN_PICTURE_TOKENS


def _audio_fits(budget: TokenBudget, sounds: list[AudioInfo], other_tokens: int) -> bool:
    backend = budget.backend
    slots = sum(slots_needed(sound, backend) for sound in sounds)
    tokens = sum(backend.family.audio_tokens(sound.samples) for sound in sounds)
    decoded = SAMPLE_BYTES * sum(sound.samples for sound in sounds)
    return (
        slots <= backend.limits["audio"]
        and tokens + slots * PART_TOKENS + other_tokens <= budget.soft_limit
        and decoded <= (backend.max_decoded_bytes or math.inf)
    )


def with_transcript(item: AnalysedMedia, segments: Sequence[Segment]) -> AnalysedMedia:
    """Return the item with a transcript for its audio, timed in seconds as video frames are."""
    lines = [f"[{s.start_s:.0f}-{s.end_s:.0f} s] {s.text}" for s in segments]
    heading = (
        f"[Transcript of the {'video' if item.sound else 'recording'}{quoted_name(item.part)}]"
    )
    text = "\n".join([heading, *(lines or ["(No speech.)"]), "[End of transcript]\n"])
    transcript = Transcript(text, estimate_prompt_tokens(text.encode()))
    note = (
        f"{_note_prefix(item)} it was transcribed. The model got a timed transcript, and no sound."
    )
    return replace(item, transcript=transcript, notes=(*item.notes, note))


def line_times_s(transcript: str) -> list[tuple[int, int]]:
    """Return the start and end of each line of a transcript. A heading has its neighbour's."""
    found = [_LINE_TIMES.match(line) for line in transcript.split("\n")]
    times_s = next(((int(each[1]), int(each[1])) for each in found if each), (0, 0))
    return [times_s := (int(each[1]), int(each[2])) if each else times_s for each in found]


def with_estimate(item: AnalysedMedia) -> AnalysedMedia:
    """Return the item with a guess at its transcript's length, for a plan, which runs no model."""
    assert item.audio
    transcript = Transcript("", math.ceil(item.audio.duration_s * SPOKEN_TOKENS_PER_S))
    note = f"{_note_prefix(item)} it will be transcribed. The transcript's tokens are a guess."
    return replace(item, transcript=transcript, notes=(*item.notes, note))


def _note_prefix(item: AnalysedMedia) -> str:
    assert item.audio
    noun = "soundtrack" if item.sound else "audio"
    return f"no backend has room for the {noun} ({item.audio.duration_s:.1f} s), so"
