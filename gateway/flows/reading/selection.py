"""Decide which of a request's items are read in parts, and the room for their findings. No I/O.

The planner is the judge of what fits.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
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
LEAST_FINDINGS_TOKENS = 128  # with their heading. Items that would have less share one list


class Scope(Enum):
    """What must reach the model, from the most to the least. The planner may omit the rest."""

    EARLIER = auto()  # earlier turns' scans, their texts that fit no backend alone, and all below
    ATTACHED = auto()  # the files inside a PDF, and all below
    LATEST = auto()  # the latest media, even when it is old, since a follow-up is about it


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
    def is_pooled(self) -> bool:
        """Whether the items are too many for each to have findings of its own in the answer."""
        return self.room < LEAST_FINDINGS_TOKENS * len(self.items)

    @property
    def params(self) -> set[str]:
        return {item.part.param for item in self.items}


def is_text(item: AnalysedMedia) -> bool:
    """Whether the item reaches the model as a document, a text file or a transcript."""
    return bool(item.transcript) or isinstance(item.info, DocumentInfo | TextInfo)


def word_tokens(item: AnalysedMedia) -> int:
    """Return the tokens of an item's own words, in their shortest whole form."""
    info = item.info
    if item.transcript:
        return item.transcript.tokens
    if isinstance(info, TextInfo):
        return info.readable_tokens if info.readable else info.tokens
    assert isinstance(info, DocumentInfo), "only texts are read"
    return sum(page.tokens for page in info.pages)


def text_tokens(item: AnalysedMedia) -> int:
    """Return the tokens of an item's words, with its heading and its pages' labels."""
    pages = item.info.pages if isinstance(item.info, DocumentInfo) else ()
    return HEADER_TOKENS + LABEL_TOKENS * len(pages) + word_tokens(item)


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


def select(prepared: PreparedRequest, scope: Scope) -> Selection | None:
    """Return the items to read, or None if the request fits a backend, or would not even then."""
    eligible, latest = prepared.eligible, prepared.items[-1].part.message
    backends = distinct_capabilities([u for u in eligible if u.up] or eligible)

    def unseen(
        items: Sequence[AnalysedMedia], needed: Sequence[AnalysedMedia]
    ) -> list[Scan] | None:
        results = (_unseen_scans(prepared, items, needed, backend, scope) for backend in backends)
        return min((each for each in results if each is not None), key=count_pages, default=None)

    texts = [
        item
        for item in filter(is_text, prepared.items)
        if not item.part.old
        or item.part.message == latest
        or (scope is Scope.EARLIER and (scanned_pages_of(item) or unseen([item], [item]) != []))
    ]
    if not texts:
        return None
    if (scans := unseen(prepared.items, texts)) is not None:
        return Selection(scans) if scans else None
    ready = distinct_capabilities(readiest(eligible, eligible))
    for backend in sorted(ready, key=context_of, reverse=True):
        # Other media shrinks to leave half of the room, but not for an earlier turn's sake.
        for least_share in (1 / 2, 0):
            if selection := _select_for(prepared, texts, backend, least_share, scope):
                # Once earlier scans are text, the latest media may fit as it is.
                earlier = [scan for scan in selection.scans if scan.item.part.message < latest]
                return Selection(earlier) if earlier else selection
    return None


def _select_for(
    prepared: PreparedRequest,
    texts: Sequence[AnalysedMedia],
    backend: Capabilities,
    least_share: float,
    scope: Scope,
) -> Selection | None:
    """Keep the latest and shortest texts whole in half of the room, and select the rest."""
    params, first = {item.part.param for item in texts}, min(item.part.message for item in texts)
    others = [
        with_text(item, "", 0) if item.part.param in params else item
        for item in prepared.items
        if item.part.message >= first or not item.part.old
    ]
    room = room_for(prepared.request, others, backend, least_share)
    slots = backend.limits["image"] - sum(isinstance(item.info, ImageInfo) for item in others)

    def cost(item: AnalysedMedia) -> int:
        images = (page_image(page.size, 1, backend.family)[1] for page in scanned_pages_of(item))
        return text_tokens(item) + sum(images)

    chosen, left = [], room
    for item in sorted(texts, key=lambda item: (-item.part.message, cost(item))):
        count = len(scanned_pages_of(item))
        if cost(item) <= left - room // 2 and count <= max(0, slots):
            left, slots = left - cost(item), slots - count
        else:
            chosen.append(item)
    if not chosen or left < LEAST_FINDINGS_TOKENS:
        return None
    scans = [Scan(item, pages) for item in chosen if (pages := scanned_pages_of(item))]
    if not page_readers(prepared):
        if any(page.scanned for scan in scans for page in scan.pages):
            return None
        scans = []
    read = {item.part.param: with_text(item, "", left // len(chosen)) for item in chosen}
    items = [read.get(item.part.param, item) for item in prepared.items]
    needed = [read.get(item.part.param, item) for item in texts]
    if (unseen := _unseen_scans(prepared, items, needed, backend, scope)) is None:
        return None
    return Selection(scans + unseen, [item for item in texts if item.part.param in read], left)


def _unseen_scans(
    prepared: PreparedRequest,
    items: Sequence[AnalysedMedia],
    needed: Sequence[AnalysedMedia],
    backend: Capabilities,
    scope: Scope,
) -> list[Scan] | None:
    """Return the scanned pages of `needed` that the backend's plan would not show.

    Return None if the backend has no room for those items and an answer.
    """
    request, params = prepared.request, {item.part.param for item in items}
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
    if scope is not Scope.LATEST and any(attached_pages(i) - shown - written for i in needed):
        return None
    scans = (
        Scan(item, [p for p in scanned_pages_of(item) if (item.part.param, p.number) not in shown])
        for item in needed
    )
    return [scan for scan in scans if scan.pages] if page_readers(prepared) else []


def attached_pages(item: AnalysedMedia) -> set[tuple[str, int]]:
    """Return the pages of the files inside a PDF, which a plan would cut to fit."""
    pages = item.info.pages if isinstance(item.info, DocumentInfo) else ()
    return {(item.part.param, page.number) for page in pages if page.optional}


def count_pages(scans: Iterable[Scan]) -> int:
    return sum(len(scan.pages) for scan in scans)


def share_room(room: int, needs: Sequence[int]) -> list[int]:
    """Divide the room evenly, and give what one does not need to the others."""
    shares = [0] * len(needs)
    for done, at in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[at] = min(needs[at], room // (len(needs) - done))
        room -= shares[at]
    return shares
