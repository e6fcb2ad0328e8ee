"""One backend in the fleet: what we believe about it, how it has behaved, and how busy it is."""

import asyncio
import logging
import math

from gateway.backends.base import Backend, Model
from gateway.config.settings import BackendSettings, BreakerSettings
from gateway.config.traits import Traits
from gateway.errors import (
    BackendDownError,
    BackendError,
    BackendRefusedError,
    BackendTimeoutError,
    GarbageError,
    ToolChoiceError,
)
from gateway.fit.capabilities import Capabilities
from gateway.fleet.beliefs import Beliefs
from gateway.fleet.breaker import Breaker
from gateway.fleet.load import Load
from gateway.fleet.pace import Pace

log = logging.getLogger(__name__)
MAX_IN_FLIGHT = 1024
LESSON_S = 600


class Member:
    def __init__(
        self, name: str, backend: Backend, entry: BackendSettings | None, breaker: BreakerSettings
    ) -> None:
        """The built-in model has no `entry`."""
        self.name = name
        self.backend = backend
        self.entry = entry
        self.built_in = entry is None
        self.hosted = bool(entry and entry.litellm_model)
        self.serves = entry.serves if entry else None
        self.priority = entry.priority if entry else 0
        self.fallback = bool(entry and entry.fallback)
        self.beliefs = Beliefs(name, entry or Traits(), entry.preset if entry else Traits())
        self.max_in_flight = self.beliefs.traits.max_in_flight or MAX_IN_FLIGHT
        self.load = Load(Pace(self.beliefs.traits.speed))
        self.breaker = Breaker(breaker)
        self.models: list[Model] = []  # empty until it has been reached once
        self.discover_at = math.inf
        self.caches = object()  # replaced when a restart empties them
        self.up = False
        self.fault: str | None = None
        self.checked = asyncio.Event()
        self.check_soon = asyncio.Event()
        self.worked_at = 0.0  # when a health check last found no sign of a stall

    @property
    def capabilities(self) -> Capabilities:
        return self.beliefs.capabilities

    @property
    def has_room(self) -> bool:
        load = self.load
        return load.requests + load.elsewhere + load.promised < self.max_in_flight

    @property
    def state(self) -> str:
        return "down" if not self.up else "failing" if self.breaker.open else "up"

    @property
    def names(self) -> list[str]:
        """What clients may put in `model`."""
        ids = [model.id for model in self.models]
        return [self.serves, *ids] if self.serves else ids

    def succeed(self, old: "Member") -> None:
        """Take over from the same server's member under an earlier config, and its requests."""
        if self.load.pace.first != old.load.pace.first:
            old.load.pace = self.load.pace
        self.load, self.caches = old.load, old.caches

    def model_id(self, asked: str | None) -> str:
        return next((model.id for model in self.models if model.id == asked), self.models[0].id)

    def learn_from(self, error: BackendError, believed: Capabilities, now: float) -> None:
        before = self.state
        if isinstance(error, BackendDownError):
            self.mark_down(error.message)
        elif isinstance(error, GarbageError):
            self.breaker.trip(now)
        elif lesson := self.backend.lesson(error, believed):
            if self.beliefs.correct(lesson):
                shown = lesson.model_dump(exclude_defaults=True)
                log.warning("Backend %s refused a request, which shows: %s", self.name, shown)
                self.discover_at = min(self.discover_at, now + LESSON_S)
        elif not isinstance(error, BackendRefusedError | ToolChoiceError):
            self.breaker.failed(now, surely_its_fault=isinstance(error, BackendTimeoutError))
        if self.state != before or self.breaker.wants_trial(now):
            self.check_soon.set()

    def mark_down(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("Backend %s is down: %s", self.name, fault)
        self.up, self.fault = False, fault
