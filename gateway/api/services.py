"""What serves requests under one config, and how another config takes its place.

A request keeps the services that it began with. A part whose settings have not changed is handed
on, with what it has learned and cached, and is closed when the last services that hold it are.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gateway.api.head_start import HeadStart
from gateway.backends.base import Backend
from gateway.config.settings import LOCAL_NAME, BackendSettings, Settings
from gateway.fleet.dispatch import Dispatcher
from gateway.fleet.fleet import Fleet, member_for
from gateway.fleet.health import Watch
from gateway.fleet.member import Member
from gateway.fleet.peers import Peers
from gateway.media.service import MediaService
from gateway.pipeline import Pipeline
from gateway.store.store import Store
from gateway.telemetry.metrics import Metrics

T = TypeVar("T")
Closer = Callable[[], Awaitable[None]]
FIRST_CHECK_S = 60


@dataclass(eq=False)
class _Part:
    settings: object
    value: Any
    close: Closer


@dataclass(eq=False)
class Services:
    settings: Settings
    fleet: Fleet
    media: MediaService
    pipeline: Pipeline
    store: Store
    head_start: HeadStart
    started: int
    parts: list[_Part] = field(repr=False)
    requests: int = 0


class Generations:
    def __init__(
        self,
        settings: Settings,
        local: Backend | None,
        dispatcher: Dispatcher,
        peers: Peers | None,
        metrics: Metrics,
    ) -> None:
        self._local = local
        self._dispatcher = dispatcher
        self._peers = peers
        self._metrics = metrics
        self._started = int(time.time())
        self.living: list[Services] = []
        self._adopt(self._build(settings))

    async def replace(self, settings: Settings) -> None:
        """The old services go on serving until the new ones have looked at their backends."""
        new = self._build(settings)
        new.requests += 1  # so that it is not retired meanwhile
        looks = [asyncio.create_task(member.checked.wait()) for member in new.fleet.members]
        try:
            await asyncio.wait(looks, timeout=FIRST_CHECK_S)
        finally:
            new.requests -= 1
            for look in looks:
                look.cancel()
        self._adopt(new)

    async def retire(self) -> None:
        while idle := [s for s in self.living if s is not self.current and not s.requests]:
            await self._close(idle[0])

    async def aclose(self) -> None:
        while self.living:
            await self._close(self.living[0])

    def _adopt(self, services: Services) -> None:
        self.current = services
        self._dispatcher.configure(services.settings.routing)
        if self._peers:
            self._peers.follow(services.fleet.members)

    async def _close(self, old: Services) -> None:
        self.living.remove(old)
        unused = [p for p in old.parts if not any(p in other.parts for other in self.living)]
        await old.head_start.aclose()
        for part in unused:
            await part.close()

    def _build(self, settings: Settings) -> Services:
        parts: list[_Part] = []

        def held(decided_by: object, make: Callable[[], tuple[T, Closer]]) -> T:
            same = (p for s in self.living for p in s.parts if p.settings == decided_by)
            parts.append(next(same, None) or _Part(decided_by, *make()))
            value: T = parts[-1].value
            return value

        members = [
            held(
                (entry, settings.timeouts, settings.breaker), partial(self._member, entry, settings)
            )
            for entry in settings.backends
        ]
        if self._local:
            built_in = Member(LOCAL_NAME, self._local, None, settings.breaker)
            members.append(held(LOCAL_NAME, partial(self._watched, built_in, settings)))
        looked_up = self._metrics.looked_up
        media = held(
            settings.media, lambda: (m := MediaService(settings.media, looked_up), m.aclose)
        )
        store = held(settings.store, lambda: (s := Store(settings.store), s.aclose))
        fleet = Fleet(members, settings, self._dispatcher, self._peers)
        pipeline = Pipeline(fleet, media, settings)
        head_start = HeadStart(settings, fleet, pipeline, store)
        self.living.append(
            Services(settings, fleet, media, pipeline, store, head_start, self._started, parts)
        )
        return self.living[-1]

    def _member(self, entry: BackendSettings, settings: Settings) -> tuple[Member, Closer]:
        member = member_for(entry, settings)
        for old in (old for services in self.living for old in services.fleet.members):
            if old.entry and (old.name, old.entry.url) == (member.name, entry.url):
                member.succeed(old)
                break
        return self._watched(member, settings)

    def _watched(self, member: Member, settings: Settings) -> tuple[Member, Closer]:
        interval_s = settings.timeouts.health_interval_s
        watch = asyncio.create_task(Watch(member).run(interval_s, self._dispatcher.reconsider))

        async def close() -> None:
            watch.cancel()
            await asyncio.wait([watch])
            # litellm's connections are the whole process's, so the last provider closes them.
            in_use = (m for services in self.living for m in services.fleet.members)
            if not (member.hosted and any(other.hosted for other in in_use)):
                await member.backend.close()

        return member, close
