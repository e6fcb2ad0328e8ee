"""Decide which H.264 frames may be sent without deblocking. No I/O.

Deblocking is a quarter of the decoding, and scaling down hides most of what it does. But each frame
is predicted from others, so the error grows until the next key frame. It is therefore skipped only:

- while the quantisers so far predict a PSNR of at least 35 dB at the model's size, and
- between samples that clearly differ, since in a still picture pruning takes the error for change.

A video is tried a section at a time, and the rest of a section is deblocked once a check fails.
That bounds the wasted work. Sections are fixed, so the frames do not depend on the number of cores.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

import av
import numpy as np
from av.sidedata.encparams import VideoEncParams
from numpy.typing import NDArray

from gateway.core.media import Size
from gateway.families.base import Family
from gateway.media.video.index import PacketIndex

# Key frames are deblocked, since every other frame of the GOP inherits their error.
DECODER_OPTIONS = {"skip_loop_filter": "nokey", "export_side_data": "venc_params"}
_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
SECTION_PACKETS = 240
FIRST_PACKETS = 8  # of a GOP, by which the rest is judged

_LARGE = Size(3840, 2160)
_MIN_SHRINK = 7  # the frame's area, over its area at the model's size
_MIN_PACKETS_PER_RUN = 4  # with fewer, the key frames are most of the work
_MIN_SHARE_OF_KEY = 0.3  # the frames of a still picture take fewer bytes than this
# The squared error that a frame adds was measured to double with about every 5 of its quantiser
# (QP). Drift is the sum, in frames of QP 20, and this much of it leaves 35 dB.
_MAX_DRIFT, _UNIT_QP, _DOUBLING_QP = 145, 20, 5
_QP_COLUMN = 4  # in FFmpeg's AVVideoBlockParams
_CELL, _ROWS_APART = 32, 8  # pixels
_MOVED_LEVELS = 12  # of 255
_MOVED_SHARE = 0.2  # of the cells: more than a ticker covers, which pruning ignores

Section = dict[range, dict[int, int]]  # each run of packets, with the frame of each that is wanted
Numbered = tuple[int, av.VideoFrame]


def min_pixels(family: Family) -> int:
    """Return the area from which scaling to the family's size hides the edges of the blocks."""
    return _MIN_SHRINK * family.frame_size(_LARGE).area


def section_of(index: PacketIndex, frame: int) -> int:
    return index.entries[frame] // SECTION_PACKETS


def sections(index: PacketIndex, frames: list[int], least_pixels: int) -> list[Section]:
    """Return the sections that are worth trying, each with a run for each of its GOPs."""
    if index.pixels < least_pixels or index.crop or index.unordered:
        return []
    if (np.diff(index.entries) < 0).any():  # with such timestamps, runs would overlap
        return []
    found: dict[int, dict[int, dict[int, int]]] = {}
    for frame in frames:
        gops = found.setdefault(section_of(index, frame), {})
        gops.setdefault(index.entries[frame], {})[index.packets[frame]] = frame
    every = ({range(e, max(gop) + 1): gop for e, gop in gops.items()} for gops in found.values())
    return [section for section in every if _is_worth_trying(index, section)]


def _is_worth_trying(index: PacketIndex, section: Section) -> bool:
    return (
        sum(map(len, section.values())) > 1  # or there is nothing to compare
        and sum(map(len, section)) >= _MIN_PACKETS_PER_RUN * len(section)
        and not any(_passes_key_frame(index, run) for run in section)
    )


def _passes_key_frame(index: PacketIndex, run: range) -> bool:
    """Return True if the run ends in the next GOP, as it can where GOPs are open."""
    following = bisect_right(index.entries, run.start)
    return following < len(index.entries) and index.entries[following] < run.stop


def looks_still(packet_bytes: Sequence[int]) -> bool:
    """Return True if a GOP's first packets are those of a still picture. It saves trying them."""
    return len(packet_bytes) > 1 and max(packet_bytes[1:]) < _MIN_SHARE_OF_KEY * packet_bytes[0]


def while_accurate(
    decoded: Iterable[Numbered], run: range, least_pixels: int
) -> Iterator[Numbered]:
    """Yield a run's frames, until the error so far shows that its last would have too much."""
    drift, done = 0.0, min(len(run), FIRST_PACKETS)
    for number, frame in decoded:
        params = frame.side_data.get("VIDEO_ENC_PARAMS")
        suits = frame.format.name in _PIXEL_FORMATS and frame.width * frame.height >= least_pixels
        if not suits or frame.interlaced_frame or not isinstance(params, VideoEncParams):
            return
        if not frame.key_frame:
            drift += _added_drift(params)
        done = max(done, number - run.start + 1)
        if drift * len(run) / done > _MAX_DRIFT:
            return
        yield number, frame


def _added_drift(params: VideoEncParams) -> float:
    # PyAV's qp_map would make an object for each block.
    blocks = np.asarray(params, np.uint8)[params.blocks_offset :].view(np.int32)
    qps = params.qp + blocks.reshape(params.nb_blocks, -1)[:, _QP_COLUMN]
    return float(np.exp2((qps - _UNIT_QP) / _DOUBLING_QP, dtype=np.float32).mean())


def while_moving(samples: Iterable[Numbered], count: int) -> Iterator[Numbered]:
    """Yield a section's `count` samples, until one does not clearly differ from the next."""
    waiting, before = None, None
    for seen, sample in enumerate(samples, 1):
        cells = _cell_means(sample[1])
        if waiting and before is not None:
            if not _has_moved(before, cells):
                return
            yield waiting
        waiting, before = sample, cells
        if seen == count:
            yield sample


def _cell_means(frame: av.VideoFrame) -> NDArray[np.floating]:
    """Return the brightness of each cell, from a few of its rows."""
    plane = frame.planes[0]
    rows = np.asarray(plane, np.uint8).reshape(plane.height, plane.line_size)
    down, across = plane.height // _CELL, plane.width // _CELL
    chosen = rows[: down * _CELL : _ROWS_APART, : across * _CELL]
    strips = chosen.reshape(down, _CELL // _ROWS_APART, across, _CELL).mean(axis=1, dtype="f4")
    return np.asarray(strips.mean(axis=2))


def _has_moved(before: NDArray[np.floating], now: NDArray[np.floating]) -> bool:
    """Return True if so many cells differ that pruning will keep the frame in any case."""
    if before.shape != now.shape:
        return False
    return bool((np.abs(now - before) > _MOVED_LEVELS).mean() > _MOVED_SHARE)
