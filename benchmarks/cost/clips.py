"""The videos that the benchmarks send. Each is made once, and kept."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from gateway.media.files import hash_file

FPS, SAMPLE_RATE = 30, 48_000
_ENCODED_S = 20  # a longer clip repeats these packets


@dataclass(frozen=True)
class Recipe:
    width: int
    height: int
    seconds: int
    megabits: float
    key_every_s: int
    b_frames: int
    sound: bool = False


PHONE = Recipe(1920, 1080, 60, 8, 1, 0)
WEB = Recipe(1920, 1080, 60, 5, 5, 3)
LONG = Recipe(1280, 720, 600, 1.5, 2, 3)


class Clips:
    def __init__(self, folder: Path, footage: Path | None, scale: float) -> None:
        """With no `footage`, they show a generated scene, whose costs are not a camera's."""
        self._footage = footage
        self._scale = scale
        self._folder = folder / (hash_file(footage).digest[:16] if footage else "generated")
        self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, recipe: Recipe) -> Path:
        recipe = replace(recipe, seconds=max(1, round(recipe.seconds * self._scale)))
        return self._made(recipe)

    def _made(self, recipe: Recipe) -> Path:
        path = self._folder / ("-".join(map(str, vars(recipe).values())) + ".mp4")
        if not path.exists():
            partial = path.with_suffix(".part")
            if recipe.seconds > _ENCODED_S:
                _repeat(self._made(replace(recipe, seconds=_ENCODED_S)), recipe.seconds, partial)
            else:
                encode(filmed(self._footage) if self._footage else _generated(), recipe, partial)
            partial.replace(path)
        return path


def padded(video: bytes, size: int) -> bytes:
    """The same MP4, with a box of random bytes that players pass over."""
    return video + (8 + size).to_bytes(4) + b"free" + secrets.token_bytes(size)


def unseen(video: bytes) -> bytes:
    """So that no cache knows it."""
    return padded(video, 16)


def filmed(footage: Path) -> Iterator[av.VideoFrame]:
    """Forwards and backwards, so that there is no cut."""
    with av.open(footage) as file:
        frames = list(islice(file.decode(video=0), 10 * FPS))
    return cycle(frames + frames[-2:0:-1])


def _generated() -> Iterator[av.VideoFrame]:
    patches = np.random.default_rng(0).integers(0, 256, (54, 96, 3), np.uint8)
    scene = np.asarray(Image.fromarray(patches).resize((1280, 720), Image.Resampling.BICUBIC))
    for shift in cycle(range(0, 1280, 5)):
        yield av.VideoFrame.from_ndarray(np.roll(scene, shift, axis=1), "rgb24")


def encode(frames: Iterator[av.VideoFrame], recipe: Recipe, out: Path) -> None:
    group = recipe.key_every_s * FPS
    settings = f"keyint={group}:min-keyint={group}:scenecut=0:bframes={recipe.b_frames}"
    with av.open(out, "w", "mp4") as file:
        stream = file.add_stream("libx264", FPS, {"x264-params": settings, "preset": "faster"})
        stream.width, stream.height = recipe.width, recipe.height
        stream.bit_rate, stream.thread_type = round(recipe.megabits * 1e6), "FRAME"
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = 1  # BT.709
        if recipe.sound:
            track = file.add_stream("aac", SAMPLE_RATE)
            file.mux([*track.encode(_noise(recipe.seconds)), *track.encode()])
        for number, frame in enumerate(islice(frames, recipe.seconds * FPS)):
            scaled = frame.reformat(recipe.width, recipe.height, "yuv420p")
            scaled.pts, scaled.time_base = number, Fraction(1, FPS)
            scaled.pict_type = av.video.frame.PictureType.NONE  # or the source's key frames stay
            file.mux(stream.encode(scaled))
        file.mux(stream.encode())


def _noise(seconds: int) -> av.AudioFrame:
    samples = np.random.default_rng(0).normal(0, 0.1, (2, seconds * SAMPLE_RATE))
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", "stereo")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    return frame


def _repeat(piece: Path, seconds: int, out: Path) -> None:
    with av.open(out, "w", "mp4") as file:
        for start_s in range(0, seconds, _ENCODED_S):
            with av.open(piece) as source:
                for stream in () if start_s else source.streams:
                    file.add_stream_from_template(stream)
                for packet in source.demux():
                    # Sound begins with a packet from before its start.
                    if packet.pts is not None and packet.dts is not None and packet.pts >= 0:
                        shift = round(start_s / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = file.streams[packet.stream.index]
                        file.mux(packet)
