"""`serve`: bind the port, and run one server or a supervisor of several."""

import asyncio
import logging
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import uvloop

from gateway.cli.orders import Reloader
from gateway.config.changes import check_exposure
from gateway.config.settings import Settings
from gateway.errors import ConfigError
from gateway.telemetry.outlet import logging_to_stderr

log = logging.getLogger(__name__)
BACKLOG = 2048
MAX_OPEN_FILES = 65_536


def run(file: Path | None, load: Callable[[], Settings]) -> None:
    reloader = Reloader(file, load)
    settings = reloader.settings
    server = settings.server
    # The port first, so that a clash does not wait for a download.
    with logging_to_stderr(), listen(server.host, server.port, server.stall_s) as listener:
        loopback = ip_address(listener.getsockname()[0]).is_loopback
        check_exposure(settings, loopback=loopback)
        if not (loopback or settings.keys):
            log.warning("The gateway checks no API key: anyone who can reach this port can use it.")
        _allow_open_files()
        if server.workers == 1:
            _serve_alone(reloader, listener, loopback=loopback)
        else:
            from gateway.cli.supervisor import Supervisor

            log.info("Listening on %s with %d workers", address_of(listener), server.workers)
            uvloop.run(Supervisor(reloader, listener).run(loopback=loopback))


def _serve_alone(reloader: Reloader, listener: socket.socket, *, loopback: bool) -> None:
    from gateway.cli.server import Server, calm_collector

    server = Server(reloader.settings)
    calm_collector()
    log.info("Listening on %s", address_of(listener))

    async def serve() -> None:
        watching = asyncio.create_task(reloader.run(server.obey, loopback=loopback))
        await server.serve([listener])
        watching.cancel()

    uvloop.run(serve())


def listen(host: str, port: int, stall_s: float) -> socket.socket:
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
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _allow_open_files() -> None:
    """A stream holds two sockets, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
