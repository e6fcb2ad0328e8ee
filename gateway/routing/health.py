"""Monitor one backend: poll its health and load, detect restarts, and send canaries."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from gateway.backends.base import Discovery, Model, Status
from gateway.backends.canary import send_canary
from gateway.config.capabilities import SERVER_NAMES
from gateway.core.errors import BackendError, BackendTimeoutError, DegenerateOutputError
from gateway.routing.batch_limit import next_batch_limit
from gateway.routing.loading import start_loading
from gateway.routing.models import are_separate, choose_models
from gateway.routing.upstream import Upstream

log = logging.getLogger(__name__)
CHECK_S = 30
LOAD_GRACE_S = 3  # for which a check waits for a model to load, before it goes on without
RETRY_DISCOVERY_S = 30
MAX_RETRY_DISCOVERY_S = 3600
_REPLICAS = 64  # a load balancer shows the start time of each server behind it in turn


class HealthMonitor:
    """Keeps one upstream's state and discovered capabilities up to date."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._start_times: deque[float] = deque(maxlen=_REPLICAS)
        self._progress: object = None
        self._retry_s: float = RETRY_DISCOVERY_S
        self._state = upstream.state
        self._stalled = False
        self._has_served = False  # since the detector last forgot
        self._listed: list[Model] = []
        self._by_model: dict[str, HealthMonitor] = {}

    async def run(self, interval_s: float, on_change: Callable[[], None]) -> None:
        """Check every `interval_s`, or sooner on `check_soon`, until cancelled.

        `on_change` is called whenever the upstream's state or capabilities have changed, or it has
        room for more batch calls.
        """
        upstream = self._upstream
        try:
            while True:
                upstream.check_soon.clear()
                await self._check_and_notify(on_change)
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval_s):
                        await upstream.check_soon.wait()
        finally:
            for monitor in (self, *self._by_model.values()):
                monitor._stop_loading()

    @property
    def _monitors(self) -> list["HealthMonitor"]:
        """The monitors of the upstreams that take this server's requests."""
        return list(self._by_model.values()) or [self]

    @property
    def _has_unused_slot(self) -> bool:
        """Whether calls wait beside a free slot, as they do once the batch limit has risen."""
        return bool(self._upstream.load.queue.waiting) and self._upstream.has_slot_for("batch")

    async def _check_and_notify(self, on_change: Callable[[], None]) -> None:
        before = {monitor: monitor._upstream.capabilities for monitor in self._monitors}
        for monitor in before:
            if monitor._upstream.state != monitor._state:
                monitor._notify(on_change)
        try:
            await self.check()
            for monitor in self._monitors:
                await monitor._send_canary_if_due()
        except Exception:  # a monitor that ended would freeze the backend's state
            log.exception("The check of backend %s failed", self._upstream.name)
        self._upstream.checked.set()
        for monitor in self._monitors:
            now = monitor._upstream.state, monitor._upstream.capabilities
            if now != (monitor._state, before.get(monitor)) or monitor._has_unused_slot:
                monitor._notify(on_change)

    async def check(self) -> None:
        """Mark the backend up or down, and run discovery if it has restarted or that is due."""
        upstream = self._upstream
        try:
            async with asyncio.timeout(CHECK_S):
                models = choose_models(await self._list_models(), upstream.entry, upstream.models)
                status = await upstream.backend.status()
        except (TimeoutError, BackendTimeoutError):
            self._mark_down("Its health check timed out.", stalled=True)
            return
        except BackendError as error:
            self._mark_down(error.message, stalled=False)
            return
        self._has_served = True
        if are_separate(models):
            await self._update_each(models, status)
            return
        came_up = not upstream.up or bool(self._by_model)
        await self._update(models, status)
        self._replace_by_model({})
        if came_up and upstream.needs_loading:  # its only model, so it will be asked for
            await asyncio.wait([start_loading(upstream)], timeout=LOAD_GRACE_S)

    async def _list_models(self) -> list[Model]:
        """List the models, after finding the kind of server if another may have taken the URL."""
        upstream = self._upstream
        if detector := upstream.detector:
            if upstream.up and (listed := await upstream.backend.models()) == self._listed:
                return listed
            if self._has_served and not upstream.up:
                self._has_served = False
                detector.forget()
            upstream.backend = await detector.detect()
        self._listed = await upstream.backend.models()
        return self._listed

    def _mark_down(self, fault: str, *, stalled: bool) -> None:
        self._stalled = stalled and (self._stalled or self._upstream.up)
        self._upstream.mark_down(fault)
        for upstream in self._upstream.by_model.values():
            upstream.up, upstream.fault = False, fault

    async def _update_each(self, models: list[Model], status: Status) -> None:
        """Keep an upstream for each of the server's models, in place of the entry's own."""
        server, monitors = self._upstream, {}
        for model in models:
            monitor = self._by_model.get(model.id) or HealthMonitor(server.for_model(model.id))
            monitor._upstream.backend = server.backend
            await monitor._update([model], status)
            monitors[model.id] = monitor
        self._replace_by_model(monitors)
        server.up, server.fault, server.discover_at = True, None, 0

    def _replace_by_model(self, monitors: dict[str, "HealthMonitor"]) -> None:
        for name in self._by_model.keys() - monitors.keys():
            self._by_model[name]._upstream.mark_down("The server no longer lists it apart.")
            self._by_model[name]._stop_loading()
        self._by_model = monitors
        self._upstream.by_model = {name: each._upstream for name, each in monitors.items()}

    def _stop_loading(self) -> None:
        if self._upstream.loading:
            self._upstream.loading.cancel()

    async def _update(self, models: list[Model], status: Status) -> None:
        """Mark the upstream up, with these models."""
        upstream = self._upstream
        self._record_status(status)
        # A server that only stalled needs no probes on top of its load.
        stayed_up = upstream.up or (self._stalled and status.started_at is not None)
        restarted = (
            self._is_new_start(status.started_at) or not stayed_up or models != upstream.models
        )
        self._stalled = False
        if restarted or time.monotonic() >= upstream.discover_at:
            await self._discover(models, restarted=restarted)
        upstream.up, upstream.fault = True, None

    def _record_status(self, status: Status) -> None:
        """Record the server's load, and whether it has made progress since the last check."""
        load = self._upstream.load
        load.observe_server(status.sequences, time.monotonic())
        load.batch_limit = next_batch_limit(load.batch_limit, status, self._upstream.in_flight)
        if status.progress is None or status.progress != self._progress:
            self._upstream.worked_at = time.monotonic()
        self._progress = status.progress

    def _is_new_start(self, started_at: float | None) -> bool:
        """Remember a server's start time, and return whether it had not been seen before."""
        if started_at is None or started_at in self._start_times:
            return False
        self._start_times.append(started_at)
        return True

    async def _discover(self, models: list[Model], *, restarted: bool) -> None:
        """Probe the capabilities. An incomplete result is retried with exponential backoff."""
        upstream = self._upstream
        found = await upstream.backend.discover(models[0], upstream.resolver.configured)
        keep = not found.complete and models == upstream.models
        upstream.resolver.discover(
            found.capabilities.over(upstream.resolver.discovered) if keep else found.capabilities
        )
        if restarted and upstream.models:  # at first contact, keep what peers said it caches
            upstream.cache_epoch = object()
        upstream.models = models
        # A busy server can miss a probe's time limit.
        upstream.discover_at = math.inf if found.complete else time.monotonic() + self._retry_s
        longer_s = min(2 * self._retry_s, MAX_RETRY_DISCOVERY_S)
        self._retry_s = RETRY_DISCOVERY_S if found.complete else longer_s
        if restarted:
            upstream.breaker.reset()
            _log_discovery(upstream, found)

    async def _send_canary_if_due(self) -> None:
        upstream = self._upstream
        if not (upstream.up and upstream.breaker.needs_canary(time.monotonic())):
            return
        fault = None
        try:
            await send_canary(upstream.backend, upstream.models[0].id, upstream.capabilities)
        except BackendError as error:
            if not (isinstance(error, BackendTimeoutError) and await self._is_only_busy()):
                log.warning("Backend %s failed a trial request: %s", upstream.name, error.code)
                fault = type(error)
        upstream.breaker.record_canary(
            time.monotonic(), passed=fault is None, degenerate=fault is DegenerateOutputError
        )

    async def _is_only_busy(self) -> bool:
        """Return whether a late canary may just have waited behind clients' requests."""
        breaker = self._upstream.breaker
        if not (breaker.open or breaker.at_limit):
            return True  # it was sent because of a reply, so the server was writing
        with suppress(BackendError):
            progress = (await self._upstream.backend.status()).progress
            return None not in (progress, self._progress) and progress != self._progress
        return False

    def _notify(self, on_change: Callable[[], None]) -> None:
        """Log a change of the breaker's state, and call `on_change`."""
        upstream = self._upstream
        if upstream.state == "failing" != self._state:
            log.warning("Backend %s is failing. It comes last until a trial passes.", upstream.name)
        elif (self._state, upstream.state) == ("failing", "up"):
            log.info("Backend %s works again.", upstream.name)
        self._state = upstream.state
        on_change()


def _log_discovery(upstream: Upstream, found: Discovery) -> None:
    """Log what was discovered, and warn of server flags that damage prompts or replies."""
    capabilities = upstream.capabilities
    log.info(
        "Backend %s is up: %s, family %s, context %s%s",
        upstream.name,
        upstream.models[0].id,
        capabilities.family.name,
        capabilities.max_model_len or "unknown",
        f", {SERVER_NAMES[capabilities.server]} {found.version}" if found.version else "",
    )
    if capabilities.template_prints_lists:
        log.warning(
            "The chat template on backend %s shows the model system and assistant text as a "
            "Python list. The gateway writes those turns itself, but has to put an empty user "
            "turn before a first system message. Start vLLM with "
            "--chat-template-content-format string.",
            upstream.name,
        )
    keeps_think_tag = capabilities.reasoning_parser or capabilities.raw_tokens
    at_risk = capabilities.family.opens_reasoning and not keeps_think_tag
    if at_risk and capabilities.server == "vllm" and upstream.resolver.merged.tool_parser:
        log.warning(
            "Backend %s runs a tool parser and no reasoning parser. Some vLLM versions then "
            "delete </think>, and the answer is lost in the thought. Add --reasoning-parser.",
            upstream.name,
        )
