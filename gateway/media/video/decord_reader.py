"""Read video with decord. What it is known to get wrong goes to PyAV instead, with a note."""

from pathlib import Path

import decord
from PIL import Image

from gateway.core.media import Size
from gateway.media.container import open_media
from gateway.media.video.decode import DecodedFrames, decode_sparsely
from gateway.media.video.picture import FrameConverter, special_trait
from gateway.media.video.readers import Pictures, PyavReader

# In others, such as MPEG-TS, its seeks land on the wrong frame without an error.
_CONTAINERS = ("mov", "matroska", "avi", "asf")


class _UnsupportedError(Exception):
    """decord would misread this video. The message names the reason, for the note."""


def fallback_note(reason: str) -> str:
    return f"PyAV decoded the video, because decord cannot handle {reason}."


class DecordReader:
    """A `VideoReader` that takes pixels from decord, and times from the packet index."""

    def __init__(self, path: Path, pyav: PyavReader) -> None:
        # The index reads no pixels, and it has the times that decord gets wrong.
        self._path = path
        self._pyav = pyav
        self.index = self._pyav.index
        self.notes: tuple[str, ...] = ()

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        return self._pyav.in_order(frames, deblock=deblock)  # decord converts each at full size

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        done = 0
        try:
            size = self._check_supported()
            video = decord.VideoReader(str(self._path), num_threads=1)
            if len(video) != len(self.index.packets):
                raise _UnsupportedError("an edit list or missing frames")
            for frame in frames:
                picture = Image.fromarray(video[frame].asnumpy())
                yield frame, picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
                done += 1
        except (_UnsupportedError, decord.DECORDError, RuntimeError) as error:
            reason = str(error) if isinstance(error, _UnsupportedError) else "this file"
            self.notes = (fallback_note(reason),)
            yield from self._pyav.pictures(frames[done:], within_ms)

    def _check_supported(self) -> Size:
        """Return the size of the frames to send, or raise `_UnsupportedError`."""
        path = self._path
        with open_media(path) as container:
            if container.format.name.partition(",")[0] not in _CONTAINERS:
                raise _UnsupportedError(f"{container.format.name} files")
            if len(container.streams.video) > 1:
                raise _UnsupportedError("several pictures in one file")
        if self.index.unordered:
            raise _UnsupportedError("reordered frames with no times")
        if self.index.crop:
            raise _UnsupportedError("a container's crop")
        ends = sorted({0, len(self.index.packets) - 1})
        decoded = [picture for _, picture in decode_sparsely(path, self.index, ends)]
        if len(decoded) < len(ends) or len({(p.width, p.height) for p in decoded}) > 1:
            raise _UnsupportedError("damaged frames or a change of size")
        if trait := special_trait(decoded[0]):
            raise _UnsupportedError(trait)
        return FrameConverter(decoded[0], self.index.pixel_aspect, self._pyav.family).size
