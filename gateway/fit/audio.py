"""Sound that is longer than one item may be goes as several, cut at its pauses."""

import math
from collections.abc import Iterator
from itertools import pairwise

from gateway.chat.request import MediaPart
from gateway.errors import MediaLimitError
from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import LOUDNESS_HOP, AudioFacts
from gateway.fit.pieces import AudioForm, Note, Piece
from gateway.models.base import SAMPLE_RATE


def fewest_items(sound: AudioFacts, backend: Capabilities) -> int:
    return max(1, math.ceil(sound.samples / _longest(backend)))


def lay_out_audio(
    part: MediaPart, sound: AudioFacts, backend: Capabilities, slots: int
) -> Iterator[Piece | Note]:
    cuts = cut_at_pauses(sound, _longest(backend), slots)
    if cuts:
        times = ", ".join(f"{cut / SAMPLE_RATE:.1f}" for cut in cuts[:8]) + ", ..." * (
            len(cuts) > 8
        )
        text = (
            f"the audio was split into {len(cuts) + 1} items of at most {backend.max_audio_s:g} s, "
            f"at its quietest moments ({times} s)."
        )
        yield Note(part, text)
    for first, end in pairwise([0, *cuts, sound.samples]):
        form = AudioForm(sound.file, sound.first + first, end - first)
        yield Piece(part, form, backend.family.audio_tokens(form.samples))


def cut_at_pauses(sound: AudioFacts, longest: int, slots: int) -> list[int]:
    """Cuts into at most `slots` pieces of at most `longest` samples, which must be enough."""
    cuts, start = [], 0
    while sound.samples - start > longest:
        slots -= 1
        # Never so early that the rest would overflow the slots that are left.
        earliest = max(start + max(1, longest // 2), sound.samples - slots * longest)
        # A sliver at the end would be of no use to the model.
        latest = max(earliest, min(start + longest, sound.samples - longest // 20))
        start = _quietest(sound.loudness, earliest, latest)
        cuts.append(start)
    return cuts


def _quietest(loudness: bytes, earliest: int, latest: int) -> int:
    """The middle of the last of the quietest stretches."""
    offset = earliest // LOUDNESS_HOP
    window = loudness[offset : latest // LOUDNESS_HOP + 1]
    if not window or min(window) == max(window):
        return latest
    level = bytes([min(window)])
    end = window.rindex(level) + 1
    middle = offset + (len(window[:end].rstrip(level)) + end) / 2
    return min(max(round(middle * LOUDNESS_HOP), earliest), latest)


def too_long(
    part: MediaPart, sound: AudioFacts, backend: Capabilities, slots: int, *, soundtrack: bool
) -> MediaLimitError:
    section, noun = ("video", "soundtrack") if soundtrack else ("audio", "audio")
    most_s = slots * backend.max_audio_s
    return MediaLimitError(
        f"{part.param}: the {noun} lasts {sound.duration_s:.1f} s, and the limit is {most_s:g} s "
        f"on backend {backend.name!r} ({slots} free audio slot{'s' * (slots != 1)} of "
        f"{backend.max_audio_s:g} s). Choose a clip with gateway.{section}.start_s and end_s"
        f"{', or set gateway.video.soundtrack to false' * soundtrack}.",
        part.param,
    )


def _longest(backend: Capabilities) -> int:
    return max(1, math.floor(backend.max_audio_s * SAMPLE_RATE))
