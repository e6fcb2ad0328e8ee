"""The two middlewares: one gives each request its id and telemetry, and one authenticates it.

Both are plain ASGI, since every request passes them. Any path that is not listed as open
is guarded.
"""

import asyncio
import re
import secrets
import socket
import time
from collections.abc import Awaitable, Mapping
from functools import cache
from ipaddress import IPv6Address, ip_address
from typing import Any

from fastapi.routing import APIRoute
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.auth.keys import identify
from gateway.auth.sites import check_site
from gateway.core.errors import GatewayError, KeyRefusedError, RateLimitError, drop_traceback
from gateway.core.principal import Principal
from gateway.core.telemetry import CLIENT_LEFT, NO_REPLY, RequestTelemetry
from gateway.formats.base import WireFormat
from gateway.runtime.runtime import Runtime
from gateway.runtime.services import Services
from gateway.server.responder import Responder

_READY = "/ready"  # open, but it shows more to a key
_OPEN = ("/health", _READY, "/", "/docs")
_EXPOSED = (
    *("x-request-id", "request-id"),
    *("x-gateway-backend", "x-gateway-media-tokens", "x-gateway-notes", "server-timing"),
    "x-gateway-media-kind",
    *("retry-after", "retry-after-ms", "x-should-retry", "content-disposition"),
    *(
        f"x-ratelimit-{what}-{unit}"
        for what in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens")
    ),
)

_USABLE = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def is_open(path: str) -> bool:
    return path in _OPEN or path.startswith("/static/")


def authenticate(
    services: Services, headers: Mapping[str, str], wire: WireFormat[Any]
) -> Principal:
    """Return who sent the request, or raise. Only this module reads a credential."""
    settings = services.settings
    # A browser adds no API key by itself, so with keys no other site can use the gateway.
    if not settings.keys:
        server = settings.server
        hosts = *server.allowed_hosts, server.host.lower(), *_own_names()
        check_site(headers, hosts, server.cors_origins)
        return identify((), wire.credential(headers))
    return services.keys.identify(_api_key(headers, wire))


def _api_key(headers: Mapping[str, str], wire: WireFormat[Any]) -> str:
    # Only with keys on every route: with none, it would move a client's files to another owner.
    return wire.credential(headers) or headers.get("x-api-key", "").strip()


def _client_address(scope: Scope) -> str:
    """Return the address that a trusted proxy gave, if it is one, and otherwise the peer's."""
    peer: str = scope["state"]["connection"].peer
    given = (scope.get("client") or (peer,))[0]
    if given == peer or "%" in given:  # any text may follow that in an IPv6 address
        return peer
    try:
        address = ip_address(given)
    except ValueError:
        return peer
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address)


@cache
def _own_names() -> tuple[str, str]:
    name = socket.gethostname().lower() or "localhost"
    return name, f"{name.partition('.')[0]}.local"


class AuthMiddleware:
    """Puts the request's principal and wire format in its state, or refuses it."""

    def __init__(
        self, app: ASGIApp, formats: Mapping[str, WireFormat[Any]], default: WireFormat[Any]
    ) -> None:
        """`formats` is by path. On any other, a format's `client_header` chooses it, or `default`.

        The format decides where the credential is, and the shape of errors.
        """
        self._app = app
        self._formats = formats
        self._by_header = {f.client_header: f for f in formats.values() if f.client_header}
        self._default = default
        self._origins: list[str] = []
        self._entrance: ASGIApp = self._guard

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan":
            return self._app(scope, receive, send)
        if scope["type"] != "http":  # nothing checks a WebSocket's key, so none may open
            return send({"type": "websocket.close"})
        origins = scope["state"]["runtime"].services.settings.server.cors_origins
        if origins != self._origins:
            # Outside the guard: a preflight has no key, and a page must be able to read a refusal.
            self._origins, self._entrance = origins, _with_cors(self._guard, origins)
        return self._entrance(scope, receive, send)

    def _guard(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        state = scope["state"]
        wire = state["format"] = self._formats.get(scope["path"]) or self._of_client(
            state["headers"]
        )
        if is_open(scope["path"]) and scope["path"] != _READY:
            return self._app(scope, receive, send)
        runtime: Runtime = state["runtime"]
        throttle, address, wait_s = runtime.throttle, state["telemetry"].client, 0.0
        verdict: Principal | GatewayError
        try:
            verdict = authenticate(runtime.services, state["headers"], wire)
        except GatewayError as error:
            verdict = drop_traceback(error)
            if isinstance(error, KeyRefusedError) and (key := _api_key(state["headers"], wire)):
                wait_s = throttle.wait_s(address, time.monotonic())
                throttle.charge(address, key, time.monotonic())
        else:
            if verdict.name and not throttle.knows(address, verdict.owner):
                wait_s = throttle.wait_s(address, time.monotonic())
        if wait_s:
            return self._proceed_after(wait_s, verdict, scope, receive, send)
        return self._proceed(verdict, scope, receive, send)

    async def _proceed_after(
        self,
        wait_s: float,
        verdict: Principal | GatewayError,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """Hold back the verdict on a key from a throttled address."""
        await asyncio.sleep(wait_s)
        # Or a guesser could hang up at once, and look later for a key that no longer waits.
        if scope["state"]["connection"].is_closing():
            scope["state"]["telemetry"].error = CLIENT_LEFT
            await asyncio.sleep(0)  # for the server to see that too
            return
        if isinstance(verdict, GatewayError):
            verdict = RateLimitError(
                f"{verdict.message} Too many wrong keys have come from this address, so each now "
                "waits. Check the key before you try again."
            )
        await self._proceed(verdict, scope, receive, send)

    def _proceed(
        self, verdict: Principal | GatewayError, scope: Scope, receive: Receive, send: Send
    ) -> Awaitable[None]:
        state, telemetry = scope["state"], scope["state"]["telemetry"]
        if isinstance(verdict, Principal):
            state["principal"], telemetry.key = verdict, verdict.name
            if verdict.name:
                state["runtime"].throttle.accept(telemetry.client, verdict.owner)
        elif scope["path"] != _READY:
            telemetry.error, out = verdict.code, Responder(scope, send)
            out.fail(verdict)
            return out.finish()
        return self._app(scope, receive, send)

    def _of_client(self, headers: Mapping[str, str]) -> WireFormat[Any]:
        known = (wire for header, wire in self._by_header.items() if header in headers)
        return next(known, self._default)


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


def _add_timing(
    headers: list[tuple[bytes, bytes]], telemetry: RequestTelemetry, *, cross_origin: bool
) -> None:
    headers.append((b"server-timing", telemetry.server_timing(time.monotonic()).encode()))
    # A browser's Performance API does not go by the CORS headers.
    if cross_origin and (allowed := dict(headers).get(b"access-control-allow-origin")):
        headers.append((b"timing-allow-origin", allowed))


class TelemetryMiddleware:
    """Gives every request an id and its telemetry, and records that when the request has ended."""

    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app = app
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        runtime, recorded = self._runtime, not is_open(scope["path"])
        # Of a repeated header, the first.
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in reversed(scope["headers"])}
        telemetry = (
            RequestTelemetry(runtime.start_trace(headers)) if recorded else RequestTelemetry()
        )
        # The client's own id goes into logs and upstream headers, so only a plain one is kept.
        offered = headers.get("x-request-id", "")
        telemetry.id = offered if _USABLE.fullmatch(offered) else secrets.token_hex(16)
        telemetry.method, telemetry.client = scope["method"], _client_address(scope)
        scope["state"].update(runtime=runtime, telemetry=telemetry, headers=headers)

        def send_with_id(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                telemetry.status = message["status"]
                names = scope["state"].get("format", WireFormat).id_headers
                ids = ((name, telemetry.id.encode()) for name in names)
                message["headers"] = [*message["headers"], *ids]
                if scope["method"] == "POST":
                    _add_timing(message["headers"], telemetry, cross_origin="origin" in headers)
                if runtime.stopping:  # so that the client's next request goes elsewhere
                    message["headers"].append((b"connection", b"close"))
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            if recorded:
                # The route's template, since a path itself is the user's text.
                if isinstance(route := scope.get("route"), APIRoute):
                    telemetry.route = route.path_format
                telemetry.status = telemetry.status or (
                    NO_REPLY if telemetry.error == CLIENT_LEFT else 500
                )
                telemetry.ended = time.monotonic()
                runtime.record(telemetry)
