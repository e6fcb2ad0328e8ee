"""Find that a sound is too long from its packets, without decoding it.

A header's length may be wrong either way, so it only says when to look. The answer errs towards
"no", since decoding has the last word and stops at the limit.
"""

from contextlib import suppress
from typing import Any

import av

from gateway.core.errors import MediaError
from gateway.media.container import audio_streams, max_gap_s, open_media, packets
from gateway.media.joins import Recording
from gateway.media.wav_length import understates_length

_SLACK_S = 1  # for a codec's delay and padding


def stated_length_s(container: av.container.InputContainer, stream: av.AudioStream) -> float:
    """Return the longer of the track's and the file's stated lengths, or 0 if there is none."""
    track_s = float((stream.duration or 0) * (stream.time_base or 0))
    return max(track_s, (container.duration or 0) / av.time_base, 0)


def plays_past(recording: Recording, origin_s: float | None, limit_s: float) -> bool:
    """Return True if the default track has sound that can be decoded after `limit_s`.

    That counts from `origin_s` on the recording's own clock, or else from its first sample.
    """
    with (
        suppress(MediaError),
        open_media(recording, ignore_length=understates_length(recording)) as container,
    ):
        gap_s, reached_s = max_gap_s(container), None
        for stream in audio_streams(container)[:1]:
            for packet in packets(container, stream):
                if packet.pts is None:
                    continue
                time_s = packet.pts * float(packet.time_base)
                if reached_s is not None and abs(time_s - reached_s) >= gap_s:
                    return False  # the clock jumped, and no longer says how much has played
                reached_s = time_s
                if origin_s is None:
                    origin_s = time_s if _has_samples(stream, packet) else None
                elif time_s - origin_s > limit_s + _SLACK_S and _has_samples(stream, packet):
                    return True
    return False


def _has_samples(stream: av.AudioStream, packet: "av.Packet[Any]") -> bool:
    try:
        return bool(stream.decode(packet))
    except MemoryError:
        raise
    except av.FFmpegError:
        return False
