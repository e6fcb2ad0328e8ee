"""Start, lend and end media workers. However a job ends, its worker is either idle or dead."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import time
from collections import deque
from typing import Any

from gateway.cluster.channel import Channel
from gateway.errors import UnavailableError

log = logging.getLogger(__name__)
MAX_IDLE_S = 300
MAX_STARTS = 3
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "import gateway.media.worker as worker; worker.main(int(sys.argv[1]))"
)
Outcome = tuple[Any, Exception | None]


class _Worker:
    def __init__(self, max_bytes: int) -> None:
        self._socket, theirs = socket.socketpair()
        self._channel: Channel | None = None
        self.idle_since = 0.0
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(max_bytes), *sys.path],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # decoders quote the files that they read
                    # A pool of idle BLAS threads would count against its memory.
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
                )
            except OSError:
                self._socket.close()
                raise

    async def run(self, order: object) -> tuple[bool, Outcome | None]:
        """Whether it began the job, and the outcome unless it died."""
        self._channel = self._channel or await Channel.over(self._socket)
        self._channel.send(order)
        begun = bool(await self._channel.receive())
        return begun, await self._channel.receive() if begun else None

    def end(self) -> None:
        self._process.kill()
        (self._channel or self._socket).close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)


class Processes:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._idle: deque[_Worker] = deque()  # the longest idle first

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    async def run(self, order: object) -> Outcome | None:
        """None if a worker died in the job. One that was dead before it is passed over."""
        for _ in range(len(self._idle) + MAX_STARTS):
            worker, outcome = self._take(), None
            try:
                begun, outcome = await worker.run(order)
            finally:
                if outcome:
                    worker.idle_since = time.monotonic()
                    self._idle.append(worker)
                else:
                    worker.end()
            if begun:
                return outcome
        raise _no_worker("it ended at once; check media.max_worker_bytes")

    def _take(self) -> _Worker:
        while len(self._idle) > 1 and time.monotonic() - self._idle[0].idle_since > MAX_IDLE_S:
            self._idle.popleft().end()
        try:
            return self._idle.pop() if self._idle else _Worker(self._max_bytes)
        except OSError as error:
            raise _no_worker(error.strerror) from None


def _no_worker(why: str | None) -> UnavailableError:
    log.error("A media worker cannot be started: %s", why)
    return UnavailableError("The gateway cannot start a media worker. Try again shortly.")
