"""Decode the sampled frames of a video, and as little else as the codec allows.

A run of packets starts at a key frame and ends at its last sample. Runs are independent, so
idle cores can decode one video's groups of pictures (GOPs) in parallel.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any, TypeVar

import av
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

from gateway.families.base import Family
from gateway.media.container import open_media, packets
from gateway.media.joins import Recording
from gateway.media.types import DecodeBudget
from gateway.media.video import deblocking
from gateway.media.video.index import SEEK_PACKETS, PacketIndex, SeekPoint

DecodedFrames = Iterator[tuple[int, av.VideoFrame]]  # each with its position in the index
_MAX_REORDER = 16
_GROUPS_BACK = 2  # intra refresh gives a whole picture one group after its key frame
# FFmpeg's own decoders for these codecs ignore WebM's alpha layer.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
Packets = Iterator["av.Packet[Any]"]
_MAX_SEEK_ERROR = 10 * SEEK_PACKETS
T = TypeVar("T")
# A shard opens the file again, and may have to read up to its start. These keep that to about a
# twentieth of its decoding: it decodes this many packets, and one more for so many in the file.
_MIN_PACKETS, _READS_PER_DECODE = 80, 30
_DECODER_BYTES_PER_PIXEL, _MIN_PIXELS = 200, 1280 * 720  # four times 16 reference frames of HDR


def runs_for(index: PacketIndex, frames: list[int]) -> list[range]:
    """Return the ranges of packets to decode, each from a key frame to its last sample."""
    return _merge_runs((index.entries[frame], index.packets[frame]) for frame in frames)


def _merge_runs(bounds: Iterable[tuple[int, int]]) -> list[range]:
    runs: list[range] = []
    for start, last in sorted(bounds):
        if runs and start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(runs[-1].stop, last + 1))
        else:
            runs.append(range(start, last + 1))
    return runs


def decode_in_order(
    recording: Recording, index: PacketIndex, frames: list[int], *, deblock: bool = True
) -> DecodedFrames:
    """Yield the frames in display order, without those that are damaged."""
    done = 0
    for frame, picture in decode_sparsely(recording, index, frames, deblock=deblock):
        if frame != frames[done]:
            break
        yield frame, picture
        if (done := done + 1) == len(frames):
            return
    yield from decode_fully(recording, index, frames[done:], within_ms=0)


def decode_sparsely(
    recording: Recording, index: PacketIndex, frames: list[int], *, deblock: bool = True
) -> DecodedFrames:
    """Yield the frames, skipping non-reference frames and each GOP's tail. May miss some.

    Without `deblock`, H.264 takes a quarter less time, and nothing bounds its frames' error.
    """
    wanted = {index.packets[frame]: frame for frame in frames}
    runs = runs_for(index, frames)
    pictures = (
        _decode_in_display_order(recording, index, runs)
        if index.unordered
        else _decode_runs(recording, index, runs, wanted, deblock=deblock)
    )
    for number, picture in pictures:
        if number in wanted:
            yield wanted[number], picture


def decode_quickly(
    recording: Recording, index: PacketIndex, frames: list[int], family: Family
) -> DecodedFrames:
    """Yield the frames as `decode_sparsely` does, without deblocking where that is safe."""
    quick = _decode_sections(recording, index, frames, deblocking.min_pixels(family))
    first = list(islice(quick, 1))
    # The earliest frame must come first, since it sets the size of all.
    if start := frames.index(first[0][0]) if first else len(frames):
        yield from decode_sparsely(recording, index, frames[:start])
    missing = set(frames[start:])
    for frame, picture in chain(first, quick):
        missing.discard(frame)
        yield frame, picture
    if missing:
        yield from decode_sparsely(recording, index, sorted(missing))


def _decode_sections(
    recording: Recording, index: PacketIndex, frames: list[int], min_pixels: int
) -> DecodedFrames:
    """Yield those of the frames that can do without deblocking."""
    if not (sections := deblocking.sections(index, frames, min_pixels)):
        return
    with ExitStack() as files:
        reader = PacketReader(recording, index, files)
        codec = reader.stream.codec_context
        if codec.name != "h264":  # HEVC's decoder can skip it too, but gives no quantisers
            return
        codec.thread_count, codec.options = 1, dict(deblocking.DECODER_OPTIONS)

        def decode(runs: deblocking.Section) -> DecodedFrames:
            for run, wanted in runs.items():
                rest = reader.read(run)
                first = list(islice(rest, deblocking.FIRST_PACKETS))
                if deblocking.looks_still([packet.size for packet in first]):
                    return
                codec.flush_buffers()
                decoded = _decode(codec, enumerate(chain(first, rest), run.start), wanted)
                accurate = deblocking.while_accurate(decoded, run, min_pixels)
                missing = dict(wanted)
                yield from ((missing.pop(n), picture) for n, picture in accurate if n in missing)
                if missing:
                    return

        for runs in sections:
            yield from deblocking.while_moving(decode(runs), sum(map(len, runs.values())))


def decode_fully(
    recording: Recording, index: PacketIndex, frames: list[int], within_ms: float
) -> DecodedFrames:
    """Yield the frames, starting further back and skipping nothing.

    This is for streams whose key frames are not entry points. A frame that does not come out is
    replaced by the next one, if that is within `within_ms`.
    """
    keys = sorted(set(index.entries))
    substitutes: dict[int, list[int]] = {}  # the frames that each packet may be taken for
    bounds = []
    for frame in frames:
        end = bisect_right(index.times_ms, index.times_ms[frame] + within_ms)
        near = index.packets[frame:end]
        for number in near:
            substitutes.setdefault(number, []).append(frame)
        earlier = bisect_left(keys, index.entries[frame]) - _GROUPS_BACK
        bounds.append((keys[earlier] if earlier > 0 else 0, max(near)))
    pending = set(frames)
    for number, picture in _decode_runs(recording, index, _merge_runs(bounds), None):
        for frame in sorted(pending.intersection(substitutes.get(number, ()))):
            pending.remove(frame)
            yield frame, picture


def _decode_in_display_order(
    recording: Recording, index: PacketIndex, runs: list[range]
) -> DecodedFrames:
    """Number the frames as the decoder emits them, for a file that has no display times."""
    longer = _merge_runs((run.start, run.stop + _MAX_REORDER) for run in runs)
    starts, current, shown = [run.start for run in longer], -1, 0
    for number, picture in _decode_runs(recording, index, longer, None):
        if (start := starts[bisect_right(starts, number) - 1]) != current:
            current = shown = start
        yield shown, picture
        shown += 1


def _decode_runs(
    recording: Recording,
    index: PacketIndex,
    runs: list[range],
    only: dict[int, int] | None,
    *,
    deblock: bool = True,
) -> DecodedFrames:
    """Yield each frame with its packet's number. With `only`, others may be skipped."""
    with ExitStack() as files:
        reader = PacketReader(recording, index, files)
        plain = reader.stream.codec_context
        codec = _alpha_decoder(plain) if index.alpha_layer else plain
        # One thread costs the least CPU. Idle cores take whole groups instead.
        codec.thread_count = 1
        if not deblock:
            codec.options = {"skip_loop_filter": "all"}
        only = only if may_skip_frames(codec) else None
        for run in runs:
            yield from _decode(codec, enumerate(reader.read(run), run.start), only)
            codec.flush_buffers()


class PacketReader:
    """Reads rising runs of packets. It seeks between them until a seek misses its packet."""

    def __init__(
        self,
        recording: Recording,
        index: PacketIndex,
        files: ExitStack,
        hwaccel: HWAccel | None = None,
    ) -> None:
        self._recording = recording
        self._hwaccel = hwaccel
        self._index = index
        self._files = files
        self._seek_points = index.seek_points
        self._position = 0  # of the packet that comes next
        self._open()

    def read(self, run: range) -> Packets:
        """Return the run's packets. A caller need not take them all."""
        before = bisect_right(self._seek_points, run.start, key=lambda point: point.packet)
        point = self._seek_points[before - 1] if before else None
        if point and point.packet >= self._position + SEEK_PACKETS and not self._seek(point):
            self._seek_points = ()
            self._open()
        skipped = run.start - self._position
        return islice(self._counted(), skipped, skipped + len(run))

    def _counted(self) -> Packets:
        for packet in self._packets:
            self._position += 1
            yield packet

    def _open(self) -> None:
        opened = open_media(self._recording, hwaccel=self._hwaccel)
        self._container = self._files.enter_context(opened)
        stream = self._container.streams[self._index.stream]
        assert isinstance(stream, av.VideoStream), "the index was read from it"
        self.stream = stream
        self._packets, self._position = packets(self._container, stream), 0

    def _seek(self, point: SeekPoint) -> bool:
        with suppress(av.FFmpegError):
            # A second early, since some containers seek by the time of decoding.
            second = int(1 / (self.stream.time_base or 1))
            self._container.seek(point.pts - second, stream=self.stream)
            rest = packets(self._container, self.stream)
            for packet in islice(rest, _MAX_SEEK_ERROR):
                if (packet.pts, packet.pos) == (point.pts, point.offset):
                    self._packets, self._position = chain([packet], rest), point.packet
                    return True
        return False


def _alpha_decoder(plain: VideoCodecContext) -> VideoCodecContext:
    codec = av.CodecContext.create(_ALPHA_DECODERS[plain.name], "r")
    assert isinstance(codec, VideoCodecContext)
    codec.color_trc, codec.color_primaries = plain.color_trc, plain.color_primaries
    return codec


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
        yield from _decode_packet(codec, packet)
    yield from _decode_packet(codec, None)


def _decode_packet(
    codec: VideoCodecContext, packet: "av.Packet[Any] | None"
) -> list[tuple[int, av.VideoFrame]]:
    try:
        return [(p.pts, p) for p in codec.decode(packet) if p.pts is not None]
    except MemoryError:
        raise
    except av.FFmpegError:  # the caller reports each sample that is missing
        return []


def may_skip_frames(codec: VideoCodecContext) -> bool:
    """Return True if no frame depends on those that the codec calls non-reference."""
    if codec.name == "hevc":
        # With temporal layers, "non-reference" frames can be references for a higher layer.
        header = codec.extradata or b""
        return len(header) > 21 and header[0] == 1 and (header[21] >> 3) & 7 == 1
    return codec.name in ("h264", "mpeg2video")


def split_frames(
    index: PacketIndex, frames: list[int], budget: DecodeBudget, *, by_section: bool = False
) -> list[list[int]]:
    """Split `frames` into shards of about equal decoding cost that share no GOP, or no section."""
    groups: dict[int, list[int]] = {}
    for frame in frames:
        key = deblocking.section_of(index, frame) if by_section else index.entries[frame]
        groups.setdefault(key, []).append(frame)
    costs = [sum(map(len, runs_for(index, group))) for group in groups.values()]
    total = sum(costs)
    worthwhile = total // (_MIN_PACKETS + len(index.packets) // _READS_PER_DECODE)
    fitting = budget.memory_bytes // (_DECODER_BYTES_PER_PIXEL * max(index.pixels, _MIN_PIXELS))
    count = min(budget.cores, worthwhile, fitting)
    if count < 2:
        return [frames]
    shards: dict[int, list[int]] = {}
    done = 0
    for group, cost in zip(groups.values(), costs, strict=True):
        shards.setdefault((done + cost // 2) * count // total, []).extend(group)
        done += cost
    return [sorted(shard) for shard in shards.values()]


def merge_parallel(shards: Sequence[Iterator[T]]) -> Iterator[T]:
    """Yield the items of all shards as they come, with a thread for each shard.

    Threads are enough, since FFmpeg releases the GIL.
    """
    if len(shards) == 1:
        yield from shards[0]
        return
    with ThreadPoolExecutor(len(shards)) as threads:
        running = {threads.submit(_next, shard): shard for shard in shards}
        while running:
            for step in wait(running, return_when=FIRST_COMPLETED).done:
                shard = running.pop(step)
                if (item := step.result()) is not None:
                    running[threads.submit(_next, shard)] = shard
                    yield item


def _next(shard: Iterator[T]) -> T | None:
    return next(shard, None)
