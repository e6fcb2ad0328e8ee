"""The video reader interface, with its implementations on PyAV and Pillow.

The one on decord is in `decord_reader`, since decord is optional.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Protocol

import av
import numpy as np
from PIL import Image

from gateway.config.media import NvdecSettings, VideoDecoder
from gateway.core.errors import MediaError, NvdecError
from gateway.core.media import Size
from gateway.families.base import Family
from gateway.media.files import hash_file
from gateway.media.image import decoding, identify, upright_size
from gateway.media.joins import Recording
from gateway.media.scan_types import StoredIndex
from gateway.media.types import DecodeBudget
from gateway.media.video.decode import (
    DecodedFrames,
    decode_fully,
    decode_in_order,
    decode_quickly,
    decode_sparsely,
    merge_parallel,
    split_frames,
)
from gateway.media.video.index import PacketIndex, from_first_sound
from gateway.media.video.picture import FrameConverter, frame_size, image_frame
from gateway.media.video.stored_index import FileIndex, index_file, load_index, save_index

Pictures = Iterator[tuple[int, Image.Image]]  # each with its position in the index
ANIMATION_FORMATS = ("WEBP", "AVIF")
_SHORTEST_MS, _DEFAULT_MS = 10, 100  # browsers slow down frames that claim no time


class VideoReader(Protocol):
    """The interface of a video decoder."""

    index: PacketIndex
    notes: tuple[str, ...]

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        """Yield these frames as a player shows them, at the model's size, in any order.

        They are RGB or RGBX, or RGBA where they are transparent.
        One that cannot be decoded is left out, or replaced by one at most `within_ms` later.
        """

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        """Yield these frames in order and as they are stored, which will do to compare them."""


class RecordingReader(VideoReader, Protocol):
    """A reader that can take one of several joined recordings."""

    canvas: Size | None  # the shape of the output, once a frame or an earlier recording has set it


def store_index(path: Path, out: Path) -> StoredIndex:
    """Write the video's index to `out`, unless it is an animation that Pillow reads."""
    if image := identify(path):
        with image:
            if image.format in ANIMATION_FORMATS:
                out.touch()
                return StoredIndex(hash_file(out), math.inf)
    save_index(index := index_file(path), out)
    return StoredIndex(hash_file(out), from_first_sound(index.on_one_clock()).duration_ms / 1000)


@contextmanager
def open_reader(
    path: Path,
    stored_index: Path,
    family: Family,
    decoder: VideoDecoder,
    budget: DecodeBudget,
    *,
    skip_deblocking: bool = False,
) -> Iterator[VideoReader]:
    """Open the reader that suits the file."""
    if image := identify(path):
        with image:
            if image.format in ANIMATION_FORMATS:
                yield AnimationReader(image, family)
                return
        decoder = "pyav"  # decord cannot read a GIF or a PNG
    index = load_index(stored_index)
    new = partial(PyavReader, family=family, budget=budget, skip_deblocking=skip_deblocking)
    if index.joined:
        reader = JoinedReader(path, index, new)
        if decoder == "decord":
            from gateway.media.video.decord_reader import fallback_note

            reader.notes += (fallback_note("joined recordings"),)
        yield reader
        return
    pyav = new(path, index.on_one_clock())
    if decoder == "decord":
        from gateway.media.video.decord_reader import DecordReader

        yield DecordReader(path, pyav)
    else:
        yield pyav


@contextmanager
def open_nvdec_reader(
    path: Path, stored_index: Path, family: Family, settings: NvdecSettings
) -> Iterator[VideoReader]:
    """Open a reader on the GPU. This and the reader raise `NvdecError` for what needs software."""
    from gateway.media.nvdec.cuda import open_gpu
    from gateway.media.nvdec.reader import NvdecReader

    if image := identify(path):
        image.close()
        raise NvdecError("unsupported", "it is an animated image")
    index = load_index(stored_index)
    reader = partial(NvdecReader, family=family, settings=settings)
    with open_gpu(settings.gpu).decoding:
        yield (
            JoinedReader(path, index, reader)
            if index.joined
            else reader(path, index.on_one_clock())
        )


class PyavReader:
    """The default reader. It decodes sparsely, and then fully for any frames that it missed."""

    notes: tuple[str, ...] = ()

    def __init__(
        self,
        recording: Recording,
        index: PacketIndex,
        family: Family,
        budget: DecodeBudget,
        *,
        skip_deblocking: bool = False,
    ) -> None:
        self.recording = recording
        self.family = family
        self.index = index
        self.canvas: Size | None = None  # the shape of the output, once a frame has set it
        self._budget = budget
        self._skip_deblocking = skip_deblocking  # in `pictures`, where that is safe

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        return decode_in_order(self.recording, self.index, frames, deblock=deblock)

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        split = split_frames(self.index, frames, self._budget, by_section=self._skip_deblocking)
        shards = [self._decode(shard, within_ms) for shard in split]
        if first := next(chain(*shards), None):
            frame, decoded = first
            converter = self._converter(frame, decoded)
            self.canvas = converter.canvas
            yield frame, converter.convert(decoded)
            yield from merge_parallel([_convert_all(shard, converter.clone()) for shard in shards])

    def _converter(self, frame: int, decoded: av.VideoFrame) -> FrameConverter:
        index = self.index
        if index.alpha_layer:  # only the stream's own decoder is told of the container's rotation
            plain = decode_sparsely(self.recording, replace(index, alpha_layer=False), [frame])
            decoded = next((picture for _, picture in plain), decoded)
        return FrameConverter(decoded, index.pixel_aspect, self.family, index.crop, self.canvas)

    def _decode(self, frames: list[int], within_ms: float) -> DecodedFrames:
        missing = set(frames)
        for frame, decoded in (
            decode_quickly(self.recording, self.index, frames, self.family)
            if self._skip_deblocking
            else decode_sparsely(self.recording, self.index, frames)
        ):
            if frame in missing:
                missing.remove(frame)
                yield frame, decoded
        if missing:
            yield from decode_fully(self.recording, self.index, sorted(missing), within_ms)


def _convert_all(shard: DecodedFrames, converter: FrameConverter) -> Pictures:
    return ((frame, converter.convert(decoded)) for frame, decoded in shard)


class JoinedReader:
    """Reads joined recordings as one video. Each has its own codec, size, crop and rotation."""

    def __init__(
        self,
        path: Path,
        index: FileIndex,
        reader: Callable[[Recording, PacketIndex], RecordingReader],
    ) -> None:
        self._readers = [reader(each.within(path), each.index) for each in index.recordings]
        self.index = index.on_one_clock()
        self.notes = index.notes

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        canvas = None
        for reader, first, own in self._shares(frames):
            reader.canvas = canvas
            for frame, picture in reader.pictures(own, within_ms):
                yield first + frame, picture
            canvas = reader.canvas

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        for reader, first, own in self._shares(frames):
            for frame, picture in reader.in_order(own, deblock=deblock):
                yield first + frame, picture

    def _shares(self, frames: list[int]) -> Iterator[tuple[RecordingReader, int, list[int]]]:
        """Yield each reader with some of the frames, where its own start, and their numbers."""
        first = 0
        for reader in self._readers:
            end = first + len(reader.index.packets)
            if own := frames[bisect_left(frames, first) : bisect_left(frames, end)]:
                yield reader, first, [frame - first for frame in own]
            first = end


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
        return self._scaled(frames, self._size)

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        for frame, picture in self._scaled(frames, upright_size(self._image)):
            yield frame, av.VideoFrame.from_ndarray(np.asarray(picture.convert("RGB")), "rgb24")

    def _scaled(self, frames: list[int], size: Size) -> Pictures:
        for frame in frames:
            with decoding():
                self._image.seek(frame)
            yield frame, image_frame(self._image, size)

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
