"""What lasts as long as the process: its links to others, its telemetry, and its way of ending."""

import asyncio
import logging
import math
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, contextmanager
from pathlib import Path

from gateway.access.ledger import Ledger
from gateway.api.readings import fleet_readings
from gateway.api.services import Generations, Services
from gateway.backends.base import Backend
from gateway.cluster.board import Board, RedisBoard
from gateway.cluster.link import Link
from gateway.config.settings import Settings
from gateway.fleet.dispatch import Dispatcher
from gateway.fleet.peers import Peers
from gateway.media.janitor import Janitor, keep_own
from gateway.telemetry.line import line_for
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.outlet import Outlet
from gateway.telemetry.record import Record, Trace

log = logging.getLogger(__name__)
CHORES_S = 1
SWEEP_S = 10
_POLLED = ("/metrics", "/v1/gateway/backends")


class Runtime:
    def __init__(self, settings: Settings, local: Backend | None = None) -> None:
        self._first = settings
        self._local = local
        self._deadlines: set[asyncio.Timeout] = set()
        self.hub: Board | None = None  # set for one of several workers
        self.start_trace: Callable[[Mapping[str, str]], Trace] = Trace
        self.config_ok = True
        self.stopping_since = math.inf
        self.cut_short = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        settings = self._first
        async with AsyncExitStack() as stack:
            self._metrics = Metrics(shared=self.hub is not None)
            self._log = stack.enter_context(closing(Outlet(1)))
            if settings.telemetry.traces:
                from gateway.telemetry.traces import Traces

                traces = Traces()
                self.start_trace = traces.start
                stack.push_async_callback(asyncio.to_thread, traces.close)
            board, self._link = self.hub, None
            if settings.redis:
                self._link = await stack.enter_async_context(aclosing(Link(settings.redis)))
                await self._link.open()
                board = RedisBoard(self._link)
            self.ledger = await stack.enter_async_context(aclosing(Ledger(self._link)))
            dispatcher = Dispatcher(settings.routing)
            peers = Peers(board, dispatcher) if board else None
            self._generations = Generations(settings, self._local, dispatcher, peers, self._metrics)
            await stack.enter_async_context(aclosing(self._generations))
            if peers:
                stack.push_async_callback(peers.aclose)
            for chore in (self._do_chores(), self._sweep()):
                stack.callback(asyncio.create_task(chore).cancel)
            yield

    @property
    def services(self) -> Services:
        return self._generations.current

    @property
    def redis(self) -> str | None:
        return None if self._link is None else "up" if self._link.up else "down"

    @property
    def running(self) -> int:
        return len(self._deadlines)

    @property
    def stopping(self) -> bool:
        return self.stopping_since < math.inf

    @property
    def refusing(self) -> bool:
        """Load balancers have had their time to notice that /ready is off."""
        waited_s = time.monotonic() - self.stopping_since
        return self.cut_short or waited_s >= self.services.settings.server.notice_s

    @contextmanager
    def counting(self, deadline: asyncio.Timeout) -> Iterator[None]:
        self._deadlines.add(deadline)
        try:
            yield
        finally:
            self._deadlines.remove(deadline)

    def cut(self) -> None:
        """End every request now, each with an error of its own."""
        self.cut_short = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def reload(self, settings: Settings) -> None:
        """One at a time, which the server sees to."""
        await self._generations.replace(settings)
        log.info("The new config is in use.")

    def report(self, record: Record) -> None:
        self._metrics.count(record)
        record.trace.end(record)
        routine = record.route in _POLLED and record.status == 200
        if self.services.settings.telemetry.request_log and not routine:
            self._log.put(line_for(record))

    async def metrics_page(self) -> bytes:
        self._read_gauges()
        return await asyncio.to_thread(self._metrics.page)

    def _read_gauges(self) -> None:
        own = {
            "requests_running": self.running,
            "config_ok": self.config_ok,
            "log_lines_dropped": self._log.dropped,
        }
        if self._link:
            own["redis_up"] = bool(self._link.up)
        readings = fleet_readings(self.services, self._generations.living)
        self._metrics.show({**readings, **{name: {(): value} for name, value in own.items()}})

    async def _do_chores(self) -> None:
        while True:
            try:
                self._read_gauges()  # for whichever worker is scraped
                await asyncio.shield(self._generations.retire())
            except Exception:
                log.exception("Closing what an old config used failed")
            await asyncio.sleep(CHORES_S)

    async def _sweep(self) -> None:
        janitor = Janitor()
        while True:
            server, work = self.services.settings.server, self.services.store.work
            parents = server.spool_dir or Path(tempfile.gettempdir()), work
            await asyncio.to_thread(keep_own)
            await asyncio.to_thread(janitor.sweep, parents, server.abandoned_s, time.monotonic())
            await asyncio.sleep(min(SWEEP_S, server.abandoned_s / 4))
