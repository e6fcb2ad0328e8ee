"""The gateway's view of one backend: its capabilities, health and load. No I/O."""

import asyncio
import logging
import math
from collections.abc import Sequence

from gateway.backends.base import Backend, Model
from gateway.backends.cache_salt import SALTED_SERVERS
from gateway.backends.detection import Detector
from gateway.config.backends import BackendSettings, label_for
from gateway.config.capabilities import PartialCapabilities
from gateway.config.settings import BreakerSettings
from gateway.core.errors import (
    BackendBusyError,
    BackendDownError,
    BackendError,
    BackendRefusedError,
    ToolChoiceError,
)
from gateway.core.principal import RequestMode
from gateway.planning.capabilities import Capabilities, resolve
from gateway.routing.batch_limit import SMALL_LIMIT, SMALL_SERVERS
from gateway.routing.breaker import Breaker
from gateway.routing.latency import LatencyModel
from gateway.routing.load import Load

log = logging.getLogger(__name__)
MAX_IN_FLIGHT = 1024
REDISCOVER_S = 600  # until discovery runs again after an error has corrected a capability


class CapabilityResolver:
    """Merges a backend's capabilities: configured, then discovered, then from its profile.

    What is learned from an error overrides all three, since the old value could only fail more
    requests.
    """

    def __init__(
        self, name: str, configured: PartialCapabilities, profile: PartialCapabilities
    ) -> None:
        self._name = name
        self.configured = configured
        self._profile = profile
        self.discover(PartialCapabilities())

    def discover(self, discovered: PartialCapabilities) -> None:
        """Replace the discovered capabilities, and clear those learned from errors.

        The server may have restarted with other flags.
        """
        self.discovered, self._learned = discovered, PartialCapabilities()
        self._merge()

    def correct(self, learned: PartialCapabilities) -> bool:
        """Apply limits learned from a backend error. Return True if the capabilities changed."""
        before, self._learned = self.capabilities, learned.over(self._learned)
        self._merge()
        return self.capabilities != before

    def _merge(self) -> None:
        self.merged = self._learned.over(self.configured).over(self.discovered).over(self._profile)
        self.capabilities = resolve(self._name, self.merged)


class Upstream:
    """One backend with its routing state. The built-in model has no config `entry`."""

    def __init__(
        self,
        name: str,
        backend: Backend,
        entry: BackendSettings | None,
        breaker: BreakerSettings,
        detector: Detector | None = None,
    ) -> None:
        self.name = self.label = name  # they differ once another server has taken a removed one's
        self.url = entry.url if entry else ""
        self.backend = backend
        self.detector = detector  # finds the backend again, when another server has taken the URL
        self.entry = entry
        self.by_model: dict[str, Upstream] = {}  # those in its place, if its models are separate
        self.loading: asyncio.Task[None] | None = None
        self._breaker_settings = breaker
        self._earlier: dict[str, Upstream] = {}  # `by_model` under the config before
        self.built_in = entry is None
        self.hosted = bool(entry and entry.litellm_model)
        self.is_server = not (self.hosted or self.built_in)
        self.serves = entry.serves if entry else None
        self.priority = entry.priority if entry else 0
        self.fallback = bool(entry and entry.fallback)
        self.draining = bool(entry and entry.drain)  # or it has been removed from the config
        self.resolver = CapabilityResolver(
            name, entry or PartialCapabilities(), entry.preset if entry else PartialCapabilities()
        )
        self.max_in_flight = self.resolver.merged.max_in_flight or MAX_IN_FLIGHT
        self.slots = self.max_in_flight  # fewer while the server says that its queue is full
        self.load = Load(LatencyModel(self.resolver.merged.speed))
        self.breaker = Breaker(breaker)
        self.models: list[Model] = []  # empty until it has been reached once
        self.discover_at = math.inf
        self.cache_epoch = object()  # replaced when a restart empties the server's caches
        self.up = False
        self.fault: str | None = None
        self.checked = asyncio.Event()
        self.check_soon = asyncio.Event()
        self.worked_at = 0.0  # when a health check last found no sign of a stall

    @property
    def capabilities(self) -> Capabilities:
        return self.resolver.capabilities

    @property
    def in_flight(self) -> int:
        """Its requests from this process and from its peers."""
        return self.load.requests + self.load.peer_requests

    @property
    def has_free_slot(self) -> bool:
        """Whether a slot is free, after those that peers hold or are next in line for."""
        load = self.load
        return load.requests + load.peer_requests + load.reserve.slots < self.slots

    @property
    def batch_slots(self) -> int:
        """The requests in flight, of any mode, at which no more batch calls start."""
        if self.has_slot_limit:
            return self.slots
        if self.built_in:
            return 1
        is_small = self.is_server and self.capabilities.server in SMALL_SERVERS
        return min(self.slots, SMALL_LIMIT if is_small else self.load.batch_limit)

    def has_slot_for(self, mode: RequestMode) -> bool:
        """Return whether a call of this mode could start here now."""
        if mode != "batch":
            return self.has_free_slot
        return self.in_flight + self.load.batch_reserve.slots < self.batch_slots

    @property
    def has_slot_limit(self) -> bool:
        """Whether the config or a profile gives its `max_in_flight`."""
        return self.resolver.merged.max_in_flight is not None

    @property
    def takes_cache_salt(self) -> bool:
        return self.is_server and self.capabilities.server in SALTED_SERVERS

    @property
    def state(self) -> str:
        if self.draining:
            return "draining"
        return "down" if not self.up else "failing" if self.breaker.open else "up"

    @property
    def names(self) -> list[str]:
        """What clients may put in `model`."""
        ids = [name for model in self.models for name in model.names]
        return [self.serves, *ids] if self.serves else ids

    @property
    def needs_loading(self) -> bool:
        """Whether its model's context will be known only once the server has loaded it."""
        return self.up and any(m.on_demand and not m.max_model_len for m in self.models)

    def for_model(self, model: str) -> "Upstream":
        """Return a new upstream for one of this server's models. Checks of this one cover it."""
        name = label_for(self.name, model)
        upstream = Upstream(name, self.backend, self.entry, self._breaker_settings)
        upstream.checked, upstream.check_soon = self.checked, self.check_soon
        if earlier := self._earlier.pop(model, None):
            upstream.inherit_state(earlier)
        return upstream

    def inherit_state(self, old: "Upstream") -> None:
        """Take over the load and cache affinity of this server's upstream in an earlier config."""
        if self.load.latency.prior != old.load.latency.prior:
            old.load.latency = self.load.latency
        self.load, self.cache_epoch = old.load, old.cache_epoch
        self._earlier = dict(old.by_model)

    def model_id(self, asked: str | None) -> str:
        """Return the id to send upstream: the one asked for if served, or else the first."""
        return next((model.id for model in self.models if asked in model.names), self.models[0].id)

    def learn_from(self, error: BackendError, assumed: Capabilities, now: float) -> None:
        """Update health, breaker or capabilities after a call planned with `assumed` failed."""
        before = self.state
        if isinstance(error, BackendDownError):
            self.mark_down(error.message)
        elif learned := self.backend.capabilities_from_error(error, assumed):
            if self.resolver.correct(learned):
                shown = learned.model_dump(exclude_defaults=True)
                log.warning("Backend %s refused a request, which shows: %s", self.name, shown)
                self.discover_at = min(self.discover_at, now + REDISCOVER_S)
        elif not isinstance(error, BackendRefusedError | BackendBusyError | ToolChoiceError):
            self.breaker.failed()
        if self.state != before or self.breaker.needs_canary(now):
            self.check_soon.set()

    def mark_removed(self, *, label_taken: bool) -> None:
        """Drain the backend, since the config no longer has it."""
        self.draining, self.name = True, self.label + " (removed)" * label_taken

    def mark_configured(self) -> None:
        """Undo `mark_removed`, for a backend that is put back while it still has work."""
        self.draining, self.name = bool(self.entry and self.entry.drain), self.label

    def mark_down(self, fault: str) -> None:
        """Mark the backend down, logging each new reason once."""
        if fault != self.fault:
            log.warning("Backend %s is down: %s", self.name, fault)
        self.up, self.fault = False, fault


def serving(configured: Sequence[Upstream]) -> list[Upstream]:
    """Return the upstreams that take requests: one for each entry, or for each of its models."""
    return [each for upstream in configured for each in upstream.by_model.values() or (upstream,)]


def distinct_capabilities(upstreams: Sequence[Upstream]) -> list[Capabilities]:
    """Return one of each shape, so that a large fleet costs no more than its kinds of backend."""
    by_shape: dict[str, Capabilities] = {}
    for upstream in upstreams:
        by_shape.setdefault(upstream.capabilities.shape, upstream.capabilities)
    return list(by_shape.values())
