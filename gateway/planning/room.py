"""Measure what a backend's context has left for one item, before a flow prepares it."""

import math
from collections.abc import Iterable
from contextlib import suppress

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Request
from gateway.media.types import AnalysedMedia
from gateway.planning.budget import token_budget
from gateway.planning.capabilities import Capabilities
from gateway.planning.layout import lay_out
from gateway.planning.parts import PART_TOKENS, ScaleFactor, cost_of
from gateway.planning.plan import TEMPLATE_TOKENS, TOOL_INSTRUCTION_TOKENS

UNKNOWN_CONTEXT = 32_768  # assumed of a provider that does not say
SPARE_TOKENS = 64 + 4 * PART_TOKENS  # for labels, and since the estimates of two texts do not add


def context_of(backend: Capabilities) -> int:
    """Return the longest prompt that the backend is to be given."""
    limits = filter(None, (backend.max_model_len, backend.trusted_context))
    return min(limits, default=UNKNOWN_CONTEXT)


def media_cost(items: Iterable[AnalysedMedia], backend: Capabilities) -> int:
    """Return the tokens of these items at full size. One that the backend refuses has none."""
    total = 0
    for item in items:
        with suppress(InvalidRequestError):
            own = [item.for_family(backend.family)]
            total += cost_of(lay_out(own, backend, ScaleFactor(), drop_old=True))
    return total


def room_for(
    request: Request,
    others: Iterable[AnalysedMedia],
    backend: Capabilities,
    least_share: float = 1 / 4,
) -> int:
    """Return the tokens that a request's text, its answer and `others` leave on a backend.

    Other media can be reduced, so it always leaves `least_share`.
    """
    template = TEMPLATE_TOKENS + TOOL_INSTRUCTION_TOKENS * bool(request.tools) + SPARE_TOKENS
    try:
        limit = token_budget(template + request.text_tokens, request.max_tokens, backend).soft_limit
    except InvalidRequestError:
        return 0
    limit = UNKNOWN_CONTEXT if math.isinf(limit) else limit
    return max(0, math.floor(max(limit - media_cost(others, backend), least_share * limit)))
