"""The routes that run the pipeline. They are plain ASGI, to keep the per-chunk path bare."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from gateway.api.body import read_chat
from gateway.api.chat_format import StreamEncoder, reasoning_names, whole_completion
from gateway.api.plan_format import candidate, plan_body
from gateway.api.responder import Responder
from gateway.chat.request import ChatRequest
from gateway.config.settings import Settings
from gateway.errors import DeadlineError, GatewayError, UnavailableError
from gateway.fleet.fleet import Fleet
from gateway.media.service import MediaService
from gateway.media.workspace import Workspace
from gateway.pipeline import Exchange, Pipeline, Report

log = logging.getLogger(__name__)
LAST_WRITE_S = 60


@dataclass
class Services:
    settings: Settings
    fleet: Fleet
    media: MediaService
    pipeline: Pipeline
    requests: int = 0


Handler = Callable[[Services, ChatRequest, Exchange, Responder], Coroutine[Any, Any, None]]


async def chat(
    services: Services, request: ChatRequest, exchange: Exchange, out: Responder
) -> None:
    reasoning = reasoning_names(services.settings.reasoning_field)
    async with aclosing(services.pipeline.chat(request, exchange)) as batches:
        if not request.stream:
            updates = [update async for batch in batches for update in batch]
            out.json(whole_completion(request, updates, reasoning, exchange.report))
            return
        encoder = StreamEncoder(request, reasoning)

        def sign_of_life() -> bytes | None:
            if exchange.queued and not out.streaming:
                return None  # it would spend the status, which a refusal needs
            out.describe(exchange.report)
            as_delta = services.settings.keep_alive == "delta"
            return encoder.empty_chunk(exchange.id) if as_delta else b": keep-alive\n\n"

        every_s = services.settings.timeouts.keep_alive_s
        heartbeat = asyncio.create_task(out.keep_alive(every_s, sign_of_life))
        try:
            async for batch in batches:
                if not out.streaming:
                    out.describe(exchange.report)
                await out.stream(b"".join(encoder.encode(u, exchange.report) for u in batch))
        finally:
            heartbeat.cancel()


async def plan(
    services: Services, request: ChatRequest, exchange: Exchange, out: Responder
) -> None:
    planned, bids = await services.pipeline.plan(request, exchange)
    exchange.report = Report(planned.backend.name, planned.media_tokens, planned.notes)
    routing = {"candidates": list(map(candidate, bids)), "queued": services.fleet.dispatcher.queued}
    out.json(plan_body(planned) | routing)


class Endpoint:
    """Gives a handler its request, a workspace and a deadline, and ends it if the client leaves."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        services: Services = http.state.services
        exchange = Exchange(http.state.request_id, Workspace(services.settings.server.spool_dir))
        out = Responder(send)
        services.requests += 1
        try:
            await self._serve(http, services, exchange, out)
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

    async def _serve(
        self, http: Request, services: Services, exchange: Exchange, out: Responder
    ) -> None:
        server, limit_s = services.settings.server, services.settings.timeouts.request_s
        if services.requests > server.max_requests:
            raise UnavailableError(
                f"{server.max_requests} requests are already running (server.max_requests). "
                "Try again shortly."
            )
        try:
            async with asyncio.timeout(limit_s):
                request = await read_chat(http, server, services.media, exchange.workspace)
                await _unless_client_leaves(
                    self._handler(services, request, exchange, out), http.receive
                )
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
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UnavailableError("The gateway's disk is full (server.spool_dir). Try again later.")
    return GatewayError(f"The gateway failed. Its log has the cause, under {request_id}.")
