"""Measure the gateway's media shortcuts: the CPU time saved, and the effect on the pixels."""

import io
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from benchmarks.cost.client import WrongReplyError
from benchmarks.cost.clips import PHONE, WEB
from benchmarks.cost.figures import DECIBELS, Figure, psnr
from benchmarks.cost.servers import GATEWAY
from gateway.core.media import Size
from gateway.families.omni import Omni
from gateway.media.colour import BT2020, HLG, to_srgb
from gateway.media.image import to_jpeg, to_picture
from gateway.media.types import DecodeBudget, SamplingSpec
from gateway.media.video.change import find_changes
from gateway.media.video.frames import read_frames, store_frames, stored_changes
from gateway.media.video.index import read_index
from gateway.media.video.picture import FrameConverter
from gateway.media.video.readers import PyavReader
from gateway.media.video.sampling import choose_samples, grid_for

T = TypeVar("T")
Frames = Sequence[av.VideoFrame]
FRAMES, BODY_BYTES = 16, 80_000_000
DEBLOCKING_CLIPS = {
    "The phone clip": replace(PHONE, seconds=20),
    "The web clip": replace(WEB, seconds=20),
    "The phone clip at 1.5 Mb/s": replace(PHONE, seconds=10, megabits=1.5),
    "The web clip at 1 Mb/s": replace(WEB, seconds=10, megabits=1),
}
DEBLOCKING_FLOOR_DB = 35
_BLOCK = 2**20
_BICUBIC = Image.Resampling.BICUBIC
_EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


async def shortcuts(bench: Bench) -> list[Figure]:
    with av.open(bench.clips.path(PHONE)) as file:
        frames = list(islice(file.decode(video=0), 0, 3 * FRAMES, 3))
    figures = [f for each in (_colour, _hdr, _changes, _photo, _body) for f in each(bench, frames)]
    for name, recipe in DEBLOCKING_CLIPS.items():
        figures += _deblocking(bench, name, bench.clips.path(recipe))
    return figures


def _time_variants(
    bench: Bench, work: str, variants: Mapping[str, Callable[[], T]], items: int = 1
) -> tuple[Figure, dict[str, T]]:
    """Return each variant's CPU time for one item, and its output."""
    figure, outputs = (
        Figure(work, "CPU ms"),
        {name: variant() for name, variant in variants.items()},
    )
    for _ in range(bench.runs * 3):
        for name, variant in variants.items():
            began = time.process_time()
            variant()
            figure.add(name, (time.process_time() - began) / items * 1e3)
    return figure, outputs


def _fidelity(work: str, outputs: Mapping[str, object], reference: object) -> Figure:
    """Return each output's PSNR against the reference."""
    figure = Figure(work, DECIBELS)
    for name, pictures in outputs.items():
        figure.add(name, psnr(np.asarray(pictures), np.asarray(reference)))
    return figure


def _full_size(frame: av.VideoFrame) -> Image.Image:
    return Image.fromarray(frame.to_ndarray(format="rgb24", interpolation=_EXACT, threads=1))


def _opened(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg))


def _colour(bench: Bench, frames: Frames) -> list[Figure]:
    converter = FrameConverter(frames[0], None, Omni())
    size = converter.size._asdict()
    direct = partial(VideoReformatter().reformat, threads=1)

    def in_one_pass(frame: av.VideoFrame) -> Image.Image:
        rgb = direct(frame, **size, format="rgb24", interpolation="BICUBIC")
        return Image.fromarray(rgb.to_ndarray())

    def jpegs(convert: Callable[[av.VideoFrame], Image.Image]) -> list[bytes]:
        return [to_jpeg(convert(frame)) for frame in frames]

    converters = {GATEWAY: converter.convert, "one pass to RGB": in_one_pass}
    variants = {name: partial(jpegs, convert) for name, convert in converters.items()}
    cpu, outputs = _time_variants(bench, "A 1080p frame to JPEG", variants, len(frames))
    shown = {name: list(map(_opened, each)) for name, each in outputs.items()}
    reference = [_full_size(frame).resize(converter.size, _BICUBIC) for frame in frames]
    return [cpu, _fidelity("That JPEG", shown, reference)]


def _hdr(bench: Bench, frames: Frames) -> list[Figure]:
    deep = [frame.reformat(format="yuv420p10le") for frame in frames[:4]]
    for frame in deep:
        frame.color_trc, frame.color_primaries = HLG, BT2020
    converter, slow = FrameConverter(deep[0], None, Omni()), "mapped before scaling"
    variants = {
        GATEWAY: lambda: list(map(converter.convert, deep)),
        slow: lambda: [
            to_srgb(_full_size(frame), HLG, BT2020).resize(converter.size, _BICUBIC)
            for frame in deep
        ],
    }
    cpu, outputs = _time_variants(bench, "A 1080p HDR frame to sRGB", variants, len(deep))
    return [cpu, _fidelity("That frame", {GATEWAY: outputs[GATEWAY]}, outputs[slow])]


def _changes(bench: Bench, frames: Frames) -> list[Figure]:
    converter = FrameConverter(frames[0], None, Omni())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frames")
        stored, _ = store_frames(enumerate(map(converter.convert, frames)), path)
        spans = list(stored.values())
        variants = {
            GATEWAY: lambda: list(stored_changes(path, spans, ())),
            "decoded whole": lambda: list(find_changes(read_frames(path, spans))),
        }
        return [_time_variants(bench, "A stored frame, compared", variants, len(spans))[0]]


def _deblocking(bench: Bench, name: str, path: Path) -> list[Figure]:
    index = read_index(path)
    samples = choose_samples(index, grid_for(index, SamplingSpec(Omni(), fps=2)), exact=False)
    frames = [sample.frame for sample in samples]
    cpu, shown = Figure(f"{name}, a sampled frame", "CPU ms"), {}
    for _ in range(bench.runs):
        for variant, skip in ((GATEWAY, True), ("always deblocked", False)):
            reader = PyavReader(path, index, Omni(), DecodeBudget(), skip_deblocking=skip)
            began = time.process_time()
            shown[skip] = dict(reader.pictures(frames, within_ms=0))
            cpu.add(variant, (time.process_time() - began) / len(frames) * 1e3)
    each = (psnr(np.asarray(shown[True][f]), np.asarray(shown[False][f])) for f in frames)
    if not (changed := [db for db in each if db < np.inf]):
        return [cpu]
    if min(changed) < DEBLOCKING_FLOOR_DB:
        raise WrongReplyError(f"{name} has a frame of {min(changed):.1f} dB")
    work = f"The {len(changed)} of its {len(frames)} that were not deblocked"
    return [cpu, Figure(work, DECIBELS, runs={GATEWAY: changed})]


def _photo(bench: Bench, frames: Frames) -> list[Figure]:
    tiles = [np.asarray(_full_size(frames[at % len(frames)])) for at in range(16)]
    photo = to_jpeg(Image.fromarray(np.vstack([np.hstack(tiles[row::4]) for row in range(4)])))
    size, slow = Omni().image_size(Size(*_opened(photo).size)), "decoded whole"
    variants = {
        GATEWAY: lambda: to_picture(Image.open(io.BytesIO(photo)), size),
        slow: lambda: Image.open(io.BytesIO(photo)).resize(size, _BICUBIC),
    }
    cpu, outputs = _time_variants(bench, "A 33-megapixel JPEG to the model's size", variants)
    return [cpu, _fidelity("That photo", {GATEWAY: outputs[GATEWAY]}, outputs[slow])]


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

    variants = {GATEWAY: by_file, "pickled through a pipe": by_pipe}
    return [_time_variants(bench, "An 80 MB body to a worker", variants)[0]]
