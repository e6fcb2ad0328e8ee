"""A worker process. It runs the jobs that come on its standard input, until that closes."""

import contextlib
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from gateway.workers.framing import LENGTH_BYTES, framed

_NICENESS = 5  # relaying tokens goes before decoding


def main(max_bytes: int) -> None:
    """Serve jobs. With `max_bytes` of 0, the server watches its memory instead."""
    # Ctrl-C and systemd signal the whole group, and the server decides when its workers end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError, ValueError):  # the operator's limits are stricter
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold users' media
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
    if sys.platform == "linux" and max_bytes:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    with socket.socket(fileno=0) as server, server.makefile("rb") as jobs:
        while length := jobs.read(LENGTH_BYTES):
            message = jobs.read(int.from_bytes(length))
            server.sendall(framed("begun"))
            server.sendall(_outcome(message))


def _outcome(message: bytes) -> bytes:
    try:
        return framed((_run(*pickle.loads(message)), None))
    except MemoryError:
        os._exit(1)  # its libraries may be left in any state, so the next job gets a new worker
    except Exception as error:
        try:
            return framed((None, pickle.loads(pickle.dumps(error))))
        except Exception:  # not every library's errors survive the trip
            return framed((None, RuntimeError(repr(error))))


def _run(max_s: int, job: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    signal.alarm(max_s)  # for a job that hangs after its server was killed
    try:
        return job(*args)
    finally:
        signal.alarm(0)
