"""Write a log from a thread, so that a pipe that nobody reads cannot stop the gateway."""

import logging
import os
import select
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

MAX_LINES = 16_384
GATHER_S = 0.02
CLOSE_S = 2
FORMAT = "%(asctime)s %(levelname)s %(message)s"


class Outlet:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._wanted, self._closed = threading.Event(), threading.Event()
        self.dropped = 0
        self._thread = threading.Thread(target=self._pump, name="log", daemon=True)
        self._thread.start()

    def put(self, line: bytes) -> None:
        if len(self._lines) >= MAX_LINES:
            self.dropped += 1
            return
        self._lines.append(line)
        if not self._wanted.is_set():
            self._wanted.set()

    def write(self, text: str) -> None:
        self.put(text.encode(errors="backslashreplace"))

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        self._thread.join(CLOSE_S)

    def _pump(self) -> None:
        last = False
        while not last:
            self._wanted.wait()
            self._closed.wait(GATHER_S)
            self._wanted.clear()
            last = self._closed.is_set()
            while self._lines:
                # A pipe keeps a write of this size whole, so workers' lines never mix.
                block = self._lines.popleft()
                while self._lines and len(block) + len(self._lines[0]) <= select.PIPE_BUF:
                    block += self._lines.popleft()
                self._send(block)

    def _send(self, block: bytes) -> None:
        with suppress(OSError):  # the pipe is closed, or the disk is full
            while block:
                block = block[os.write(self._descriptor, block) :]
        self.dropped += block.count(b"\n")


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    with closing(Outlet(2)) as outlet:
        logging.basicConfig(format=FORMAT, handlers=[logging.StreamHandler(outlet)])
        logging.getLogger("gateway").setLevel(logging.INFO)
        yield
