"""Give every request an id and a record, and report the record when the request has ended."""

import re
import secrets
import time
from collections.abc import Awaitable, Mapping

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.api.gate import is_open
from gateway.api.runtime import Runtime
from gateway.telemetry.record import CLIENT_LEFT, Record

_USABLE = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_NO_REPLY = 499  # nginx's status for a client that left first


class Recording:
    def __init__(self, app: ASGIApp, runtime: Runtime, routes: Mapping[object, str]) -> None:
        """`routes` names each endpoint. A path itself is the user's text."""
        self._app = app
        self._runtime = runtime
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        runtime, reported = self._runtime, not is_open(scope["path"])
        # Of a repeated header, the first.
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in reversed(scope["headers"])}
        record = Record(runtime.start_trace(headers)) if reported else Record()
        # The client's own id goes into logs and upstream headers, so only a plain one is kept.
        offered = headers.get("x-request-id", "")
        record.id = offered if _USABLE.fullmatch(offered) else secrets.token_hex(16)
        record.method, record.client = scope["method"], (scope.get("client") or ("",))[0][:64]
        scope["state"].update(runtime=runtime, record=record, headers=headers)

        def send_with_id(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", record.id.encode())]
                if runtime.stopping:  # so that the client's next request goes elsewhere
                    message["headers"].append((b"connection", b"close"))
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            if reported:
                record.route = self._routes.get(scope.get("endpoint"), record.route)
                record.status = record.status or (_NO_REPLY if record.error == CLIENT_LEFT else 500)
                record.ended = time.monotonic()
                runtime.report(record)
