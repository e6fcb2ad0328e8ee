"""Fit one request to one backend. A plan has a note for whatever it drops or changes."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from gateway.core.errors import ContextError, MediaLimitError
from gateway.core.media import MEDIA_KINDS
from gateway.core.request import Request
from gateway.media.types import AnalysedMedia, DocumentInfo, ImageSpec, ProbedMedia, TextInfo
from gateway.planning.budget import Layout, TokenBudget, decoded_bytes, token_budget
from gateway.planning.capabilities import Capabilities
from gateway.planning.document import suggest_pages
from gateway.planning.generation import GenerationSettings, plan_generation
from gateway.planning.layout import lay_out
from gateway.planning.parts import PartNote, PlannedPart, ScaleFactor, cost_of
from gateway.planning.slots import image_slots, within_item_limits, within_slots
from gateway.planning.text import as_readable, markup_tokens, with_sources_that_fit

TEMPLATE_TOKENS = 32
TOOL_INSTRUCTION_TOKENS = 200  # on how to write a call, which templates print after the tools
CAUTIOUS_RATIO = 1.5  # for a file's text, whose estimate is closer than a message's
CAUTIOUS_MEDIA_RATIO = 3  # on a server whose own processor may cut a picture into many tiles
LEAST_MEDIA_TOKENS = 512  # with fewer, not even a transcript or findings leave room to answer
# Coarse steps, so that a growing conversation mostly resends the bytes that vLLM has cached.
SCALE_STEPS = tuple(step / 2**halvings for halvings in range(9) for step in (1, 0.75))


@dataclass(frozen=True)
class Plan:
    """How one request will be sent to one backend, and what it loses there."""

    backend: Capabilities
    parts: list[PlannedPart]
    omitted: list[ProbedMedia]
    max_tokens: int | None
    generation: GenerationSettings
    notes: list[str]
    losses: list[str]  # those of the notes that tell of media that was reduced or left out
    loss: float  # 0 when the backend takes the request unchanged
    prompt_tokens: int  # over all of its prompts; the text is estimated
    text_fits: bool  # by our estimate; only the backend knows for sure
    max_tokens_fits: bool  # likewise; if not, `limit_reply` has the last word

    @property
    def media(self) -> list[PlannedPart]:
        return [planned for planned in self.parts if planned.kind != "text"]

    @property
    def media_tokens(self) -> int:
        return sum(planned.tokens for planned in self.media)


def make_plan(
    request: Request,
    probed: Sequence[ProbedMedia],
    items: Sequence[AnalysedMedia],
    backend: Capabilities,
    *,
    cautious: bool = False,
) -> Plan:
    """Fit the request to the backend's slots and context, or raise if it cannot fit.

    `cautious` doubles the estimate for text, for a retry after a backend has said "too long".
    """
    _check_turns(request, backend)
    template_tokens = TEMPLATE_TOKENS + TOOL_INSTRUCTION_TOKENS * bool(request.tools)
    text_tokens = (template_tokens + request.text_tokens) * (1 + cautious)
    budget = token_budget(text_tokens, request.max_tokens, backend)
    if cautious and backend.server != "vllm":
        budget = structs.replace(budget, soft_limit=budget.soft_limit / CAUTIOUS_MEDIA_RATIO)
    parts, omitted, part_notes, cost = (
        _fit_media(request, probed, items, budget, cautious=cautious)
        if probed or items
        else ([], [], [], 0)
    )
    notes = [*request.notes, *map(str, part_notes)]
    loss = sum(note.loss for note in part_notes)

    max_tokens, left = request.max_tokens, budget.available - cost
    # max_tokens is a ceiling: Omni's card sets 20,480, which would rule out every 16k backend.
    needed = max_tokens if max_tokens and request.ignore_eos else budget.answer_reserve
    if 0 < left < needed:
        loss += 1 - left / needed
    prompt_tokens = text_tokens + cost
    generation = plan_generation(request, backend, prompt_tokens, max_tokens)
    return Plan(
        backend=backend,
        parts=parts,
        omitted=omitted,
        max_tokens=max_tokens,
        generation=generation,
        notes=notes + generation.notes,
        losses=[str(note) for note in part_notes if note.loss],
        loss=loss + len(generation.notes),
        prompt_tokens=prompt_tokens + request.other_prompt_tokens,
        text_fits=left > 0,
        max_tokens_fits=not max_tokens or max_tokens <= left,
    )


def _fit_media(
    request: Request,
    probed: Sequence[ProbedMedia],
    items: Sequence[AnalysedMedia],
    budget: TokenBudget,
    *,
    cautious: bool,
) -> tuple[list[PlannedPart], list[ProbedMedia], list[PartNote], int]:
    """Return the parts to send, the media to omit, the notes on both, and the parts' tokens."""
    backend = budget.backend
    drop_old = request.options.overflow == "drop_oldest"
    admitted = {
        entry.part.param for entry in within_item_limits(probed, backend, drop_old=drop_old)
    }
    kept = [item.for_family(backend.family) for item in items if item.part.param in admitted]
    if cautious:
        kept = [with_scaled_tokens(item, CAUTIOUS_RATIO) for item in kept]
    kept = _within_slots(kept, budget, drop_old=drop_old)
    admitted = {item.part.param for item in kept}
    layout, binding_limit = _fit(kept, budget, may_degrade=drop_old)

    parts = [entry for entry in layout if isinstance(entry, PlannedPart)]
    if not backend.reads_webp:
        parts = list(map(_without_webp, parts))
    part_notes = [entry for entry in layout if isinstance(entry, PartNote)]
    sent = {planned.part.param for planned in parts}
    omitted = [entry for entry in probed if entry.part.param not in sent]
    for entry in omitted:
        slots = backend.limits[entry.kind if entry.kind in MEDIA_KINDS else "image"]
        limit = f"the limit of {slots}{' images' * (entry.kind == 'document')} a prompt"
        why = binding_limit if entry.part.param in admitted else limit
        part_notes.append(
            PartNote(entry.part, f"this earlier {entry.kind} was omitted to fit {why}.", 1)
        )
    moved = {p.part.param: p.part for p in parts if p.kind != "text"}.values()
    part_notes += [
        PartNote(part, "the media was moved to a user message after the tool results, to be seen.")
        for part in moved
        if request.messages[part.message].role == "tool" and not part.old
    ]
    return parts, omitted, part_notes, cost_of(layout)


def text_bytes(request: Request, plan: Plan) -> int:
    """Return about how much text a payload for this plan holds, with that of its files."""
    return request.text_bytes + 4 * sum(each.tokens for each in plan.parts if each.kind == "text")


def _check_turns(request: Request, backend: Capabilities) -> None:
    """Refuse more messages than the context has tokens, with no estimate that could be wrong."""
    turns, context, extra = request.outline.turns, backend.max_model_len, request.extra
    # A request that is to be counted has no tokens yet.
    if not context or min(turns, request.text_tokens) <= context:
        return
    if extra.get("truncate_prompt_tokens") is None and not extra.get("chat_template"):
        raise ContextError(
            f"messages: there are {turns} messages, and the maximum context length of backend "
            f"{backend.name!r} is {context} tokens. Send fewer.",
            "messages",
            tokens=request.text_tokens,
            limit=context,
        )


def _without_webp(planned: PlannedPart) -> PlannedPart:
    spec = planned.spec
    return (
        replace(planned, spec=replace(spec, webp=False)) if isinstance(spec, ImageSpec) else planned
    )


def _within_slots(
    items: Sequence[AnalysedMedia], budget: TokenBudget, *, drop_old: bool
) -> list[AnalysedMedia]:
    """Return the items that get their slots. A full context is the error that clients act on."""
    backend = budget.backend
    try:
        return within_slots(items, backend, budget.soft_limit, drop_old=drop_old)
    except MediaLimitError:
        if budget.hard_limit >= LEAST_MEDIA_TOKENS:
            raise
    raise ContextError(
        f"messages: the text is about {budget.text_tokens} tokens, which leaves no room for the "
        f"media in the context of backend {backend.name!r}. Send less text.",
        "messages",
        tokens=budget.text_tokens + LEAST_MEDIA_TOKENS,
        limit=budget.context,
    )


def with_scaled_tokens(item: AnalysedMedia, ratio: float) -> AnalysedMedia:
    """Return the item with `ratio` times the tokens for its text or transcript, if it has one."""

    def scaled(tokens: int) -> int:
        return math.ceil(ratio * tokens)

    info = item.info
    if transcript := item.transcript:
        return replace(item, transcript=replace(transcript, tokens=scaled(transcript.tokens)))
    if isinstance(info, TextInfo):
        tokens, readable = scaled(info.tokens), scaled(info.readable_tokens)
        return replace(item, info=replace(info, tokens=tokens, readable_tokens=readable))
    if isinstance(info, DocumentInfo):
        pages = tuple(
            replace(page, tokens=scaled(page.tokens), unshown_tokens=scaled(page.unshown_tokens))
            for page in info.pages
        )
        return replace(item, info=replace(info, pages=pages))
    return item


def _fit(
    items: list[AnalysedMedia], budget: TokenBudget, *, may_degrade: bool
) -> tuple[Layout, str]:
    """Return the best layout, and the name of the limit that reduced it, if any.

    The best is the largest that leaves the answer its reserve, or else the smallest, if that fits.
    """
    if not items:
        return [], ""
    layout = list(lay_out(items, budget.backend, ScaleFactor(), drop_old=may_degrade))
    if budget.fits_with_reserve(layout):
        return layout, ""
    limit, dropped = budget.exceeded_limit(layout), 0
    if may_degrade:
        items = _choose_page_forms(items, budget, limit)
        dropped, share = _first_fitting_step(items, budget, limit)
        layout = _scaled(items[dropped:], budget, ScaleFactor(share, limit))
    if budget.fits(layout):
        return layout, limit
    if may_degrade and items[-1].part.old:
        return [], limit
    raise _context_error(items[dropped:], layout, budget)


def _choose_page_forms(
    items: list[AnalysedMedia], budget: TokenBudget, limit: str
) -> list[AnalysedMedia]:
    """Return the items with readable text in place of the HTML source that does not fit.

    A page stays source if that drops no earlier media, and shrinks the rest by one step at most.
    """
    if not any(map(markup_tokens, items)):
        return items
    readable = list(map(as_readable, items))
    dropped, share = _first_fitting_step(readable, budget, limit)
    smaller = (s for d, s in _degradation_steps(items) if d == dropped and s < share)
    layout = _scaled(readable[dropped:], budget, ScaleFactor(next(smaller, share), limit))
    spare = budget.soft_limit - cost_of(layout)
    return items[:dropped] + with_sources_that_fit(items[dropped:], spare)


def _first_fitting_step(
    items: list[AnalysedMedia], budget: TokenBudget, limit: str
) -> tuple[int, float]:
    """Return the step of least loss that leaves the answer its reserve, or else the last."""

    def fits(step: tuple[int, float]) -> bool:
        dropped, share = step
        return budget.fits_with_reserve(_scaled(items[dropped:], budget, ScaleFactor(share, limit)))

    steps = _degradation_steps(items)
    return steps[bisect_left(steps, True, hi=len(steps) - 1, key=fits)]


def _scaled(
    items: list[AnalysedMedia], budget: TokenBudget, scaling: ScaleFactor
) -> list[PlannedPart | PartNote]:
    return list(lay_out(items, budget.backend, scaling, drop_old=True))


def _degradation_steps(items: list[AnalysedMedia]) -> list[tuple[int, float]]:
    """Return (items to drop, scale for the rest) pairs, from the least loss to the most.

    Old media goes first, oldest first; then what is left is thinned and shrunk. The latest media
    stays even when it is old, since a follow-up question is about it.
    """
    droppable = sum(item.part.old and item.part.message < items[-1].part.message for item in items)
    return [(dropped, 1) for dropped in range(droppable)] + [
        (droppable, share) for share in SCALE_STEPS
    ]


def _context_error(items: list[AnalysedMedia], layout: Layout, budget: TokenBudget) -> ContextError:
    """Return the error for media that cannot fit, naming its largest part."""
    backend = budget.backend
    costs: Counter[str] = Counter()
    for entry in layout:
        costs[entry.part.param] += cost_of([entry])
    largest = max(items, key=lambda item: costs[item.part.param])
    param = largest.part.param
    if isinstance(largest.info, DocumentInfo):
        left = budget.soft_limit - (costs.total() - costs[param])
        slots = image_slots(items, backend)[param]
        advice = suggest_pages(largest.info.pages, backend, slots, left)
    elif markup_tokens(largest):
        advice = 'Send a shorter page, or allow its readable text with overflow "drop_oldest".'
    elif isinstance(largest.info, TextInfo):
        advice = "Send a shorter file."
    else:
        advice = (
            "Send less, or choose a clip with start_s and end_s in gateway.video or gateway.audio."
        )
    if fits_context := cost_of(layout) <= budget.hard_limit:
        need = (
            f"{decoded_bytes(layout, backend)} bytes when decoded, and the limit is "
            f"{backend.max_decoded_bytes}"
        )
    else:
        need = (
            f"{costs.total()} tokens, and the text leaves about {max(0, budget.hard_limit)} of the "
            f"{budget.context}"
        )
    return ContextError(
        f"{param}: the media needs {need} on backend {backend.name!r}. {advice}",
        param,
        tokens=budget.text_tokens + cost_of(layout),
        limit=0 if fits_context else budget.context,
    )
