"""Which pages go as images, how large, and which as their text layer."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gateway.chat.pages import write_pages
from gateway.chat.request import MediaPart
from gateway.errors import MediaLimitError
from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import DocumentFacts, Page, Span, TextFacts
from gateway.fit.pieces import PIECE_TOKENS, ImageForm, Note, Piece, Squeeze, TextForm
from gateway.fit.room import DECODED_LIMIT, RESIZED_PIXEL_BYTES
from gateway.models.base import Family, Size

# Of full detail. The last is 96 dpi by default, below which small print blurs.
SCALES = (1, 0.87, 0.75, 0.64)
LEGIBLE_PIXELS = 850_000  # a page is not shrunk below this, which is A4 at 96 dpi
SOME_PICTURES = 0.05  # of a page; less is rules and logos
HEADER_TOKENS = 64
LABEL_TOKENS = 14


def lay_out_text(part: MediaPart, facts: TextFacts) -> Piece:
    runs = (f"[File{named(part)}]\n", facts.span, "\n[End of file]\n")
    return Piece(part, TextForm(facts.file, runs), facts.tokens + HEADER_TOKENS)


def lay_out_document(
    part: MediaPart, facts: DocumentFacts, backend: Capabilities, slots: int, squeeze: Squeeze
) -> Iterator[Piece | Note]:
    """`slots` is enough for the scanned pages."""
    family = backend.family
    # Scanned pages first, and then those whose text layer says least about them.
    ranked = sorted(
        facts.pages,
        key=lambda page: (not page.scanned, page.pictures < 0.5, page.pictures < SOME_PICTURES),
    )
    most = min(slots, max(_most_pages(facts.pages, backend), len(scanned_pages(facts))))
    shown, scale = _choose(ranked, family, most, squeeze.share)
    for page in facts.pages:
        if page.number in shown:
            size, tokens = _picture(page.size, scale, family)
            yield Piece(part, ImageForm(part.stored, size, page.number), tokens)
    as_text = [page for page in facts.pages if page.number not in shown]
    read = [page for page in facts.pages if page.number not in shown or _blurs(page, family)]
    numbers = tuple(page.number for page in read)
    tokens = HEADER_TOKENS + LABEL_TOKENS * len(facts.pages) + sum(p.tokens for p in read)
    form = TextForm(facts.file, tuple(_runs(part, facts, shown, set(numbers))), numbers)
    yield Piece(part, form, tokens)

    if as_text:
        why = f"the backend has {slots} image slot{'s' * (slots != 1)} free"
        if len(shown) < slots:
            why = f"of {DECODED_LIMIT if len(shown) == most else squeeze.limit}"
        pages = write_pages(page.number for page in as_text)[:200]
        text = (
            f"only the text of page{'s' * (len(as_text) > 1)} {pages} was "
            f"sent, not its layout or pictures, because {why}."
        )
        yield Note(part, text, len(as_text) / len(facts.pages) / 2)
    if shown and scale < 1:
        text = f"the page images were shrunk by up to {1 - scale:.0%} to fit {squeeze.limit}."
        yield Note(part, text, (1 - scale) / 4)


def _choose(ranked: list[Page], family: Family, slots: int, share: float) -> tuple[set[int], float]:
    """Pages shrink, while they stay legible, before any is given up for its text."""
    best = ranked[:slots]
    all_text = sum(page.tokens for page in ranked)
    budget = share * (all_text + sum(_extra(page, 1, family) for page in best))
    for scale in SCALES:
        cost = all_text + sum(_extra(page, scale, family) for page in best)
        if cost <= budget:
            return {page.number for page in best}, scale
    # A dense page costs less as an image than as text, so it is shown whatever the budget.
    ranked = sorted(ranked, key=lambda p: (not p.scanned, _extra(p, scale, family) > 0))
    shown, cost = set(), all_text
    for page in ranked[:slots]:
        extra = _extra(page, scale, family)
        if not page.scanned and extra > 0 and cost + extra > budget:
            break
        shown.add(page.number)
        cost += extra
    return shown, scale


def _most_pages(pages: Sequence[Page], backend: Capabilities) -> int:
    """How many the backend can decode at the smallest legible size."""
    if not backend.max_decoded_bytes:
        return len(pages)
    family = backend.family
    sizes = {page.size for page in pages}
    area = max(family.image_size(_picture(size, SCALES[-1], family)[0]).area for size in sizes)
    return backend.max_decoded_bytes // (area * RESIZED_PIXEL_BYTES)


def _extra(page: Page, scale: float, family: Family) -> int:
    """What the page's image costs beyond its text."""
    saved = 0 if _blurs(page, family) else page.tokens
    return _picture(page.size, scale, family)[1] + PIECE_TOKENS - saved


def _blurs(page: Page, family: Family) -> bool:
    """A poster, or any page on a small model, is too coarse to read, so its text goes as well."""
    return bool(page.tokens) and 4 * _picture(page.size, 1, family)[0].area < page.size.area


@lru_cache(maxsize=1024)
def _picture(full: Size, scale: float, family: Family) -> tuple[Size, int]:
    largest = min(full.area, family.image_size(full).area)
    area = max(largest * scale**2, min(largest, LEGIBLE_PIXELS))
    size = Size(*(max(1, round(side * math.sqrt(area / full.area))) for side in full))
    return size, family.image_tokens(size)


def _runs(
    part: MediaPart, facts: DocumentFacts, shown: set[int], read: set[int]
) -> Iterator[str | Span]:
    count = f"{facts.total} page{'s' * (facts.total != 1)}"
    if len(facts.pages) < facts.total:
        count = f"pages {write_pages(page.number for page in facts.pages)} of {facts.total}"
    yield f"[Document{named(part)}, {count}]\n"
    for page in facts.pages:
        if page.number in shown:
            yield f"[Page {page.number}: attached as an image]\n"
        else:
            lacks = ", without its pictures" if page.pictures >= SOME_PICTURES else ""
            yield f"[Page {page.number}{lacks}]\n"
        if page.number in read:
            yield page.span
            yield "\n"
    yield "[End of document]\n"


def named(part: MediaPart) -> str:
    return f" {json.dumps(part.name, ensure_ascii=False)}" if part.name else ""


def scanned_pages(facts: DocumentFacts) -> list[int]:
    return [page.number for page in facts.pages if page.scanned]


def too_many_scans(
    part: MediaPart, facts: DocumentFacts, backend: Capabilities, slots: int, room: float
) -> MediaLimitError:
    scans = scanned_pages(facts)
    return MediaLimitError(
        f"{part.param}: {len(scans)} of the pages ({write_pages(scans)[:200]}) have no text layer "
        f"and need an image each, and backend {backend.name!r} has {slots} image "
        f"slot{'s' * (slots != 1)} free. {suggest_pages(facts.pages, backend, slots, room)}",
        part.param,
    )


def suggest_pages(pages: Sequence[Page], backend: Capabilities, slots: int, room: float) -> str:
    """Names the first run of pages that fits in `slots` images and `room` tokens."""
    run: list[int] = []
    left, free = room - HEADER_TOKENS - PIECE_TOKENS, min(slots, _most_pages(pages, backend))
    for page in pages:
        cost = LABEL_TOKENS + page.tokens
        if page.scanned:
            cost += _extra(page, SCALES[-1], backend.family)
        if cost <= left and page.scanned <= free:
            run.append(page.number)
            left, free = left - cost, free - page.scanned
        elif run:
            break
    if not run:
        return "No page would fit: send less beside it, or use another backend."
    return f'Send fewer pages: gateway.document.pages "{write_pages(run)[:200]}" would fit.'
