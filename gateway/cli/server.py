"""One serving process: uvicorn, with a drain in place of its own shutdown."""

import asyncio
import gc
import logging
import signal
import time
from types import FrameType

import uvicorn

from gateway.api.app import create_app
from gateway.api.connection import bounded_protocol
from gateway.api.runtime import Runtime
from gateway.backends.base import Backend
from gateway.cli.orders import Order
from gateway.config.settings import LocalSettings, Settings
from gateway.errors import ConfigError

log = logging.getLogger(__name__)
LAST_BYTES_S, CUT_S = 30, 2  # for slow readers, once every request has ended
KEEP_ALIVE_S = 75  # longer than the pools of clients and load balancers keep a connection
GC_OBJECTS = 10_000  # at Python's usual 700, a few running requests set off a collection


class Server(uvicorn.Server):
    def __init__(self, settings: Settings) -> None:
        self.runtime = Runtime(settings, _load_local(settings.local) if settings.local else None)
        self._next_settings: Settings | None = None
        self._reload: asyncio.Task[None] | None = None
        self._hurried = self._announced = False
        config = uvicorn.Config(
            create_app(self.runtime),
            http=bounded_protocol(settings.server.stall_s),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            lifespan="on",
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=LAST_BYTES_S,
        )
        super().__init__(config)

    def obey(self, order: Order) -> None:
        """Safe in a signal handler, since the next tick does the work."""
        runtime = self.runtime
        if isinstance(order, Settings):
            self._next_settings, runtime.config_ok = order, True
        elif order == "refused":
            runtime.config_ok = False
        else:
            self._hurried = self._hurried or order == "cut"
            runtime.stopping_since = min(runtime.stopping_since, time.monotonic())

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.obey("cut" if sig == signal.SIGINT and self.runtime.stopping else "drain")

    async def on_tick(self, counter: int) -> bool:
        if self._next_settings and (self._reload is None or self._reload.done()):
            self._reload = asyncio.create_task(self._apply(self._next_settings))
            self._next_settings = None
        if self.runtime.stopping and self._drained():
            self.should_exit = True
        if self.should_exit and self._reload:
            self._reload.cancel()
        return await super().on_tick(counter)

    async def _apply(self, settings: Settings) -> None:
        try:
            await self.runtime.reload(settings)
        except Exception:
            log.exception("The new config could not be used, so the old one stays.")
            self.runtime.config_ok = False

    def _drained(self) -> bool:
        runtime, limits = self.runtime, self.runtime.services.settings.server
        if runtime.running and not self._announced:
            self._announced = True
            log.info("Stopping once the requests (%d) end. Ctrl-C ends them now.", runtime.running)
        late = time.monotonic() - runtime.stopping_since >= limits.notice_s + limits.drain_s
        if (late or self._hurried) and not runtime.cut_short:
            self.config.timeout_graceful_shutdown = CUT_S
            runtime.cut()
        return runtime.refusing and not runtime.running


def calm_collector() -> None:
    """For a process that only serves, once it has made its imports."""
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
