"""Plan documents: which pages go as images, at what size, and which as their text layer."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gateway.core.errors import MediaLimitError
from gateway.core.media import Size
from gateway.core.options import write_pages
from gateway.core.request import Media
from gateway.families.base import Family
from gateway.media.types import DocumentInfo, ImageSpec, Page, Span, TextInfo, TextSpec
from gateway.planning.budget import DECODED_LIMIT, RESIZED_PIXEL_BYTES
from gateway.planning.capabilities import Capabilities
from gateway.planning.parts import PART_TOKENS, PartNote, PlannedPart, ScaleFactor

# Of full detail. The last is 96 dpi by default, below which small print blurs.
SCALES = (1, 0.87, 0.75, 0.64)
LEGIBLE_PIXELS = 850_000  # a page is not shrunk below this, which is A4 at 96 dpi
SOME_PICTURES = 0.05  # of a page; less is rules and logos
HEADER_TOKENS = 64
LABEL_TOKENS = 14


def lay_out_text(part: Media, info: TextInfo) -> PlannedPart:
    """Return a text file as one planned part, between markers."""
    runs = (f"[File{quoted_name(part)}]\n", info.span, "\n[End of file]\n")
    return PlannedPart(part, TextSpec(info.file, runs), info.tokens + HEADER_TOKENS)


def lay_out_document(
    part: Media, info: DocumentInfo, backend: Capabilities, slots: int, scaling: ScaleFactor
) -> Iterator[PlannedPart | PartNote]:
    """Yield the page images, one text part for the document, and notes on what was lost.

    The caller ensures that `slots` is enough for the scanned pages.
    """
    family = backend.family
    # Scanned pages first, and then those whose text layer says least about them.
    ranked = sorted(
        info.pages,
        key=lambda page: (not page.scanned, page.pictures < 0.5, page.pictures < SOME_PICTURES),
    )
    max_images = min(slots, max(_max_page_images(info.pages, backend), len(scanned_pages(info))))
    shown, scale = _choose_images(ranked, family, max_images, scaling.share)
    for page in info.pages:
        if page.number in shown:
            size, tokens = _page_image(page.size, scale, family)
            yield PlannedPart(part, ImageSpec(part.stored, size, page.number), tokens)
    as_text = [page for page in info.pages if page.number not in shown]
    with_text = [
        page for page in info.pages if page.number not in shown or _is_illegible(page, family)
    ]
    numbers = tuple(page.number for page in with_text)
    tokens = HEADER_TOKENS + LABEL_TOKENS * len(info.pages) + sum(p.tokens for p in with_text)
    spec = TextSpec(info.file, tuple(_text_runs(part, info, shown, set(numbers))), numbers)
    yield PlannedPart(part, spec, tokens)

    if as_text:
        why = f"the backend has {slots} image slot{'s' * (slots != 1)} free"
        if len(shown) < slots:
            why = f"of {DECODED_LIMIT if len(shown) == max_images else scaling.limit}"
        pages = write_pages(page.number for page in as_text)[:200]
        text = (
            f"only the text of page{'s' * (len(as_text) > 1)} {pages} was "
            f"sent, not its layout or pictures, because {why}."
        )
        yield PartNote(part, text, len(as_text) / len(info.pages) / 2)
    if shown and scale < 1:
        text = f"the page images were shrunk by up to {1 - scale:.0%} to fit {scaling.limit}."
        yield PartNote(part, text, (1 - scale) / 4)


def _choose_images(
    ranked: list[Page], family: Family, slots: int, share: float
) -> tuple[set[int], float]:
    """Return the numbers of the pages to send as images, and their scale.

    Pages shrink, while they stay legible, before any falls back to its text.
    """
    best = ranked[:slots]
    all_text = sum(page.tokens for page in ranked)
    budget = share * (all_text + sum(_extra_tokens(page, 1, family) for page in best))
    for scale in SCALES:
        cost = all_text + sum(_extra_tokens(page, scale, family) for page in best)
        if cost <= budget:
            return {page.number for page in best}, scale
    # A dense page costs less as an image than as text, so it is shown whatever the budget.
    ranked = sorted(ranked, key=lambda p: (not p.scanned, _extra_tokens(p, scale, family) > 0))
    shown, cost = set(), all_text
    for page in ranked[:slots]:
        extra = _extra_tokens(page, scale, family)
        if not page.scanned and extra > 0 and cost + extra > budget:
            break
        shown.add(page.number)
        cost += extra
    return shown, scale


def _max_page_images(pages: Sequence[Page], backend: Capabilities) -> int:
    """Return how many pages the backend can decode at the smallest legible size."""
    if not backend.max_decoded_bytes:
        return len(pages)
    family = backend.family
    sizes = {page.size for page in pages}
    area = max(family.image_size(_page_image(size, SCALES[-1], family)[0]).area for size in sizes)
    return backend.max_decoded_bytes // (area * RESIZED_PIXEL_BYTES)


def _extra_tokens(page: Page, scale: float, family: Family) -> int:
    """Return what the page's image costs beyond the text that it replaces."""
    saved = 0 if _is_illegible(page, family) else page.tokens
    return _page_image(page.size, scale, family)[1] + PART_TOKENS - saved


def _is_illegible(page: Page, family: Family) -> bool:
    """Return True if the page's image is too coarse to read, so that its text must go too.

    That is so for a poster, or for any page on a small model.
    """
    return bool(page.tokens) and 4 * _page_image(page.size, 1, family)[0].area < page.size.area


@lru_cache(maxsize=1024)
def _page_image(full: Size, scale: float, family: Family) -> tuple[Size, int]:
    """Return the size and token count of a page's image at this scale."""
    largest = min(full.area, family.image_size(full).area)
    area = max(largest * scale**2, min(largest, LEGIBLE_PIXELS))
    size = Size(*(max(1, round(side * math.sqrt(area / full.area))) for side in full))
    return size, family.image_tokens(size)


def _text_runs(
    part: Media, info: DocumentInfo, shown: set[int], with_text: set[int]
) -> Iterator[str | Span]:
    """Yield the document's text: labels as strings, and each page's text as a span of its file."""
    count = f"{info.total} page{'s' * (info.total != 1)}"
    if len(info.pages) < info.total:
        count = f"pages {write_pages(page.number for page in info.pages)} of {info.total}"
    yield f"[Document{quoted_name(part)}, {count}]\n"
    for page in info.pages:
        if page.number in shown:
            yield f"[Page {page.number}: attached as an image]\n"
        else:
            lacks = ", without its pictures" if page.pictures >= SOME_PICTURES else ""
            yield f"[Page {page.number}{lacks}]\n"
        if page.number in with_text:
            yield page.span
            yield "\n"
    yield "[End of document]\n"


def quoted_name(part: Media) -> str:
    """Return the part's file name in quotes after a space, or nothing if it has none."""
    return f" {json.dumps(part.name, ensure_ascii=False)}" if part.name else ""


def scanned_pages(info: DocumentInfo) -> list[int]:
    return [page.number for page in info.pages if page.scanned]


def too_many_scans_error(
    part: Media, info: DocumentInfo, backend: Capabilities, slots: int, budget: float
) -> MediaLimitError:
    scans = scanned_pages(info)
    return MediaLimitError(
        f"{part.param}: {len(scans)} of the pages ({write_pages(scans)[:200]}) have no text layer "
        f"and need an image each, and backend {backend.name!r} has {slots} image "
        f"slot{'s' * (slots != 1)} free. {suggest_pages(info.pages, backend, slots, budget)}",
        part.param,
    )


def suggest_pages(pages: Sequence[Page], backend: Capabilities, slots: int, budget: float) -> str:
    """Return advice naming the first run of pages that fits `slots` images and `budget` tokens."""
    run: list[int] = []
    left, free = budget - HEADER_TOKENS - PART_TOKENS, min(slots, _max_page_images(pages, backend))
    for page in pages:
        cost = LABEL_TOKENS + page.tokens
        if page.scanned:
            cost += _extra_tokens(page, SCALES[-1], backend.family)
        if cost <= left and page.scanned <= free:
            run.append(page.number)
            left, free = left - cost, free - page.scanned
        elif run:
            break
    if not run:
        return "No page would fit: send less beside it, or use another backend."
    return f'Send fewer pages: gateway.document.pages "{write_pages(run)[:200]}" would fit.'
