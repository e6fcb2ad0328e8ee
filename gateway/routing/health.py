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
from gateway.core.errors import BackendError, BackendTimeoutError
from gateway.routing.upstream import Upstream

log = logging.getLogger(__name__)
CHECK_S = 30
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

    async def run(self, interval_s: float, on_change: Callable[[], None]) -> None:
        """Check every `interval_s`, or sooner on `check_soon`, until cancelled.

        `on_change` is called whenever the upstream's state or capabilities have changed.
        """
        upstream = self._upstream
        while True:
            upstream.check_soon.clear()
            capabilities = upstream.capabilities
            if upstream.state != self._state:
                self._notify(on_change)
            try:
                await self.check()
                await self._send_canary_if_due()
            except Exception:  # a monitor that ended would freeze the backend's state
                log.exception("The check of backend %s failed", upstream.name)
            upstream.checked.set()
            if (upstream.state, upstream.capabilities) != (self._state, capabilities):
                self._notify(on_change)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await upstream.check_soon.wait()

    async def check(self) -> None:
        """Mark the backend up or down, and run discovery if it has restarted or that is due."""
        upstream = self._upstream
        try:
            async with asyncio.timeout(CHECK_S):
                models = await upstream.backend.models()
                status = await upstream.backend.status()
        except (TimeoutError, BackendTimeoutError):
            self._stalled = self._stalled or upstream.up
            upstream.mark_down("Its health check timed out.")
            return
        except BackendError as error:
            self._stalled = False
            upstream.mark_down(error.message)
            return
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
        self._upstream.load.observe_server(status.sequences, time.monotonic())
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
        try:
            await send_canary(upstream.backend, upstream.models[0].id, upstream.capabilities)
        except BackendError as error:
            log.warning("Backend %s failed a trial request: %s", upstream.name, error.code)
            upstream.breaker.record_canary(time.monotonic(), passed=False)
        else:
            upstream.breaker.record_canary(time.monotonic(), passed=True)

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
        f", vLLM {found.version}" if found.version else "",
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
    if at_risk and upstream.resolver.merged.tool_parser:
        log.warning(
            "Backend %s runs a tool parser and no reasoning parser. Some vLLM versions then "
            "delete </think>, and the answer is lost in the thought. Add --reasoning-parser.",
            upstream.name,
        )
