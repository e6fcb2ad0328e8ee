"""One piece of media as a backend will get it, what it costs and what it has lost."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gateway.chat.request import MediaPart, Stored
from gateway.fit.facts import Span, VideoFacts
from gateway.models.base import SAMPLE_RATE, Size

PIECE_TOKENS = 8  # the newline and number that a template puts around an item


@dataclass(frozen=True)
class Frames:
    """The samples to send, and the times that the model will read beside them."""

    picks: tuple[int, ...]
    times_ms: tuple[int, ...]
    period_ms: int | None  # set for a constant-rate MP4, unset for a JPEG sequence


@dataclass(frozen=True)
class ImageForm:
    file: Stored
    size: Size
    page: int | None = None  # of a document


@dataclass(frozen=True)
class VideoForm:
    facts: VideoFacts
    frames: Frames


@dataclass(frozen=True)
class AudioForm:
    file: Stored
    first: int
    samples: int

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


@dataclass(frozen=True)
class TextForm:
    file: Stored
    runs: tuple[str | Span, ...]  # our own labels, and stretches of the file
    pages: tuple[int, ...] = ()  # whose text layer it holds


Form = ImageForm | VideoForm | AudioForm | TextForm
_KINDS = {ImageForm: "image", VideoForm: "video", AudioForm: "audio", TextForm: "text"}


@dataclass(frozen=True)
class Piece:
    part: MediaPart
    form: Form
    tokens: int

    @property
    def kind(self) -> str:
        return _KINDS[type(self.form)]


@dataclass(frozen=True)
class Note:
    part: MediaPart
    text: str
    loss: float = 0  # 1 is a whole item


class Squeeze(NamedTuple):
    share: float = 1  # of their full cost that pictures may use
    limit: str = "the context"  # what they have to fit, in words


def cost_of(layout: Iterable[Piece | Note]) -> int:
    return sum(entry.tokens + PIECE_TOKENS for entry in layout if isinstance(entry, Piece))
