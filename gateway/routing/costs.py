"""Work out what a lease costs its key's share of a backend, in tokens of a prompt. No I/O."""

import math

from gateway.core.errors import BackendBusyError
from gateway.core.telemetry import CANCELLED
from gateway.routing.router import Lease

OUTPUT_COST = 2  # of a token of the reply


def planned_cost(lease: Lease) -> tuple[float, float]:
    """Return what a lease's prompt costs with its media, and the most that its reply can."""
    plan, request = lease.plan, lease.request
    longest = (plan.max_tokens or math.inf) * request.n
    return plan.prompt_tokens + request.other_prompt_tokens, OUTPUT_COST * longest


def final_cost(lease: Lease) -> tuple[float, float]:
    """Return what an ended lease's prompt and reply cost: nothing if its backend never took it."""
    if (call := lease.call) is None or call.error == BackendBusyError.code:
        return 0, 0
    if not call.tokens:
        return planned_cost(lease)[0], 0
    written: float = call.tokens["output"]
    prompt = max(sum(call.tokens.values()) - written, lease.plan.media_tokens)
    if call.error == CANCELLED and not written:
        # A non-streaming reply that was abandoned shows no tokens, though the model wrote them.
        steps = (call.ended - call.began) / lease.upstream.load.latency.costs.step
        written = min(steps, lease.plan.max_tokens or steps) * lease.request.n
    return prompt, OUTPUT_COST * written
