"""Fit one request to one backend. Whatever a plan drops or changes, it says in a note."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.chat.request import ChatRequest
from gateway.errors import ContextError
from gateway.fit.capabilities import Capabilities
from gateway.fit.document import suggest_pages
from gateway.fit.facts import DocumentFacts, Item, Probed, TextFacts
from gateway.fit.generation import Generation, settle
from gateway.fit.layout import lay_out
from gateway.fit.limits import admit
from gateway.fit.pieces import Note, Piece, Squeeze, cost_of
from gateway.fit.room import Layout, Room, decoded_bytes, room_for
from gateway.fit.slots import image_slots, within_slots
from gateway.models.base import KINDS

TEMPLATE_TOKENS = 32
# Coarse steps, so that a growing conversation mostly resends the bytes that vLLM has cached.
SHARES = tuple(step / 2**halvings for halvings in range(9) for step in (1, 0.75))


@dataclass(frozen=True)
class Plan:
    backend: Capabilities
    pieces: list[Piece]
    omitted: list[Probed]
    max_tokens: int | None
    generation: Generation
    notes: list[str]
    loss: float  # 0 when the backend takes the request whole
    prompt_tokens: int  # its text is estimated
    text_fits: bool  # by our estimate; the backend has the last word

    @property
    def media(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.kind != "text"]

    @property
    def media_tokens(self) -> int:
        return sum(piece.tokens for piece in self.media)


def make_plan(
    request: ChatRequest,
    probed: Sequence[Probed],
    items: Sequence[Item],
    backend: Capabilities,
    *,
    cautious: bool = False,
) -> Plan:
    """`cautious` doubles the estimate for text, after a backend has said "too long"."""
    drop_old = request.wishes.overflow == "drop_oldest"
    admitted = {entry.part.param for entry in admit(probed, backend, drop_old=drop_old)}
    text_tokens = (TEMPLATE_TOKENS + request.text_tokens) * (1 + cautious)
    room = room_for(text_tokens, request.max_tokens, backend)
    kept = [_padded(item) if cautious else item for item in items if item.part.param in admitted]
    kept = within_slots(kept, backend, room.wanted, drop_old=drop_old)
    admitted = {item.part.param for item in kept}
    layout, squeezed_by = _fit(kept, room, may_yield=drop_old)

    pieces = [entry for entry in layout if isinstance(entry, Piece)]
    remarks = [entry for entry in layout if isinstance(entry, Note)]
    sent = {piece.part.param for piece in pieces}
    omitted = [entry for entry in probed if entry.part.param not in sent]
    for entry in omitted:
        slots = backend.limits[entry.kind if entry.kind in KINDS else "image"]
        limit = f"the limit of {slots}{' images' * (entry.kind == 'document')} a prompt"
        why = squeezed_by if entry.part.param in admitted else limit
        remarks.append(Note(entry.part, f"this earlier {entry.kind} was omitted to fit {why}.", 1))
    moved = {p.part.param: p.part for p in pieces if p.kind != "text"}.values()
    remarks += [
        Note(part, "the media was moved to a user message after the tool results, to be seen.")
        for part in moved
        if request.messages[part.message]["role"] == "tool" and not part.old
    ]
    notes = [*request.notes, *(f"{note.part.param}: {note.text}" for note in remarks)]
    loss = sum(note.loss for note in remarks)

    cost = cost_of(layout)
    max_tokens, left = request.max_tokens, room.left - cost
    # max_tokens is a ceiling: Omni's card sets 20,480, which would rule out every 16k backend.
    needed = max_tokens if max_tokens and request.fields.get("ignore_eos") else room.answer
    if 0 < left < needed:
        loss += 1 - left / needed
    # Completions are mostly load tests, which a cut made on an estimate would falsify.
    if max_tokens and 0 < left < max_tokens and request.task != "completion":
        notes.append(f"max_tokens was lowered from {max_tokens} to {left} to fit the context.")
        max_tokens = int(left)
    prompt_tokens = text_tokens + cost
    generation = settle(request, backend, prompt_tokens, max_tokens)
    return Plan(
        backend=backend,
        pieces=pieces,
        omitted=omitted,
        max_tokens=max_tokens,
        generation=generation,
        notes=notes + generation.shortfalls,
        loss=loss + len(generation.shortfalls),
        prompt_tokens=prompt_tokens,
        text_fits=left > 0,
    )


def _padded(item: Item) -> Item:
    """With half as much again for a file's text, whose estimate is closer than a message's."""
    facts = item.facts
    if said := item.transcript:
        return replace(item, transcript=replace(said, tokens=said.tokens * 3 // 2))
    if isinstance(facts, TextFacts):
        return replace(item, facts=replace(facts, tokens=facts.tokens * 3 // 2))
    if isinstance(facts, DocumentFacts):
        pages = tuple(replace(page, tokens=page.tokens * 3 // 2) for page in facts.pages)
        return replace(item, facts=replace(facts, pages=pages))
    return item


def _fit(items: list[Item], room: Room, *, may_yield: bool) -> tuple[Layout, str]:
    """The richest layout that leaves room for the answer, or else the leanest that fits at all.

    With it comes the limit that it had to fit, in words.
    """
    if not items:
        return [], ""
    layout = list(lay_out(items, room.backend, Squeeze(), drop_old=may_yield))
    if room.suits(layout):
        return layout, ""
    limit, dropped = room.limit_met_by(layout), 0

    def laid_out(step: tuple[int, float]) -> list[Piece | Note]:
        squeeze = Squeeze(step[1], limit)
        return list(lay_out(items[step[0] :], room.backend, squeeze, drop_old=True))

    if may_yield:
        steps = _concessions(items)
        first = bisect_left(steps, True, hi=len(steps) - 1, key=lambda s: room.suits(laid_out(s)))
        layout, dropped = laid_out(steps[first]), steps[first][0]
    if room.holds(layout):
        return layout, limit
    if may_yield and items[-1].part.old:
        return [], limit
    raise _no_room(items[dropped:], layout, room)


def _concessions(items: list[Item]) -> list[tuple[int, float]]:
    """How many items to drop, and the share for the rest, from the richest to the leanest.

    Old media goes first, oldest first; then what is left is thinned and shrunk. The latest media
    stays even when it is old, since a follow-up question is about it.
    """
    spare = sum(item.part.old and item.part.message < items[-1].part.message for item in items)
    return [(dropped, 1) for dropped in range(spare)] + [(spare, share) for share in SHARES]


def _no_room(items: list[Item], layout: Layout, room: Room) -> ContextError:
    backend = room.backend
    costs: Counter[str] = Counter()
    for entry in layout:
        costs[entry.part.param] += cost_of([entry])
    largest = max(items, key=lambda item: costs[item.part.param])
    param = largest.part.param
    if isinstance(largest.facts, DocumentFacts):
        left = room.wanted - (costs.total() - costs[param])
        slots = image_slots(items, backend)[param]
        way_out = suggest_pages(largest.facts.pages, backend, slots, left)
    elif isinstance(largest.facts, TextFacts):
        way_out = "Send a shorter file."
    else:
        way_out = (
            "Send less, or choose a clip with start_s and end_s in gateway.video or gateway.audio."
        )
    if cost_of(layout) <= room.most:
        need = (
            f"{decoded_bytes(layout, backend)} bytes when decoded, and the limit is "
            f"{backend.max_decoded_bytes}"
        )
    else:
        need = (
            f"{costs.total()} tokens, and the text leaves about {max(0, room.most)} of the "
            f"{min(filter(None, (backend.max_model_len, backend.trusted_context)))}"
        )
    return ContextError(
        f"{param}: the media needs {need} on backend {backend.name!r}. {way_out}", param
    )
