"""The application: its routes, and the services that live as long as it does."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from gateway.api.call import Services
from gateway.api.endpoint import Endpoint, no_body
from gateway.api.formats.wire import error_body
from gateway.api.head_start import HeadStart
from gateway.api.request_id import RequestIds
from gateway.api.routes import audio, chat, files, fleet, responses
from gateway.api.routes.pages import page_routes
from gateway.backends.base import Backend
from gateway.config.settings import Settings
from gateway.fleet.fleet import open_fleet
from gateway.media.service import MediaService
from gateway.pipeline import Pipeline
from gateway.store.store import Store

ROUTES: dict[str, Endpoint[Any]] = {
    "POST /v1/chat/completions": Endpoint(chat.read_chat, chat.chat),
    "POST /v1/completions": Endpoint(chat.read_completion, chat.completion),
    "POST /v1/responses": Endpoint(responses.read_turn, responses.create),
    "GET /v1/responses/{response_id}": Endpoint(no_body, responses.retrieve),
    "DELETE /v1/responses/{response_id}": Endpoint(no_body, responses.delete),
    "GET /v1/responses/{response_id}/input_items": Endpoint(no_body, responses.input_items),
    "POST /v1/audio/transcriptions": Endpoint(audio.read_order, audio.transcribe),
    "POST /v1/files": Endpoint(files.read_upload, files.create),
    "GET /v1/files": Endpoint(no_body, files.listing),
    "GET /v1/files/{file_id}": Endpoint(no_body, files.retrieve),
    "DELETE /v1/files/{file_id}": Endpoint(no_body, files.delete),
    "GET /v1/files/{file_id}/content": Endpoint(no_body, files.content),
    "GET /v1/models": Endpoint(no_body, fleet.models),
    "GET /v1/models/{model:path}": Endpoint(no_body, fleet.model),
    "POST /v1/gateway/plan": Endpoint(chat.read_chat, chat.plan),
    "GET /v1/gateway/backends": Endpoint(no_body, fleet.backends),
}
_EXPOSED = ("x-request-id", "x-gateway-backend", "x-gateway-media-tokens", "x-gateway-notes")


def create_app(settings: Settings, local: Backend | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Services]]:
        async with _services(settings, local) as services:
            yield {"services": services}
        # Threads are still deleting the last requests' files, and uvicorn exits by its signal.
        await asyncio.get_running_loop().shutdown_default_executor()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    if settings.server.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.server.cors_origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),  # the SDKs send a dozen of their own
            allow_private_network=True,
            expose_headers=(*_EXPOSED, "retry-after", "content-disposition"),
        )
    app.add_middleware(RequestIds)
    for line, endpoint in ROUTES.items():
        method, path = line.split()
        app.router.routes.append(Route(path, endpoint, methods=[method]))
    app.router.routes += [Route("/health", _health), Route("/ready", _ready), *page_routes()]
    app.exception_handler(HTTPException)(_no_route)
    return app


@asynccontextmanager
async def _services(settings: Settings, local: Backend | None) -> AsyncIterator[Services]:
    async with (
        open_fleet(settings, local) as backends,
        aclosing(MediaService(settings.media)) as media,
        aclosing(Store(settings.store)) as store,
    ):
        pipeline = Pipeline(backends, media, settings)
        async with aclosing(HeadStart(settings, backends, pipeline, store)) as head_start:
            yield Services(settings, backends, media, pipeline, store, head_start, int(time.time()))


async def _health(_: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


async def _ready(request: Request) -> JSONResponse:
    services: Services = request.state.services
    ready, states = services.fleet.ready, {m.name: m.state for m in services.fleet.members}
    return JSONResponse({"ready": ready, "backends": states}, 200 if ready else 503)


async def _no_route(request: Request, error: HTTPException) -> JSONResponse:
    message = (
        f"{request.method} {request.url.path[:200]} is not a route here; /docs lists them. "
        "Chat is POST /v1/chat/completions, so a client's base_url ends in /v1."
    )
    body = error_body(error.status_code, "unknown_route", message)
    return JSONResponse(body, error.status_code, error.headers)
