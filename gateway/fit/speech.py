"""Which sounds fit no backend, and so go as a transcript."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gateway.chat.length import estimate_prompt
from gateway.chat.request import ChatRequest
from gateway.errors import ContextError
from gateway.fit.audio import fewest_items
from gateway.fit.capabilities import Capabilities
from gateway.fit.document import named
from gateway.fit.facts import AudioFacts, Item, TextFacts, Transcript
from gateway.fit.pieces import PIECE_TOKENS
from gateway.fit.plan import TEMPLATE_TOKENS
from gateway.fit.room import SAMPLE_BYTES, Room, room_for

LEAST_PICTURE_TOKENS = 320  # a small image, or one pair of frames
SPOKEN_TOKENS_PER_S = 4  # 150 words a minute, and the labels


class Segment(NamedTuple):
    start_s: float
    end_s: float
    text: str


def unheard_by(
    backends: Sequence[Capabilities], request: ChatRequest, items: Sequence[Item]
) -> list[Item]:
    """The items whose sound must give way for one of these backends to take the rest."""
    sounds = [(item, a) for item in items if (a := item.audio) and not (item.sound and a.silent)]
    if not sounds or request.wishes.overflow == "reject":
        return []
    rooms = []
    for backend in backends:
        with suppress(ContextError):
            rooms.append(
                room_for(TEMPLATE_TOKENS + request.text_tokens, request.max_tokens, backend)
            )
    # Earlier media gives way by being omitted. The latest stays, since a follow-up is about it.
    latest = items[-1].part.message
    live = [item for item in items if not item.part.old or item.part.message == latest]
    beside = sum(map(_least_tokens, live))
    if not (rooms := [room for room in rooms if room.wanted > beside]):
        return []  # a transcript would not fit either

    def fit(together: list[AudioFacts]) -> bool:
        return any(_holds(room, together, beside) for room in rooms)

    unheard = [item for item, sound in sounds if not fit([sound])]
    rest = [(item, sound) for item, sound in sounds if item in live and item not in unheard]
    # Soundtracks go first, since a recording beside a video is often the question itself.
    rest.sort(key=lambda pair: (pair[0].sound is not None, pair[1].samples))
    while not fit([sound for _, sound in rest]):
        unheard.append(rest.pop()[0])
    return unheard


def _least_tokens(item: Item) -> int:
    if isinstance(item.facts, TextFacts):
        return item.facts.tokens
    return 0 if isinstance(item.facts, AudioFacts) else LEAST_PICTURE_TOKENS


def _holds(room: Room, sounds: list[AudioFacts], beside: int) -> bool:
    backend = room.backend
    slots = sum(fewest_items(sound, backend) for sound in sounds)
    tokens = sum(backend.family.audio_tokens(sound.samples) for sound in sounds)
    decoded = SAMPLE_BYTES * sum(sound.samples for sound in sounds)
    return (
        slots <= backend.limits["audio"]
        and tokens + slots * PIECE_TOKENS + beside <= room.wanted
        and decoded <= (backend.max_decoded_bytes or math.inf)
    )


def with_transcript(item: Item, segments: Sequence[Segment], notes: Iterable[str]) -> Item:
    """Times are in seconds, as beside a video's frames."""
    lines = [f"[{s.start_s:.0f}-{s.end_s:.0f} s] {s.text}" for s in segments]
    heading = f"[Transcript of the {'video' if item.sound else 'recording'}{named(item.part)}]"
    text = "\n".join([heading, *(lines or ["(No speech.)"]), "[End of transcript]\n"])
    transcript = Transcript(text, estimate_prompt(text.encode()))
    said = f"{_subject(item)} it was transcribed. The model got a timed transcript, and no sound."
    return replace(item, transcript=transcript, notes=(*item.notes, said, *notes))


def with_estimates(items: Sequence[Item], unheard: Sequence[Item]) -> list[Item]:
    """For a plan, which runs no model."""
    return [_with_estimate(item) if item in unheard else item for item in items]


def _with_estimate(item: Item) -> Item:
    assert item.audio
    transcript = Transcript("", math.ceil(item.audio.duration_s * SPOKEN_TOKENS_PER_S))
    said = f"{_subject(item)} it will be transcribed. The transcript's tokens are a guess."
    return replace(item, transcript=transcript, notes=(*item.notes, said))


def _subject(item: Item) -> str:
    assert item.audio
    noun = "soundtrack" if item.sound else "audio"
    return f"no backend has room for the {noun} ({item.audio.duration_s:.1f} s), so"
