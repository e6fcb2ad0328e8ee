"""Let a request in by its headers alone. Any path that is not listed as open is guarded."""

import socket
from collections.abc import Awaitable, Mapping
from functools import cache

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.access.keys import identify, token_in
from gateway.access.sites import check_site
from gateway.api.responder import Responder
from gateway.config.access import KeySettings
from gateway.config.settings import Settings
from gateway.errors import GatewayError

_OPEN = ("/health", "/ready", "/", "/docs")
_EXPOSED = (
    *("x-request-id", "x-gateway-backend", "x-gateway-media-tokens", "x-gateway-notes"),
    *("retry-after", "retry-after-ms", "x-should-retry", "content-disposition"),
    *(
        f"x-ratelimit-{what}-{unit}"
        for what in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens")
    ),
)


def is_open(path: str) -> bool:
    return path in _OPEN or path.startswith("/static/")


def admit(settings: Settings, headers: Mapping[str, str]) -> KeySettings | None:
    """A browser adds no bearer token by itself, so with keys no other site can ride on one."""
    if settings.keys:
        return identify(settings.keys, token_in(headers.get("authorization", "")))
    server = settings.server
    hosts = *server.allowed_hosts, server.host.lower(), *_own_names()
    check_site(headers, hosts, server.cors_origins)
    return None


@cache
def _own_names() -> tuple[str, str]:
    name = socket.gethostname().lower() or "localhost"
    return name, f"{name.partition('.')[0]}.local"


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._origins: list[str] = []
        self._entrance: ASGIApp = self._guard

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return self._app(scope, receive, send)
        origins = scope["state"]["runtime"].services.settings.server.cors_origins
        if origins != self._origins:
            # Outside the guard: a preflight has no key, and a page must be able to read a refusal.
            self._origins, self._entrance = origins, _with_cors(self._guard, origins)
        return self._entrance(scope, receive, send)

    def _guard(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        state = scope["state"]
        if not is_open(scope["path"]):
            try:
                key = state["key"] = admit(state["runtime"].services.settings, state["headers"])
            except GatewayError as error:
                state["record"].error, out = error.code, Responder(send)
                out.fail(error)
                return out.finish()
            state["record"].key = key.name if key else ""
        return self._app(scope, receive, send)


def _with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("*",),  # the SDKs send a dozen of their own
        allow_private_network=True,
        expose_headers=_EXPOSED,
    )
