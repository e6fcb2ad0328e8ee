"""Store a video's frames as JPEGs, end to end in one file. Both wire formats use them unchanged."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from gateway.core.media import Size
from gateway.media.alpha import choose_background, flatten
from gateway.media.files import read_spans
from gateway.media.image import to_jpeg
from gateway.media.types import Overlay, Span
from gateway.media.video.change import Change, find_changes
from gateway.media.video.readers import Pictures


def store_frames(pictures: Pictures, out: Path) -> tuple[dict[int, Span], Size | None]:
    """Write the frames to `out` as JPEGs. Return the span of each, and their size.

    Transparent frames wait on disk until all are seen, since one background must suit them all.
    """
    spans, waiting, size = {}, [], None
    with out.open("wb") as file, tempfile.TemporaryFile(dir=out.parent) as spool:
        for frame, picture in pictures:
            size = Size(*picture.size)
            if picture.mode == "RGBA":
                waiting.append(frame)
                spool.write(picture.tobytes())
            else:
                spans[frame] = _append_frame(file, picture)
        if size and waiting:
            background = choose_background(_read_rgba(spool, size))
            for frame, picture in zip(waiting, _read_rgba(spool, size), strict=True):
                spans[frame] = _append_frame(file, flatten(picture, background))
    return spans, size


def _read_rgba(spool: BinaryIO, size: Size) -> Iterator[Image.Image]:
    spool.seek(0)
    while pixels := spool.read(4 * size.area):
        yield Image.frombytes("RGBA", size, pixels)


def _append_frame(file: BinaryIO, picture: Image.Image) -> Span:
    # Still frames are stored too: filmstrips show them, and a later plan may need them.
    return file.tell(), file.write(to_jpeg(picture))


def read_frames(path: Path, spans: Iterable[Span]) -> Iterator[Image.Image]:
    """Yield stored frames one at a time, in YCbCr."""
    return map(_open_ycbcr, read_spans(path, spans))


def stored_changes(
    path: Path, spans: Sequence[Span], overlays: Sequence[Overlay]
) -> Iterator[Change]:
    """Yield the stored frames that changed outside the overlays."""
    # JPEG stores each block's mean, so its smallest draft is an eighth, and needs no transform.
    eighths = (_open_ycbcr(jpeg, draft=(1, 1)) for jpeg in read_spans(path, spans))
    return find_changes(read_frames(path, spans), overlays, eighths)


def _open_ycbcr(jpeg: bytes, draft: tuple[int, int] | None = None) -> Image.Image:
    image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    image.draft("YCbCr", draft)  # no conversion to RGB and back
    return image
