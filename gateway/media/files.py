"""Hash media files, read byte ranges from them, and name them in errors."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from gateway.core.errors import MediaError, MediaLimitError, error_param
from gateway.core.media import StoredFile
from gateway.core.request import Media
from gateway.media.sniff import HEAD_BYTES
from gateway.media.types import Span, TextSpec, VideoInfo, VideoSpec


@contextmanager
def naming(part: Media) -> Iterator[None]:
    """Make errors in the block name the part, and those about its content the file too."""
    with error_param(part.param):
        try:
            yield
        except (MediaError, MediaLimitError) as error:
            if error.param or not part.name:
                raise
            name = json.dumps(part.name[-200:], ensure_ascii=False)
            raise type(error)(f"{name}: {error.message}") from None


def hash_file(path: Path, frame_bytes: tuple[int, ...] = ()) -> StoredFile:
    """Return the file with its SHA-256 digest, by which the cache knows it."""
    with path.open("rb") as file:
        return StoredFile(path, hashlib.file_digest(file, "sha256").hexdigest(), frame_bytes)


def read_head(path: Path) -> bytes:
    """Return the bytes to sniff: the first, or those after the NULs that start a rotated log."""
    with path.open("rb") as file:
        head = block = file.read(HEAD_BYTES)
        while block and not block.strip(b"\0"):
            block = file.read(HEAD_BYTES)
        if block is head or not block:
            return head
        return (b"\0" + block.lstrip(b"\0") + file.read(HEAD_BYTES))[:HEAD_BYTES]


def read_spans(path: Path, spans: Iterable[Span]) -> Iterator[bytes]:
    """Yield the bytes of each (offset, length) span."""
    with path.open("rb") as file:
        for offset, length in spans:
            file.seek(offset)
            yield file.read(length)


def read_samples(video: VideoSpec, picks: Iterable[int]) -> Iterator[tuple[VideoInfo, bytes]]:
    """Yield each of these samples' JPEG, with the overview or the clip that stores it."""
    stores = video.info, *video.clips
    places = [(number, span) for number, info in enumerate(stores) for span in info.spans]
    for number, run in groupby((places[pick] for pick in picks), lambda place: place[0]):
        jpegs = read_spans(stores[number].file.path, [span for _, span in run])
        yield from ((stores[number], jpeg) for jpeg in jpegs)


def render_text(spec: TextSpec) -> str:
    """Return the part's text: our labels, joined with spans of its file."""
    texts = read_spans(spec.file.path, (run for run in spec.runs if not isinstance(run, str)))
    return "".join(run if isinstance(run, str) else next(texts).decode() for run in spec.runs)
