"""One serving process, run alone or as a worker that takes its commands from the supervisor."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import suppress
from types import FrameType

import uvicorn
import uvloop

from gateway.backends.base import Backend
from gateway.cluster.exchange import LocalExchangeClient
from gateway.config.backends import LocalSettings
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError
from gateway.runtime.control import ControlCommand, WorkerSockets
from gateway.runtime.runtime import Runtime
from gateway.server.app import create_app
from gateway.server.protocol import bounded_protocol
from gateway.telemetry.log import logging_to_stderr
from gateway.telemetry.usage_stores import SupervisorUsageStore
from gateway.workers.channel import Channel
from gateway.workers.pool import default_size

log = logging.getLogger(__name__)
LAST_BYTES_S = 30  # for slow readers, once every request has ended
ABORT_LAST_BYTES_S = 2  # the same, after an abort
KEEP_ALIVE_S = 75  # longer than the pools of clients and load balancers keep a connection
GC_OBJECTS = 10_000  # at Python's usual 700, a few running requests set off a collection
POLL_S = 0.05
TICK_S = 1  # for the Date header


class Server(uvicorn.Server):
    """A uvicorn server that reloads its config, and drains its requests before it shuts down."""

    def __init__(self, settings: Settings) -> None:
        self.runtime = Runtime(settings, _load_local(settings.local) if settings.local else None)
        self._next_settings: Settings | None = None
        self._reload: asyncio.Task[None] | None = None
        self._aborting = self._announced = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tick_wanted = asyncio.Event()
        proxies = settings.server.trusted_proxies
        config = uvicorn.Config(
            create_app(self.runtime),
            http=bounded_protocol(settings.server.stall_s),
            forwarded_allow_ips=None if proxies is None else [str(each) for each in proxies],
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            lifespan="on",
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=LAST_BYTES_S,
        )
        super().__init__(config)

    def handle_command(self, command: ControlCommand) -> None:
        """Record a command for the next tick to carry out, so it is safe in a signal handler."""
        runtime = self.runtime
        if isinstance(command, Settings):
            self._next_settings, runtime.config_ok = command, True
        elif command == "refused":
            runtime.config_ok = False
        else:
            self._aborting = self._aborting or command == "abort"
            runtime.stopping_since = min(runtime.stopping_since, time.monotonic())
        self._tick_soon()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.handle_command("abort" if sig == signal.SIGINT and self.runtime.stopping else "drain")

    def stop(self) -> None:
        """Shut down with no notice to load balancers. Any thread may call this."""
        self.should_exit = True
        self._tick_soon()

    async def main_loop(self) -> None:
        """Tick on each command, and otherwise seldom. A wake-up costs as much as a token."""
        self._loop = asyncio.get_running_loop()
        while not await self.on_tick(0):  # at a count of 0, uvicorn renews the Date header
            unfinished = self.runtime.stopping or self._next_settings
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_S if unfinished else TICK_S):
                    await self._tick_wanted.wait()
            self._tick_wanted.clear()
        self._loop = None

    async def on_tick(self, counter: int) -> bool:
        if self._next_settings and (self._reload is None or self._reload.done()):
            self._reload = asyncio.create_task(self._apply(self._next_settings))
            self._next_settings = None
        if self.runtime.stopping and self._drained():
            self.should_exit = True
        if self.should_exit and self._reload:
            self._reload.cancel()
        return await super().on_tick(counter)

    def _tick_soon(self) -> None:
        if loop := self._loop:
            loop.call_soon_threadsafe(self._tick_wanted.set)

    async def _apply(self, settings: Settings) -> None:
        try:
            await self.runtime.reload(settings)
        except Exception:
            log.exception("The new config could not be used, so the old one stays.")
            self.runtime.config_ok = False

    def _drained(self) -> bool:
        """Return True once the server may exit. Abort the requests if told to, or out of time."""
        runtime, limits = self.runtime, self.runtime.services.settings.server
        if runtime.running and not self._announced:
            self._announced = True
            log.info("Stopping once the requests (%d) end. Ctrl-C ends them now.", runtime.running)
        overdue = time.monotonic() - runtime.stopping_since >= limits.notice_s + limits.drain_s
        if (overdue or self._aborting) and not runtime.aborted:
            self.config.timeout_graceful_shutdown = ABORT_LAST_BYTES_S
            runtime.abort()
        return runtime.refusing and not runtime.running


def tune_gc() -> None:
    """Make garbage collections rarer and shorter. Call it after a serving process's imports."""
    gc.freeze()  # or each full collection walks every module, while all streams wait
    gc.set_threshold(GC_OBJECTS)


def _load_local(settings: LocalSettings) -> Backend:
    try:
        from gateway.backends.local.backend import LocalBackend
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"the built-in model needs the 'local' extra, and {error.name} is missing; "
            "in the project's folder, run: pip install '.[local]'"
        ) from None
    try:
        return LocalBackend(settings, lambda name: log.info("Loading %s (downloaded once)", name))
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(
            f"local: the model cannot be loaded; check its name and the network: {reason}"
        ) from None


class _SupervisedServer(Server):
    """A worker's server. It leaves SIGINT to the supervisor."""

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:
            self.handle_command("drain")


def worker_settings(settings: Settings, index: int) -> Settings:
    """Return the settings for one worker, with its share of the media pool and memory cache.

    The configured sizes are for the machine, and not for each process.
    """
    media, workers = settings.media, settings.server.workers
    each, spare = divmod(media.workers or default_size(), workers)
    cache = media.cache.model_copy(update={"memory_bytes": media.cache.memory_bytes // workers})
    media = media.model_copy(update={"workers": max(1, each + (index < spare)), "cache": cache})
    return settings.model_copy(update={"media": media})


def run_supervised(index: int, sockets: WorkerSockets) -> None:
    """Serve as a worker until the supervisor says to stop, or dies."""
    with logging_to_stderr():
        uvloop.run(_serve(index, sockets))


async def _serve(index: int, sockets: WorkerSockets) -> None:
    supervisor = await Channel.over(sockets.commands)
    if (settings := await supervisor.receive()) is None:
        return
    server = _SupervisedServer(worker_settings(settings, index))
    tune_gc()
    server.runtime.exchange = LocalExchangeClient(await Channel.over(sockets.exchange))
    server.runtime.usage_store = SupervisorUsageStore(await Channel.over(sockets.usage))

    async def relay_commands() -> None:
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        supervisor.send("started")
        while command := await supervisor.receive():
            server.handle_command(
                worker_settings(command, index) if isinstance(command, Settings) else command
            )
        server.handle_command("drain")  # the supervisor was killed

    relaying = asyncio.create_task(relay_commands())
    await server.serve([sockets.listener])
    relaying.cancel()
