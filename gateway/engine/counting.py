"""Ask a backend to count a prompt's text, where our estimate is too rough to act on.

The estimate can be out by half. That matters only close to the end of the context.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gateway.backends.base import TokenCounter
from gateway.backends.payload import Rendered, build_payload
from gateway.core.request import Request
from gateway.families.template import template_message, template_tools
from gateway.planning.plan import Plan
from gateway.planning.reply_limit import limit_reply
from gateway.routing.upstream import Upstream


async def with_counted_text(request: Request, pool: Sequence[Upstream]) -> Request:
    """Return the request with a true count, if its text may take over half of some context.

    Media would otherwise be shrunk or refused to make room for tokens that are not there.
    """
    for upstream in pool:
        is_long = 2 * request.text_tokens > (upstream.capabilities.max_model_len or math.inf)
        if is_long and upstream.up and isinstance(backend := upstream.backend, TokenCounter):
            body = {
                "model": upstream.model_id(request.model),
                "messages": list(map(template_message, request.messages)),
                "tools": template_tools(request.tools) if request.tools else None,
            }
            return replace(
                request, text_tokens=await backend.count_text(body) or request.text_tokens
            )
    return request


async def fit_max_tokens(
    request: Request, plan: Plan, rendered: Rendered, upstream: Upstream, refused: int | None = None
) -> Plan:
    """Return the plan with a `max_tokens` that fits, asking the backend to count if in doubt."""
    backend = upstream.backend
    # Completions are mostly load tests, which a lower limit would falsify.
    if request.task == "completion" or (plan.max_tokens_fits and not refused):
        return plan
    if not isinstance(backend, TokenCounter):  # it lowers the limit itself, or refuses it
        return limit_reply(plan, request, None, refused) if refused else plan
    body = build_payload(request, plan, rendered, upstream.model_id(request.model)).body
    return limit_reply(plan, request, await backend.count_text(body), refused)
