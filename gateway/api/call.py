"""What a route is given: the services that outlive it, and its own request and response."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from starlette.requests import Request

from gateway.access.keys import token_in
from gateway.api.responder import Responder
from gateway.api.services import Services
from gateway.errors import InvalidRequestError
from gateway.exchange import Exchange
from gateway.media.workspace import Workspace
from gateway.store.files import Files
from gateway.store.responses import Responses
from gateway.store.store import owner_of


@dataclass
class Call:
    http: Request
    services: Services
    exchange: Exchange
    out: Responder

    def header(self, name: str) -> str:
        headers: dict[str, str] = self.http.scope["state"]["headers"]
        return headers.get(name, "")

    @property
    def owner(self) -> str:
        return owner_of(token_in(self.header("authorization")))

    @property
    def files(self) -> Files:
        return Files(self.services.store, self.owner, self._path_by_store)

    @property
    def responses(self) -> Responses:
        return Responses(self.services.store, self.owner, self._path_by_store)

    @property
    def workspace_by_store(self) -> Workspace:
        return self.exchange.workspace.annex(self.services.store.work)

    def _path_by_store(self) -> Path:
        return self.workspace_by_store.new_path()

    def paging(self, default: int, most: int) -> tuple[int, str | None, bool]:
        """The query's limit, the id to go on from, and whether the newest come first."""
        query = self.http.query_params
        limit, order = query.get("limit") or str(default), query.get("order") or "desc"
        if not (limit.isascii() and limit.isdigit() and len(limit) < 9 and 0 < int(limit) <= most):
            raise InvalidRequestError(
                f"limit must be from 1 to {most}, not {limit[:20]!r}.", "limit"
            )
        if order not in ("asc", "desc"):
            raise InvalidRequestError(f"order must be asc or desc, not {order[:20]!r}.", "order")
        return int(limit), query.get("after") or None, order == "desc"

    def stream(self, events: bytes) -> Awaitable[None]:
        if not self.out.streaming:
            self.out.describe(self.exchange)
        return self.out.stream(events)

    @contextmanager
    def kept_alive(
        self, empty_event: Callable[[], bytes], *, streamed: bool = True
    ) -> Iterator[None]:
        """For the length of a stream. A whole reply has no place for a sign of life."""
        if not streamed:
            yield
            return
        settings = self.services.settings

        def sign_of_life() -> bytes | None:
            if self.exchange.queued and not self.out.streaming:
                return None  # it would spend the status, which a refusal needs
            self.out.describe(self.exchange)
            return empty_event() if settings.keep_alive == "delta" else b": keep-alive\n\n"

        beat = asyncio.create_task(
            self.out.keep_alive(settings.timeouts.keep_alive_s, sign_of_life)
        )
        try:
            yield
        finally:
            beat.cancel()
