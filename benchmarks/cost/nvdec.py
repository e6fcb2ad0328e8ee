"""Video on NVDEC, beside the gateway's own software path: CPU, time, GPU memory and PSNR."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import WrongReplyError, by_id, chat_body, cost_of
from benchmarks.cost.clips import FPS, PHONE, WEB, unseen
from benchmarks.cost.figures import DECIBELS, Figure, psnr
from benchmarks.cost.scan import BACKEND, EVENTS
from benchmarks.cost.servers import KEY, RunningServer, gateway
from benchmarks.cost.video import video_body, warm_up
from gateway.config.media import MediaSettings, NvdecSettings
from gateway.core.errors import NvdecError
from gateway.families import FAMILIES
from gateway.media.nvdec.check import try_gpu
from gateway.media.nvdec.reader import NvdecReader
from gateway.media.video.index import read_index
from gateway.media.video.picture import FrameConverter
from tests.support.footage import Camera, record
from tests.support.serving import Client

NVDEC, SOFTWARE = "nvdec", "pyav"
_ON_GPU = {"decoder": NVDEC, "nvdec": {"workers": 1}}
_HD, _UHD, _LARGEST = (1920, 1080), (3840, 2160), (4096, 2304)
_SCAN_MINUTES = 10


class Encoding(NamedTuple):
    encoder: str
    options: dict[str, str]
    pixel_format: str = "yuv420p"
    transfer: int = 1  # by ITU-T H.273
    size: tuple[int, int] = _HD


_X265 = {"preset": "ultrafast", "x265-params": "log-level=none"}
_AV1 = {"preset": "12"}
ENCODINGS = {
    "H.264": Encoding("libx264", {"preset": "veryfast"}),
    "HEVC": Encoding("libx265", _X265),
    "HEVC, 10-bit": Encoding("libx265", _X265, "yuv420p10le"),
    "HEVC, HLG, 4K": Encoding("libx265", _X265, "yuv420p10le", 18, _UHD),
    "HEVC, PQ": Encoding("libx265", _X265, "yuv420p10le", 16),
    "VP9": Encoding("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "b": "4M"}),
    "AV1": Encoding("libsvtav1", _AV1),
    "AV1, 10-bit": Encoding("libsvtav1", _AV1, "yuv420p10le"),
}
# The most GPU memory that the default `max_pixels` allows: 16 reference frames of 10 bits.
_MOST_REFERENCES = {
    "preset": "ultrafast",
    "x265-params": "log-level=none:ref=15:allow-non-conformance=1",
}
_GPU_MEMORY_CASES = {
    "1080p H.264": ENCODINGS["H.264"],
    "4K HDR HEVC": ENCODINGS["HEVC, HLG, 4K"],
    "the largest frames": Encoding("libx265", _MOST_REFERENCES, "yuv420p10le", 18, _LARGEST),
}


async def nvdec(bench: Bench) -> list[Figure]:
    try:
        print(f"On {await asyncio.to_thread(try_gpu, MediaSettings())}", file=sys.stderr)
    except NvdecError as error:
        print(f"Skipped, since it needs an NVIDIA GPU: {error}.", file=sys.stderr)
        return []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "clip.mp4")
        costs = [*await _clips(bench), *await _dense_scan(bench, scratch)]
        memory = await _gpu_memory(bench, scratch)
        return [*costs, *memory, *_fidelities(bench, scratch)]


async def _clips(bench: Bench) -> list[Figure]:
    figures = []
    with _both(bench) as servers:
        for server in servers.values():
            await warm_up(bench, server)
        for name, recipe in (("Phone", PHONE), ("Web", WEB)):
            clip = bench.clips.path(recipe).read_bytes()
            cpu, wait = (Figure(f"{name} clip on NVDEC", unit) for unit in ("CPU s", "s"))
            for _ in range(bench.runs):
                for decoder, server in servers.items():
                    body = video_body(unseen(clip))
                    cost, _ = await cost_of(server, bench.driver.ask(server, body))
                    cpu.add(decoder, cost.cpu_s)
                    wait.add(decoder, cost.wall_s)
            figures += [cpu, wait]
    return figures


async def _dense_scan(bench: Bench, path: Path) -> list[Figure]:
    work = f"Dense scan of {_SCAN_MINUTES} minutes of 1080p on NVDEC"
    cpu, wait = Figure(work, "CPU s"), Figure(work, "s")
    shown = Figure("The same scan, events shown", f"of {EVENTS}", more_is_better=True)
    minutes = max(2, _SCAN_MINUTES * bench.scale)
    events = record(path, minutes=minutes, events=EVENTS, camera=Camera(_HD))
    with _both(bench, BACKEND) as servers:
        for server in servers.values():
            await warm_up(bench, server)
        for _ in range(bench.runs):
            _make_unseen(path)
            for decoder, server in servers.items():
                cost, body = await cost_of(server, _upload_and_ask(bench, server, path))
                cpu.add(decoder, cost.cpu_s)
                wait.add(decoder, cost.wall_s)
                times_s = (await bench.driver.plan(server, body))["media"][0]["timestamps_s"]
                shown.add(decoder, sum(event.shown_in(times_s) for event in events))
    return [cpu, wait, shown]


def _make_unseen(path: Path) -> None:
    with path.open("ab") as file:
        file.write(unseen(b""))


async def _upload_and_ask(bench: Bench, server: RunningServer, path: Path) -> bytes:
    body = chat_body(by_id(await bench.driver.upload(server, path)))
    await bench.driver.ask(server, body)
    return body


async def _gpu_memory(bench: Bench, path: Path) -> list[Figure]:
    figures = []
    with _both(bench) as servers:
        before_mib = _used_mib()
        for name, encoding in _GPU_MEMORY_CASES.items():
            clip = _encode(bench, encoding, path)
            with _sampling_gpu() as used_mib:
                for _ in range(5):  # a short clip may fall between two samples
                    await bench.driver.ask(servers[NVDEC], video_body(unseen(clip)))
            peak = [max(used_mib) - before_mib]
            figures.append(Figure(f"A worker's GPU memory, {name}", "MiB", runs={NVDEC: peak}))
        idle = [_used_mib() - before_mib]
        peak_mb = [max(servers[NVDEC].tree.peaks_mb()[1:])]
    return [
        *figures,
        Figure("A worker's GPU memory, idle", "MiB", runs={NVDEC: idle}),
        Figure("That worker's own memory", "peak MB", runs={NVDEC: peak_mb}),
    ]


def _fidelities(bench: Bench, path: Path) -> Iterator[Figure]:
    for name in ENCODINGS:
        try:
            yield _fidelity(bench, name, path)
        except NvdecError as error:
            if error.reason != "unsupported":
                raise
            print(f"Skipped {name}: {error}.", file=sys.stderr)


def _fidelity(bench: Bench, name: str, path: Path) -> Figure:
    """Compare every frame, before JPEG, with what a full decoding in software gives."""
    _encode(bench, ENCODINGS[name], path)
    family, index = FAMILIES["nemotron-omni"], read_index(path)
    figure = Figure(f"{name} on NVDEC, against software", DECIBELS)
    reader = NvdecReader(path, index, family, NvdecSettings())
    with av.open(path) as file:
        pictures = reader.pictures(list(range(len(index.packets))), within_ms=0)
        for (_, picture), frame in zip(pictures, file.decode(video=0), strict=True):
            exact = FrameConverter(frame, None, family).convert(frame)
            figure.add(NVDEC, psnr(np.asarray(picture.convert("RGB")), np.asarray(exact)))
    return figure


@contextmanager
def _both(bench: Bench, *capabilities: dict[str, object]) -> Iterator[dict[str, RunningServer]]:
    """Yield a gateway on each decoder, with one worker. A fallback ends the benchmark."""
    with (
        gateway(bench.backend.url, *capabilities, workers=1, video=_ON_GPU) as on_gpu,
        gateway(bench.backend.url, *capabilities, workers=1) as in_software,
    ):
        yield {NVDEC: on_gpu, SOFTWARE: in_software}
        if count := Client(on_gpu.url, KEY).metric("nvdec_fallbacks_total"):
            raise WrongReplyError(f"{count:g} jobs fell back to software")


def _encode(bench: Bench, encoding: Encoding, out: Path) -> bytes:
    """Write the web clip's first second in this encoding. For HDR, only the tags change."""
    with av.open(bench.clips.path(WEB)) as source, av.open(out, "w", "mp4") as file:
        stream = file.add_stream(encoding.encoder, FPS, encoding.options)
        assert isinstance(stream, av.VideoStream)
        (stream.width, stream.height), stream.pix_fmt = encoding.size, encoding.pixel_format
        codec = stream.codec_context
        codec.color_trc = encoding.transfer
        codec.colorspace = codec.color_primaries = 1 if encoding.transfer == 1 else 9
        for number, frame in enumerate(islice(source.decode(video=0), FPS)):
            scaled = frame.reformat(*encoding.size, encoding.pixel_format)
            scaled.pts, scaled.time_base = number, Fraction(1, FPS)
            scaled.pict_type = av.video.frame.PictureType.NONE
            file.mux(stream.encode(scaled))
        file.mux(stream.encode())
    return out.read_bytes()


# All of the GPU's, since a container is not shown its processes. Nothing else may be allocating.
_QUERY = ("nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits")


def _used_mib() -> float:
    return float(subprocess.check_output(_QUERY))


@contextmanager
def _sampling_gpu() -> Iterator[list[float]]:
    """Yield a list that has the GPU's used memory at every moment, once the block ends."""
    samples: list[float] = []
    with subprocess.Popen([*_QUERY, "--loop-ms=5"], stdout=subprocess.PIPE) as sampler:
        assert sampler.stdout
        samples.append(float(sampler.stdout.readline()))
        try:
            yield samples
        finally:
            sampler.terminate()
        samples += map(float, sampler.stdout.read().split())
