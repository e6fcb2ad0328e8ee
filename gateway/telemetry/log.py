"""Format the request log, and write logs without blocking the event loop."""

import logging
import os
import select
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import msgspec

from gateway.core.telemetry import RequestTelemetry

MAX_LINES = 16_384
BATCH_S = 0.02
CLOSE_S = 2
FORMAT = "%(asctime)s %(levelname)s %(message)s"


class _RequestLine(msgspec.Struct, kw_only=True, omit_defaults=True):
    time: str
    request_id: str = ""
    trace_id: str = ""
    client: str = ""
    key: str = ""
    method: str = ""
    route: str = ""
    status: int
    error: str = ""
    model: str = ""
    backends: list[str] = []
    duration_s: float
    first_token_s: float | None = None
    stages_s: dict[str, float] = {}
    tokens: dict[str, int] = {}
    tokens_saved: int = 0
    repairs: list[str] = []


def format_request_line(telemetry: RequestTelemetry) -> bytes:
    """Return a request's log line, as JSON without its empty fields."""
    calls, first_s = telemetry.calls, telemetry.first_token_s
    line = _RequestLine(
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        request_id=telemetry.id,
        trace_id=telemetry.trace.id,
        client=telemetry.client,
        key=telemetry.key,
        method=telemetry.method,
        route=telemetry.route,
        status=telemetry.status,
        error=telemetry.error,
        model=telemetry.model,
        backends=list({call.backend: None for call in calls}),
        duration_s=round(telemetry.ended - telemetry.began, 4),
        first_token_s=None if first_s is None else round(first_s, 4),
        stages_s={name: round(took, 4) for name, took in telemetry.stage_seconds.items()},
        tokens=telemetry.tokens,
        tokens_saved=sum([call.tokens_saved for call in calls]),
        repairs=sorted(telemetry.repairs),
    )
    return msgspec.json.encode(line) + b"\n"


class AsyncLogWriter:
    """Writes lines to a file descriptor from a thread, so an unread pipe cannot stop the gateway.

    Lines that overflow the buffer or cannot be written are counted in `dropped`.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._wake, self._closed = threading.Event(), threading.Event()
        self.dropped = 0
        self._thread = threading.Thread(target=self._write_batches, name="log", daemon=True)
        self._thread.start()

    def put(self, line: bytes) -> None:
        """Queue a line, or drop it if the buffer is full. Never blocks."""
        if len(self._lines) >= MAX_LINES:
            self.dropped += 1
            return
        self._lines.append(line)
        if not self._wake.is_set():
            self._wake.set()

    def write(self, text: str) -> None:
        """Queue text. This makes the writer a stream for `logging.StreamHandler`."""
        self.put(text.encode(errors="backslashreplace"))

    def close(self) -> None:
        """Write what is queued, waiting at most CLOSE_S."""
        self._closed.set()
        self._wake.set()
        self._thread.join(CLOSE_S)

    def _write_batches(self) -> None:
        last = False
        while not last:
            self._wake.wait()
            self._closed.wait(BATCH_S)
            self._wake.clear()
            last = self._closed.is_set()
            while self._lines:
                # A write of this size to a pipe is atomic, so workers' lines never mix.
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
    """Send Python's logging to standard error through an AsyncLogWriter."""
    with closing(AsyncLogWriter(2)) as writer:
        logging.basicConfig(format=FORMAT, handlers=[logging.StreamHandler(writer)])
        logging.getLogger("gateway").setLevel(logging.INFO)
        yield
