"""Probes and metrics."""

import asyncio

from fastapi import APIRouter, Request, Response

from gateway.core.errors import ForbiddenError
from gateway.core.request import Json
from gateway.runtime.runtime import Runtime
from gateway.server.context import Http
from gateway.server.endpoint import ExemptRoute, PlainRoute
from gateway.server.responder import JsonResponse
from gateway.server.routes.models import visible_to
from gateway.workers.workspace import is_writable

_probes = APIRouter(tags=["Fleet"], route_class=PlainRoute)
_guarded = APIRouter(tags=["Fleet"], route_class=ExemptRoute)


@_probes.get("/health", operation_id="health")
async def health() -> Response:
    """Answer 200 while the process lives."""
    return JsonResponse({"status": "ok"})


@_probes.get("/ready", operation_id="ready")
async def ready(request: Request) -> Response:
    """Answer 200 while a backend is up, the spool works and the gateway is not stopping."""
    runtime: Runtime = request.state.runtime
    services = runtime.services
    spool_works = await asyncio.to_thread(is_writable, services.settings.server.spool_dir)
    body: Json = {"ready": services.fleet.ready and spool_works and not runtime.stopping}
    if not spool_works:
        body["spool"] = "unwritable"
    if runtime.stopping:
        body["stopping"] = True
    if runtime.redis:
        body["redis"] = runtime.redis
    # The route is open, but a backend's name is often its address.
    if principal := request.scope["state"].get("principal"):
        body["backends"] = {u.name: u.state for u in visible_to(principal, services.fleet)}
    return JsonResponse(body, 200 if body["ready"] else 503)


@_guarded.get("/metrics", operation_id="metrics")
async def metrics(http: Http, request: Request) -> Response:
    """Return metrics for Prometheus."""
    if not (principal := http.context.principal).reads_metrics:
        raise ForbiddenError(f"The key {principal.name!r} may not read metrics (keys.metrics).")
    runtime: Runtime = request.state.runtime
    return Response(await runtime.metrics_page(), media_type="text/plain; version=0.0.4")


routes = [*_probes.routes, *_guarded.routes]
