"""Index a video's packets: when each frame is shown, and where decoding must start for it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
from av.container import InputContainer

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.container import (
    capture_hints,
    declared_duration_s,
    max_gap_s,
    open_media,
    packets,
    video_stream,
)

MAX_PACKETS = 4_000_000
_RESTART_S = 0.2  # a key frame is shown after all that came before it, give or take jitter
_FALLBACK_RATE = 25
_UNTIMED = ("avi", "asf", "h264", "hevc")


@dataclass(frozen=True)
class PacketIndex:
    """A video's frames in display order. Packets are numbered in decoding order."""

    times_ms: Sequence[float]  # from the first frame shown
    packets: Sequence[int]
    entries: Sequence[int]  # the key frame's packet from which each can be decoded
    duration_ms: float
    pixels: int  # in one frame
    origin_s: float = 0.0  # the file's own time of the first frame
    declared_ms: float = 0.0  # the length that the header declares
    truncated: bool = False
    pixel_aspect: Fraction | None = None
    # The codec reorders frames, but the file has no display times: only decoding shows the order.
    unordered: bool = False

    @property
    def shortest_gap_ms(self) -> float:
        gaps = (after - before for before, after in pairwise(self.times_ms))
        return min(gaps, default=self.duration_ms)


def read_index(path: Path) -> PacketIndex:
    """Build the index by reading every packet and decoding none. The file needs no index."""
    with open_media(path) as container, capture_hints() as hints:
        index = _read(container)
    return replace(index, truncated=hints.ended_early)


def _read(container: InputContainer) -> PacketIndex:
    times, numbers, entries = array("d"), array("q"), array("q")
    stream = video_stream(container)
    assert stream is not None, "probing found a picture here"
    tick_s = float(stream.time_base or 1)
    usual_s = 1 / float(stream.guessed_rate or _FALLBACK_RATE)
    gap_s = max_gap_s(container)
    end_s, latest_s, shift_s = None, float("-inf"), 0.0
    entry, earlier_entry, entry_s = 0, 0, float("-inf")
    for number, packet in enumerate(packets(container, stream)):
        if number == MAX_PACKETS:
            raise MediaLimitError(f"The video has over {MAX_PACKETS} frames. Send a part.")
        time_s = (end_s or 0.0) if packet.pts is None else packet.pts * tick_s + shift_s
        if end_s is not None and not packet.is_discard:
            restarts = packet.is_keyframe and time_s < latest_s - _RESTART_S
            if restarts or abs(time_s - end_s) > gap_s:  # two recordings, joined
                shift_s, time_s = shift_s + end_s - time_s, end_s
        # With no timestamps we cannot tell which frames depend on the group before.
        if packet.is_keyframe and packet.pts is not None:
            entry, earlier_entry, entry_s = number, entry, time_s
        if packet.is_discard or packet.is_corrupt:
            continue
        times.append(time_s)
        numbers.append(number)
        # In an open group, frames shown before their key frame need the previous group.
        entries.append(entry if time_s >= entry_s else earlier_entry)
        # Durations follow the decoding order, so only the last packet's says when it all ends.
        latest_s = max(latest_s, time_s)
        end_s = latest_s + (packet.duration * tick_s if packet.duration else usual_s)
    if end_s is None:
        raise MediaError("The video has no frames.")
    # Arrays, because an hour has 100,000 frames and lists of them would take five times as much.
    order = np.argsort(times, kind="stable")
    origin_s = times[order[0]]
    return PacketIndex(
        times_ms=array("d", ((np.asarray(times)[order] - origin_s) * 1000).round(3).tobytes()),
        packets=array("q", np.asarray(numbers)[order].tobytes()),
        entries=array("q", np.asarray(entries)[order].tobytes()),
        duration_ms=round((end_s - origin_s) * 1000, 3),
        pixels=max(1, stream.width * stream.height),
        origin_s=origin_s,
        declared_ms=declared_duration_s(stream) * 1000,
        pixel_aspect=stream.sample_aspect_ratio,
        unordered=container.format.name in _UNTIMED
        and stream.codec_context.has_b_frames
        and bool((np.diff(order) > 0).all()),
    )
