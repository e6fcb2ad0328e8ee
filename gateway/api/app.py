"""The application: its routes, and what stands before them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api.endpoint import Endpoint, no_body
from gateway.api.formats.wire import error_body
from gateway.api.gate import Gate
from gateway.api.recording import Recording
from gateway.api.routes import audio, chat, files, fleet, responses, status
from gateway.api.routes.pages import page_routes
from gateway.api.runtime import Runtime

ROUTES: dict[str, Endpoint[Any]] = {
    "POST /v1/chat/completions": Endpoint(chat.read_chat, chat.chat, runs_model=True),
    "POST /v1/completions": Endpoint(chat.read_completion, chat.completion, runs_model=True),
    "POST /v1/responses": Endpoint(responses.read_turn, responses.create, runs_model=True),
    "GET /v1/responses/{response_id}": Endpoint(no_body, responses.retrieve),
    "DELETE /v1/responses/{response_id}": Endpoint(no_body, responses.delete),
    "GET /v1/responses/{response_id}/input_items": Endpoint(no_body, responses.input_items),
    "POST /v1/audio/transcriptions": Endpoint(audio.read_order, audio.transcribe, runs_model=True),
    "POST /v1/files": Endpoint(files.read_upload, files.create),
    "GET /v1/files": Endpoint(no_body, files.listing),
    "GET /v1/files/{file_id}": Endpoint(no_body, files.retrieve),
    "DELETE /v1/files/{file_id}": Endpoint(no_body, files.delete),
    "GET /v1/files/{file_id}/content": Endpoint(no_body, files.content),
    "GET /v1/models": Endpoint(no_body, fleet.models, light=True),
    "GET /v1/models/{model:path}": Endpoint(no_body, fleet.model, light=True),
    "POST /v1/gateway/plan": Endpoint(chat.read_chat, chat.plan),
    "GET /v1/gateway/backends": Endpoint(no_body, fleet.backends, light=True),
    "GET /metrics": Endpoint(no_body, status.metrics, light=True),
}


def create_app(runtime: Runtime) -> ASGIApp:
    """Starlette's router alone: every streamed chunk would pass a framework's middleware."""

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with runtime.opened():
            yield

    routes: list[BaseRoute] = []
    names: dict[object, str] = {}
    for line, endpoint in ROUTES.items():
        method, path = line.split()
        routes.append(Route(path, endpoint, methods=[method]))
        names[endpoint] = path.replace(":path", "")
    routes += [Route("/health", status.health), Route("/ready", status.ready), *page_routes()]
    router = Router(routes, lifespan=lifespan)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = router  # so that it raises its refusals, and writes none of its own
        try:
            await router.app(scope, receive, send)
        except HTTPException as error:
            await _no_route(scope, error)(scope, receive, send)

    return Recording(Gate(route), runtime, names)


def _no_route(scope: Scope, error: HTTPException) -> JSONResponse:
    message = (
        f"{scope['method']} {scope['path'][:200]} is not a route here; /docs lists them. "
        "Chat is POST /v1/chat/completions, so a client's base_url ends in /v1."
    )
    scope["state"]["record"].error = "unknown_route"
    body = error_body(error.status_code, "unknown_route", message)
    return JSONResponse(body, error.status_code, error.headers)
