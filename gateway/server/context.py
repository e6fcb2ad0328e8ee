"""What a route is given: its HTTP request and response, the services, and its request context."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from gateway.core.context import Progress, RequestContext
from gateway.core.errors import UnavailableError
from gateway.formats.base import Encoder, comment
from gateway.jobs.runner import JobRunner
from gateway.runtime.services import Services
from gateway.server.connection import ClientConnection
from gateway.server.pacing import PacedBody
from gateway.server.responder import Responder


@dataclass(eq=False)
class HttpContext:
    scope: Scope
    unpaced_receive: Receive  # the server's own
    out: Responder
    services: Services
    context: RequestContext
    timeout: asyncio.Timeout  # ends the request: at its deadline, or when its client leaves
    client_left: bool = False
    refusal: UnavailableError | None = None  # if it had to give up its slot
    refusable: bool = False  # its handler is running

    def __post_init__(self) -> None:
        # Most bodies come with their headers, and need no timer.
        self.receive: Receive = self.unpaced_receive
        if "body_arrived" not in self.scope["state"]:
            self.receive = PacedBody(self.unpaced_receive, self.services.settings.server).receive

    @property
    def jobs(self) -> JobRunner:
        runner: JobRunner = self.scope["state"]["jobs"]
        return runner

    def header(self, name: str) -> str:
        headers: dict[str, str] = self.scope["state"]["headers"]
        return headers.get(name, "")

    def watch_for_disconnect(self) -> None:
        """End the request if its client leaves. Call this once the body has been read."""
        connection: ClientConnection = self.scope["state"]["connection"]
        connection.on_lost = self._end_for_client
        if connection.is_closing():
            self._end_for_client()

    def stop_watching(self) -> None:
        self.scope["state"]["connection"].on_lost = None

    def refuse(self, error: UnavailableError) -> bool:
        """End the request with this error, unless it has reached a backend or begun its reply."""
        # A stream that has only reported progress has no reply to lose.
        begun = self.out.started and not self.context.observer
        too_late = self.context.admitted or begun or self.timeout.expired()
        if too_late or not self.refusable:
            return False
        self.refusal = error
        self.timeout.reschedule(0)
        return True

    def stream(self, events: bytes) -> Awaitable[None]:
        """Send server-sent events, after the headers if these are the first."""
        if not self.out.started:
            self.out.describe(self.context)
        return self.out.stream(events)

    def flag(self, name: str) -> bool:
        """Return a switch of the query string."""
        query = self.scope["query_string"]
        given = QueryParams(query).get(name, "0") if query else "0"
        return given.lower() in ("true", "1")

    def comment(self, comments: bytes, encoder: Encoder) -> Awaitable[None]:
        """Send comments. They put off the next heartbeat, so they do a heartbeat's work."""
        return self.stream(
            comments + (encoder.heartbeat() if self._beats_in_events(encoder) else b"")
        )

    @contextmanager
    def heartbeat(self, encoder: Encoder) -> Iterator[None]:
        """Keep a stream from falling silent for the length of the block, and report progress."""
        settings = self.services.settings
        as_event = self._beats_in_events(encoder)

        def next_event() -> bytes | None:
            if not self.out.started:
                if self._may_be_refused():
                    return None  # it would commit a 200, and a 429 or 503 could not be sent
                self.out.describe(self.context)
            return encoder.heartbeat() if as_event else b": keep-alive\n\n"

        async def report(progress: Progress) -> None:
            # Until some call has been answered, the request may yet need another status than 200.
            if self.out.started or any(call.reasons for call in self.context.telemetry.calls):
                await self.comment(comment("progress", progress), encoder)

        self.context.on_progress = report
        beats = asyncio.create_task(self.out.keep_alive(settings.timeouts.keep_alive_s, next_event))
        try:
            yield
        finally:
            beats.cancel()
            self.context.on_progress = None  # it refers to the context

    def _end_for_client(self) -> None:
        """End the request, which closes the backend's reply and its media jobs."""
        self.client_left = True
        if not self.timeout.expired():
            self.timeout.reschedule(0)

    def _beats_in_events(self, encoder: Encoder) -> bool:
        return encoder.has_ping or self.services.settings.keep_alive == "delta"

    def _may_be_refused(self) -> bool:
        """Whether the request is in the queue, or is being prepared for a fleet that is full."""
        context, services = self.context, self.services
        if context.queued or context.admitted:
            return context.queued
        # No longer than a wait in the queue, since long media needs heartbeats the most.
        waited_s = time.monotonic() - context.telemetry.began
        return services.fleet.full and waited_s < services.settings.routing.queue_s


async def _current(request: Request) -> HttpContext:
    http: HttpContext = request.state.http
    return http


Http = Annotated[HttpContext, Depends(_current)]  # a parameter of a FastAPI route
