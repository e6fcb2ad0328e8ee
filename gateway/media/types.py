"""The types of media preparation: what a file is, what to decode of it, and what to send.

Probing gives a `ProbeResult`, an `AnalysisJob` gives a `MediaInfo`, and a `RenderSpec` gives the
bytes that go to a backend. Those three results depend only on content and settings, so they are
cached.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

from gateway.core.media import SAMPLE_RATE, MediaKind, Size, StoredFile
from gateway.core.options import Clip, PageRanges, ScanMode
from gateway.core.request import Media, SequenceClock
from gateway.families.base import Family
from gateway.media.timestamps import BLANK

ContentKind = Literal[MediaKind, "document", "text"]
PageUnit = Literal["page", "slide", "sheet", "chapter", "section"]
Span = tuple[int, int]  # an offset and a length in a file
LOUDNESS_HOP = SAMPLE_RATE // 20
NEAR_MS = 5000  # how far from a moment its frames may be
_BRIEF_MS = 8000


@dataclass(frozen=True)
class ProbeResult:
    kind: ContentKind
    size: Size | None = None  # of an image, upright
    has_sound: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProbedMedia:
    part: Media
    result: ProbeResult

    @property
    def kind(self) -> ContentKind:
        return self.result.kind


@dataclass(frozen=True)
class ImageInfo:
    size: Size
    notes: tuple[str, ...] = ()


class SpeechSpan(NamedTuple):
    """Where voice is active, in samples from the start of a sound."""

    first: int
    end: int
    doubtful: bool = False  # it is likelier a breath, a knock or music, and is sent just in case


@dataclass(frozen=True)
class AudioInfo:
    file: StoredFile  # 16-bit mono samples at 16 kHz, with no header
    samples: int
    silent: bool
    loudness: bytes = b""  # a level for each LOUDNESS_HOP samples; a step is 6 dB
    notes: tuple[str, ...] = ()
    origin_s: float = 0  # the source's own time of the moment that is counted as 0
    first: int = 0  # where in `file` the samples start
    speech: tuple[SpeechSpan, ...] = ()

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


class Overlay(NamedTuple):
    """A part of a video's frames that always changes, such as a clock. In the model's pixels."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class VideoInfo:
    file: StoredFile  # JPEG frames, end to end
    spans: tuple[Span, ...]  # one for each stored sample
    times_ms: tuple[int, ...]
    interval_ms: int  # between the samples that were scanned
    size: Size
    offered: int  # how many samples there would be with no limit on frames
    # Groups of neighbouring samples that show something new, the last to give up first.
    # Samples in no group are still. Empty if nobody looked.
    groups: tuple[tuple[int, ...], ...] = ()
    origin_s: float = 0  # the file's own time of its first picture
    notes: tuple[str, ...] = ()
    duration_ms: int = 0  # of the whole video, whatever the clip
    overlays: tuple[Overlay, ...] = ()  # in which no change counts
    # A dense scan stores only some of its samples, at uneven times. These are the rest.
    unstored_still: int = 0
    unstored_changed: int = 0

    @property
    def scanned(self) -> int:
        return len(self.times_ms) + self.unstored_still + self.unstored_changed


@dataclass(frozen=True)
class Picture:
    """An image that is embedded in the text of a page, as in an office file."""

    number: int  # as its marker in the text gives it
    marker: int  # the offset of that marker in the document's file
    span: Span  # of the image's own bytes in that file
    size: Size


@dataclass(frozen=True)
class Page:
    number: int
    size: Size  # in pixels, at full detail; 0x0 for an attached text file
    span: Span  # of its text layer, form fields and comments
    tokens: int  # of that text, estimated
    scanned: bool  # it shows something, and has no text layer
    pictures: float  # the share of it that pictures and drawings cover
    unread: float = 0  # the share of it that its text misses, being a stamp or gibberish
    unshown: Span = (0, 0)  # the end of `span`: what its image may not show, such as comments
    unshown_tokens: int = 0
    attachment: str = ""  # the name of the attached file that it is in
    optional: bool = False  # it is attached, and the client did not ask for it by number
    unit: PageUnit = "page"
    title: str = ""  # such as a sheet's name
    embedded: tuple[Picture, ...] = ()
    frame: int = 0  # its index in its own file, from 0
    attachment_span: Span | None = None  # of that file in the document's, if it is attached
    needs_image: bool = False  # it is a scan under a stamp, or its text is gibberish or absent


@dataclass(frozen=True)
class DocumentInfo:
    file: StoredFile  # the text layers in UTF-8, and the embedded pictures, end to end
    pages: tuple[Page, ...]  # those that the client chose
    total: int
    notes: tuple[str, ...] = ()


class PageCount(NamedTuple):
    """How many pages a document has, with those of its attached files."""

    total: int
    unit: PageUnit


@dataclass(frozen=True)
class TextInfo:
    file: StoredFile  # UTF-8
    span: Span
    tokens: int  # estimated
    notes: tuple[str, ...] = ()
    readable: Span | None = None  # of an HTML page's text without its markup
    readable_tokens: int = 0


@dataclass(frozen=True)
class ExcerptInfo:
    """Text and images that a flow has laid out already. They are sent whole, or not at all."""

    text: "TextSpec"
    tokens: int  # of the text, estimated
    images: tuple["ImageSpec", ...] = ()
    notes: tuple[str, ...] = ()


MediaInfo = ImageInfo | AudioInfo | VideoInfo | DocumentInfo | TextInfo | ExcerptInfo


class Passage(NamedTuple):
    """A stretch of a text that is too long for one model call."""

    span: Span
    tokens: int  # estimated, with the header
    first_line: int
    last_line: int
    header: Span | None  # the row that names the columns, if it starts inside a table


@dataclass(frozen=True)
class Transcript:
    """Goes to the model in place of a sound."""

    text: str
    tokens: int  # estimated


class Focus(NamedTuple):
    """A moment or a range of a video that the question names, on the file's clock."""

    start_ms: int
    end_ms: int

    @property
    def is_brief(self) -> bool:
        """Whether it is a moment, or so short that the frames near its middle span it."""
        return self.end_ms - self.start_ms <= _BRIEF_MS

    @property
    def middle_ms(self) -> int:
        return (self.start_ms + self.end_ms) // 2

    def among(self, times_ms: Sequence[int]) -> Sequence[int]:
        """Return those of the rising `times_ms` that are near the moment, or in the range."""
        near = self.middle_ms - NEAR_MS, self.middle_ms + NEAR_MS
        first, last = near if self.is_brief else self
        return times_ms[bisect_left(times_ms, first) : bisect_right(times_ms, last)]


@dataclass(frozen=True)
class AnalysedMedia:
    """One part with all that planning needs to know of it."""

    part: Media
    info: MediaInfo
    notes: tuple[str, ...] = ()
    sound: AudioInfo | None = None  # a video's
    start_s: float = 0  # of the clip, in the file
    max_frames: int | None = None  # the most to send of a video's samples
    # A video's `info` and `max_frames` for each frame geometry in the pool.
    by_geometry: Mapping[Hashable, tuple[VideoInfo, int]] = field(default_factory=dict)
    transcript: Transcript | None = None
    focus: tuple[Focus, ...] = ()
    # The frames that were decoded for those times, for each frame geometry in the pool.
    focus_clips: Mapping[Hashable, tuple[VideoInfo, ...]] = field(default_factory=dict)
    # An MP4 is to get a dense scan's uneven frames, with their times in the prompt.
    lists_times: bool = False

    def for_family(self, family: Family) -> "AnalysedMedia":
        """Return the item with the frames that were decoded at this family's size."""
        info, max_frames = self.by_geometry.get(family.frame_geometry, (self.info, None))
        return self if info is self.info else replace(self, info=info, max_frames=max_frames)

    @property
    def audio(self) -> AudioInfo | None:
        """The recording or the soundtrack, whether or not it is sent as such."""
        return self.info if isinstance(self.info, AudioInfo) else self.sound


@dataclass(frozen=True)
class FrameSelection:
    """The samples to send, and the times that the model will read beside them."""

    picks: tuple[int, ...]
    times_ms: tuple[int, ...]
    period_ms: int | None  # set for a constant-rate MP4, unset for a JPEG sequence


@dataclass(frozen=True)
class ImageSpec:
    file: StoredFile
    size: Size
    page: int | None = None  # of a document
    span: Span | None = None  # of a picture or attached file, when `file` is a `DocumentInfo`'s
    frame: int = 0  # the page's index in its own file
    webp: bool = True  # the backend reads WebP


@dataclass(frozen=True)
class VideoSpec:
    info: VideoInfo
    frames: FrameSelection
    clips: tuple[VideoInfo, ...] = ()  # of the focus; picks count on through their samples
    shrunk_to: Size | None = None  # if the model would not take so many frames at their stored size

    @property
    def size(self) -> Size:
        """The size at which the frames are sent."""
        return self.shrunk_to or self.info.size

    @property
    def sample_times_ms(self) -> list[int]:
        return [time for info in (self.info, *self.clips) for time in info.times_ms]

    @property
    def source_times_ms(self) -> list[int]:
        """The time in the file of each frame that is sent, but for black ones."""
        times = self.sample_times_ms
        return [times[pick] for pick in self.frames.picks if pick != BLANK]


@dataclass(frozen=True)
class AudioSpec:
    file: StoredFile
    first: int
    samples: int

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


@dataclass(frozen=True)
class TextSpec:
    file: StoredFile
    runs: tuple[str | Span, ...]  # our own labels, and stretches of the file
    pages: tuple[int, ...] = ()  # whose text layer it holds


RenderSpec = ImageSpec | VideoSpec | AudioSpec | TextSpec


def fates_of(video: VideoSpec) -> dict[int, str]:
    """Return what became of each stored sample of the overview, and of each other that is sent."""
    stored = range(len(video.info.times_ms))
    telling = set(chain(*video.info.groups) if video.info.groups else stored)
    dropped = {at: "thinned" if at in telling else "still" for at in stored}
    return dropped | {pick: "kept" for pick in video.frames.picks if pick != BLANK}


@dataclass(frozen=True)
class SamplingSpec:
    """What to decode."""

    family: Family
    fps: float  # the rate that the client or the operator wants
    backend_fps: float = math.inf  # the most that a backend can use
    max_frames: int = 256
    start_s: float = 0
    end_s: float | None = None
    exact: bool = False
    skip_deblocking: bool = False  # where that is safe, and never with `exact`
    fps_asked: bool = False
    prune: bool = False
    scan: ScanMode = "sparse"  # anything else needs `prune`
    repeat: bool = False  # sample at `fps` even if the video has fewer frames than that


@dataclass(frozen=True)
class VideoJob:
    """One decoding of a video. Only `sampling` decides what is decoded and cached."""

    sampling: SamplingSpec
    max_frames: int  # the most that a plan may send


@dataclass(frozen=True)
class AnalysisJob:
    """What to decode of one part, with its options and the request's defaults applied."""

    media: ProbedMedia
    clip: Clip
    pages: PageRanges | None = None
    videos: tuple[VideoJob, ...] = ()  # one for each frame geometry in the pool
    soundtrack: bool = False
    dense_mp4: bool = False  # the client would rather have an MP4 with events than with true labels
    clock: SequenceClock = field(default_factory=SequenceClock)
    notes: tuple[str, ...] = ()  # on options that were not applied as given
    fallback: "AnalysisJob | None" = None  # to run if the clip or the pages select nothing


class DecodeBudget(NamedTuple):
    """The cores and memory that a job may use. They affect its speed, and never its result."""

    cores: int = 1
    memory_bytes: int = 0


class Thumbnail(NamedTuple):
    """A small preview of one scanned frame, and what became of it."""

    time_s: float
    fate: str
    url: str
