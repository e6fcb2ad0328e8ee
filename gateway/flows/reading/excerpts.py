"""Pack an item's passages into excerpts: the parts that one call each reads. No I/O.

Every passage is in exactly one excerpt, in order. Page text always goes as text, and pictures go
beside it while an excerpt has slots for them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from gateway.core.media import StoredFile
from gateway.flows.reading.sizes import PartSize, image_within
from gateway.media.types import (
    AnalysedMedia,
    DocumentInfo,
    ExcerptInfo,
    ImageSpec,
    Page,
    Passage,
    Picture,
    Span,
    TextInfo,
    TextSpec,
)
from gateway.planning.document import (
    LABEL_TOKENS,
    SOME_PICTURES,
    page_label,
    page_spec,
    quoted_name,
)
from gateway.planning.parts import PART_TOKENS
from gateway.planning.pictures import picture_image, ranked_pictures
from gateway.planning.speech import line_times_s
from gateway.routing.upstream import distinct_capabilities

PASSAGES_A_PART = 8
_FULL_SHARE = 0.75  # an excerpt this full ends before a page that it could not hold whole
_IMAGE_SHARE = 1 / 3  # of an excerpt, for one picture at most


class Position(NamedTuple):
    """A page, a line of a text, a line of a page, or a time."""

    page: Page | None = None
    line: int | None = None
    time_s: int | None = None
    file: str = ""  # only among the findings of several items

    def __str__(self) -> str:
        if self.time_s is not None:
            return f"{self.time_s} s"
        names = [self.page and page_label(self.page), self.line and f"line {self.line}"]
        return ", ".join(name for name in names if name)


class Location(NamedTuple):
    """The stretch of an item from one position to another."""

    first: Position
    last: Position

    def __str__(self) -> str:
        first, last = self
        if first.file != last.file:
            return f"{first.file} to {last.file}"
        if first.file:
            return f"{first.file}, {self.in_file('')}"
        if first.time_s is not None:
            return f"{first.time_s}-{last}"
        if first == last:
            return str(first)
        if first.page is last.page and first.line and last.line:
            return ", ".join(
                filter(None, [str(Position(first.page)), f"lines {first.line}-{last.line}"])
            )
        start, end = (None if each.line else each.page for each in self)
        if start and end and start.unit == end.unit and not (start.title or end.title):
            return f"{start.unit}s {start.number}-{end.number}"
        return f"{first} to {last}"

    def in_file(self, file: str) -> "Location":
        return Location(self.first._replace(file=file), self.last._replace(file=file))


class LabelledImage(NamedTuple):
    label: str
    spec: ImageSpec
    tokens: int


@dataclass(frozen=True)
class Block:
    """A passage, with where it is and the pictures that belong with it."""

    passage: Passage
    location: Location
    tokens: int  # of its text and label
    page: Page | None = None
    images: tuple[LabelledImage, ...] = ()


Excerpt = Sequence[Block]


def spans_of(item: AnalysedMedia) -> tuple[StoredFile, list[Span]]:
    """Return the file that holds a document's or a text file's words, and where they are in it."""
    info = item.info
    if isinstance(info, TextInfo):
        return info.file, [info.readable or info.span]
    assert isinstance(info, DocumentInfo), "a transcript is in no file"
    return info.file, [page.span for page in info.pages]


def blocks_of(
    item: AnalysedMedia, passages: Sequence[Sequence[Passage]], size: PartSize, ratio: float
) -> list[Block]:
    """Return the item's blocks, given the passages of each of its spans."""
    if isinstance(item.info, DocumentInfo):
        # A picture that is repeated is shown where it first occurs.
        wanted = {picture.number for picture in ranked_pictures(item.info.pages)}
        embedded = (
            picture for page in reversed(item.info.pages) for picture in page.embedded[::-1]
        )
        shown = set({p.number: p for p in embedded if p.number in wanted}.values())
        return [
            block
            for page, own in zip(item.info.pages, passages, strict=True)
            for block in _page_blocks(item, page, own, shown, size, ratio)
        ]
    times_s = line_times_s(item.transcript.text) if item.transcript else []
    blocks = []
    for passage in passages[0]:
        first, last = Position(line=passage.first_line), Position(line=passage.last_line)
        if times_s:
            first = Position(time_s=times_s[passage.first_line - 1][0])
            last = Position(time_s=times_s[passage.last_line - 1][1])
        blocks.append(Block(passage, Location(first, last), math.ceil(ratio * passage.tokens)))
    return blocks


def _page_blocks(
    item: AnalysedMedia,
    page: Page,
    passages: Sequence[Passage],
    shown: set[Picture],
    size: PartSize,
    ratio: float,
) -> Iterator[Block]:
    assert isinstance(item.info, DocumentInfo)
    backends, most_tokens = distinct_capabilities(size.backends), int(_IMAGE_SHARE * size.tokens)

    def image(label: str, spec: ImageSpec) -> LabelledImage:
        fitted, tokens = image_within(spec.size, backends, most_tokens)
        return LabelledImage(label, replace(spec, size=fitted), tokens + PART_TOKENS + LABEL_TOKENS)

    waiting = sorted(shown.intersection(page.embedded), key=lambda picture: -picture.marker)
    label_tokens = LABEL_TOKENS + len(page.title + page.attachment) // 2
    for passage in passages or [Passage(page.span, 0, 1, 1, None)]:
        images = []
        is_first, is_last = passage.span[0] == page.span[0], sum(passage.span) == sum(page.span)
        if is_first and _has_pictures(page):
            spec = page_spec(item.part, item.info, page, page.size)
            images.append(image(page_label(page), spec))
        while waiting and (is_last or waiting[-1].marker < sum(passage.span)):
            picture = waiting.pop()
            full, _ = picture_image(picture, 1, backends[0].family)
            spec = ImageSpec(item.info.file, full, span=picture.span)
            images.append(image(f"picture {picture.number}", spec))
        location = Location(
            Position(page, None if is_first else passage.first_line),
            Position(page, None if is_last else passage.last_line),
        )
        tokens = math.ceil(ratio * passage.tokens) + label_tokens
        yield Block(passage, location, tokens, page, tuple(images))


def _has_pictures(page: Page) -> bool:
    return bool(page.size.area) and page.pictures >= SOME_PICTURES


def pictures_in(item: AnalysedMedia) -> int:
    """Count a document's embedded pictures, and its pages that have pictures."""
    pages = item.info.pages if isinstance(item.info, DocumentInfo) else ()
    embedded = {picture.number for page in pages for picture in page.embedded}
    return len(embedded) + sum(map(_has_pictures, pages))


def pack(blocks: Sequence[Block], most_tokens: int, most_images: int) -> list[Excerpt]:
    """Return excerpts of at most `most_tokens`, without the pictures that get no slot."""
    excerpts: list[list[Block]] = []
    left = slots = 0
    for _, same_page in groupby(blocks, lambda block: id(block.page)):
        page = list(same_page)
        if left < min(sum(block.tokens for block in page), (1 - _FULL_SHARE) * most_tokens):
            left = 0
        for block in page:
            wanted = block.images[0].tokens if block.images and slots else 0
            if block.tokens + wanted > left:
                excerpts.append([])
                left, slots = most_tokens, most_images
            left -= block.tokens
            images = []
            for image in block.images:
                if slots > 0 and image.tokens <= left:
                    images.append(image)
                    left, slots = left - image.tokens, slots - 1
            excerpts[-1].append(replace(block, images=tuple(images)))
    return list(excerpts)


def smaller(excerpt: Excerpt) -> list[Excerpt]:
    """Return what to read in place of an excerpt that was refused, if anything is smaller."""
    if excerpt[1:]:
        middle = len(excerpt) // 2
        return [excerpt[:middle], excerpt[middle:]]
    return [[replace(excerpt[0], images=())]] if excerpt[0].images else []


def location_of(excerpt: Excerpt) -> Location:
    return Location(excerpt[0].location.first, excerpt[-1].location.last)


def noun_for(item: AnalysedMedia) -> str:
    """Return what to call the item's text, with its file's name."""
    if item.transcript:
        return f"transcript of the {'video' if item.sound else 'recording'}{quoted_name(item.part)}"
    kind = "document" if isinstance(item.info, DocumentInfo) else "file"
    return kind + quoted_name(item.part)


def lay_out_excerpt(item: AnalysedMedia, file: StoredFile, excerpt: Excerpt) -> ExcerptInfo:
    """Return the text and images that the model reads of an excerpt."""
    images = [image for block in excerpt for image in block.images]
    runs: list[str | Span] = [f"[One part of the {noun_for(item)}: {location_of(excerpt)}]\n"]
    if images:
        runs.append(f"[Its images show, in order: {', '.join(i.label for i in images)}]\n")
    attachment = ""
    for _, same_page in groupby(excerpt, lambda block: id(block.page)):
        first, *rest = same_page
        if page := first.page:
            if page.attachment != attachment:
                attachment = page.attachment
                runs.append(f"[Embedded file{quoted_name(replace(item.part, name=attachment))}]\n")
            label = page_label(page)
            continued = ", continued" if first.location.first.line else ""
            runs.append(f"[{label[0].upper()}{label[1:]}{continued}]\n")
        if header := first.passage.header:
            runs += ["[The table's header row, repeated]\n", header]
        runs += [*(block.passage.span for block in (first, *rest)), "\n"]
    text = TextSpec(file, (*runs, "[End of part]\n"))
    tokens = sum(block.tokens for block in excerpt)
    return ExcerptInfo(text, tokens, tuple(image.spec for image in images))
