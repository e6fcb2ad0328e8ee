"""The application: its routes, and the services that live as long as it does."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route

from gateway import __version__
from gateway.api import endpoints
from gateway.api.endpoints import Endpoint, Services
from gateway.api.request_id import RequestIds
from gateway.api.responder import error_body
from gateway.backends.base import Backend
from gateway.config.settings import Settings
from gateway.fleet.fleet import open_fleet
from gateway.media.service import MediaService
from gateway.pipeline import Pipeline


def create_app(settings: Settings, local: Backend | None = None) -> FastAPI:
    started = int(time.time())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Services]]:
        async with (
            open_fleet(settings, local) as fleet,
            aclosing(MediaService(settings.media)) as media,
        ):
            pipeline = Pipeline(fleet, media, settings)
            yield {"services": Services(settings, fleet, media, pipeline)}
        # Threads are still deleting the last requests' files, and uvicorn exits by its signal.
        await asyncio.get_running_loop().shutdown_default_executor()

    app = FastAPI(title="omni-gateway", version=__version__, lifespan=lifespan, openapi_url=None)
    app.add_middleware(RequestIds)
    app.router.routes += [
        Route("/v1/chat/completions", Endpoint(endpoints.chat), methods=["POST"]),
        Route("/v1/gateway/plan", Endpoint(endpoints.plan), methods=["POST"]),
    ]

    @app.get("/health")
    async def health() -> JSONResponse:
        return JSONResponse({"status": "ok"})

    @app.get("/ready")
    async def ready(request: Request) -> JSONResponse:
        fleet = _services(request).fleet
        backends = {member.name: member.state for member in fleet.members}
        return JSONResponse(
            {"ready": fleet.ready, "backends": backends}, 200 if fleet.ready else 503
        )

    @app.get("/v1/models")
    async def models(request: Request) -> JSONResponse:
        common = {"object": "model", "created": started, "owned_by": "omni-gateway"}
        contexts = await _services(request).fleet.models()
        data = [{"id": name, **common, "max_model_len": size} for name, size in contexts.items()]
        return JSONResponse({"object": "list", "data": data})

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> JSONResponse:
        message = (
            f"{request.method} {request.url.path[:200]} is not a route here. "
            "Chat is POST /v1/chat/completions, so a client's base_url ends in /v1."
        )
        body = error_body(error.status_code, "unknown_route", message)
        return JSONResponse(body, error.status_code, error.headers)

    return app


def _services(request: Request) -> Services:
    services: Services = request.state.services
    return services
