"""Make a reading's model calls: in parallel, within the cap, and again when one fails."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from gateway.config.media import ReadingSettings
from gateway.core.context import Progress, ProgressStep, RequestContext
from gateway.core.errors import (
    BackendBusyError,
    BackendError,
    CallLimitError,
    ContextError,
    GatewayError,
    InvalidRequestError,
    UnavailableError,
    drop_traceback,
)
from gateway.core.events import events_in, finish_reason, text_of
from gateway.core.media import StoredFile
from gateway.engine.engine import Engine
from gateway.engine.interface import PreparedRequest, collect
from gateway.families.tokens import estimate_text_tokens
from gateway.flows.question import in_one_message, inner_request
from gateway.flows.tasks import cancel_all
from gateway.media.types import AnalysedMedia
from gateway.routing.upstream import Upstream

J = TypeVar("J")
R = TypeVar("R")
CALLS_A_BACKEND = 8  # at once. One reading must leave room for other clients
RETRY_PAUSES_S = (0.25, 1)
RETRY_TEMPERATURE = 0.3  # at 0, a model that looped would loop again
# With more failures than both of these, an answer would mislead, and the fleet is failing.
TOLERATED_FAILURES, TOLERATED_SHARE = 2, 0.25
_OVERRUN = 1.5  # of `max_tokens`, at which a backend has ignored the limit
_NAMED = 8


class ReadingReply(NamedTuple):
    text: str
    cut_off: bool
    tokens: int


class ReadingCalls:
    """The calls of one request. Cancelling a caller stops them."""

    def __init__(
        self,
        engine: Engine,
        prepared: PreparedRequest,
        settings: ReadingSettings,
        context: RequestContext,
    ) -> None:
        self._engine = engine
        self._client = prepared.request
        self._probed = {entry.part.param: entry for entry in prepared.probed}
        self._settings = settings
        self._context = context
        self._siblings: Counter[Upstream] = Counter()
        self._answered = False
        self.made = 0

    @property
    def left(self) -> int:
        return self._settings.max_calls - self.made

    async def ask(
        self,
        items: Sequence[AnalysedMedia],
        prompt: str,
        max_tokens: int,
        backends: Sequence[Upstream],
        *,
        retry: bool,
    ) -> ReadingReply:
        """Make one call, and raise unless the model wrote something and was not stopped."""
        if self.left <= 0:
            raise CallLimitError(
                f"Reading in parts has used all its {self.made} model calls "
                "(media.reading.max_calls). Send less, or raise that setting."
            )
        self.made += 1
        items = in_one_message(items)
        # A digest of its own, or the router would keep every call on the first one's backend.
        parts = [
            replace(part, source=StoredFile(part.stored.path, f"{part.stored.digest}+{self.made}"))
            for part in (item.part for item in items)
        ]
        # Only a stream shows that one call hangs while its backend works on the others.
        request = replace(inner_request(self._client, parts, prompt, max_tokens), stream=True)
        if retry:
            request = replace(request, extra=request.extra | {"temperature": RETRY_TEMPERATURE})
        probed = [replace(self._probed[part.param], part=part) for part in parts]
        call = PreparedRequest(
            request, backends, backends, probed, items, inner=True, siblings=self._siblings
        )
        with self._context.child(f"read{self.made}") as child:
            events = list(events_in(await collect(self._engine.generate(call, child))))
            was_lowered = any(note.startswith("max_tokens ") for note in child.call.notes)
            child.call.notes = [note for note in child.call.notes if "max_tokens" not in note]
        self._answered = True
        text, reason = text_of(events).strip(), finish_reason(events)
        if reason == "length" and was_lowered:
            raise ContextError("It left the model too little of the context to write in.")
        if reason not in ("stop", "length"):
            raise BackendError(f"The backend ended the call with {str(reason)[:40]!r}.")
        if not text:
            raise BackendError("The model wrote nothing.")
        tokens = (child.usage and child.usage.completion_tokens) or estimate_text_tokens(text)
        if tokens > _OVERRUN * max_tokens:
            return ReadingReply(text[: len(text) * max_tokens // tokens], True, max_tokens)
        return ReadingReply(text, reason == "length", tokens)

    async def each(
        self,
        step: ProgressStep,
        jobs: Sequence[J],
        work: Callable[[J, bool], Awaitable[R]],
        name: Callable[[J], tuple[str, str]],
        backends: Sequence[Upstream],
    ) -> list[R | GatewayError]:
        """Return each job's result, or the error of its last try. Raise if too many fail.

        `work` is told whether it is a retry. `name` gives a job's part and its location there.
        """
        slots = sum(1 if u.built_in else min(CALLS_A_BACKEND, u.max_in_flight) for u in backends)
        width = min(slots, self._settings.max_parallel, len(jobs))
        waiting = deque((at, 0) for at in range(len(jobs)))
        results: dict[int, R | GatewayError] = {}
        failed: list[J] = []

        async def work_in_turn() -> None:
            nonlocal width
            while waiting:
                at, retries = waiting.popleft()
                if retries:
                    await asyncio.sleep(RETRY_PAUSES_S[retries - 1])
                try:
                    results[at] = await work(jobs[at], retries > 0)
                except (BackendError, UnavailableError, InvalidRequestError) as error:
                    is_full = isinstance(error, UnavailableError | BackendBusyError)
                    if is_full and width > 1:
                        waiting.appendleft((at, retries))  # fewer run at once
                        drop_traceback(error)
                        break
                    if isinstance(error, CallLimitError) or (is_full and not self._answered):
                        raise
                    drop_traceback(error)
                    if retries < len(RETRY_PAUSES_S):
                        waiting.appendleft((at, retries + 1))
                        continue
                    results[at] = error
                    failed.append(jobs[at])
                    if _are_too_many(len(failed), len(jobs)):
                        raise failure(error, list(map(name, failed))) from None
                await self._context.report(Progress(step, len(results), len(jobs)))
            width -= 1

        tasks = [asyncio.create_task(work_in_turn()) for _ in range(width)]
        try:
            for task in asyncio.as_completed(tasks):
                await task
        finally:
            await cancel_all(tasks)
        return [results[at] for at in range(len(jobs))]


def _are_too_many(failures: int, jobs: int) -> bool:
    return failures == jobs or failures > max(TOLERATED_FAILURES, TOLERATED_SHARE * jobs)


def failure(cause: GatewayError, failed: Sequence[tuple[str, str]]) -> GatewayError:
    """Return an error of the cause's kind that names what failed, as (part, location) pairs."""
    param = failed[0][0]
    locations = [location for part, location in failed if part == param]
    tries = len(RETRY_PAUSES_S) + 1
    message = f"{param}: {listed(locations)} could not be read in {tries} tries. {cause.message}"
    error = type(cause)(message, param)
    error.status = cause.status
    return error


def listed(locations: Sequence[str]) -> str:
    """Return the first few locations, and how many more there are."""
    more = f"; and {len(locations) - _NAMED} more" * (len(locations) > _NAMED)
    return "; ".join(locations[:_NAMED]) + more
