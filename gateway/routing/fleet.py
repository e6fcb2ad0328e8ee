"""Find the backends that serve a model, and acquire and release slots on them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from gateway.backends.detection import Detector
from gateway.backends.hosted.backend import HostedBackend
from gateway.config.backends import BackendSettings
from gateway.config.settings import Settings
from gateway.core.errors import InvalidRequestError, UnavailableError, UnknownModelError
from gateway.core.principal import ANONYMOUS, Principal
from gateway.routing.dispatcher import Dispatcher
from gateway.routing.loading import start_loading
from gateway.routing.peers import Peers
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease
from gateway.routing.upstream import Upstream, serving

FIRST_CHECK_S = 10
MAX_REMOVED = 256
STRAGGLER_S = 4  # from start-up, for backends that may suit a request better than the first


class ChosenBackends(Protocol):
    """The backends that a model call was prepared for."""

    @property
    def pool(self) -> Sequence[Upstream]: ...
    @property
    def eligible(self) -> Sequence[Upstream]: ...
    @property
    def inner(self) -> bool: ...


class Fleet:
    """All the upstreams of one config, with the dispatcher that hands out their slots."""

    def __init__(
        self,
        upstreams: Sequence[Upstream],
        settings: Settings,
        dispatcher: Dispatcher,
        peers: Peers | None = None,
    ) -> None:
        self.configured = upstreams  # one for each entry of the config
        self.aliases = {alias.name: alias for alias in settings.aliases}
        self.dispatcher = dispatcher
        self._peers = peers
        self.successor: Fleet | None = None  # the current fleet, once a reload has replaced this
        self.removed: list[Upstream] = []  # idle ones too, since a peer may have work on them
        self._began = time.monotonic()

    @property
    def upstreams(self) -> list[Upstream]:
        return serving(self.configured)

    @property
    def listed(self) -> list[Upstream]:
        """The upstreams that an operator is shown: these, and removed ones that still have work."""
        busy = (u for u in self.removed if u.in_flight or u.load.queue.share.contended)
        return [*self.upstreams, *busy]

    @property
    def ready(self) -> bool:
        """Whether any backend is up, and takes new requests."""
        return any(upstream.up and not upstream.draining for upstream in self.upstreams)

    async def pool(self, model: str | None, principal: Principal = ANONYMOUS) -> list[Upstream]:
        """Return the upstreams that serve `model`. Those that are down are still a last resort."""
        await self._wait_for_first_checks(model)
        model = model or self._only_model()
        pool = _allowed(await self._pool(model, principal), model, principal)
        if accepting := [u for u in pool if not u.draining]:
            pool = accepting
        elif not self.successor:  # a request that began before a reload is not new work
            raise UnavailableError("Every backend for this model is draining (backends.drain).")
        # Where another can answer now, the request does not wait for a model to load.
        if (up := [u for u in pool if u.up]) and all(u.needs_loading for u in up):
            await asyncio.wait([start_loading(u) for u in up], return_when=asyncio.FIRST_COMPLETED)
        return pool

    def take_over(self, earlier: Sequence["Fleet"]) -> None:
        """Become the current fleet. Backends that only the `earlier` ones have begin to drain."""
        own = self.upstreams
        loads, servers = {u.load for u in own}, {(u.label, u.url) for u in own}
        known = (u for fleet in earlier for u in (*fleet.removed, *fleet.upstreams))
        removed = {u.load: u for u in known if u.load not in loads}
        self.removed = [u for u in removed.values() if (u.label, u.url) not in servers]
        del self.removed[:-MAX_REMOVED]
        labels = {u.label for u in own}
        for upstream in removed.values():
            upstream.mark_removed(label_taken=upstream.label in labels)
        for upstream in own:
            upstream.mark_configured()
        for fleet in earlier:
            fleet.successor = self
        if self._peers:
            self._peers.follow([*self.removed, *self.configured])

    def after_reload(
        self, model: str | None, chosen: ChosenBackends, principal: Principal
    ) -> list[Upstream]:
        """Return the backends for a call that was prepared under this fleet's config.

        Those that were added are among them. So are those that drain, as a last resort, so that a
        request that was accepted is not lost.
        """
        current = (self.successor or self).upstreams
        by_load = {upstream.load: upstream for upstream in current if upstream.models}
        kept = [by_load.get(upstream.load, upstream) for upstream in chosen.eligible]
        model, known = model or chosen.pool[0].names[0], {u.load for u in chosen.pool}
        added = [u for u in current if model in u.names and u.models and u.load not in known]
        if chosen.inner or len(chosen.eligible) < len(chosen.pool):
            # They were picked for what they can do, which only their like is known to do too.
            shapes = {upstream.capabilities.shape for upstream in chosen.eligible}
            added = [upstream for upstream in added if upstream.capabilities.shape in shapes]
        return _allowed(kept + [u for u in added if not u.draining], model, principal)

    async def _pool(self, model: str | None, principal: Principal) -> list[Upstream]:
        pool = [u for u in self.upstreams if u.models and model in u.names]
        if any(not u.fallback or u.serves != model for u in pool):
            return pool
        # One that we have never reached may serve it, unless the operator named it otherwise.
        unreached = [u for u in self.upstreams if not u.models]
        if pool and any(u.serves in (None, model) and not u.fallback for u in unreached):
            return pool
        if pool:  # a slip in the config must not send every request to another provider
            raise UnavailableError(
                f"Only the fallback {pool[0].name!r} serves {model!r}. Give the backends that it "
                "stands in for the same 'serves', or remove its 'fallback'."
            )
        if possible := [u for u in unreached if u.serves in (None, model) or not self.ready]:
            # A backend's name is often its address, which a key sees only for its own models.
            shown = (u for u in possible if principal.models is None or u.serves == model)
            faults = "".join(f" {u.name}: {u.fault or 'It is starting.'}" for u in shown)
            raise UnavailableError(f"No backend is up for this model.{faults}")
        choices = ", ".join(filter(principal.may_use, await self.models()))
        advice = f"Use one of: {choices}." if choices else "None that this key may use is served."
        raise UnknownModelError(f"The model {str(model)[:200]!r} does not exist. {advice}", "model")

    async def models(self) -> dict[str, int | None]:
        """Return each name that clients may ask for, with the longest context behind it."""
        await self._wait_for_first_checks(None)
        contexts: dict[str, int | None] = {}
        for upstream in self.upstreams:
            for name in upstream.names:
                longest = max(contexts.get(name) or 0, upstream.capabilities.max_model_len or 0)
                contexts[name] = longest or None
        served = [alias for alias in self.aliases.values() if alias.model in contexts]
        return contexts | {alias.name: contexts[alias.model] for alias in served}

    @property
    def full(self) -> bool:
        """Whether no backend that is up has a free slot."""
        return not any(u.up and u.has_free_slot and not u.draining for u in self.upstreams)

    async def refresh(self) -> None:
        """Read other gateway processes' work anew, since an idle process does so only rarely."""
        if self._peers:
            await self._peers.wait_for_sync()

    async def catch_up(self, routing: RoutingRequest) -> None:
        """Sync with other gateway processes, if their latest work could change the choice."""
        if self._peers:
            await self._peers.catch_up(routing)

    async def acquire(self, routing: RoutingRequest, on_queued: Callable[[], None]) -> Lease | None:
        """Take a slot on the best backend, waiting for one if need be. It must be released.

        Returns None if the config or a backend has changed, so that the plans must be made again.
        """
        peers = self._peers
        await self.catch_up(routing)
        while not routing.outdated and routing.planned_at >= self.dispatcher.configured_at:
            if (lease := self.dispatcher.take(routing)) is None:
                on_queued()
                if peers:
                    peers.queued()
                if (lease := await self.dispatcher.wait(routing)) is None:
                    break
            kept = False
            try:
                if kept := peers is None or await peers.confirm(lease):
                    return lease
            finally:
                if not kept:
                    self.release(lease)
        return None

    def release(self, lease: Lease) -> None:
        """Free a lease's slot, for this process's queue and for its peers."""
        self.dispatcher.router.ended(lease, time.monotonic())
        self.dispatcher.release(lease)
        if self._peers:
            self._peers.released(lease)

    async def _wait_for_first_checks(self, model: str | None) -> None:
        """Wait briefly for the first health checks, for a request that arrives at start-up."""
        if not (new := [u for u in self.upstreams if not u.checked.is_set()]):
            return
        # A fallback is up at once, and must not get what the others would have taken.
        ready = (u for u in self.upstreams if u.up and not u.fallback)
        wait_s: float = FIRST_CHECK_S
        if any(model is None or model in u.names for u in ready):
            wait_s = self._began + STRAGGLER_S - time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                for upstream in new:
                    await upstream.checked.wait()

    def _only_model(self) -> str | None:
        """Return the name that every known backend serves, for a request with no `model`."""
        known = [upstream.names for upstream in self.upstreams if upstream.models]
        shared = [name for names in known[:1] for name in names if all(name in n for n in known)]
        if known and not shared:
            choices = ", ".join(dict.fromkeys(names[0] for names in known))
            raise InvalidRequestError(f"model is required here. Use one of: {choices}.", "model")
        return next(iter(shared), None)


def _allowed(pool: list[Upstream], model: str | None, principal: Principal) -> list[Upstream]:
    """Return the backends that the principal may be sent to.

    A batch could run up a large bill, so it gets a fallback only by naming a model that no other
    backend has.
    """
    if principal.mode != "batch":
        return pool
    if allowed := [u for u in pool if not u.fallback] or [u for u in pool if u.serves != model]:
        return allowed
    raise UnavailableError(
        "No backend is up for this model but a fallback, which batches do not use."
    )


def create_upstream(entry: BackendSettings, settings: Settings) -> Upstream:
    """Build the upstream for a config entry, on litellm or on whichever server has its URL."""
    if entry.litellm_model:
        backend = HostedBackend(entry, settings.timeouts)
        return Upstream(entry.label, backend, entry, settings.breaker)
    detector = Detector(entry, settings.timeouts)
    return Upstream(entry.label, detector.backend, entry, settings.breaker, detector)
