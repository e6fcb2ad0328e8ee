"""The commands that control a running server, and the config watcher that sends the reloads."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gateway.config.changes import check_exposure, check_reload
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError
from gateway.media.nvdec.check import check_gpu

log = logging.getLogger(__name__)
# New settings to reload, or: a new config was "refused"; "drain" and exit once running requests
# end; "abort" running requests and exit now.
ControlCommand = Settings | Literal["refused", "drain", "abort"]
POLL_S = 0.25


class WorkerSockets(NamedTuple):
    """What a supervisor hands to a worker: the listener, and its end of each channel to it."""

    listener: socket.socket
    commands: socket.socket
    exchange: socket.socket
    usage: socket.socket


class ConfigWatcher:
    """Reads the config again on SIGHUP, or when the file changes if `server.watch_config` is on."""

    def __init__(self, file: Path | None, load: Callable[[], Settings]) -> None:
        self._file = file
        self._load = load
        self._reload_wanted = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        if file:
            signal.signal(signal.SIGHUP, self._request_reload)
        self._last_read = self._file_version()
        self.settings = load()

    async def run(self, send: Callable[[ControlCommand], None], *, loopback: bool) -> None:
        """Run until cancelled, and `send` the outcome of each reload: settings, or "refused"."""
        self._loop = asyncio.get_running_loop()
        while self._file:
            await self._wait_for_reload()
            self._reload_wanted.clear()
            send(await asyncio.to_thread(self._read, loopback=loopback))

    async def _wait_for_reload(self) -> None:
        seen = self._last_read
        while self.settings.server.watch_config and not self._reload_wanted.is_set():
            await asyncio.sleep(POLL_S)
            before, seen = seen, await asyncio.to_thread(self._file_version)
            # Wait for two equal polls, so that a file is not read while it is being written.
            if before == seen != self._last_read:
                return
        await self._reload_wanted.wait()

    def _request_reload(self, *_: object) -> None:
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._reload_wanted.set)
        else:  # nothing waits for it
            self._reload_wanted.set()

    def _file_version(self) -> tuple[int, int, int] | None:
        """Return a value that changes with the file, or None if the file is missing.

        It follows links, since Kubernetes updates a ConfigMap by replacing one.
        """
        with suppress(OSError):
            if status := self._file and self._file.stat():
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _read(self, *, loopback: bool) -> ControlCommand:
        self._last_read = self._file_version()
        try:
            settings = self._load()
            check_reload(self.settings, settings)
            check_exposure(settings, loopback=loopback)
            check_gpu(settings.media, self.settings.media)
        except Exception as error:  # a watch that ended would miss every later change
            why = error if isinstance(error, ConfigError) else type(error).__name__
            log.error("The new config was refused, and the old one stays: %s", why)
            return "refused"
        self.settings = settings
        return settings
