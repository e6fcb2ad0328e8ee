"""One attempt on one backend: send the payload, and record what it used, however it ends."""

import math
import time
from types import TracebackType
from typing import Self

from gateway.config.settings import Timeouts
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError
from gateway.core.events import Chunk, Finish, Usage, events_in
from gateway.core.request import Json
from gateway.core.telemetry import CANCELLED, BackendCall
from gateway.engine.interface import PreparedRequest
from gateway.engine.timing import TimedReply
from gateway.parsing.parser import Parser
from gateway.planning.savings import frame_fates, tokens_saved
from gateway.routing.router import Lease

_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "seed", "stream")


class ModelCall:
    """An async context manager. Leaving it closes the reply, which stops the model."""

    def __init__(
        self,
        lease: Lease,
        payload: Json,
        parser: Parser,
        prepared: PreparedRequest,
        context: RequestContext,
        limits: Timeouts,
    ) -> None:
        self._plan = lease.plan
        self._parser = parser
        self._prepared = prepared
        self._context = context
        self._streamed = prepared.streams_to_client
        self._raw_chunks = 0
        self._telemetry = lease.call = _telemetry_for(lease, payload)
        headers = {"X-Request-Id": context.id} | context.telemetry.trace.begin(self._telemetry)
        raw, task = lease.plan.backend.raw_tokens, lease.request.task
        batches = lease.upstream.backend.chat(payload, headers, raw=raw, task=task)
        self._reply = TimedReply(batches, lease, limits, streamed=bool(payload.get("stream")))
        self.receive = self._reply.next  # bound once, since every chunk calls it

    @property
    def read(self) -> int:
        """The tokens of the prompt, or 0 if the backend has not said."""
        return self._parser.usage.prompt_tokens if self._parser.usage else 0

    @property
    def written(self) -> int:
        """The tokens that the model wrote, or 0 if the backend has not said."""
        return self._parser.usage.completion_tokens if self._parser.usage else 0

    @property
    def timed(self) -> bool:
        """Whether the reply's duration shows the backend's speed, and not a slow client's."""
        return self._reply.paced_by_backend

    def record(self, chunks: list[Chunk], raw_chunks: int) -> list[Chunk]:
        """Count parsed chunks, and return them. `raw_chunks` is their number before merging."""
        self._raw_chunks += raw_chunks
        call, request = self._telemetry, self._context.telemetry
        if self._streamed and not call.first_output and any(events_in(chunks)):
            call.first_output = time.monotonic()
            request.first_token_s = call.first_output - request.began
        return chunks

    def finish(self, last: Chunk) -> Chunk:
        """Give the context this call's notes and usage, and return `last` with all of its usage."""
        endings = [e for e in events_in(self.record([last], 1)) if isinstance(e, Finish)]
        self._telemetry.reasons = tuple(ending.reason for ending in endings)
        room = (self._plan.backend.max_model_len or math.inf) - self.read
        for ending in endings:
            if ending.reason == "length":
                ending.context_full = room < (self._prepared.request.max_tokens or math.inf)
        context = self._context
        context.call.notes += [*self._reply.notes, *self._parser.notes]
        context.add_usage(last.usage)
        return Chunk(last.choices, last.extra, context.usage, last=True)

    async def __aenter__(self) -> Self:
        self._context.telemetry.calls.append(self._telemetry)
        await self._reply.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            await self._reply.__aexit__(kind, error, traceback)
        except BaseException as replaced:  # a time limit turns its cancellation into an error
            error = replaced
            raise
        finally:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        call = self._telemetry
        call.ended = time.monotonic()
        if isinstance(error, Exception):
            call.error = error.code if isinstance(error, GatewayError) else GatewayError.code
            if not call.first_output:
                return  # the client got nothing, so it owes nothing
        elif error:
            call.error = CANCELLED
        self._context.telemetry.repairs |= self._parser.repairs
        self._count_tokens()

    def _count_tokens(self) -> None:
        """Split the usage by modality. With none, the plan and a token a chunk stand in."""
        plan, call, usage = self._plan, self._telemetry, self._parser.usage or Usage()
        left = usage.prompt_tokens or plan.prompt_tokens
        for planned in plan.media:
            share = min(planned.tokens, left)  # for other families than Omni, ours is an estimate
            call.tokens[planned.kind] = call.tokens.get(planned.kind, 0) + share
            left -= share
        call.tokens.update(text=left, output=usage.completion_tokens or self._raw_chunks)
        if plan.parts and not self._prepared.inner:
            call.tokens_saved = tokens_saved(self._prepared.items, plan)
            call.frames = frame_fates(plan)


def _telemetry_for(lease: Lease, payload: Json) -> BackendCall:
    entry = lease.upstream.entry
    provider = entry.litellm_model or lease.plan.backend.server if entry else "transformers"
    given = ((key, payload.get(key)) for key in _SETTINGS)
    return BackendCall(
        backend=lease.upstream.name,
        provider=provider.partition("/")[0],
        operation="text_completion" if lease.request.task == "completion" else "chat",
        model=payload["model"],
        settings={k: v for k, v in given if isinstance(v, int | float) and abs(v) < 2**63},
    )
