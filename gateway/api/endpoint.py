"""Run one route, within the server's limits. It is plain ASGI, to keep the per-chunk path bare."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Generic, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from gateway.access.account import Account
from gateway.api.call import Call
from gateway.api.responder import Responder
from gateway.api.runtime import Runtime
from gateway.errors import (
    DeadlineError,
    GatewayError,
    StoppingError,
    UnavailableError,
    is_disk_full,
)
from gateway.exchange import Exchange
from gateway.media.workspace import Workspace
from gateway.telemetry.record import CLIENT_LEFT

log = logging.getLogger(__name__)
T = TypeVar("T")
LAST_WRITE_S = 60


async def no_body(call: Call) -> None:
    return None


class Endpoint(Generic[T]):
    """Gives a handler its request, a workspace and a deadline, and ends it if the client leaves."""

    def __init__(
        self,
        read: Callable[[Call], Awaitable[T]],
        handle: Callable[[Call, T], Awaitable[None]],
        *,
        light: bool = False,
        runs_model: bool = False,
    ) -> None:
        """A `light` route counts against no limit, so it answers when it is most needed."""
        self._runs_model = runs_model
        self._read = read
        self._handle = handle
        self._light = light

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]
        runtime: Runtime = state["runtime"]
        services, record, key = runtime.services, state["record"], state["key"]
        account = Account(key, runtime.ledger) if key and key.limited and not self._light else None
        workspace = Workspace(services.settings.server.spool_dir)
        exchange, out = Exchange(record.id, workspace, record, key, account), Responder(send)
        services.requests += 1
        try:
            await self._serve(Call(Request(scope, receive), services, exchange, out), runtime)
        except ClientDisconnect:
            record.error = CLIENT_LEFT
            return
        except Exception as error:
            explained = _explain(error, exchange.id)
            record.error = explained.code
            out.fail(explained)
        finally:
            services.requests -= 1
            workspace.close()
            # Before the last bytes, since the client may send its next request at once.
            if account:
                await account.leave(record.tokens.total())
        out.describe(exchange)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_WRITE_S):
                await out.finish()

    async def _serve(self, call: Call, runtime: Runtime) -> None:
        settings, exchange = call.services.settings, call.exchange
        most, limit_s = settings.server.max_requests, settings.timeouts.request_s
        if runtime.refusing and not self._light:
            raise StoppingError("This gateway is shutting down. Try again.")
        if runtime.running >= most and not self._light:
            raise UnavailableError(
                f"{most} requests are already running (server.max_requests). Try again shortly."
            )
        watcher = None
        try:
            async with asyncio.timeout(limit_s) as deadline:
                with nullcontext() if self._light else runtime.counting(deadline):
                    if exchange.account:
                        await exchange.account.enter(needs_tokens=self._runs_model)
                    with exchange.record.stage("read"):
                        request = await self._read(call)
                    watcher = asyncio.create_task(_end_on_leaving(call.http.receive, deadline))
                    await self._handle(call, request)
        except TimeoutError:
            if watcher and watcher.done():
                raise ClientDisconnect from None
            if runtime.cut_short:
                raise StoppingError(
                    "The gateway shut down before the request had ended (server.drain_s). "
                    "Send it again."
                ) from None
            raise DeadlineError(
                f"The request took over {limit_s:g} s (timeouts.request_s)."
            ) from None
        finally:
            if watcher:
                watcher.cancel()


async def _end_on_leaving(receive: Receive, deadline: asyncio.Timeout) -> None:
    """Ending the request closes its upstream request and ends its media jobs."""
    while (await receive())["type"] != "http.disconnect":
        pass
    if not deadline.expired():
        deadline.reschedule(0)


def _explain(error: Exception, request_id: str) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("Request %s failed", request_id, exc_info=error)
    if is_disk_full(error):
        return UnavailableError("The gateway's disk is full (server.spool_dir). Try again later.")
    return GatewayError(f"The gateway failed. Its log has the cause, under {request_id}.")
