"""How a client wants its media prepared: a part's own options, and the request's defaults.

The defaults are the request's `gateway` field. Page ranges are read as people write them: 3,
"1-4,9", "20-" or [1, 2, 5]. The docstrings of models and fields are shown in the OpenAPI document.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from gateway.core.validation import StrictModel

OPEN_END = 10**9
MAX_RANGES = 4096
_RANGE = re.compile(r"\s*([0-9]{1,8})\s*(?:([-\u2013])\s*([0-9]{1,8})?\s*)?")

PageRanges = tuple[tuple[int, int], ...]  # each first and last page, counted from 1
ScanMode = Literal["auto", "sparse", "full"]


def parse_pages(value: object) -> PageRanges:
    entries = value if isinstance(value, list) else str(value).split(",", MAX_RANGES)
    if not 0 < len(entries) <= MAX_RANGES:
        raise ValueError(f"give from 1 to {MAX_RANGES} pages or ranges")
    return tuple(_parse_range(str(entry)[:40]) for entry in entries)


def _parse_range(text: str) -> tuple[int, int]:
    if match := _RANGE.fullmatch(text):
        first = int(match[1])
        last = int(match[3] or OPEN_END) if match[2] else first
        if 1 <= first <= last:
            return first, last
    raise ValueError(f'{text!r} is not a page or a range; count from 1, and write it like "1-4,9"')


def pages_in(ranges: PageRanges, total: int) -> list[int]:
    """Return the pages that exist, each once and in the document's order."""
    pages: list[int] = []
    for first, last in sorted(ranges):
        pages += range(max(first, pages[-1] + 1 if pages else 1), min(last, total) + 1)
    return pages


def write_pages(pages: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(pages)), lambda pair: pair[1] - pair[0])
    spans = ([page for _, page in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


Seconds = Annotated[float, Field(ge=0, le=1e7)]


def _write_ranges(ranges: PageRanges) -> str:
    return ",".join(f"{first}-{'' if last == OPEN_END else last}" for first, last in ranges)


_PAGES_SCHEMA = {
    "type": ["string", "integer", "array"],
    "minimum": 1,
    "items": {"type": ["string", "integer"], "minimum": 1},
    "examples": ["1-4,9"],
}
Pages = Annotated[
    PageRanges,
    PlainValidator(parse_pages),
    PlainSerializer(_write_ranges),
    WithJsonSchema(_PAGES_SCHEMA),
]


def _check_order(start_s: float, end_s: float | None) -> None:
    if end_s is not None and end_s <= start_s:
        raise ValueError(f"end_s ({end_s:g}) must be after start_s ({start_s:g})")


class Clip(StrictModel):
    """The stretch of a recording to use, in seconds from its start."""

    start_s: Seconds = 0
    end_s: Seconds | None = None

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        _check_order(self.start_s, self.end_s)
        return self


class VideoOptions(Clip):
    """The stretch of a video to use, and how its frames are chosen."""

    fps: PositiveFloat | None = None
    max_frames: PositiveInt | None = None
    prune: bool | None = None
    """Drop still frames."""
    soundtrack: bool | None = None
    """False sends the picture alone."""
    scan: ScanMode | None = None
    """How much of a long video is examined. `auto` examines all of one that is mostly still."""
    search: bool | None = None
    """True lets the model choose where to look, in several calls."""


class DocumentOptions(StrictModel):
    pages: Pages | None = None


class GatewayOptions(StrictModel):
    """How media is prepared, unless a part has its own options. The operator's caps still hold."""

    video: VideoOptions = VideoOptions()
    audio: Clip = Clip()
    document: DocumentOptions = DocumentOptions()
    overflow: Literal["drop_oldest", "reject"] = "drop_oldest"
    """Whether a request that does not fit is reduced, or refused."""
    prefer: Literal["whole", "fast"] = "whole"
    """Pick the backend that loses least of the media, or the one that would finish soonest."""


class PartOptions(StrictModel):
    """The options beside one part's URL or file_id. None leaves the request's default."""

    start_s: Seconds | None = None
    end_s: Seconds | None = None
    fps: PositiveFloat | None = None
    max_frames: PositiveInt | None = None
    prune: bool | None = None
    """Drop still frames."""
    soundtrack: bool | None = None
    """False sends the picture alone."""
    scan: ScanMode | None = None
    """How much of a long video is examined. `auto` examines all of one that is mostly still."""
    pages: Pages | None = None

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        _check_order(self.start_s or 0, self.end_s)
        return self

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


NO_GATEWAY_OPTIONS = GatewayOptions()
NO_PART_OPTIONS = PartOptions()
