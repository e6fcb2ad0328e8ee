"""Decide what a failed or suspect reply shows about its backend, and what only about its request.

Breakers and capabilities are shared by every key, so no request may change them on its own word.
"""

import asyncio
import time
from contextlib import suppress

import msgspec

from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import BackendError, BackendTimeoutError, DegenerateOutputError
from gateway.core.request import Request
from gateway.planning.plan import Plan
from gateway.routing.upstream import Upstream

OUTPUT_WAIT_S, STALL_WAIT_S = 5, 2  # for a canary, after repeated output and after timeouts
_QUOTE_CHARS, _HEAD_CHARS = 20, 64  # a message is recognized by how it starts


async def record_failure(
    upstream: Upstream, error: BackendError, request: Request, plan: Plan
) -> None:
    """Let the backend's health, breaker and capabilities learn from a call that failed."""
    learned = upstream.backend.capabilities_from_error(error, plan.backend)
    if learned and (_may_have_caused(request, learned) or _quotes(error, request)):
        return
    upstream.learn_from(error, plan.backend, time.monotonic())
    breaker = upstream.breaker
    # A stalled backend would also keep the canary waiting, and take requests all that time.
    stalled = isinstance(error, BackendTimeoutError) and breaker.at_limit and not breaker.open
    if stalled and not await _wait_for_canary(upstream, STALL_WAIT_S):
        breaker.trip(time.monotonic())


async def check_output(upstream: Upstream) -> None:
    """Raise `DegenerateOutputError` if the backend repeats a token in a canary's reply too."""
    if not upstream.breaker.degenerate:
        upstream.breaker.suspect()
        await _wait_for_canary(upstream, OUTPUT_WAIT_S)
    if upstream.breaker.degenerate:
        raise DegenerateOutputError(
            "The model wrote one token over and over, and did so in a trial request too. That is "
            "the sign of a faulty kernel or quantization on the backend."
        )


async def _wait_for_canary(upstream: Upstream, wait_s: float) -> bool:
    """Have the monitor send the canary that is due, if any. Return False if it is late."""
    breaker, done = upstream.breaker, asyncio.Event()
    if not breaker.needs_canary(time.monotonic()):
        return True
    breaker.after_canary.add(done.set)
    upstream.check_soon.set()
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), wait_s)
    finally:
        breaker.after_canary.discard(done.set)
    return done.is_set()


def _may_have_caused(request: Request, learned: PartialCapabilities) -> bool:
    """Whether the request's own settings could draw this error from a server with no such limit."""
    extra = request.extra
    if extra.get("chat_template"):  # it can raise any message
        return True
    if learned.interleaves_media:  # these reach the template unescaped
        values = (extra.get("chat_template_kwargs") or {}).values()
        return "documents" in extra or any(isinstance(v, str | list | dict) for v in values)
    return bool(request.media_kwargs and (learned.max_decoded_bytes or learned.limits.audio == 0))


def _quotes(error: BackendError, request: Request) -> bool:
    """Whether the error begins with words from the request, which a server may echo."""
    parts = request.messages, request.tools, request.extra, [*request.media_kwargs.values()]
    sent, head = msgspec.json.encode(parts, enc_hook=str), error.reason[:_HEAD_CHARS]
    starts = range(0, max(1, len(head) - _QUOTE_CHARS + 1), 4)
    return any(msgspec.json.encode(head[at : at + _QUOTE_CHARS])[1:-1] in sent for at in starts)
