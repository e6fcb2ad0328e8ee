"""Plan audio. A recording over the backend's length limit is cut into pieces at its pauses."""

import math
from collections.abc import Iterator
from itertools import pairwise

from gateway.core.errors import MediaLimitError
from gateway.core.media import SAMPLE_RATE
from gateway.core.request import Media
from gateway.media.types import LOUDNESS_HOP, AudioInfo, AudioSpec
from gateway.planning.capabilities import Capabilities
from gateway.planning.parts import PartNote, PlannedPart


def slots_needed(sound: AudioInfo, backend: Capabilities) -> int:
    """Return the fewest audio slots that can hold this recording."""
    return max(1, math.ceil(sound.samples / _max_samples(backend)))


def lay_out_audio(
    part: Media, sound: AudioInfo, backend: Capabilities, slots: int
) -> Iterator[PlannedPart | PartNote]:
    """Yield a planned part for each piece, and a note if there are several."""
    cuts = cut_at_pauses(sound, _max_samples(backend), slots)
    if cuts:
        times = ", ".join(f"{cut / SAMPLE_RATE:.1f}" for cut in cuts[:8])
        times += ", ..." * (len(cuts) > 8)
        text = (
            f"the audio was split into {len(cuts) + 1} items of at most {backend.max_audio_s:g} s, "
            f"at its quietest moments ({times} s)."
        )
        yield PartNote(part, text)
    for first, end in pairwise([0, *cuts, sound.samples]):
        spec = AudioSpec(sound.file, sound.first + first, end - first)
        yield PlannedPart(part, spec, backend.family.audio_tokens(spec.samples))


def cut_at_pauses(sound: AudioInfo, max_samples: int, slots: int) -> list[int]:
    """Return the sample offsets at which to cut, each at the quietest moment in its range.

    They make at most `slots` pieces of at most `max_samples`, which the caller ensures is enough.
    """
    cuts, start = [], 0
    while sound.samples - start > max_samples:
        slots -= 1
        # Never so early that the rest would overflow the slots that are left.
        earliest = max(start + max(1, max_samples // 2), sound.samples - slots * max_samples)
        # A sliver at the end would be of no use to the model.
        latest = max(earliest, min(start + max_samples, sound.samples - max_samples // 20))
        start = quietest(sound.loudness, earliest, latest)
        cuts.append(start)
    return cuts


def quietest(loudness: bytes, earliest: int, latest: int) -> int:
    """Return the middle of the last of the quietest stretches between two samples."""
    offset = earliest // LOUDNESS_HOP
    window = loudness[offset : latest // LOUDNESS_HOP + 1]
    if not window or min(window) == max(window):
        return latest
    level = bytes([min(window)])
    end = window.rindex(level) + 1
    middle = offset + (len(window[:end].rstrip(level)) + end) / 2
    return min(max(round(middle * LOUDNESS_HOP), earliest), latest)


def audio_too_long_error(
    part: Media, sound: AudioInfo, backend: Capabilities, slots: int, *, soundtrack: bool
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


def _max_samples(backend: Capabilities) -> int:
    return max(1, math.floor(backend.max_audio_s * SAMPLE_RATE))
