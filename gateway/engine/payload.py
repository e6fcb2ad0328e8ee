"""Write the body of a model call for the backend that has been chosen."""

from gateway.backends.cache_salt import with_cache_salt
from gateway.backends.payload import Payload, Rendered, build_payload
from gateway.core.principal import Principal
from gateway.core.request import Request
from gateway.parsing.resume import Prefill
from gateway.planning.plan import Plan, text_bytes
from gateway.routing.upstream import Upstream
from gateway.workers.offload import offload


async def payload_for(
    request: Request,
    plan: Plan,
    rendered: Rendered,
    upstream: Upstream,
    principal: Principal,
    written: Prefill | None = None,
) -> Payload:
    """Return the body for this backend, and every note that is known before it is sent."""
    size = text_bytes(request, plan)
    payload = await offload(size, _build, request, plan, rendered, upstream, written)
    if (scope := principal.cache_scope) and upstream.takes_cache_salt:
        return payload._replace(body=with_cache_salt(payload.body, scope))
    return payload


def _build(
    request: Request, plan: Plan, rendered: Rendered, upstream: Upstream, written: Prefill | None
) -> Payload:
    model = upstream.model_id(request.model)
    body, changes, escapes = build_payload(request, plan, rendered, model, written)
    if upstream.hosted and request.thinking.effort:
        body["reasoning_effort"] = request.thinking.effort  # vLLM's versions disagree on it
    notes = list(plan.notes)
    if upstream.fallback and request.model != upstream.models[0].id:
        notes.append("No other backend could take the request, so the fallback did.")
    return Payload(body, notes + changes + upstream.backend.notes_on(body, request.task), escapes)
