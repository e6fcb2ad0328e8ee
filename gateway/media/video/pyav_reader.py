"""The default decoder."""

from itertools import chain
from pathlib import Path

from gateway.media.video.decode import Decoded, decode_plainly, decode_sparsely
from gateway.media.video.index import read_index
from gateway.media.video.picture import Painter
from gateway.media.video.reader import Pictures
from gateway.media.video.split import Spare, parts_for, together
from gateway.models.base import Family


class PyavReader:
    notes: tuple[str, ...] = ()

    def __init__(self, path: Path, family: Family, spare: Spare) -> None:
        self.path = path
        self.family = family
        self.index = read_index(path)
        self._spare = spare

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        parts = [self._decode(p, within_ms) for p in parts_for(self.index, frames, self._spare)]
        if first := next(chain(*parts), None):
            frame, decoded = first
            painter = Painter(decoded, self.index.pixel_aspect, self.family)
            yield frame, painter.paint(decoded)
            yield from together([_painted(part, painter.twin()) for part in parts])

    def _decode(self, frames: list[int], within_ms: float) -> Decoded:
        missing = set(frames)
        for frame, decoded in decode_sparsely(self.path, self.index, frames):
            if frame in missing:
                missing.remove(frame)
                yield frame, decoded
        if missing:
            yield from decode_plainly(self.path, self.index, sorted(missing), within_ms)


def _painted(part: Decoded, painter: Painter) -> Pictures:
    return ((frame, painter.paint(decoded)) for frame, decoded in part)
