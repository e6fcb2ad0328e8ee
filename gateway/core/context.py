"""What travels with one request: who sent it, by when, its files, and what it has used.

Work of several model calls gives each call a child context. A child shares the principal and
the deadline. Its usage and notes roll up into its parent when it ends.
"""

import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import UNSET, Struct, UnsetType

from gateway.core.errors import DeadlineError
from gateway.core.events import Usage
from gateway.core.principal import ANONYMOUS, Principal
from gateway.core.telemetry import RequestTelemetry

if TYPE_CHECKING:
    from gateway.workers.workspace import Workspace

ProgressStep = Literal[
    "media", "scan", "queue", "transcript", "windows", "answer", "pages", "parts", "merges"
]
SpanState = Literal["waiting", "examining", "examined", "failed"]


@dataclass(frozen=True)
class ExaminedSpan:
    """A stretch of a video that one call of a search examined, in seconds of the file."""

    part: str
    start_s: float
    end_s: float


@dataclass
class SearchReport:
    spans: list[ExaminedSpan]


@dataclass(frozen=True)
class Progress:
    """How far the work before an answer has come. A transcript's is counted in seconds."""

    step: ProgressStep
    done: int
    total: int


class ResponseMetadata(Struct):
    """What the client is told about how its request was served: the `gateway` field."""

    backend: str = ""
    media_tokens: int = 0
    notes: list[str] = []
    search: SearchReport | UnsetType = UNSET  # msgspec writes no key for that


class TokenAccount(Protocol):
    async def reserve(self, tokens: int) -> None:
        """Charge a prompt to the principal's limit, or raise RateLimitError."""


class Observer(Protocol):
    """Is told each step of a request whose client has asked for them all. No method waits."""

    def progress(self, progress: Progress) -> None: ...

    def waiting(self, call: str, *, waits: bool) -> None:
        """A model call has entered the queue, or is not in it."""

    def spans(self, spans: Sequence[tuple[ExaminedSpan, SpanState]]) -> None:
        """These are all the windows of one video's search."""

    def plan(self, preview: Any, *, overview: bool = False) -> None:
        """The answer's call is about to be sent, or else the one with a search's overview.

        `preview` is the engine's `Preview`, which this package may not import.
        """


@dataclass(eq=False)
class RequestContext:
    id: str
    workspace: "Workspace"
    principal: Principal = ANONYMOUS
    deadline: float = math.inf  # by time.monotonic()
    telemetry: RequestTelemetry = field(default_factory=RequestTelemetry)
    account: TokenAccount | None = None  # if the principal's tokens are limited
    parent: "RequestContext | None" = None
    observer: Observer | None = None

    def __post_init__(self) -> None:
        self.workspace.principal = self.principal  # for its media's turns and cache scope
        self.usage: Usage | None = None  # of the model calls that have ended, children's too
        self.call = ResponseMetadata()  # of the latest attempt, so a failover replaces it
        self.sampling: dict[str, object] = {}  # that attempt's settings, with their defaults
        self.admitted = False  # it, or a child, has had a backend's slot
        self.search: SearchReport | UnsetType = UNSET
        self.on_progress: Callable[[Progress], Awaitable[None]] | None = None  # set for a stream
        self.on_admitted: Callable[[ResponseMetadata], None] | None = None  # at each call's slot
        self._waiting = False
        self._has_waited = False  # it, or a child, has entered the queue
        self._notes: dict[str, None] = {}

    @property
    def metadata(self) -> ResponseMetadata:
        call, notes = self.call, list(dict.fromkeys(self.call.notes) | self._notes)
        return ResponseMetadata(call.backend, call.media_tokens, notes, self.search)

    @property
    def queued(self) -> bool:
        """Whether the request waits for a slot, and may yet be refused one.

        It stays true when a waiting child ends, since that child's refusal is still on its way up.
        """
        return self._waiting or (self._has_waited and not self.admitted)

    def add_notes(self, notes: Iterable[str]) -> None:
        """Record notes that hold whichever backend answers. Each is kept once."""
        self._notes.update(dict.fromkeys(notes))

    def add_usage(self, usage: Usage | None) -> None:
        if usage is not None:
            self.usage = usage if self.usage is None else self.usage + usage

    async def report(self, progress: Progress) -> None:
        """Tell a client that streams how far its request has come."""
        if self.observer:
            self.observer.progress(progress)
        elif self.on_progress:
            await self.on_progress(progress)

    def show(self, progress: Progress) -> None:
        """Tell the observer alone. Any other stream would lose its status or its headers by it."""
        if self.observer:
            self.observer.progress(progress)

    def mark_queued(self) -> None:
        self.call, self._waiting = ResponseMetadata(), True
        if self.observer:
            self.observer.waiting(self.id, waits=True)
        for context in self._with_ancestors():
            context._has_waited = True

    def begin_call(self, call: ResponseMetadata) -> None:
        """Record that a model call has its slot."""
        self.call, self._waiting = call, False
        if self.observer:
            self.observer.waiting(self.id, waits=False)
        for context in self._with_ancestors():
            context.admitted = True
            if context.on_admitted:
                context.on_admitted(call)

    def check_deadline(self) -> None:
        if time.monotonic() >= self.deadline:
            raise DeadlineError("The request ran out of time (timeouts.request_s).")

    @contextmanager
    def child(self, name: str, *, about: str = "") -> Iterator["RequestContext"]:
        """Open a context, with a workspace of its own, for work on this request's behalf.

        `about` is the path of the part that the work is for, with which its notes then begin.
        """
        child = RequestContext(
            id=f"{self.id}.{name}",
            workspace=self.workspace.child(),
            principal=self.principal,
            deadline=self.deadline,
            telemetry=self.telemetry,
            account=self.account,
            parent=self,
            observer=self.observer,
        )
        try:
            yield child
        finally:
            child.workspace.close()
            if self.observer:
                self.observer.waiting(child.id, waits=False)
            self.add_usage(child.usage)
            prefix = about and f"{about}: "
            self.add_notes(prefix + note.removeprefix(prefix) for note in child.metadata.notes)

    def _with_ancestors(self) -> Iterator["RequestContext"]:
        context: RequestContext | None = self
        while context:
            yield context
            context = context.parent
