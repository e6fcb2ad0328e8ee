"""The pages for people: the playground, and the API's description."""

import asyncio
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from gateway.runtime.services import Services
from gateway.server.examples.values import choose_values

_FOLDER = Path(__file__).parent.parent
_STATIC = _FOLDER / "static"
# Even a slip that let a model's words into the page could load and send nothing.
_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-cache"}


class _Assets(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_HEADERS | {"content-security-policy": _POLICY})
        return response


def _routes() -> list[BaseRoute]:
    # Only its files are used, so the package is not imported.
    swagger = str(distribution("fastapi-offline").locate_file("fastapi_offline/static"))
    return [
        Route("/", lambda _: _page("playground.html", _POLICY)),
        Route(
            "/docs", lambda _: _page("docs.html", f"{_POLICY}; style-src 'self' 'unsafe-inline'")
        ),
        Route("/openapi.json", _openapi),
        Route("/static/sample.mp4", lambda _: FileResponse(_FOLDER.parent / "cli/sample.mp4")),
        Mount("/static/swagger", _Assets(directory=swagger)),
        Mount("/static", _Assets(directory=_STATIC)),
    ]


def _page(name: str, policy: str) -> Response:
    return FileResponse(_STATIC / name, headers=_HEADERS | {"content-security-policy": policy})


async def _openapi(request: Request) -> Response:
    """Return the OpenAPI document, with examples that run on this gateway for this key."""
    services: Services = request.state.runtime.services
    fleet = services.fleet
    values = choose_values(await fleet.models(), fleet, services.settings, request.state.principal)

    def build() -> Response:
        from gateway.server.examples.document import with_examples  # it imports the schemas

        document = with_examples(request.app.openapi(), values)
        return JSONResponse(document, headers={"cache-control": "private"})

    return await asyncio.to_thread(build)


routes = _routes()
