"""Index a video's packets: when each frame is shown, and where decoding must start for it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.container import (
    Crop,
    audio_streams,
    capture_hints,
    container_crop,
    declared_duration_s,
    main_video_stream,
    max_gap_s,
    missing_s,
    open_media,
    packets,
    start_time_s,
    video_streams,
)
from gateway.media.joins import Recording

MAX_PACKETS = 4_000_000
_RESTART_S = 0.2  # a key frame is shown after all that came before it, give or take jitter
_MIN_LEAD_S = 0.1  # sound that starts less than this before the picture is a codec's delay
_FALLBACK_RATE = 25
_UNTIMED = ("avi", "asf", "h264", "hevc")
SEEK_PACKETS = 200  # over fewer, reading on is as quick as a seek


class SeekPoint(NamedTuple):
    """A key frame's packet, with what identifies it after a seek."""

    packet: int
    pts: int
    offset: int  # in bytes


@dataclass(frozen=True)
class PacketIndex:
    """A video's frames in display order. Packets are numbered in decoding order."""

    times_ms: Sequence[float]  # from `origin_s`
    packets: Sequence[int]
    entries: Sequence[int]  # the key frame's packet from which each can be decoded
    duration_ms: float
    pixels: int  # in one frame
    origin_s: float = 0.0  # the file's own time of the moment that is counted as 0
    declared_ms: float = 0.0  # the length that the header declares
    truncated: bool = False
    pixel_aspect: Fraction | None = None
    # The codec reorders frames, but the file has no display times: only decoding shows the order.
    unordered: bool = False
    stream: int = 0  # its index in the container
    tracks: int = 1  # how many video streams there were to choose from
    crop: Crop | None = None
    alpha_layer: bool = False  # WebM keeps transparency beside each packet
    sound_start_s: float | None = None  # on the file's own clock
    seek_points: Sequence[SeekPoint] = ()

    @property
    def shortest_gap_ms(self) -> float:
        return float(np.diff(self.times_ms).min(initial=self.duration_ms))


def read_index(recording: Recording) -> PacketIndex:
    """Build the index by reading every packet and decoding none. The file needs no index."""
    with open_media(recording) as container:
        stream = main_video_stream(container, recording)
        assert stream is not None, "probing found a picture here"
        with capture_hints() as hints:
            index = _read(container, stream)
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        return replace(
            index,
            truncated=hints.ended_early,
            stream=stream.index,
            tracks=len(video_streams(container)),
            crop=container_crop(container, stream),
            alpha_layer=tags.get("alpha_mode") == "1" and stream.name in ("vp8", "vp9"),
            sound_start_s=_sound_start_s(container, index.origin_s),
        )


def join_indexes(indexes: Sequence[PacketIndex], shifts_s: Sequence[float]) -> PacketIndex:
    """Return one index for several recordings, each moved by its shift. It is for sampling only."""
    origin_s = indexes[0].origin_s + shifts_s[0]
    times, numbers, entries = array("d"), array("i"), array("i")
    start_ms, first_packet = 0.0, 0
    for index, shift_s in zip(indexes, shifts_s, strict=True):
        start_ms = max((index.origin_s + shift_s - origin_s) * 1000, times[-1] + 1 if times else 0)
        times += _later(index.times_ms, start_ms)
        numbers.frombytes((np.asarray(index.packets) + first_packet).tobytes())
        entries.frombytes((np.asarray(index.entries) + first_packet).tobytes())
        first_packet += max(index.packets) + 1
    duration_ms = round(start_ms + indexes[-1].duration_ms, 3)
    lost_s = sum(missing_s(i.duration_ms / 1000, i.declared_ms / 1000) for i in indexes)
    return PacketIndex(
        times,
        numbers,
        entries,
        duration_ms,
        pixels=max(index.pixels for index in indexes),
        origin_s=origin_s,
        declared_ms=duration_ms + lost_s * 1000,
        truncated=any(index.truncated for index in indexes),
        tracks=max(index.tracks for index in indexes),
    )


def from_first_sound(index: PacketIndex) -> PacketIndex:
    """Return the index on a player's clock, which starts with the sound if that comes first."""
    if index.sound_start_s is None or index.origin_s - index.sound_start_s <= _MIN_LEAD_S:
        return index
    lead_ms = (index.origin_s - index.sound_start_s) * 1000
    return replace(
        index,
        times_ms=_later(index.times_ms, lead_ms),
        duration_ms=round(index.duration_ms + lead_ms, 3),
        declared_ms=index.declared_ms and index.declared_ms + lead_ms,
        origin_s=index.sound_start_s,
    )


def check_frame_count(count: int) -> None:
    if count > MAX_PACKETS:
        raise MediaLimitError(f"The video has over {MAX_PACKETS} frames. Send a part.")


def _later(times_ms: Sequence[float], by_ms: float) -> "array[float]":
    return array("d", (np.asarray(times_ms) + by_ms).round(3).tobytes())


def _sound_start_s(container: InputContainer, picture_s: float) -> float | None:
    """Return when the earliest sound starts, of those that are on the picture's clock."""
    starts_s = (start_time_s(stream) for stream in audio_streams(container))
    gap_s = max_gap_s(container)
    return min((s for s in starts_s if s is not None and picture_s - s < gap_s), default=None)


def _read(container: InputContainer, stream: av.VideoStream) -> PacketIndex:
    times, numbers, entries = array("d"), array("i"), array("i")
    seek_points: list[SeekPoint] = []
    tick_s = float(stream.time_base or 1)
    usual_s = 1 / float(stream.guessed_rate or _FALLBACK_RATE)
    gap_s = max_gap_s(container)
    end_s, latest_s, shift_s = None, float("-inf"), 0.0
    entry, earlier_entry, entry_s = 0, 0, float("-inf")
    for number, packet in enumerate(packets(container, stream)):
        check_frame_count(number + 1)
        time_s = (end_s or 0.0) if packet.pts is None else packet.pts * tick_s + shift_s
        if end_s is not None and not packet.is_discard:
            restarts = packet.is_keyframe and time_s < latest_s - _RESTART_S
            if restarts or abs(time_s - end_s) > gap_s:  # two recordings, joined
                shift_s, time_s = shift_s + end_s - time_s, end_s
        # With no timestamps we cannot tell which frames depend on the group before.
        if packet.is_keyframe and packet.pts is not None:
            entry, earlier_entry, entry_s = number, entry, time_s
            far_enough = number >= SEEK_PACKETS + (seek_points[-1].packet if seek_points else 0)
            if far_enough and packet.pos is not None:
                seek_points.append(SeekPoint(number, packet.pts, packet.pos))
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
    for column in map(np.asarray, (times, numbers, entries)):
        column[:] = column[order]
    shown = np.asarray(times)
    shown -= origin_s
    shown *= 1000
    shown.round(3, out=shown)
    return PacketIndex(
        times_ms=times,
        packets=numbers,
        entries=entries,
        duration_ms=round((end_s - origin_s) * 1000, 3),
        pixels=max(1, stream.width * stream.height),
        origin_s=origin_s,
        declared_ms=declared_duration_s(stream, origin_s) * 1000,
        pixel_aspect=stream.sample_aspect_ratio,
        unordered=container.format.name in _UNTIMED
        and stream.codec_context.has_b_frames
        and bool((np.diff(order) > 0).all()),
        seek_points=seek_points,
    )
