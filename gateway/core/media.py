"""The basic types of media: its kinds, sizes, and files known by their content."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class StoredFile:
    """Media on disk. A client's own JPEG sequence is stored as its frames, end to end."""

    path: Path
    digest: str  # of the content, which is what the cache knows it by
    frame_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Upload:
    """A file that a client sent, with the name and MIME type that it gave."""

    name: str
    mime: str
    file: StoredFile
    size: int


def is_data_url(source: object) -> bool:
    return isinstance(source, str) and source[:5].lower() == "data:"


def is_sequence(source: object) -> bool:
    """Return whether this is vLLM's own video URL: base64 JPEG frames, with commas between."""
    return isinstance(source, str) and source[:16].lower() == "data:video/jpeg;"


MediaKind = Literal["image", "video", "audio"]
MEDIA_KINDS: tuple[MediaKind, ...] = ("image", "video", "audio")
SAMPLE_RATE = 16_000


class Size(NamedTuple):
    """A picture's size in pixels."""

    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
