"""Run one route, within the server's limits. It is plain ASGI, to keep the per-chunk path bare."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from gateway.api.call import Call, Services
from gateway.api.responder import Responder
from gateway.errors import DeadlineError, GatewayError, UnavailableError, is_disk_full
from gateway.exchange import Exchange
from gateway.media.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
LAST_WRITE_S = 60


async def no_body(call: Call) -> None:
    return None


class Endpoint(Generic[T]):
    """Gives a handler its request, a workspace and a deadline, and ends it if the client leaves."""

    def __init__(
        self, read: Callable[[Call], Awaitable[T]], handle: Callable[[Call, T], Awaitable[None]]
    ) -> None:
        self._read = read
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        services: Services = http.state.services
        exchange = Exchange(http.state.request_id, Workspace(services.settings.server.spool_dir))
        out = Responder(send)
        services.requests += 1
        try:
            await self._serve(Call(http, services, exchange, out))
        except ClientDisconnect:
            return
        except Exception as error:
            out.fail(_explain(error, exchange.id))
        finally:
            services.requests -= 1
            exchange.workspace.close()
        out.describe(exchange.report)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_WRITE_S):
                await out.finish()

    async def _serve(self, call: Call) -> None:
        settings = call.services.settings
        most, limit_s = settings.server.max_requests, settings.timeouts.request_s
        if call.services.requests > most:
            raise UnavailableError(
                f"{most} requests are already running (server.max_requests). Try again shortly."
            )
        try:
            async with asyncio.timeout(limit_s):
                request = await self._read(call)
                await _unless_client_leaves(self._handle(call, request), call.http.receive)
        except TimeoutError:
            raise DeadlineError(
                f"The request took over {limit_s:g} s (timeouts.request_s)."
            ) from None


async def _unless_client_leaves(work: Awaitable[None], receive: Receive) -> None:
    """Cancelling the work closes its upstream request and ends its media jobs."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    # A timeout with no deadline is asyncio's way to cancel just a block.
    scope = asyncio.timeout(None)
    watcher = asyncio.create_task(watch())
    try:
        async with scope:
            await work
    except TimeoutError:
        if scope.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


def _explain(error: Exception, request_id: str) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("Request %s failed", request_id, exc_info=error)
    if is_disk_full(error):
        return UnavailableError("The gateway's disk is full (server.spool_dir). Try again later.")
    return GatewayError(f"The gateway failed. Its log has the cause, under {request_id}.")
