"""Put a file's joined recordings on one clock, so that picture and sound agree on it.

The clock is the first recording's own, and each later one starts where the one before ends.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from gateway.core.errors import MediaError
from gateway.media.container import audio_streams, max_gap_s, open_media, packets, video_streams
from gateway.media.joins import Recording, find_recordings
from gateway.media.wav_length import understates_length


class TimedRecording(NamedTuple):
    """One recording and its place on the clock. A lone one is not opened, so has the defaults."""

    recording: Recording
    start_s: float = 0.0
    shift_s: float = 0.0  # to add to its own timestamps
    has_picture: bool = True
    has_sound: bool = True


@dataclass(frozen=True)
class Timeline:
    recordings: list[TimedRecording]
    notes: tuple[str, ...] = ()


def read_timeline(path: Path) -> Timeline:
    """Return the file's recordings that can be played. Of several, it reads every packet."""
    found = find_recordings(path)
    if len(found) == 1:
        return Timeline([TimedRecording(path)])
    recordings: list[TimedRecording] = []
    next_s = None
    for recording in found:
        with (
            suppress(MediaError),
            open_media(recording, ignore_length=understates_length(recording)) as container,
        ):
            own_start_s = (container.start_time or 0) / av.time_base
            if length_s := _length_s(container, own_start_s):
                start_s = own_start_s if next_s is None else next_s
                holds = bool(video_streams(container)), bool(audio_streams(container))
                recordings.append(TimedRecording(recording, start_s, start_s - own_start_s, *holds))
                next_s = start_s + length_s
    if not recordings:
        raise MediaError(f"None of the file's {len(found)} joined recordings can be decoded.")
    lost = len(found) - len(recordings)
    note = f"{lost} of its {len(found)} joined recordings cannot be decoded."
    return Timeline(recordings, (note,) if lost else ())


def _length_s(container: InputContainer, start_s: float) -> float:
    """Return how long the recording plays, by its packets, since a header may be wrong."""
    streams = [*video_streams(container), *audio_streams(container)]
    if not streams:
        return 0
    ends_s = {stream.index: start_s for stream in streams}
    shifts_s = dict.fromkeys(ends_s, 0.0)
    gap_s = max_gap_s(container)
    for packet in packets(container, *streams):
        if packet.is_discard:
            continue
        stream, tick_s = packet.stream, float(packet.time_base)
        end_s, shift_s = ends_s[stream.index], shifts_s[stream.index]
        time_s = end_s if packet.pts is None else packet.pts * tick_s + shift_s
        if abs(time_s - end_s) > gap_s:
            shifts_s[stream.index], time_s = shift_s + end_s - time_s, end_s
        rate = stream.guessed_rate if stream.type == "video" else None
        lasts_s = (packet.duration or 0) * tick_s or (1 / float(rate) if rate else 0)
        ends_s[stream.index] = max(end_s, time_s + lasts_s)
    return max(ends_s.values()) - start_s
