"""Probes and metrics."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import JSONResponse

from gateway.api.call import Call
from gateway.api.gate import admit
from gateway.api.routes.fleet import visible_to
from gateway.api.runtime import Runtime
from gateway.chat.request import Json
from gateway.errors import ForbiddenError, GatewayError


async def health(_: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


async def ready(request: Request) -> JSONResponse:
    runtime: Runtime = request.state.runtime
    services = runtime.services
    body: Json = {"ready": services.fleet.ready and not runtime.stopping}
    if runtime.stopping:
        body["stopping"] = True
    if runtime.redis:
        body["redis"] = runtime.redis
    with suppress(GatewayError):  # a backend's name is often its address
        members = visible_to(admit(services.settings, request.state.headers), services.fleet)
        body["backends"] = {member.name: member.state for member in members}
    return JSONResponse(body, 200 if body["ready"] else 503)


async def metrics(call: Call, _: None) -> None:
    if (key := call.exchange.key) and not key.metrics:
        raise ForbiddenError(f"The key {key.name!r} may not read metrics (keys.metrics).")
    runtime: Runtime = call.http.state.runtime
    call.out.text((await runtime.metrics_page()).decode(), "text/plain; version=0.0.4")
