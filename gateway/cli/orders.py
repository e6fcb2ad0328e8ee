"""What a server can be told, and the watch on the config file that gives some of those orders."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gateway.config.changes import check_exposure, check_reload
from gateway.config.settings import Settings
from gateway.errors import ConfigError

log = logging.getLogger(__name__)
Order = Settings | Literal["refused", "drain", "cut"]
POLL_S = 0.25


class Reloader:
    """Reads the config again on SIGHUP, or when the file changes if `server.watch_config` is on."""

    def __init__(self, file: Path | None, load: Callable[[], Settings]) -> None:
        self._file = file
        self._load = load
        self._asked = False
        if file:
            signal.signal(signal.SIGHUP, self._ask)
        self._tried = self._version()
        self.settings = load()

    async def run(self, give: Callable[[Order], None], *, loopback: bool) -> None:
        seen = self._tried
        while self._file:
            await asyncio.sleep(POLL_S)
            if self.settings.server.watch_config:
                before, seen = seen, await asyncio.to_thread(self._version)
                # Twice the same, so that a file is not read while it is being written.
                self._asked = self._asked or before == seen != self._tried
            if self._asked:
                self._asked = False
                give(await asyncio.to_thread(self._read, loopback=loopback))

    def _ask(self, *_: object) -> None:
        self._asked = True

    def _version(self) -> tuple[int, int, int] | None:
        """It follows links, which is how Kubernetes swaps a ConfigMap."""
        with suppress(OSError):
            if status := self._file and self._file.stat():
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _read(self, *, loopback: bool) -> Order:
        self._tried = self._version()
        try:
            settings = self._load()
            check_reload(self.settings, settings)
            check_exposure(settings, loopback=loopback)
        except Exception as error:  # a watch that ended would miss every later change
            why = error if isinstance(error, ConfigError) else type(error).__name__
            log.error("The new config was refused, and the old one stays: %s", why)
            return "refused"
        self.settings = settings
        return settings
