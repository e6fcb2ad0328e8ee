"""What is known of one request. It holds counts, times and the operator's names: no user's text."""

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
class Attempt:
    """One call to a backend."""

    backend: str
    provider: str
    operation: str
    model: str
    settings: dict[str, float | bool] = field(default_factory=dict)  # such as temperature
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    first_output: float = 0
    error: str = ""
    reasons: tuple[str, ...] = ()  # for which each choice finished
    tokens: dict[str, int] = field(default_factory=dict)  # by modality, with "output"
    tokens_saved: int = 0
    frames: Mapping[str, int] = field(default_factory=dict)  # by fate


class Trace:
    """With tracing off, the client's own context is passed on as it came."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.id = ""
        self.context: dict[str, str] = {}
        if _TRACEPARENT.fullmatch(parent := headers.get("traceparent", "")):
            self.id, self.context["traceparent"] = parent[3:35], parent
            if _TRACESTATE.fullmatch(state := headers.get("tracestate", "")):
                self.context["tracestate"] = state

    def begin(self, attempt: Attempt) -> dict[str, str]:
        """The headers for the backend."""
        return self.context

    def end(self, record: "Record") -> None:
        pass


@dataclass(eq=False, slots=True)
class Record:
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
    attempts: list[Attempt] = field(default_factory=list)
    repairs: set[str] = field(default_factory=set)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.stages.append((name, began, time.monotonic()))

    @property
    def stage_seconds(self) -> dict[str, float]:
        """A stage that ran several times, as for a transcript's pieces, is their sum."""
        seconds: dict[str, float] = {}
        calls = (("backend", attempt.began, attempt.ended) for attempt in self.attempts)
        for name, began, ended in (*self.stages, *calls):
            seconds[name] = seconds.get(name, 0) + ended - began
        return seconds

    @property
    def tokens(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for attempt in self.attempts:
            total.update(attempt.tokens)
        return total
