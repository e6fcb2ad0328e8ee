"""Carry a stream that the client has begun to read from a backend that failed to another."""

import asyncio
from contextlib import suppress
from copy import copy
from dataclasses import replace

from msgspec import structs

from gateway.backends.payload import Rendered
from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import (
    BackendBusyError,
    BackendDownError,
    BackendError,
    BackendRefusedError,
    BackendTimeoutError,
    DegenerateOutputError,
    ToolChoiceError,
    drop_traceback,
)
from gateway.core.events import Chunk
from gateway.engine.attempts import Attempts
from gateway.engine.call import ModelCall
from gateway.engine.continuation import ChoiceProgress, Continuation
from gateway.engine.counting import counters
from gateway.engine.resumable import (
    CutChoice,
    cut_choices,
    is_same_model,
    plan_like,
    why_not_resumable,
    written_choices,
)
from gateway.parsing.parser import ChatParser
from gateway.planning.plan import Plan
from gateway.routing.request import Plans
from gateway.routing.router import Lease
from gateway.routing.upstream import Upstream

ALIVE_S = 2  # for a backend to show that it outlived the request
_NOT_TAKEN = (BackendDownError, BackendBusyError, BackendRefusedError)


class Resumption:
    """One reply's cuts, and the calls that continue it. It is made at the first cut."""

    def __init__(
        self, first: ModelCall, attempts: Attempts, context: RequestContext, max_resumes: int
    ) -> None:
        self._first, self._attempts, self._context = first, attempts, context
        self._request, self._parser = first.prepared.request, first.parser
        self._max_resumes = max_resumes
        self._calls = [first]
        self._cut: list[Upstream] = []  # the backends that failed with the request on them
        self._notes = list(context.call.notes)
        self._progress = [ChoiceProgress() for _ in range(self._request.n)]
        self._choices: dict[str, list[CutChoice] | str] = {}  # by shape, since the last call
        self._error = BackendError("")

    @property
    def finished(self) -> bool:
        """Whether every choice has ended, so that only the usage is missing."""
        return all(map(self._parser.ending, range(self._request.n)))

    async def failed(self, upstream: Upstream, plan: Plan, error: BackendError) -> None:
        """Record a failure. Raises it, with the reason, if the reply is not to be resumed."""
        call = self._calls[-1]
        wrote = call.upstream is upstream and (call is self._first or call.wrote)
        if wrote or not isinstance(error, _NOT_TAKEN):
            self._cut.append(upstream)
            self._error = copy(drop_traceback(error))  # raising it would tie it to this object
        if not self._max_resumes or _is_final(error, wrote=wrote):
            raise error
        if why := why_not_resumable(self._request, self._parser):
            raise self._unresumed(why)
        if call.upstream is upstream:
            self._share_out(call.take_merged())
        if self.finished:
            return
        if len(self._cut) > self._max_resumes:
            raise self._unresumed(f"routing.max_resumes is {self._max_resumes}")
        if not wrote and await self._may_be_the_cause(error):
            raise self._unresumed("two backends have died at this point of it")
        self._choices.clear()
        if upstream in self._cut:
            self._attempts.give_up(upstream)
        else:
            try:
                self._attempts.failed(upstream, plan, error)
            except BackendError:  # it refuses the continuation, which another may take
                self._attempts.give_up(upstream)

    def restrict(self, plans: Plans) -> Plans:
        """Return the plans by which backends would continue the reply. Raises if none would."""
        kept, why = [], "no other backend of the same model could take it"
        alike: dict[int, Plan | None] = {}  # backends of one shape share a plan
        for upstream, own in plans:
            if not is_same_model(self._request, self._first.upstream, upstream):
                continue
            if id(own) not in alike:
                alike[id(own)] = plan_like(self._first.plan, own)
            if isinstance(choices := self._cut_choices(own), str):
                why = choices
            elif plan := alike[id(own)]:
                kept.append((upstream, plan))
            else:
                why = "no other backend takes the same media"
        if not kept:
            raise self._unresumed(why)
        return kept

    async def call(self, lease: Lease, plan: Plan, rendered: Rendered) -> ModelCall:
        """Return the call that continues the reply on the lease's backend."""
        upstream, first, context = lease.upstream, self._first, self._context
        choices = self._cut_choices(plan)
        assert not isinstance(choices, str), "only a backend that can continue it has a plan"
        plan = replace(plan, generation=lease.plan.generation)
        continuation = self._continuation(choices, upstream, plan, rendered)
        continuation.extra_media_tokens = plan.media_tokens - first.plan.media_tokens
        await continuation.prepare()
        await continuation.check_think_tag()

        notes = [*self._notes, *self._notes_on(upstream, plan)]
        context.begin_call(ResponseMetadata(upstream.name, first.plan.media_tokens, notes))
        parser = self._parser
        parser.usage = None
        if isinstance(parser, ChatParser):  # they show it a call that the limit cut off
            limit = plan.backend.max_model_len
            parser.config = structs.replace(
                parser.config, max_tokens=plan.max_tokens, context=limit
            )
        call = first.continued(lease, continuation.payload, continuation.send, self._calls)
        self._calls = [*self._calls, call]
        return call

    async def finish(self, rendered: Rendered) -> Chunk:
        """Return the last chunk of a reply that lacks only its usage. No model runs."""
        first, parser, call = self._first, self._parser, self._calls[-1]
        if parser.usage is None or self._request.n > 1:
            others = [u for u in counters(first.prepared.eligible) if u not in self._cut]
            same = (u for u in others if is_same_model(self._request, first.upstream, u))
            upstream = next(same, first.upstream)
            plan = replace(first.plan, backend=upstream.capabilities)
            choices = written_choices(self._request, parser, plan.backend)
            continuation = self._continuation(choices, upstream, plan, rendered)
            await continuation.prepare(ask=upstream is not first.upstream)
            parser.feed({"choices": [], "usage": await continuation.usage()})
        self._context.call.notes.append(
            f"Backend {call.upstream.name!r} failed after the reply's last token. None was lost."
        )
        call.count_tokens()
        return call.finish(parser.close())

    def _continuation(
        self, choices: list[CutChoice], upstream: Upstream, plan: Plan, rendered: Rendered
    ) -> Continuation:
        request, parser, principal = self._request, self._parser, self._context.principal
        progress = self._progress
        return Continuation(request, parser, choices, progress, upstream, plan, rendered, principal)

    def _cut_choices(self, plan: Plan) -> list[CutChoice] | str:
        if (shape := plan.backend.shape) not in self._choices:
            self._choices[shape] = cut_choices(self._request, self._parser, plan.backend)
        return self._choices[shape]

    def _notes_on(self, upstream: Upstream, plan: Plan) -> list[str]:
        first, names = self._first.plan, " and ".join(repr(each.name) for each in self._cut)
        notes = [f"The reply was resumed on backend {upstream.name!r}, after {names} failed."]
        if [each.spec for each in plan.parts] != [each.spec for each in first.parts]:
            notes.append("The media was fitted again, to the form that this backend takes.")
        if first.generation.budget is not None and plan.generation.budget is None:
            notes.append("The thinking budget was not applied there: it enforces none.")
        if (plan.max_tokens or 0) < (first.max_tokens or 0):
            notes.append("max_tokens was lowered there, to fit its context.")
        return notes

    def _share_out(self, merged: int) -> None:
        """Divide the deltas that were joined before parsing among the choices."""
        counts = [self._parser.written(index).deltas for index in range(self._request.n)]
        for progress, count in zip(self._progress, counts, strict=True):
            progress.merged += round(merged * count / (sum(counts) or 1))

    async def _may_be_the_cause(self, error: BackendError) -> bool:
        """Whether the last two backends died with this request on them, and are dead still.

        A continuation puts a backend in the state in which the one before it failed. If that fails
        too before it writes a token, a third is not worth the risk to every other client.
        """
        if len(self._cut) < 2 or isinstance(error, (BackendTimeoutError, *_NOT_TAKEN)):
            return False
        return not any(await asyncio.gather(*map(_is_alive, self._cut[-2:])))

    def _unresumed(self, why: str) -> BackendError:
        error = copy(self._error)
        error.message = f"{error.message} The reply could not be resumed: {why}."
        return error


def _is_final(error: BackendError, *, wrote: bool) -> bool:
    """Whether the fault is in the request or in what was written, so that resuming cannot help."""
    refused = wrote and isinstance(error, BackendRefusedError)
    return refused or isinstance(error, DegenerateOutputError | ToolChoiceError)


async def _is_alive(upstream: Upstream) -> bool:
    with suppress(BackendError, TimeoutError):
        await asyncio.wait_for(upstream.backend.models(), ALIVE_S)
        return True
    return False
