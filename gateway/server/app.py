"""The FastAPI application: its routes, and the middleware before them."""

import threading
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.core.errors import UnknownRouteError
from gateway.core.request import Json
from gateway.jobs.runner import JobRunner
from gateway.runtime.runtime import Runtime
from gateway.server.middleware import AuthMiddleware, TelemetryMiddleware
from gateway.server.responder import JsonResponse
from gateway.server.routes import (
    batches,
    documents,
    files,
    inference,
    models,
    pages,
    responses,
    status,
    uploads,
    usage,
)

ROUTES: list[BaseRoute] = [
    *inference.routes,
    *responses.routes,
    *files.routes,
    *documents.router.routes,
    *uploads.router.routes,
    *batches.routes,
    *models.router.routes,
    *usage.router.routes,
    *status.routes,
    *pages.routes,
]


class _App(FastAPI):
    _describing = threading.Lock()

    def build_middleware_stack(self) -> ASGIApp:
        """Put our middleware outside FastAPI's, whose layers a raw route has no use for."""
        framework = super().build_middleware_stack()
        raw = {route.path: route for route in inference.routes}

        def route(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            if scope.get("method") == "POST" and (found := raw.get(scope["path"])):
                scope["route"] = found
                return found.app(scope, receive, send)
            return framework(scope, receive, send)

        guarded = AuthMiddleware(route, inference.FORMATS_BY_PATH, inference.CHAT)
        stack = TelemetryMiddleware(guarded, self.state.runtime)

        def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            # A stream's chunks skip the layers that wrap `send` to see the response start.
            # The scope is copied, since `send` refers to the server's own.
            return stack({**scope, "send_chunk": send}, receive, send)

        return app

    def openapi(self) -> Json:
        """Return the OpenAPI document, which the first call builds."""
        # It parses source, which on Python 3.11 can fail if two threads do so at once.
        with self._describing:
            if self.openapi_schema is None:
                from gateway.server.openapi import describe  # slow, and seldom needed

                self.openapi_schema = describe(self.routes)
            return self.openapi_schema


def create_app(runtime: Runtime) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, JobRunner]]:
        async with runtime.opened(), aclosing(JobRunner(runtime)) as jobs:
            yield {"jobs": jobs}

    app = _App(
        routes=ROUTES,
        lifespan=lifespan,
        exception_handlers={HTTPException: _no_route},
        openapi_url=None,  # pages.py serves it, and a /docs that needs no CDN
        # FastAPI's own spans and logs would hold URLs and errors' text, which are users'.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.runtime = runtime
    return app


async def _no_route(request: Request, refusal: HTTPException) -> Response:
    path = request.scope["path"][:200]
    advice = (
        "This client adds /v1 itself, so take that off its base URL."
        if path.startswith("/v1/v1/")
        else "Chat is POST /v1/chat/completions, so a client's base_url ends in /v1."
    )
    error = UnknownRouteError(
        f"{request.method} {path} is not a route here; /docs lists them. {advice}"
    )
    error.status, request.state.telemetry.error = refusal.status_code, error.code
    return JsonResponse(request.state.format.error(error), error.status, refusal.headers)
