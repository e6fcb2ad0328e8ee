"""Keep watch on one backend: its health and load, its restarts, and its breaker's trials."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from gateway.backends.base import Discovery, Model, Status
from gateway.backends.trial import try_out
from gateway.errors import BackendError, BackendTimeoutError
from gateway.fleet.member import Member

log = logging.getLogger(__name__)
CHECK_S = 30
RETRY_DISCOVERY_S = 30
MAX_RETRY_DISCOVERY_S = 3600
_REPLICAS = 64  # a load balancer shows the start time of each server behind it in turn


class Watch:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._starts: deque[float] = deque(maxlen=_REPLICAS)
        self._progress: object = None
        self._retry_s: float = RETRY_DISCOVERY_S
        self._state = member.state
        self._stalled = False

    async def run(self, interval_s: float, on_change: Callable[[], None]) -> None:
        member = self._member
        while True:
            member.check_soon.clear()
            known = member.capabilities
            if member.state != self._state:
                self._announce(on_change)
            try:
                await self.check()
                await self._try_out()
            except Exception:  # a watch that ended would freeze the backend's state
                log.exception("The check of backend %s failed", member.name)
            member.checked.set()
            if (member.state, member.capabilities) != (self._state, known):
                self._announce(on_change)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await member.check_soon.wait()

    async def check(self) -> None:
        member = self._member
        try:
            async with asyncio.timeout(CHECK_S):
                models = await member.backend.models()
                status = await member.backend.status()
        except (TimeoutError, BackendTimeoutError):
            self._stalled = self._stalled or member.up
            member.mark_down("Its health check timed out.")
            return
        except BackendError as error:
            self._stalled = False
            member.mark_down(error.message)
            return
        self._note(status)
        # A server that only stalled needs no probes on top of its load.
        unbroken = member.up or (self._stalled and status.started_at is not None)
        restarted = self._is_new(status.started_at) or not unbroken or models != member.models
        self._stalled = False
        if restarted or time.monotonic() >= member.discover_at:
            await self._discover(models, restarted=restarted)
        member.up, member.fault = True, None

    def _note(self, status: Status) -> None:
        self._member.load.gauge(status.sequences, time.monotonic())
        if status.progress is None or status.progress != self._progress:
            self._member.worked_at = time.monotonic()
        self._progress = status.progress

    def _is_new(self, started_at: float | None) -> bool:
        if started_at is None or started_at in self._starts:
            return False
        self._starts.append(started_at)
        return True

    async def _discover(self, models: list[Model], *, restarted: bool) -> None:
        member = self._member
        found = await member.backend.reveal(models[0], member.beliefs.written)
        keep = not found.complete and models == member.models
        member.beliefs.reveal(found.traits.over(member.beliefs.revealed) if keep else found.traits)
        if restarted and member.models:  # at first sight, others may have told us what it holds
            member.caches = object()
        member.models = models
        # A busy server can miss a probe's time limit.
        member.discover_at = math.inf if found.complete else time.monotonic() + self._retry_s
        longer_s = min(2 * self._retry_s, MAX_RETRY_DISCOVERY_S)
        self._retry_s = RETRY_DISCOVERY_S if found.complete else longer_s
        if restarted:
            member.breaker.reset()
            _log_discovery(member, found)

    async def _try_out(self) -> None:
        member = self._member
        if not (member.up and member.breaker.wants_trial(time.monotonic())):
            return
        try:
            await try_out(member.backend, member.models[0].id, member.capabilities)
        except BackendError as error:
            log.warning("Backend %s failed a trial request: %s", member.name, error.code)
            member.breaker.tried(time.monotonic(), passed=False)
        else:
            member.breaker.tried(time.monotonic(), passed=True)

    def _announce(self, on_change: Callable[[], None]) -> None:
        member = self._member
        if member.state == "failing" != self._state:
            log.warning("Backend %s is failing. It comes last until a trial passes.", member.name)
        elif (self._state, member.state) == ("failing", "up"):
            log.info("Backend %s works again.", member.name)
        self._state = member.state
        on_change()


def _log_discovery(member: Member, found: Discovery) -> None:
    known = member.capabilities
    log.info(
        "Backend %s is up: %s, family %s, context %s%s",
        member.name,
        member.models[0].id,
        known.family.name,
        known.max_model_len or "unknown",
        f", vLLM {found.version}" if found.version else "",
    )
    if found.prints_lists:
        log.warning(
            "The chat template on backend %s shows the model system and assistant text as a "
            "Python list. Start vLLM with --chat-template-content-format string.",
            member.name,
        )
    at_risk = known.family.opens_thought and not (known.reasoning_parser or known.raw_tokens)
    if at_risk and member.beliefs.traits.tool_parser:
        log.warning(
            "Backend %s runs a tool parser and no reasoning parser. Some vLLM versions then "
            "delete </think>, and the answer is lost in the thought. Add --reasoning-parser.",
            member.name,
        )
