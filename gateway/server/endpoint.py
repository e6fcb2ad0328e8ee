"""Run a route within the server's limits, with a request context that is cleaned up after it.

Inference routes are raw ASGI, which keeps FastAPI's dependency solving off their path. The other
guarded routes are ordinary FastAPI routes inside the same `Endpoint`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from gateway.auth.limiter import Account
from gateway.core.context import RequestContext
from gateway.core.errors import (
    DeadlineError,
    StoppingError,
)
from gateway.core.principal import Principal
from gateway.core.telemetry import CLIENT_LEFT
from gateway.runtime.inference import explain_failure
from gateway.runtime.runtime import Runtime
from gateway.server.context import HttpContext
from gateway.server.responder import Responder
from gateway.workers.offload import offloading_for
from gateway.workers.workspace import Workspace

LAST_WRITE_S = 60
Handler = Callable[[HttpContext], Awaitable[None]]


class Endpoint:
    """An ASGI app that gives its handler a context, and ends it at its deadline."""

    def __init__(
        self,
        handler: Handler,
        *,
        exempt_from_limits: bool = False,
        charges_key: bool = True,
        runs_model: bool = False,
    ) -> None:
        self._handler = handler
        self._limited = not exempt_from_limits
        self._charges_key = charges_key
        self._runs_model = runs_model

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]
        runtime: Runtime = state["runtime"]
        principal: Principal = state["principal"]
        services, telemetry = runtime.services, state["telemetry"]
        settings = services.settings
        account = (
            Account(principal, runtime.limiter) if principal.limited and self._limited else None
        )
        context = RequestContext(
            id=telemetry.id,
            workspace=Workspace(settings.server.spool_dir),
            principal=principal,
            deadline=time.monotonic() + settings.timeouts.request_s,
            telemetry=telemetry,
            account=account if principal.tokens_per_minute else None,
        )
        offloading_for.set(principal.tenant)
        out = Responder(scope, send, account)
        timeout = asyncio.timeout(settings.timeouts.request_s)
        http = state["http"] = HttpContext(scope, receive, out, services, context, timeout)
        try:
            await self._answer(http, runtime, account)
            if telemetry.error != CLIENT_LEFT and out.must_wait:
                if account:  # for the headers
                    await account.settle(telemetry.total_tokens, ends=False)
                out.describe(context)
                await _send_in_time(out.send_all_but_tail(), http)
        finally:
            # Before the last bytes, since the client may send its next request at once.
            runtime.slots.release(principal.name, http)
            if account:
                await account.settle(telemetry.total_tokens, ends=True)
        if telemetry.error != CLIENT_LEFT:
            out.describe(context)
            await (_send_in_time(out.finish(), http) if out.backlog_bytes else out.finish())

    async def _answer(self, http: HttpContext, runtime: Runtime, account: Account | None) -> None:
        """Run the handler, turn its failure into the reply, and clean up after it."""
        context, telemetry = http.context, http.context.telemetry
        http.services.requests += 1
        try:
            await self._serve(http, runtime, account)
        except ClientDisconnect:
            telemetry.error = CLIENT_LEFT
        except Exception as error:
            explained = explain_failure(error, context)
            telemetry.error = explained.code
            http.out.fail(explained)
        finally:
            http.services.requests -= 1
            del http.scope["state"]["http"]  # that cycle would keep the request's media alive
            context.workspace.close()
            if self._runs_model:
                runtime.record_usage(context)

    async def _serve(self, http: HttpContext, runtime: Runtime, account: Account | None) -> None:
        settings = http.services.settings
        if self._limited and runtime.refusing:
            raise StoppingError("This gateway is shutting down. Try again.")
        if self._limited:
            runtime.slots.acquire(http.context.principal.name, http, settings.server.max_requests)
        http.refusable = True
        try:
            async with http.timeout:
                with runtime.counting(http.timeout) if self._limited else nullcontext():
                    if account and self._charges_key:
                        await account.acquire(needs_tokens=self._runs_model)
                    elif account:
                        await account.look()
                    if http.scope["method"] != "POST":  # or reading the body will start this
                        http.watch_for_disconnect()
                    await self._handler(http)
        except TimeoutError:
            if http.client_left:
                raise ClientDisconnect from None
            if http.refusal:
                raise http.refusal from None
            if runtime.aborted:
                raise StoppingError(
                    "The gateway shut down before the request had ended (server.drain_s). "
                    "Send it again."
                ) from None
            raise DeadlineError(
                f"The request took over {settings.timeouts.request_s:g} s (timeouts.request_s)."
            ) from None
        finally:
            http.refusable = False
            http.stop_watching()


class RawRoute(APIRoute):
    """A POST route that FastAPI matches and documents, and whose handler does all the rest."""

    def __init__(self, path: str, handler: Handler, *, runs_model: bool, **docs: Any) -> None:
        super().__init__(path, lambda: None, methods=["POST"], **docs)
        self.app = Endpoint(handler, runs_model=runs_model)


class PlainRoute(APIRoute):
    """A FastAPI route with no limits. As in Starlette, a GET route also answers HEAD."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches({**scope, "method": "GET"} if scope["method"] == "HEAD" else scope)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = sorted(self.methods or ())
        allowed += ["HEAD"] * ("GET" in allowed)
        if scope["method"] not in allowed:
            raise HTTPException(405, headers={"Allow": ", ".join(allowed)})
        await self.app(scope, receive, send)


class LimitedRoute(PlainRoute):
    """A FastAPI route inside an `Endpoint`. Its function may take an `Http` parameter."""

    exempt_from_limits = False
    charges_key = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        app = self.app
        self.app = Endpoint(
            lambda http: http.out.relay(app, http.scope, http.context),
            exempt_from_limits=self.exempt_from_limits,
            charges_key=self.charges_key,
        )


class PollingRoute(LimitedRoute):
    """Counts against none of its key's limits, which the job that it asks about may be using up."""

    charges_key = False


class ExemptRoute(LimitedRoute):
    """Counts against no limit, so that it answers when it is most needed."""

    exempt_from_limits = True


async def _send_in_time(sending: Awaitable[None], http: HttpContext) -> None:
    """Wait for a write, and close the connection if its client takes it too slowly."""
    try:
        # Some time even past the deadline, for the error that says so.
        async with asyncio.timeout(max(LAST_WRITE_S, http.context.deadline - time.monotonic())):
            await sending
    except TimeoutError:
        http.context.telemetry.error = DeadlineError.code
        await http.out.abort()
