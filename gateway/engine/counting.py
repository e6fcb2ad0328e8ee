"""Ask a backend to count a prompt's text, where our estimate is too rough to act on.

The estimate can be out by half. That matters only close to the end of the context.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gateway.backends.base import TokenCounter
from gateway.backends.payload import Rendered, build_payload
from gateway.core.request import Request, Text
from gateway.planning.plan import Plan, make_plan, text_bytes
from gateway.planning.reply_limit import counted_prompt_tokens, limit_reply
from gateway.routing.upstream import Upstream
from gateway.workers.offload import offload


async def with_counted_text(request: Request, pool: Sequence[Upstream]) -> Request:
    """Return the request with a true count, if its text may take over half of some context.

    Media would otherwise be shrunk or refused to make room for tokens that are not there.
    """
    for upstream in counters(pool):
        if 2 * request.text_tokens > (upstream.capabilities.max_model_len or math.inf):
            count = await count_text(request, upstream)
            return replace(request, text_tokens=count or request.text_tokens)
    return request


def counters(pool: Sequence[Upstream]) -> list[Upstream]:
    """Return the backends that can be asked to count."""
    return [u for u in pool if u.up and isinstance(u.backend, TokenCounter)]


async def count_text(request: Request, upstream: Upstream) -> int | None:
    """Return the backend's count of the request without its media, if it gives one."""
    bare, plan = await offload(request.text_bytes, _without_media, request, upstream)
    return await _count(bare, plan, {}, upstream)


def _without_media(request: Request, upstream: Upstream) -> tuple[Request, Plan]:
    texts = list(request.messages)
    for at in {part.message for part in request.media}:
        texts[at] = texts[at].with_content(p for p in texts[at].content if isinstance(p, Text))
    # With no estimate, since `trusted_context` must not refuse it before it is counted.
    bare = replace(request, messages=texts, text_tokens=0)
    return bare, make_plan(bare, [], [], upstream.capabilities)


async def fit_max_tokens(
    request: Request, plan: Plan, rendered: Rendered, upstream: Upstream, refused: int | None = None
) -> Plan:
    """Return the plan with a `max_tokens` that fits, asking the backend to count if in doubt."""
    # Completions are mostly load tests, which a lower limit would falsify.
    if request.task == "completion" or (plan.max_tokens_fits and not refused):
        return plan
    if not isinstance(upstream.backend, TokenCounter):  # it lowers the limit itself, or refuses it
        return limit_reply(plan, request, None, refused) if refused else plan
    return limit_reply(plan, request, await _count(request, plan, rendered, upstream), refused)


async def count_prompt(
    request: Request, plan: Plan, rendered: Rendered, upstream: Upstream
) -> int | None:
    """Return the tokens of the plan's prompt with its media, if the backend counts the text."""
    text_tokens = await _count(request, plan, rendered, upstream) if counters([upstream]) else None
    return None if text_tokens is None else counted_prompt_tokens(plan, text_tokens)


async def _count(
    request: Request, plan: Plan, rendered: Rendered, upstream: Upstream
) -> int | None:
    """Count the very messages that would be sent, since a template may drop or add text."""
    assert isinstance(upstream.backend, TokenCounter)
    size, model = text_bytes(request, plan), upstream.model_id(request.model)
    payload = await offload(size, build_payload, request, plan, rendered, model)
    return await upstream.backend.count_text(payload.body)
