"""Decide which of a request's items are read in parts, and the room for their findings. No I/O.

The planner is the judge of what fits. `ratio` is how many tokens a text really has for each that
is estimated.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.core.errors import InvalidRequestError
from gateway.engine.interface import PreparedRequest
from gateway.flows.transcription import readiest
from gateway.media.types import (
    AnalysedMedia,
    DocumentInfo,
    ExcerptInfo,
    ImageInfo,
    ImageSpec,
    Page,
    TextInfo,
    TextSpec,
    Transcript,
)
from gateway.planning.capabilities import Capabilities
from gateway.planning.document import HEADER_TOKENS, LABEL_TOKENS, page_image
from gateway.planning.plan import make_plan
from gateway.planning.room import context_of, room_for
from gateway.routing.upstream import Upstream, distinct_capabilities

LEAST_ANSWER_TOKENS = 256  # a text that leaves the answer less than this does not fit
LEAST_FINDINGS_TOKENS = 128  # for each item, with its heading


class Scan(NamedTuple):
    """Pages of a document that the model is to read from their images."""

    item: AnalysedMedia
    pages: Sequence[Page]


@dataclass(frozen=True)
class Selection:
    """What to read next: any scans, after which the rest may fit, or else the texts."""

    scans: Sequence[Scan] = ()
    items: Sequence[AnalysedMedia] = ()
    room: int = 0  # in the answer's prompt, for the findings of all the items

    @property
    def params(self) -> set[str]:
        return {item.part.param for item in self.items}


def is_text(item: AnalysedMedia) -> bool:
    """Whether the item reaches the model as a document, a text file or a transcript."""
    return bool(item.transcript) or isinstance(item.info, DocumentInfo | TextInfo)


def text_tokens(item: AnalysedMedia) -> int:
    """Return the estimated tokens of an item's text, in its shortest whole form."""
    info = item.info
    if item.transcript:
        return item.transcript.tokens
    if isinstance(info, TextInfo):
        return HEADER_TOKENS + (info.readable_tokens if info.readable else info.tokens)
    assert isinstance(info, DocumentInfo), "only texts are read"
    return HEADER_TOKENS + sum(LABEL_TOKENS + page.tokens for page in info.pages)


def scanned_pages_of(item: AnalysedMedia) -> list[Page]:
    """Return the pages that only their image tells of."""
    pages = item.info.pages if isinstance(item.info, DocumentInfo) else ()
    return [page for page in pages if page.needs_image]


def with_text(item: AnalysedMedia, text: str, tokens: int) -> AnalysedMedia:
    """Return the item with `text` in place of its own. A video keeps its frames."""
    if item.transcript:
        return replace(item, transcript=Transcript(text, tokens))
    spec = TextSpec(item.part.stored, (text,))
    return replace(item, info=ExcerptInfo(spec, tokens, notes=item.info.notes))


def page_readers(prepared: PreparedRequest) -> list[Upstream]:
    """Return the readiest backends that can be shown a page."""
    able = [upstream for upstream in prepared.pool if upstream.capabilities.limits["image"]]
    return able and readiest(able, able)


def with_items(prepared: PreparedRequest, items: Iterable[AnalysedMedia]) -> PreparedRequest:
    """Return the request with these items in place of those of the same parts."""
    new = {item.part.param: item for item in items}
    return replace(prepared, items=[new.get(item.part.param, item) for item in prepared.items])


def select(prepared: PreparedRequest, ratio: float, *, earlier: bool) -> Selection | None:
    """Return the items to read, or None if the request fits a backend, or would not even then.

    The latest media counts even when it is old, since a follow-up is about it. With `earlier`, so
    does an earlier text that fits no backend alone. Other earlier media is the planner's to omit.
    """
    eligible, latest = prepared.eligible, prepared.items[-1].part.message
    backends = distinct_capabilities([u for u in eligible if u.up] or eligible)

    def unseen(
        items: Sequence[AnalysedMedia], needed: Sequence[AnalysedMedia]
    ) -> list[Scan] | None:
        results = (_unseen_scans(prepared, items, needed, backend, ratio) for backend in backends)
        return min((each for each in results if each is not None), key=count_pages, default=None)

    texts = [
        item
        for item in filter(is_text, prepared.items)
        if not item.part.old
        or item.part.message == latest
        or (earlier and unseen([item], [item]) != [])
    ]
    if not texts:
        return None
    if (scans := unseen(prepared.items, texts)) is not None:
        return Selection(scans) if scans else None
    ready = distinct_capabilities(readiest(eligible, eligible))
    for backend in sorted(ready, key=context_of, reverse=True):
        if selection := _select_for(prepared, texts, backend, ratio):
            return selection
    return None


def _select_for(
    prepared: PreparedRequest, texts: Sequence[AnalysedMedia], backend: Capabilities, ratio: float
) -> Selection | None:
    """Keep the shortest texts whole in half of the backend's room, and select the rest."""
    params, first = {item.part.param for item in texts}, min(item.part.message for item in texts)
    others = [
        with_text(item, "", 0) if item.part.param in params else item
        for item in prepared.items
        if item.part.message >= first or not item.part.old
    ]
    room = room_for(prepared.request, others, backend, least_share=1 / 2)
    slots = backend.limits["image"] - sum(isinstance(item.info, ImageInfo) for item in others)

    def cost(item: AnalysedMedia) -> int:
        images = (page_image(page.size, 1, backend.family)[1] for page in scanned_pages_of(item))
        return math.ceil(ratio * text_tokens(item)) + sum(images)

    chosen, left = [], room
    for item in sorted(texts, key=cost):
        count = len(scanned_pages_of(item))
        # Findings would be no shorter than a very short text.
        is_short = cost(item) <= max(left - room // 2, LEAST_FINDINGS_TOKENS)
        if is_short and count <= max(0, slots):
            left, slots = left - cost(item), slots - count
        else:
            chosen.append(item)
    if not chosen or left < LEAST_FINDINGS_TOKENS * len(chosen):
        return None
    scans = [Scan(item, pages) for item in chosen if (pages := scanned_pages_of(item))]
    if not page_readers(prepared):
        if any(page.scanned for scan in scans for page in scan.pages):
            return None
        scans = []
    read = {item.part.param: with_text(item, "", left // len(chosen)) for item in chosen}
    items = [read.get(item.part.param, item) for item in prepared.items]
    needed = [read.get(item.part.param, item) for item in texts]
    if (unseen := _unseen_scans(prepared, items, needed, backend, 1)) is None:
        return None
    return Selection(scans + unseen, [item for item in texts if item.part.param in read], left)


def _unseen_scans(
    prepared: PreparedRequest,
    items: Sequence[AnalysedMedia],
    needed: Sequence[AnalysedMedia],
    backend: Capabilities,
    ratio: float,
) -> list[Scan] | None:
    """Return the scanned pages of `needed` that the backend's plan would not show.

    Return None if the backend has no room for those items and an answer.
    """
    request, params = prepared.request, {item.part.param for item in items}
    unestimated = math.ceil((ratio - 1) * sum(map(text_tokens, filter(is_text, needed))))
    request = replace(request, text_tokens=request.text_tokens + unestimated)
    probed = [entry for entry in prepared.probed if entry.part.param in params]
    try:
        plan = make_plan(request, probed, items, backend)
    except InvalidRequestError:
        return None
    answer_tokens = min(request.max_tokens or math.inf, LEAST_ANSWER_TOKENS)
    if plan.prompt_tokens + answer_tokens > (backend.max_model_len or math.inf):
        return None
    sent = {planned.part.param for planned in plan.parts}
    if not all(item.part.param in sent for item in needed):
        return None
    shown = {(p.part.param, p.spec.page) for p in plan.parts if isinstance(p.spec, ImageSpec)}
    written = {
        (p.part.param, number)
        for p in plan.parts
        if isinstance(p.spec, TextSpec)
        for number in p.spec.pages
    }
    if any(_attached_pages(item) - shown - written for item in needed):
        return None
    scans = (
        Scan(item, [p for p in scanned_pages_of(item) if (item.part.param, p.number) not in shown])
        for item in needed
    )
    return [scan for scan in scans if scan.pages] if page_readers(prepared) else []


def _attached_pages(item: AnalysedMedia) -> set[tuple[str, int]]:
    """Return the pages of the PDFs and images inside a PDF, which a plan would cut to fit.

    An attached data file may still be cut, since it is seldom worth a reading.
    """
    pages = item.info.pages if isinstance(item.info, DocumentInfo) else ()
    return {(item.part.param, page.number) for page in pages if page.optional and page.size.area}


def count_pages(scans: Iterable[Scan]) -> int:
    return sum(len(scan.pages) for scan in scans)


def share_room(room: int, needs: Sequence[int]) -> list[int]:
    """Divide the room evenly, and give what one does not need to the others."""
    shares = [0] * len(needs)
    for done, at in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[at] = min(needs[at], room // (len(needs) - done))
        room -= shares[at]
    return shares
