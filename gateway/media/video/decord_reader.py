"""decord as the decoder. What it is known to get wrong goes to PyAV instead, with a note."""

from pathlib import Path

import decord
from PIL import Image

from gateway.media.container import open_media
from gateway.media.video.decode import decode_sparsely
from gateway.media.video.picture import Painter, needs_care
from gateway.media.video.pyav_reader import PyavReader
from gateway.media.video.reader import Pictures
from gateway.media.video.split import Spare
from gateway.models.base import Family, Size

# In others, such as MPEG-TS, its seeks land on the wrong frame without an error.
_CONTAINERS = ("mov", "matroska", "avi", "asf")


class _UnfitError(Exception):
    pass


class DecordReader:
    def __init__(self, path: Path, family: Family, spare: Spare) -> None:
        # The index reads no pixels, and it has the times that decord gets wrong.
        self._pyav = PyavReader(path, family, spare)
        self.index = self._pyav.index
        self.notes: tuple[str, ...] = ()

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        done = 0
        try:
            size = self._check()
            video = decord.VideoReader(str(self._pyav.path), num_threads=1)
            if len(video) != len(self.index.packets):
                raise _UnfitError("an edit list or missing frames")
            for frame in frames:
                picture = Image.fromarray(video[frame].asnumpy())
                yield frame, picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
                done += 1
        except (_UnfitError, decord.DECORDError, RuntimeError) as error:
            why = error if isinstance(error, _UnfitError) else "this file"
            self.notes = (f"PyAV decoded the video, because decord cannot handle {why}.",)
            yield from self._pyav.pictures(frames[done:], within_ms)

    def _check(self) -> Size:
        path = self._pyav.path
        with open_media(path) as container:
            if container.format.name.partition(",")[0] not in _CONTAINERS:
                raise _UnfitError(f"{container.format.name} files")
            if len(container.streams.video) > 1:
                raise _UnfitError("several pictures in one file")
        if self.index.unordered:
            raise _UnfitError("reordered frames with no times")
        ends = sorted({0, len(self.index.packets) - 1})
        decoded = [picture for _, picture in decode_sparsely(path, self.index, ends)]
        if len(decoded) < len(ends) or len({(p.width, p.height) for p in decoded}) > 1:
            raise _UnfitError("damaged frames or a change of size")
        if trait := needs_care(decoded[0]):
            raise _UnfitError(trait)
        return Painter(decoded[0], self.index.pixel_aspect, self._pyav.family).size
