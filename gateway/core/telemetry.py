"""Telemetry for one request: counts, times and the operator's names, and never a user's text."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
CLIENT_LEFT, CANCELLED = "client_left", "cancelled"  # of a request, and of a call to a backend


@dataclass(eq=False, slots=True)
class BackendCall:
    """Telemetry for one call to a backend."""

    backend: str
    provider: str
    operation: str
    model: str
    settings: dict[str, float | bool] = field(default_factory=dict)  # such as temperature
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    first_output: float = 0
    error: str = ""
    reasons: tuple[str, ...] = ()  # each choice's finish reason
    tokens: dict[str, int] = field(default_factory=dict)  # by modality, with "output"
    tokens_saved: int = 0
    frames: Mapping[str, int] = field(default_factory=dict)  # by fate


class Trace:
    """A request's W3C trace context. This base class, for tracing off, forwards the client's."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.id = ""
        self.context: dict[str, str] = {}
        if _TRACEPARENT.fullmatch(parent := headers.get("traceparent", "")):
            self.id, self.context["traceparent"] = parent[3:35], parent
            if _TRACESTATE.fullmatch(state := headers.get("tracestate", "")):
                self.context["tracestate"] = state

    def begin(self, call: BackendCall) -> dict[str, str]:
        """Start a backend call's span, and return the trace headers to send with the call."""
        return self.context

    def end(self, telemetry: "RequestTelemetry") -> None:
        """End the request's spans. With tracing off there are none."""


@dataclass(eq=False, slots=True)
class RequestTelemetry:
    """What one request adds to the metrics, the request log and its trace."""

    trace: Trace = field(default_factory=lambda: Trace({}))
    id: str = ""
    method: str = ""
    client: str = ""
    route: str = "other"
    key: str = ""
    model: str = ""  # set only once it is known to be served
    status: int = 0
    error: str = ""  # its code; a stream can fail after its status has gone
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    first_token_s: float | None = None
    stages: list[tuple[str, float, float]] = field(default_factory=list)
    calls: list[BackendCall] = field(default_factory=list)
    repairs: set[str] = field(default_factory=set)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time the block as a stage of the request."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.stages.append((name, began, time.monotonic()))

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The seconds in each stage, summed if it ran several times, as for a transcript."""
        seconds: dict[str, float] = {}
        calls = (("backend", call.began, call.ended) for call in self.calls)
        for name, began, ended in (*self.stages, *calls):
            seconds[name] = seconds.get(name, 0) + ended - began
        return seconds

    @property
    def tokens(self) -> Counter[str]:
        """The tokens of all the request's backend calls, by modality."""
        total: Counter[str] = Counter()
        for call in self.calls:
            total.update(call.tokens)
        return total
