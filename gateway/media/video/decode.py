"""Decode the sampled frames, and as little else as the codec allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext

from gateway.media.container import open_media, packets, picture_stream
from gateway.media.video.index import Index

Decoded = Iterator[tuple[int, av.VideoFrame]]  # each with its position in the index
_MAX_REORDER = 16
_GROUPS_BACK = 2  # intra refresh gives a whole picture one group after its key frame


def runs_for(index: Index, frames: list[int]) -> list[range]:
    """The stretches of packets to decode: each from a key frame to its last sample."""
    return _joined((index.entries[frame], index.packets[frame]) for frame in frames)


def _joined(stretches: Iterable[tuple[int, int]]) -> list[range]:
    runs: list[range] = []
    for start, last in sorted(stretches):
        if runs and start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(runs[-1].stop, last + 1))
        else:
            runs.append(range(start, last + 1))
    return runs


def decode_sparsely(path: Path, index: Index, frames: list[int]) -> Decoded:
    """Skips frames that nothing refers to, and the rest of each group. May miss some."""
    wanted = {index.packets[frame]: frame for frame in frames}
    runs = runs_for(index, frames)
    pictures = _in_shown_order(path, runs) if index.unordered else _decode_runs(path, runs, wanted)
    for number, picture in pictures:
        if number in wanted:
            yield wanted[number], picture


def decode_plainly(path: Path, index: Index, frames: list[int], within_ms: float) -> Decoded:
    """Starts further back and skips nothing, for streams whose key frames are not entry points.

    A frame that does not come out is replaced by the next one, if that is within `within_ms`.
    """
    keys = sorted(set(index.entries))
    stand_ins: dict[int, list[int]] = {}  # the frames that each packet may be taken for
    stretches = []
    for frame in frames:
        end = bisect_right(index.times_ms, index.times_ms[frame] + within_ms)
        near = index.packets[frame:end]
        for number in near:
            stand_ins.setdefault(number, []).append(frame)
        earlier = bisect_left(keys, index.entries[frame]) - _GROUPS_BACK
        stretches.append((keys[earlier] if earlier > 0 else 0, max(near)))
    pending = set(frames)
    for number, picture in _decode_runs(path, _joined(stretches), None):
        for frame in sorted(pending.intersection(stand_ins.get(number, ()))):
            pending.remove(frame)
            yield frame, picture


def _in_shown_order(path: Path, runs: list[range]) -> Decoded:
    """Numbers the pictures as they come out, which is not the order of their packets."""
    longer = _joined((run.start, run.stop + _MAX_REORDER) for run in runs)
    starts, current, shown = [run.start for run in longer], -1, 0
    for number, picture in _decode_runs(path, longer, None):
        if (start := starts[bisect_right(starts, number) - 1]) != current:
            current = shown = start
        yield shown, picture
        shown += 1


def _decode_runs(path: Path, runs: list[range], only: dict[int, int] | None) -> Decoded:
    """Each picture with the number of its packet. With `only`, others may be skipped."""
    with open_media(path) as container:
        codec, stream_packets = _start(container)
        only, position = only if _may_skip_frames(codec) else None, 0
        for run in runs:
            batch = islice(stream_packets, run.start - position, run.stop - position)
            yield from _decode(codec, enumerate(batch, run.start), only)
            codec.flush_buffers()
            position = run.stop


def _start(
    container: av.container.InputContainer,
) -> tuple[VideoCodecContext, Iterator["av.Packet[Any]"]]:
    stream = picture_stream(container)
    assert stream is not None, "probing found a picture here"
    # One thread costs the least CPU. Idle cores take whole groups instead.
    stream.codec_context.thread_count = 1
    return stream.codec_context, packets(container, stream)


def _decode(
    codec: VideoCodecContext,
    numbered: Iterator[tuple[int, "av.Packet[Any]"]],
    only: dict[int, int] | None,
) -> Iterator[tuple[int, av.VideoFrame]]:
    for number, packet in numbered:
        # The number comes back on the picture, whatever state the file's timestamps are in.
        packet.pts, packet.dts = number, None
        if only is not None:
            codec.skip_frame = "DEFAULT" if number in only else "NONREF"
        yield from _pictures(codec, packet)
    yield from _pictures(codec, None)


def _pictures(
    codec: VideoCodecContext, packet: "av.Packet[Any] | None"
) -> list[tuple[int, av.VideoFrame]]:
    try:
        return [(p.pts, p) for p in codec.decode(packet) if p.pts is not None]
    except MemoryError:
        raise
    except av.FFmpegError:  # the caller reports each sample that is missing
        return []


def _may_skip_frames(codec: VideoCodecContext) -> bool:
    if codec.name == "hevc":
        # With temporal layers, "non-reference" frames can be references for a higher layer.
        header = codec.extradata or b""
        return len(header) > 21 and header[0] == 1 and (header[21] >> 3) & 7 == 1
    return codec.name in ("h264", "mpeg2video")
