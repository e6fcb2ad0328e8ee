"""Ways to prepare media for less, each with what it saves and what it does to the pixels."""

import io
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import Pipe
from pathlib import Path
from typing import TypeVar

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from benchmarks.cost.bench import Bench
from benchmarks.cost.clips import PHONE
from benchmarks.cost.figures import DECIBELS, Figure, psnr
from benchmarks.cost.servers import GATEWAY
from gateway.media.colour import BT2020, HLG, to_srgb
from gateway.media.image import to_jpeg, to_picture
from gateway.media.video.change import find_changes
from gateway.media.video.picture import Painter
from gateway.models.base import Size
from gateway.models.omni import Omni

T = TypeVar("T")
Frames = Sequence[av.VideoFrame]
FRAMES, BODY_BYTES = 16, 80_000_000
_BLOCK = 2**20
_BICUBIC = Image.Resampling.BICUBIC
_EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


async def shortcuts(bench: Bench) -> list[Figure]:
    with av.open(bench.clips.path(PHONE)) as file:
        frames = list(islice(file.decode(video=0), 0, 3 * FRAMES, 3))
    return [f for each in (_colour, _hdr, _survivors, _photo, _body) for f in each(bench, frames)]


def _race(
    bench: Bench, work: str, ways: Mapping[str, Callable[[], T]], items: int = 1
) -> tuple[Figure, dict[str, T]]:
    """The CPU time of each way for one of its items, and what it made."""
    figure, made = Figure(work, "CPU ms"), {name: way() for name, way in ways.items()}
    for _ in range(bench.runs * 3):
        for name, way in ways.items():
            began = time.process_time()
            way()
            figure.add(name, (time.process_time() - began) / items * 1e3)
    return figure, made


def _fidelity(work: str, made: Mapping[str, object], truth: object) -> Figure:
    figure = Figure(work, DECIBELS)
    for name, pictures in made.items():
        figure.add(name, psnr(np.asarray(pictures), np.asarray(truth)))
    return figure


def _whole(frame: av.VideoFrame) -> Image.Image:
    return Image.fromarray(frame.to_ndarray(format="rgb24", interpolation=_EXACT, threads=1))


def _opened(jpeg: bytes, mode: str = "RGB") -> Image.Image:
    image = Image.open(io.BytesIO(jpeg))
    image.draft(mode, None)
    return image


def _colour(bench: Bench, frames: Frames) -> list[Figure]:
    painter = Painter(frames[0], None, Omni())
    size = painter.size._asdict()
    direct, scale, convert = (partial(VideoReformatter().reformat, threads=1) for _ in range(3))

    def in_one_pass(frame: av.VideoFrame) -> Image.Image:
        rgb = direct(frame, **size, format="rgb24", interpolation="BICUBIC")
        return Image.fromarray(rgb.to_ndarray())

    def as_yuv(frame: av.VideoFrame) -> Image.Image:
        # JPEG has one matrix and range, and they are not those of high-definition video.
        small = scale(frame, **size, interpolation="BICUBIC")
        planes = convert(small, format="yuv444p", dst_colorspace="ITU601", dst_color_range="JPEG")
        return Image.merge("YCbCr", list(map(Image.fromarray, planes.to_ndarray())))

    def jpegs(paint: Callable[[av.VideoFrame], Image.Image]) -> list[bytes]:
        return [to_jpeg(paint(frame)) for frame in frames]

    paints = {GATEWAY: painter.paint, "one pass to RGB": in_one_pass, "never RGB": as_yuv}
    ways = {name: partial(jpegs, paint) for name, paint in paints.items()}
    cpu, made = _race(bench, "A 1080p frame to JPEG", ways, len(frames))
    shown = {name: list(map(_opened, each)) for name, each in made.items()}
    truth = [_whole(frame).resize(painter.size, _BICUBIC) for frame in frames]
    return [cpu, _fidelity("That JPEG", shown, truth)]


def _hdr(bench: Bench, frames: Frames) -> list[Figure]:
    deep = [frame.reformat(format="yuv420p10le") for frame in frames[:4]]
    for frame in deep:
        frame.color_trc, frame.color_primaries = HLG, BT2020
    painter, slow = Painter(deep[0], None, Omni()), "mapped before scaling"
    ways = {
        GATEWAY: lambda: list(map(painter.paint, deep)),
        slow: lambda: [
            to_srgb(_whole(frame), HLG, BT2020).resize(painter.size, _BICUBIC) for frame in deep
        ],
    }
    cpu, made = _race(bench, "A 1080p HDR frame to sRGB", ways, len(deep))
    return [cpu, _fidelity("That frame", {GATEWAY: made[GATEWAY]}, made[slow])]


def _survivors(bench: Bench, frames: Frames) -> list[Figure]:
    """At its best, which is when every frame is dropped."""
    paint, still = Painter(frames[0], None, Omni()).paint, [frames[0]] * len(frames)
    ways = {
        GATEWAY: lambda: list(find_changes(_opened(to_jpeg(paint(f)), "YCbCr") for f in still)),
        "with no JPEG": lambda: list(find_changes(map(paint, still))),
    }
    return [_race(bench, "Scaling and dropping a still frame", ways, len(still))[0]]


def _photo(bench: Bench, frames: Frames) -> list[Figure]:
    tiles = [np.asarray(_whole(frames[at % len(frames)])) for at in range(16)]
    photo = to_jpeg(Image.fromarray(np.vstack([np.hstack(tiles[row::4]) for row in range(4)])))
    size, slow = Omni().image_size(Size(*_opened(photo).size)), "decoded whole"
    ways = {
        GATEWAY: lambda: to_picture(Image.open(io.BytesIO(photo)), size),
        slow: lambda: Image.open(io.BytesIO(photo)).resize(size, _BICUBIC),
    }
    cpu, made = _race(bench, "A 33-megapixel JPEG to the model's size", ways)
    return [cpu, _fidelity("That photo", {GATEWAY: made[GATEWAY]}, made[slow])]


def _body(bench: Bench, _: Frames) -> list[Figure]:
    blocks = [bytes(_BLOCK)] * (BODY_BYTES // _BLOCK)

    def by_file() -> int:
        with tempfile.TemporaryDirectory() as folder, Path(folder, "body").open("w+b") as file:
            file.writelines(blocks)
            file.seek(0)
            return sum(map(len, iter(partial(file.read, _BLOCK), b"")))

    def by_pipe() -> int:
        ours, theirs = Pipe()
        with ours, theirs, ThreadPoolExecutor(1) as other:
            received = other.submit(theirs.recv)
            ours.send(b"".join(blocks))
            return len(received.result())

    ways = {GATEWAY: by_file, "pickled through a pipe": by_pipe}
    return [_race(bench, "An 80 MB body to a worker", ways)[0]]
