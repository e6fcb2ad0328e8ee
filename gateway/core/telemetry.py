"""Telemetry for one request: counts, times and the operator's names, and never a user's text."""

import math
import re
import time
from collections.abc import Mapping

from msgspec import Struct, field

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
CLIENT_LEFT, CANCELLED = "client_left", "cancelled"  # of a request, and of a call to a backend
NO_REPLY = 499  # nginx's status for a request that was left before its reply
_MEDIA_STAGES = ("probe", "analyse", "render")


class BackendCall(Struct, eq=False):
    """Telemetry for one call to a backend."""

    backend: str
    provider: str
    operation: str
    model: str
    settings: dict[str, float | bool] = {}  # such as temperature
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    first_output: float = 0
    error: str = ""
    reasons: tuple[str, ...] = ()  # each choice's finish reason
    tokens: dict[str, int] = {}  # by modality, with "output"
    tokens_saved: int = 0
    frames: Mapping[str, int] = {}  # by fate


class Stage(Struct, eq=False):
    """One run of a stage of a request. As a context manager, it ends with the block."""

    name: str
    began: float
    ended: float = 0  # while it runs

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.ended = time.monotonic()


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


class RequestTelemetry(Struct, eq=False):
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
    stages: list[Stage] = []
    calls: list[BackendCall] = []
    repairs: set[str] = set()

    def stage(self, name: str) -> Stage:
        """Begin a stage of the request, for a `with` block."""
        self.stages.append(stage := Stage(name, time.monotonic()))
        return stage

    def server_timing(self, now: float) -> str:
        """Return the `Server-Timing` header: the wall time on media, in the queue and on backends.

        A moment counts once, however many calls run in it: for a backend if any call is on one,
        and otherwise for media before the queue.
        """
        spans = [(call.began, call.ended or now) for call in self.calls]
        backend = _covered_ms(spans)
        media = [(s.began, s.ended or now) for s in self.stages if s.name in _MEDIA_STAGES]
        working = _covered_ms(spans + media) if media else backend
        queue = [(s.began, s.ended or now) for s in self.stages if s.name == "queue"]
        total = _covered_ms(spans + media + queue)
        return (
            f"media;dur={max(0, working - backend):.1f}, queue;dur={max(0, total - working):.1f}, "
            f"backend;dur={backend:.1f}"
        )

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The seconds in each stage, summed if it ran several times, as for a transcript."""
        seconds: dict[str, float] = {}
        for stage in self.stages:
            took_s = (stage.ended or self.ended) - stage.began
            seconds[stage.name] = seconds.get(stage.name, 0) + took_s
        for call in self.calls:
            took_s = (call.ended or self.ended) - call.began
            seconds["backend"] = seconds.get("backend", 0) + took_s
        return seconds

    @property
    def tokens(self) -> dict[str, int]:
        """The tokens of all the request's backend calls, by modality."""
        total: dict[str, int] = {}
        for call in self.calls:
            for modality, tokens in call.tokens.items():
                total[modality] = total.get(modality, 0) + tokens
        return total

    @property
    def total_tokens(self) -> int:
        return sum(self.tokens.values())


def _covered_ms(spans: list[tuple[float, float]]) -> float:
    """Return the milliseconds that at least one of the spans covers."""
    covered_s, reached = 0.0, -math.inf
    for began, ended in sorted(spans):
        if ended > reached:
            covered_s += ended - (began if began > reached else reached)
            reached = ended
    return covered_s * 1000
