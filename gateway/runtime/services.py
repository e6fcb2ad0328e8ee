"""Build the services for a config, and replace them when it is reloaded.

A request keeps the services that it began with. A component whose settings have not changed is
reused, with what it has learned and cached, and is closed with the last services that hold it.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gateway.backends.base import Backend
from gateway.config.backends import BackendSettings
from gateway.config.settings import LOCAL_NAME, Settings
from gateway.engine.engine import Engine
from gateway.flows.formatted_answer import FormattedAnswer
from gateway.flows.long_speech import LongSpeech
from gateway.flows.reading.flow import LongText, ReadingServices
from gateway.flows.search.flow import VideoSearch
from gateway.flows.search.steps import SearchServices
from gateway.flows.transcription import Transcriber
from gateway.media.service import MediaService
from gateway.routing.dispatcher import Dispatcher
from gateway.routing.fleet import Fleet, create_upstream
from gateway.routing.health import HealthMonitor
from gateway.routing.peers import Peers
from gateway.routing.upstream import Upstream
from gateway.runtime.keys import KeyDirectory
from gateway.runtime.prefetch import UploadPrefetcher
from gateway.storage.store import Store
from gateway.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
T = TypeVar("T")
Closer = Callable[[], Awaitable[None]]
FIRST_CHECK_S = 60


@dataclass(eq=False)
class _Component:
    """An upstream, media service or store, with the settings that it was built from."""

    settings: object
    value: Any
    close: Closer


@dataclass(eq=False)
class Services:
    """All that serves requests under one config."""

    settings: Settings
    fleet: Fleet
    media: MediaService
    engine: Engine
    chat: VideoSearch  # the engine, in the flows that a chat request may need
    transcriber: Transcriber
    store: Store
    keys: KeyDirectory
    prefetcher: UploadPrefetcher
    started: int
    components: list[_Component] = field(repr=False)
    requests: int = 0


class ServiceReloader:
    """Holds the `current` services, and keeps earlier ones open while requests use them."""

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
        self.active: list[Services] = []  # the current ones, and any others still in use
        self._make_current(self._build(settings))

    async def replace(self, settings: Settings) -> None:
        """Switch to new services once their backends are checked. The old ones serve meanwhile."""
        new = self._build(settings)
        new.requests += 1  # so that it is not closed as idle meanwhile
        checks = [asyncio.create_task(upstream.checked.wait()) for upstream in new.fleet.upstreams]
        try:
            await asyncio.wait(checks, timeout=FIRST_CHECK_S)
        finally:
            new.requests -= 1
            for check in checks:
                check.cancel()
        self._make_current(new)
        await new.keys.wait()

    async def close_idle(self) -> None:
        """Close the services of earlier configs that no request uses any more.

        The oldest go first, since a request may move to the backends of any later config.
        """
        while (oldest := self.active[0]) is not self.current and not oldest.requests:
            await self._close(oldest)

    async def aclose(self) -> None:
        while self.active:
            await self._close(self.active[0])

    def _make_current(self, services: Services) -> None:
        self.current = services
        services.keys.configure(services.settings.keys)
        self._dispatcher.configure(services.settings.routing)
        services.fleet.take_over([other.fleet for other in self.active if other is not services])
        if len(services.settings.keys) > 1:
            _warn_of_unlimited(services.fleet.upstreams)

    async def _close(self, old: Services) -> None:
        self.active.remove(old)
        unused = [
            c for c in old.components if not any(c in other.components for other in self.active)
        ]
        await old.prefetcher.aclose()
        for component in reversed(unused):
            await component.close()

    def _build(self, settings: Settings) -> Services:
        components: list[_Component] = []

        def reuse_or_make(key: object, make: Callable[[], tuple[T, Closer]]) -> T:
            same = (c for s in self.active for c in s.components if c.settings == key)
            components.append(next(same, None) or _Component(key, *make()))
            value: T = components[-1].value
            return value

        upstreams = [
            reuse_or_make(
                (entry, settings.timeouts, settings.breaker),
                partial(self._start_upstream, entry, settings),
            )
            for entry in settings.backends
        ]
        if self._local:
            built_in = Upstream(LOCAL_NAME, self._local, None, settings.breaker)
            upstreams.append(
                reuse_or_make(LOCAL_NAME, partial(self._start_monitor, built_in, settings))
            )
        media = reuse_or_make(
            (settings.media, settings.store.url), partial(self._start_media, settings)
        )
        store = reuse_or_make(settings.store, lambda: (s := Store(settings.store), s.aclose))
        keys = reuse_or_make(
            (KeyDirectory, store), lambda: (k := KeyDirectory(store, settings.store), k.aclose)
        )
        fleet = Fleet(upstreams, settings, self._dispatcher, self._peers)
        engine = Engine(fleet, media, settings)
        transcriber = Transcriber(engine, media, settings.media.speech)
        # Innermost, so that media is transcribed and read once for both of its calls.
        formatting = FormattedAnswer(engine)
        reading = LongText(formatting, ReadingServices(engine, media, settings.media.reading))
        answering = LongSpeech(reading, transcriber, settings.media.speech)
        searching = SearchServices(engine, transcriber, media, settings.media)
        self.active.append(
            Services(
                settings=settings,
                fleet=fleet,
                media=media,
                engine=engine,
                chat=VideoSearch(answering, searching),
                transcriber=transcriber,
                store=store,
                keys=keys,
                prefetcher=UploadPrefetcher(settings, engine, media, store),
                started=self._started,
                components=components,
            )
        )
        return self.active[-1]

    def _start_media(self, settings: Settings) -> tuple[MediaService, Closer]:
        on_lookup, on_nvdec_job = self._metrics.record_cache_lookup, self._metrics.record_nvdec_job
        media = MediaService(settings.media, on_lookup, settings.store.url, on_nvdec_job)
        return media, media.aclose

    def _start_upstream(
        self, entry: BackendSettings, settings: Settings
    ) -> tuple[Upstream, Closer]:
        """Create and monitor an upstream, which inherits from one of the same name and URL."""
        upstream = create_upstream(entry, settings)
        for old in (old for services in self.active for old in services.fleet.configured):
            if old.entry and (old.label, old.url) == (upstream.label, upstream.url):
                upstream.inherit_state(old)
                break
        return self._start_monitor(upstream, settings)

    def _start_monitor(self, upstream: Upstream, settings: Settings) -> tuple[Upstream, Closer]:
        interval_s = settings.timeouts.health_interval_s
        monitor = asyncio.create_task(
            HealthMonitor(upstream).run(interval_s, self._dispatcher.reconsider)
        )

        async def close() -> None:
            monitor.cancel()
            await asyncio.wait([monitor])
            # litellm's connections are the whole process's, so the last provider closes them.
            in_use = (u for services in self.active for u in services.fleet.upstreams)
            if not (upstream.hosted and any(other.hosted for other in in_use)):
                await upstream.backend.close()

        return upstream, close


def _warn_of_unlimited(upstreams: Sequence[Upstream]) -> None:
    """Name the servers in whose own queue requests would wait, where keys do not take turns."""
    if names := [u.name for u in upstreams if u.is_server and not u.has_slot_limit]:
        log.warning(
            "Keys take fair turns only on a backend with max_in_flight. Set it for %s, to about "
            "the server's --max-num-seqs.",
            ", ".join(names),
        )
