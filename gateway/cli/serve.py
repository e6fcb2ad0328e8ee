"""`serve`: bind the port, and run one server or a supervisor of several."""

import asyncio
import logging
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import uvloop

from gateway.config.changes import check_exposure
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError
from gateway.media.nvdec.check import check_gpu
from gateway.runtime.control import ConfigWatcher, WorkerSockets
from gateway.telemetry.log import logging_to_stderr

log = logging.getLogger(__name__)
BACKLOG = 2048
MAX_OPEN_FILES = 65_536


def run(file: Path | None, load: Callable[[], Settings]) -> None:
    """Serve until stopped. `load` reads the settings, at the start and for each reload."""
    watcher = ConfigWatcher(file, load)
    settings = watcher.settings
    server = settings.server
    # The port first, so that a clash does not wait for a download.
    with logging_to_stderr(), listen(server.host, server.port, server.stall_s) as listener:
        loopback = ip_address(listener.getsockname()[0]).is_loopback
        check_exposure(settings, loopback=loopback)
        check_gpu(settings.media)
        if not (loopback or settings.keys):
            log.warning("The gateway checks no API key: anyone who can reach this port can use it.")
        _raise_open_file_limit()
        if server.workers == 1:
            _serve_in_process(watcher, listener, loopback=loopback)
        else:
            from gateway.runtime.supervisor import Supervisor

            log.info("Listening on %s with %d workers", address_of(listener), server.workers)
            uvloop.run(Supervisor(watcher, listener, _worker_main).run(loopback=loopback))


def _serve_in_process(watcher: ConfigWatcher, listener: socket.socket, *, loopback: bool) -> None:
    from gateway.server.process import Server, tune_gc

    server = Server(watcher.settings)
    tune_gc()
    log.info("Listening on %s", address_of(listener))

    async def serve() -> None:
        watching = asyncio.create_task(watcher.run(server.handle_command, loopback=loopback))
        await server.serve([listener])
        watching.cancel()

    uvloop.run(serve())


def listen(host: str, port: int, stall_s: float) -> socket.socket:
    """Return a listening socket, or raise ConfigError."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host} port {port}: {error.strerror}; change --host or --port"
        ) from None
    # Connections inherit this. Linux then ends one whose client takes nothing for so long.
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        listener.setsockopt(socket.IPPROTO_TCP, option, round(stall_s * 1000))
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the http URL of a listening socket."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _raise_open_file_limit() -> None:
    """Raise the soft limit on open files. It is usually 1,024, and a stream holds two sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))


def _worker_main(index: int, sockets: WorkerSockets) -> None:
    """Run one supervised worker. This is the entry point of its process."""
    # A terminal signals the whole group, and only the supervisor should act on that.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for end in sockets:
        end.set_inheritable(False)  # a media worker that held one would hide this process's death
    from gateway.server.process import run_supervised

    run_supervised(index, sockets)
