"""The video reader interface, with its implementations on PyAV and Pillow.

The one on decord is in `decord_reader`, since decord is optional.
"""

from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import Protocol

from PIL import Image

from gateway.core.errors import MediaError
from gateway.families.base import Family
from gateway.media.image import decoding, to_picture, upright_size
from gateway.media.types import DecodeBudget
from gateway.media.video.decode import (
    DecodedFrames,
    decode_fully,
    decode_sparsely,
    merge_parallel,
    split_frames,
)
from gateway.media.video.index import PacketIndex, read_index
from gateway.media.video.picture import FrameConverter, frame_size

Pictures = Iterator[tuple[int, Image.Image]]  # each with its position in the index
ANIMATION_FORMATS = ("WEBP", "AVIF")
_SHORTEST_MS, _DEFAULT_MS = 10, 100  # browsers slow down frames that claim no time


class VideoReader(Protocol):
    """The interface of a video decoder."""

    index: PacketIndex
    notes: tuple[str, ...]

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        """Yield these frames as a player shows them, at the model's size, in any order.

        One that cannot be decoded is left out, or replaced by one at most `within_ms` later.
        """


class PyavReader:
    """The default reader. It decodes sparsely, and then fully for any frames that it missed."""

    notes: tuple[str, ...] = ()

    def __init__(self, path: Path, family: Family, budget: DecodeBudget) -> None:
        self.path = path
        self.family = family
        self.index = read_index(path)
        self._budget = budget

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        shards = [
            self._decode(shard, within_ms)
            for shard in split_frames(self.index, frames, self._budget)
        ]
        if first := next(chain(*shards), None):
            frame, decoded = first
            converter = FrameConverter(decoded, self.index.pixel_aspect, self.family)
            yield frame, converter.convert(decoded)
            yield from merge_parallel([_convert_all(shard, converter.clone()) for shard in shards])

    def _decode(self, frames: list[int], within_ms: float) -> DecodedFrames:
        missing = set(frames)
        for frame, decoded in decode_sparsely(self.path, self.index, frames):
            if frame in missing:
                missing.remove(frame)
                yield frame, decoded
        if missing:
            yield from decode_fully(self.path, self.index, sorted(missing), within_ms)


def _convert_all(shard: DecodedFrames, converter: FrameConverter) -> Pictures:
    return ((frame, converter.convert(decoded)) for frame, decoded in shard)


class AnimationReader:
    """Reads animated WebP and AVIF with Pillow, since FFmpeg reads them wrongly or not at all."""

    notes: tuple[str, ...] = ()

    def __init__(self, image: Image.Image, family: Family) -> None:
        self._image = image
        self._size = frame_size(family, upright_size(image))
        *times_ms, end_ms = accumulate(self._durations_ms(), initial=0.0)
        numbers = range(len(times_ms))
        truncated = len(times_ms) < getattr(image, "n_frames", 1)
        area = image.width * image.height
        self.index = PacketIndex(
            times_ms, numbers, [0] * len(numbers), end_ms, area, truncated=truncated
        )

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        for frame in frames:
            with decoding():
                self._image.seek(frame)
            yield frame, to_picture(self._image, self._size)

    def _durations_ms(self) -> list[float]:
        """Return each frame's duration, which Pillow knows only once it has decoded the frame."""
        durations: list[float] = []
        try:
            with decoding():
                for frame in range(getattr(self._image, "n_frames", 1)):
                    self._image.seek(frame)
                    self._image.load()
                    duration = self._image.info.get("duration", 0)
                    durations.append(duration if duration > _SHORTEST_MS else _DEFAULT_MS)
        except MediaError:
            if not durations:
                raise
        return durations
