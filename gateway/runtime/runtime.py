"""What lasts as long as the process: Redis and peers, telemetry, reloads and shutdown."""

import asyncio
import logging
import math
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, contextmanager
from pathlib import Path

from gateway.auth.limiter import RateLimiter
from gateway.auth.slots import RequestSlots
from gateway.auth.throttle import KeyThrottle
from gateway.backends.base import Backend
from gateway.backends.hosted.backend import load_litellm_for
from gateway.cluster.exchange import RedisExchange, StateExchange
from gateway.cluster.redis import RedisConnection
from gateway.config.settings import Settings
from gateway.core.context import RequestContext
from gateway.core.telemetry import RequestTelemetry, Trace
from gateway.routing.dispatcher import Dispatcher
from gateway.routing.peers import Peers
from gateway.runtime.services import ServiceReloader, Services
from gateway.telemetry.log import AsyncLogWriter, format_request_line
from gateway.telemetry.metrics import GaugeValues, Metrics
from gateway.telemetry.usage import request_counts
from gateway.telemetry.usage_stores import (
    MemoryUsageStore,
    RedisUsageStore,
    UsageRecorder,
    UsageStore,
)
from gateway.workers.workspace import Janitor, touch_own_folders

log = logging.getLogger(__name__)
MAINTENANCE_S = 1
SWEEP_S = 10
_POLLED_ROUTES = ("/metrics", "/v1/gateway/backends")
_STATES = ("up", "failing", "down", "draining")


class Runtime:
    """One gateway process's state. It can serve requests inside `opened`."""

    def __init__(self, settings: Settings, local: Backend | None = None) -> None:
        self._initial_settings = settings
        self._local = local
        self._deadlines: set[asyncio.Timeout] = set()
        self.exchange: StateExchange | None = None  # set for one of several workers
        self.usage_store: UsageStore = MemoryUsageStore()  # or its supervisor's
        self.slots = RequestSlots()
        self.throttle = KeyThrottle()
        self.start_trace: Callable[[Mapping[str, str]], Trace] = Trace
        self.config_ok = True
        self.stopping_since = math.inf
        self.aborted = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Start the services and background tasks, and close them in reverse order on exit."""
        settings = self._initial_settings
        await load_litellm_for(settings.backends)
        async with AsyncExitStack() as stack:
            self._metrics = Metrics(shared=self.exchange is not None)
            self._log = stack.enter_context(closing(AsyncLogWriter(1)))
            if settings.telemetry.traces:
                from gateway.telemetry.traces import Traces

                traces = Traces()
                self.start_trace = traces.start
                stack.push_async_callback(asyncio.to_thread, traces.close)
            exchange, usage_store, self._redis = self.exchange, self.usage_store, None
            if settings.redis:
                self._redis = await stack.enter_async_context(
                    aclosing(RedisConnection(settings.redis))
                )
                await self._redis.open()
                exchange, usage_store = RedisExchange(self._redis), RedisUsageStore(self._redis)
            self.usage = await stack.enter_async_context(aclosing(UsageRecorder(usage_store)))
            self.limiter = await stack.enter_async_context(aclosing(RateLimiter(self._redis)))
            dispatcher = Dispatcher(settings.routing)
            peers = Peers(exchange, dispatcher) if exchange else None
            self._reloader = ServiceReloader(
                settings, self._local, dispatcher, peers, self._metrics
            )
            await stack.enter_async_context(aclosing(self._reloader))
            await self.services.keys.wait()
            if peers:
                stack.push_async_callback(peers.aclose)
            for loop in (self._maintain(), self._sweep()):
                stack.callback(asyncio.create_task(loop).cancel)
            yield

    @property
    def services(self) -> Services:
        """The services of the current config."""
        return self._reloader.current

    @property
    def redis(self) -> str | None:
        """The state of the Redis connection, or None if none is configured."""
        return None if self._redis is None else "up" if self._redis.up else "down"

    @property
    def redis_connection(self) -> RedisConnection | None:
        return self._redis

    @property
    def running(self) -> int:
        """The number of requests that are still at work on their replies."""
        return len(self._deadlines)

    @property
    def stopping(self) -> bool:
        return self.stopping_since < math.inf

    @property
    def refusing(self) -> bool:
        """Whether to refuse new requests: load balancers have had time to see /ready go off."""
        waited_s = time.monotonic() - self.stopping_since
        return self.aborted or waited_s >= self.services.settings.server.notice_s

    @contextmanager
    def counting(self, deadline: asyncio.Timeout) -> Iterator[None]:
        """Count the block as a running request, which `abort` can end through its deadline."""
        self._deadlines.add(deadline)
        try:
            yield
        finally:
            self._deadlines.remove(deadline)

    @contextmanager
    def using(self) -> Iterator[Services]:
        """Yield the current services, which a reload leaves open until the block ends."""
        services = self.services
        services.requests += 1
        try:
            yield services
        finally:
            services.requests -= 1

    def abort(self) -> None:
        """End every request now, each with an error of its own."""
        self.aborted = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def reload(self, settings: Settings) -> None:
        """Switch to a new config. The caller must not run two reloads at once."""
        await load_litellm_for(settings.backends)
        await self._reloader.replace(settings)
        log.info("The new config is in use.")

    def record(self, telemetry: RequestTelemetry) -> None:
        """Send an ended request's telemetry to the metrics, its trace and the request log."""
        self._metrics.record_request(telemetry)
        telemetry.trace.end(telemetry)
        routine = telemetry.route in _POLLED_ROUTES and telemetry.status == 200
        if self.services.settings.telemetry.request_log and not routine:
            self._log.put(format_request_line(telemetry))

    def record_usage(self, context: RequestContext) -> None:
        """Add an ended request to its key's totals, unless it failed before it used a model."""
        telemetry = context.telemetry
        if telemetry.model and (not telemetry.error or telemetry.tokens):
            counts = request_counts(telemetry.calls, None if telemetry.error else context.usage)
            self.usage.record(context.principal.name, telemetry.model, counts)

    async def metrics_page(self) -> bytes:
        """Return the body of /metrics, with fresh gauges."""
        self._update_gauges()
        return await asyncio.to_thread(self._metrics.render)

    def _update_gauges(self) -> None:
        own = {
            "requests_running": self.slots.taken,
            "config_ok": self.config_ok,
            "log_lines_dropped": self._log.dropped,
        }
        if self._redis:
            own["redis_up"] = bool(self._redis.up)
        gauges = fleet_gauges(self.services, self._reloader.active)
        self._metrics.set_gauges({**gauges, **{name: {(): value} for name, value in own.items()}})

    async def _maintain(self) -> None:
        """Keep the gauges fresh, and close old configs' services once they are idle."""
        while True:
            try:
                if self.exchange:  # another worker may be the one that is scraped
                    self._update_gauges()
                await asyncio.shield(self._reloader.close_idle())
            except Exception:
                log.exception("Closing what an old config used failed")
            await asyncio.sleep(MAINTENANCE_S)

    async def _sweep(self) -> None:
        """Keep this process's scratch folders alive, and delete abandoned ones."""
        janitor = Janitor()
        while True:
            server, work = self.services.settings.server, self.services.store.work
            parents = server.spool_dir or Path(tempfile.gettempdir()), work
            await asyncio.to_thread(touch_own_folders)
            await asyncio.to_thread(janitor.sweep, parents, server.abandoned_s, time.monotonic())
            await asyncio.sleep(min(SWEEP_S, server.abandoned_s / 4))


def fleet_gauges(current: Services, active: Sequence[Services]) -> GaugeValues:
    """Return the state of the backends and queues as gauge values."""
    upstreams = current.fleet.listed
    waiting = Counter(backend=current.fleet.dispatcher.queued)
    for media in {services.media for services in active}:
        waiting.update(media.waiting)
    return {
        "queue_depth": {(queue,): count for queue, count in waiting.items()},
        "job_calls_waiting": {
            (mode,): len(own) for mode, own in current.fleet.dispatcher.job_waiters.items()
        },
        "backend_state": {
            (u.name, state): u.state == state for u in upstreams for state in _STATES
        },
        "backend_in_flight": {(u.name,): u.load.requests for u in upstreams},
        "backend_max_in_flight": {(u.name,): u.max_in_flight for u in upstreams},
    }
