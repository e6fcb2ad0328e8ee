"""What probing and analysis found out about each media part.

All but `Probed`, `Transcript` and `Item` depend only on content and settings, and so can be cached.
"""

from dataclasses import dataclass
from typing import Literal

from gateway.chat.request import MediaPart, Stored
from gateway.models.base import SAMPLE_RATE, Kind, Size

Content = Literal[Kind, "document", "text"]
Span = tuple[int, int]  # an offset and a length in a file
LOUDNESS_HOP = SAMPLE_RATE // 20


@dataclass(frozen=True)
class Headers:
    kind: Content
    size: Size | None = None  # of an image, upright
    has_sound: bool = False
    picture_start_s: float | None = None  # in a video that is taken as audio
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probed:
    part: MediaPart
    headers: Headers

    @property
    def kind(self) -> Content:
        return self.headers.kind


@dataclass(frozen=True)
class ImageFacts:
    size: Size
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class AudioFacts:
    file: Stored  # 16-bit mono samples at 16 kHz, with no header
    samples: int
    silent: bool
    loudness: bytes = b""  # a level for each LOUDNESS_HOP samples; a step is 6 dB
    notes: tuple[str, ...] = ()
    origin_s: float = 0  # the source's own time of the moment that is counted as 0
    first: int = 0  # where in `file` the samples start

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


@dataclass(frozen=True)
class VideoFacts:
    file: Stored  # JPEG frames, end to end
    spans: tuple[Span, ...]  # one for each sample
    times_ms: tuple[int, ...]
    interval_ms: int
    size: Size
    offered: int  # how many samples there would be with no limit on frames
    # Groups of neighbouring samples that show something new, the last to give up first.
    # Samples in no group are still. Empty if nobody looked.
    groups: tuple[tuple[int, ...], ...] = ()
    origin_s: float = 0  # the file's own time of its first picture
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Page:
    number: int
    size: Size  # in pixels, at full detail
    span: Span  # of its text layer
    tokens: int  # of that text, estimated
    scanned: bool  # it shows something, and has no text layer
    pictures: float  # the share of it that pictures and drawings cover


@dataclass(frozen=True)
class DocumentFacts:
    file: Stored  # the text layers in UTF-8, end to end
    pages: tuple[Page, ...]  # those that the client chose
    total: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class TextFacts:
    file: Stored  # UTF-8
    span: Span
    tokens: int  # estimated
    notes: tuple[str, ...] = ()


Facts = ImageFacts | AudioFacts | VideoFacts | DocumentFacts | TextFacts


@dataclass(frozen=True)
class Transcript:
    """Goes to the model in place of a sound."""

    text: str
    tokens: int  # estimated


@dataclass(frozen=True)
class Item:
    part: MediaPart
    facts: Facts
    notes: tuple[str, ...] = ()
    sound: AudioFacts | None = None  # a video's
    max_frames: int | None = None  # the most to send of a video's samples
    transcript: Transcript | None = None

    @property
    def audio(self) -> AudioFacts | None:
        """The recording or the soundtrack, whether or not it is sent as such."""
        return self.facts if isinstance(self.facts, AudioFacts) else self.sound
