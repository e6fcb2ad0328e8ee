"""Decide which of a request's items are read in parts, and the room for their findings. No I/O.

The planner is the judge of what fits. `ratio` is how many tokens a text really has for each that
is estimated.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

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
from gateway.planning.document import HEADER_TOKENS, LABEL_TOKENS, page_image, poorly_read_pages
from gateway.planning.plan import make_plan
from gateway.planning.room import context_of, room_for
from gateway.routing.upstream import Upstream, distinct_capabilities

LEAST_ANSWER_TOKENS = 256  # a text that leaves the answer less than this does not fit
LEAST_FINDINGS_TOKENS = 128  # for each item, with its heading


@dataclass(frozen=True)
class Selection:
    """The items to read, and the tokens that the answer's prompt has for all their findings."""

    items: Sequence[AnalysedMedia]
    room: int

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
    return poorly_read_pages(item.info.pages) if isinstance(item.info, DocumentInfo) else []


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


def scans_in(selection: Selection, prepared: PreparedRequest) -> list[AnalysedMedia]:
    """Return the selected items whose pages must first be read from their images."""
    return list(filter(scanned_pages_of, selection.items)) if page_readers(prepared) else []


def select(prepared: PreparedRequest, ratio: float, *, earlier: bool) -> Selection | None:
    """Return the items to read, or None if the request fits a backend, or would not even then.

    The latest media counts even when it is old, since a follow-up is about it. With `earlier`, so
    does an earlier text that fits no backend alone. Other earlier media is the planner's to omit.
    """
    eligible, latest = prepared.eligible, prepared.items[-1].part.message
    backends = distinct_capabilities([u for u in eligible if u.up] or eligible)

    def fit(items: Sequence[AnalysedMedia], needed: Sequence[AnalysedMedia]) -> bool:
        return any(_fits(prepared, items, needed, backend, ratio) for backend in backends)

    texts = [
        item
        for item in filter(is_text, prepared.items)
        if not item.part.old or item.part.message == latest or (earlier and not fit([item], [item]))
    ]
    if not texts or fit(prepared.items, texts):
        return None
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
        scans = len(scanned_pages_of(item))
        # Findings would be no shorter than a very short text.
        is_short = cost(item) <= max(left - room // 2, LEAST_FINDINGS_TOKENS)
        if is_short and scans <= max(0, slots):
            left, slots = left - cost(item), slots - scans
        else:
            chosen.append(item)
    if not chosen or left < LEAST_FINDINGS_TOKENS * len(chosen):
        return None
    scans_of_chosen = (page for item in chosen for page in scanned_pages_of(item))
    if not page_readers(prepared) and any(page.scanned for page in scans_of_chosen):
        return None
    read = {item.part.param: with_text(item, "", left // len(chosen)) for item in chosen}
    items = [read.get(item.part.param, item) for item in prepared.items]
    if not _fits(prepared, items, [read.get(t.part.param, t) for t in texts], backend, 1):
        return None
    return Selection([item for item in texts if item.part.param in read], left)


def _fits(
    prepared: PreparedRequest,
    items: Sequence[AnalysedMedia],
    needed: Sequence[AnalysedMedia],
    backend: Capabilities,
    ratio: float,
) -> bool:
    """Whether the backend would get all of each `needed` item, and have room to answer."""
    request, params = prepared.request, {item.part.param for item in items}
    unestimated = math.ceil((ratio - 1) * sum(map(text_tokens, filter(is_text, needed))))
    request = replace(request, text_tokens=request.text_tokens + unestimated)
    probed = [entry for entry in prepared.probed if entry.part.param in params]
    try:
        plan = make_plan(request, probed, items, backend)
    except InvalidRequestError:
        return False
    answer_tokens = min(request.max_tokens or math.inf, LEAST_ANSWER_TOKENS)
    if plan.prompt_tokens + answer_tokens > (backend.max_model_len or math.inf):
        return False
    sent = {planned.part.param for planned in plan.parts}
    shown = {(p.part.param, p.spec.page) for p in plan.parts if isinstance(p.spec, ImageSpec)}
    scans = {(item.part.param, page.number) for item in needed for page in scanned_pages_of(item)}
    is_seen = scans <= shown or not page_readers(prepared)
    return is_seen and all(item.part.param in sent for item in needed)


def share_room(room: int, needs: Sequence[int]) -> list[int]:
    """Divide the room evenly, and give what one does not need to the others."""
    shares = [0] * len(needs)
    for done, at in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[at] = min(needs[at], room // (len(needs) - done))
        room -= shares[at]
    return shares
