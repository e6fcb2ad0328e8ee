"""Plan text files: as their source or, for an HTML page that is too long, as its readable text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.core.request import Media
from gateway.media.types import AnalysedMedia, TextInfo, TextSpec
from gateway.planning.document import HEADER_TOKENS, quoted_name
from gateway.planning.parts import PartNote, PlannedPart, ScaleFactor

READABLE_LOSS = 0.5


def lay_out_text(
    part: Media, info: TextInfo, scaling: ScaleFactor
) -> Iterator[PlannedPart | PartNote]:
    """Yield a text file as one planned part, between markers."""
    form = ""
    if info.span == info.readable:
        form = ", the page's readable text without its markup"
        text = (
            f"the HTML source was too long for {scaling.limit}, so its readable text was sent, "
            "without markup, scripts or styles."
        )
        yield PartNote(part, text, READABLE_LOSS)
    runs = (f"[File{quoted_name(part)}{form}]\n", info.span, "\n[End of file]\n")
    yield PlannedPart(part, TextSpec(info.file, runs), info.tokens + HEADER_TOKENS)


def as_readable(item: AnalysedMedia) -> AnalysedMedia:
    """Return an HTML page with its readable text in place of its source, and others as they are."""
    info = item.info
    if isinstance(info, TextInfo) and info.readable and markup_tokens(item):
        return replace(item, info=replace(info, span=info.readable, tokens=info.readable_tokens))
    return item


def markup_tokens(item: AnalysedMedia) -> int:
    """Return the tokens that an item's readable text would save."""
    info = item.info
    if isinstance(info, TextInfo) and info.readable:
        return max(0, info.tokens - info.readable_tokens)
    return 0


def with_sources_that_fit(items: Sequence[AnalysedMedia], spare: float) -> list[AnalysedMedia]:
    """Return the items with as many pages left as source as `spare` tokens pay for.

    The latest turn's pages come first, and within a turn the shortest.
    """
    sources = set()
    for item in sorted(items, key=lambda item: (-item.part.message, markup_tokens(item))):
        if markup_tokens(item) <= spare:
            spare -= markup_tokens(item)
            sources.add(item.part.param)
    return [item if item.part.param in sources else as_readable(item) for item in items]
