"""Choose the size of a reading's calls, and count them before any is made. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.errors import ContextError
from gateway.core.media import Size
from gateway.engine.interface import PreparedRequest
from gateway.families.tokens import estimate_text_tokens
from gateway.flows.question import Question, may_be_question, question_of
from gateway.flows.reading.selection import Selection, is_text, scanned_pages_of, text_tokens
from gateway.flows.transcription import readiest
from gateway.media.types import AnalysedMedia, ImageInfo
from gateway.planning.capabilities import Capabilities
from gateway.planning.document import SCALES, page_image
from gateway.planning.room import context_of, media_cost
from gateway.routing.upstream import Upstream, distinct_capabilities

# Shorter parts run in parallel, and a model misses less in them. Only the cap makes them longer.
USUAL_CONTEXT = 16_384
SMALL_SHARE = 1 / 3  # a backend with less of that would multiply the calls, and gets none
FILL = 0.9  # of a call's room, since no estimate is exact
PACKED = 0.9  # how full the average part is
INSTRUCTION_TOKENS = 256  # with the template and the part's heading
MOST_FINDING_TOKENS, MOST_PAGE_TOKENS, MOST_IMAGES = 2048, 4096, 8
LEAST_PART_TOKENS = 192
MOST_COMPANION_TEXTS = 3  # more are material too, and would be noted again in every part
_DEFAULT_QUESTION = "What does it say?"


@dataclass(frozen=True)
class PartSize:
    """What each call that reads a part holds, and the backends that can hold it."""

    backends: Sequence[Upstream]
    question: Question
    companions: Sequence[AnalysedMedia]  # the question's own small media, for every call
    tokens: int  # of a part
    finding_tokens: int  # the most that the model may write of it
    images: int  # the most pictures in a part

    def parts_in(self, item: AnalysedMedia) -> int:
        return math.ceil(text_tokens(item) / (PACKED * self.tokens))

    def calls_for(self, items: Sequence[AnalysedMedia], selection: Selection) -> int:
        """Return the most calls that these of the selection's items should need, with merges."""
        parts = list(map(self.parts_in, items))
        lists = [sum(parts)] if selection.is_pooled else parts
        calls = sum(parts)
        for count in lists:
            while count * self.finding_tokens > selection.room / len(lists) and count > 1:
                count = math.ceil(count / max(2, self.tokens // self.finding_tokens))
                calls += count
        return calls


def part_size(prepared: PreparedRequest, selection: Selection, max_calls: int) -> PartSize:
    """Return the smallest size that stays within `max_calls`, or else the largest."""
    ready = readiest(prepared.eligible, prepared.eligible)
    contexts = {context_of(upstream.capabilities) for upstream in ready}
    usual = min(USUAL_CONTEXT, max(contexts))
    steps = {usual << doublings for doublings in range(8)} | contexts
    for context in sorted(c for c in steps if SMALL_SHARE * usual <= c <= max(contexts)):
        able = [upstream for upstream in ready if context_of(upstream.capabilities) >= context]
        size = _size_for(prepared, selection, able, context)
        if size.calls_for(selection.items, selection) <= max_calls:
            break
    return size


def _size_for(
    prepared: PreparedRequest, selection: Selection, able: Sequence[Upstream], context: int
) -> PartSize:
    backends = distinct_capabilities(able)
    question = _question_within(prepared, context // 4)
    companions = _companions(prepared, selection, question, backends, context // 4)
    finding_tokens = min(context // 10, MOST_FINDING_TOKENS)
    used = INSTRUCTION_TOKENS + _most_tokens_in(question.prompt) + finding_tokens
    used += max(media_cost(companions, backend) for backend in backends)
    tokens = int(FILL * (context - used))
    if tokens < LEAST_PART_TOKENS:
        param = selection.items[0].part.param
        raise ContextError(
            f"{param}: it fits no backend, and a context of {context} tokens is too small to read "
            "it in parts. Send less of it.",
            param,
        )
    taken = sum(isinstance(item.info, ImageInfo) for item in companions)
    slots = max(backend.limits["image"] for backend in backends) - taken
    return PartSize(able, question, companions, tokens, finding_tokens, min(slots, MOST_IMAGES))


def _question_within(prepared: PreparedRequest, most_tokens: int) -> Question:
    """Return the question with as much of its text and background as `most_tokens` hold."""
    chars = 4 * most_tokens
    while True:
        question = question_of(prepared, _DEFAULT_QUESTION, chars)
        if chars < 64 or _most_tokens_in(question.prompt) <= most_tokens:
            return question
        chars = chars * 2 // 3


def _most_tokens_in(text: str) -> int:
    """Estimate an uncounted text on the safe side: outside ASCII, each byte may be a token."""
    return estimate_text_tokens(text) + len(text.encode(errors="replace")) - len(text)


def _companions(
    prepared: PreparedRequest,
    selection: Selection,
    question: Question,
    backends: Sequence[Capabilities],
    most_tokens: int,
) -> list[AnalysedMedia]:
    """Return the question's other media that every call can hold.

    It may be a list of things to look for, a picture of one, or the question itself, spoken.
    """
    taken, read = [], selection.params
    others = [
        item
        for item in prepared.items
        if item.part.message in question.turn and item.part.param not in read and not item.sound
    ]
    few_texts = sum(map(is_text, others)) <= MOST_COMPANION_TEXTS
    for item in others:
        is_plain = few_texts and is_text(item) and not scanned_pages_of(item)
        if is_plain or isinstance(item.info, ImageInfo) or may_be_question(item, backends):
            cost = max(media_cost([item], backend) for backend in backends)
            if 0 < cost <= most_tokens:
                taken.append(item)
                most_tokens -= cost
    return taken


def image_within(
    full: Size, backends: Sequence[Capabilities], most_tokens: int
) -> tuple[Size, int]:
    """Return a page's largest size within `most_tokens`, or else its smallest that is legible."""
    for scale in SCALES:
        size = max((page_image(full, scale, b.family)[0] for b in backends), key=lambda s: s.area)
        tokens = max(backend.family.image_tokens(size) for backend in backends)
        if tokens <= most_tokens:
            break
    return size, tokens


def page_call_size(full: Size, readers: Sequence[Upstream]) -> tuple[Size, int]:
    """Return the size at which a scanned page is shown, and the most tokens to read from it.

    A small backend does not decide the size. It gets no page that it cannot hold.
    """
    backends = distinct_capabilities(readers)
    context = max(map(context_of, backends))
    size, tokens = image_within(full, backends, context // 2)
    return size, max(1, min(MOST_PAGE_TOKENS, context - tokens - INSTRUCTION_TOKENS))
