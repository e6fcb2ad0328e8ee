"""One attempt on one backend: send the payload, and record what it used, however it ends."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from types import TracebackType
from typing import Self

from gateway.backends.base import RawReply, TraceHeaders
from gateway.backends.cache_salt import remove_cache_hits
from gateway.config.settings import Timeouts
from gateway.core.context import RequestContext
from gateway.core.errors import BackendError, GatewayError, drop_traceback
from gateway.core.events import Chunk, ChunkSink, Finish, Usage, events_in
from gateway.core.plain import PlainDelta, RawBatch, chunks_of
from gateway.core.request import Json
from gateway.core.telemetry import CANCELLED, BackendCall
from gateway.engine.faults import check_output
from gateway.engine.interface import PreparedRequest
from gateway.engine.timing import TimedReply
from gateway.parsing.fields import add_note
from gateway.parsing.merge import merge_deltas
from gateway.parsing.parser import Parser
from gateway.planning.plan import Plan
from gateway.planning.savings import frame_fates, tokens_saved
from gateway.routing.router import Lease

REPEATED_NOTE = "The model wrote one token over and over. The reply is as it was written."
_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "seed", "stream")


class ModelCall:
    """An async context manager. Leaving it closes the reply, which stops the model."""

    def __init__(
        self,
        lease: Lease,
        plan: Plan,
        payload: Json,
        parser: Parser,
        prepared: PreparedRequest,
        context: RequestContext,
        limits: Timeouts,
        *,
        send: Callable[[TraceHeaders], RawReply] | None = None,
        earlier: Sequence["ModelCall"] = (),
    ) -> None:
        """`send` replaces sending the payload, to continue the reply that `earlier` calls began."""
        self.upstream, self.plan, self.parser, self.prepared = (
            lease.upstream,
            plan,
            parser,
            prepared,
        )
        self._context = context
        self._limits = limits
        self._earlier = earlier
        self._streamed = prepared.streams_to_client
        self._shares_cache = context.principal.cache_scope and not lease.upstream.takes_cache_salt
        self._raw_chunks = self._parsed_chunks = 0
        self._telemetry = lease.call = _telemetry_for(lease, payload)
        headers = {"X-Request-Id": context.id} | context.telemetry.trace.begin(self._telemetry)
        raw, task, backend = plan.backend.raw_tokens, lease.request.task, lease.upstream.backend
        batches = send(headers) if send else backend.chat(payload, headers, raw=raw, task=task)
        self._reply = TimedReply(batches, lease, limits, streamed=bool(payload.get("stream")))
        self.receive = self._reply.next  # bound once, since every chunk calls it
        self.sink: ChunkSink | None = None  # takes plain deltas while `receive` waits

    def continued(
        self,
        lease: Lease,
        payload: Json,
        send: Callable[[TraceHeaders], RawReply],
        earlier: Sequence["ModelCall"],
    ) -> "ModelCall":
        """Return a call that goes on with this one's reply, on the lease's backend."""
        same = self.parser, self.prepared, self._context, self._limits
        return ModelCall(lease, lease.plan, payload, *same, send=send, earlier=earlier)

    @property
    def wrote(self) -> bool:
        """Whether it has given a stream's client any output."""
        return bool(self._telemetry.first_output)

    @property
    def read(self) -> int:
        """The tokens of the prompt, or 0 if the backend has not said."""
        return self.parser.usage.prompt_tokens if self.parser.usage else 0

    @property
    def written(self) -> int:
        """The tokens that the model wrote, or 0 if the backend has not said."""
        return self.parser.usage.completion_tokens if self.parser.usage else 0

    @property
    def timed(self) -> bool:
        """Whether the reply's duration shows the backend's speed, and not a slow client's."""
        return self._reply.paced_by_backend and not self._earlier

    def parse(self, batch: RawBatch) -> list[Chunk]:
        """Return the chunks of a batch. After one that fails, the next `receive` raises."""
        chunks: list[Chunk] = []
        try:
            if isinstance(batch, PlainDelta) and (chunk := self.parser.feed_plain(batch)):
                self._raw_chunks += 1
                chunks.append(chunk)
                if self._telemetry.first_output:
                    batch.reader.sink = self._pass_on
            else:
                raw = chunks_of(batch)
                self._raw_chunks += len(raw)
                if self._shares_cache:
                    remove_cache_hits(raw)
                chunks += map(self.parser.feed, merge_deltas(raw))
        except BackendError as error:  # the client must still get what was parsed before it
            self.receive = partial(_fail, drop_traceback(error))
        self._parsed_chunks += len(chunks)
        if self._streamed and not self._telemetry.first_output:
            self._record_output(chunks)
        return chunks

    def take_merged(self) -> int:
        """Return how many deltas have been joined to others since this was last asked."""
        merged, self._parsed_chunks = self._raw_chunks - self._parsed_chunks, self._raw_chunks
        return merged

    async def check_output(self) -> None:
        """Raise if the run of one token that the parser found is the backend's fault."""
        self.parser.runs.clear()
        await check_output(self.upstream)
        add_note(self.parser.notes, REPEATED_NOTE)

    async def close(self) -> Chunk:
        """Return the last chunk, once the backend's reply has ended."""
        last = self.parser.close()
        if self.parser.runs:
            await self.check_output()
        return self.finish(last)

    def finish(self, last: Chunk) -> Chunk:
        """Give the context this call's notes and usage, and return `last` with all of its usage."""
        self._raw_chunks += 1
        if self._streamed and not self._telemetry.first_output:
            self._record_output([last])
        endings = [event for event in events_in([last]) if isinstance(event, Finish)]
        self._telemetry.reasons = tuple(ending.reason for ending in endings)
        room = (self.plan.backend.max_model_len or math.inf) - self.read
        for ending in endings:
            if ending.reason == "length":
                ending.context_full = room < (self.prepared.request.max_tokens or math.inf)
        context = self._context
        context.call.notes += [*self._reply.notes, *self.parser.notes]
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

    def _pass_on(self, delta: PlainDelta) -> bool:
        """Parse a plain delta into the sink, or return False and change nothing."""
        sink, parser = self.sink, self.parser
        if not (sink and sink.is_ready()) or parser.runs:
            return False
        if event := parser.pass_through(delta):
            sink.put_text(event)
        elif chunk := parser.feed_plain(delta):
            sink.put([chunk])
        else:
            return False
        self._raw_chunks += 1
        self._parsed_chunks += 1
        self._reply.heard()
        return True

    def _end(self, error: BaseException | None) -> None:
        call, self.sink = self._telemetry, None
        call.ended = time.monotonic()
        if isinstance(error, Exception):
            call.error = error.code if isinstance(error, GatewayError) else GatewayError.code
            if not call.first_output:
                return  # the client got nothing, so it owes nothing
        elif error:
            call.error = CANCELLED
        self._context.telemetry.repairs |= self.parser.repairs
        self.count_tokens()

    def count_tokens(self) -> None:
        """Split the usage by modality. With none, the plan and a token a chunk stand in.

        A resumed reply's prompt counts once, on its first call. Output counts where it was written.
        """
        usage, calls = self.parser.usage or Usage(), [*self._earlier, self]
        if usage.prompt_tokens or not self._earlier:
            calls[0]._count_prompt(usage.prompt_tokens)
        left = usage.completion_tokens
        for tokens in (call._telemetry.tokens for call in self._earlier if left):
            tokens["output"] = min(tokens.get("output", 0), left)
            left -= tokens["output"]
        self._telemetry.tokens["output"] = left if usage.completion_tokens else self._raw_chunks

    def _count_prompt(self, tokens: int) -> None:
        plan, call = self.plan, self._telemetry
        left, shares = tokens or plan.prompt_tokens, Counter[str]()
        for planned in plan.media:
            share = min(planned.tokens, left)  # for other families than Omni, ours is an estimate
            shares[planned.kind] += share
            left -= share
        call.tokens.update(shares, text=left)
        if plan.parts and not self.prepared.inner:
            call.tokens_saved = tokens_saved(self.prepared.items, plan)
            call.frames = frame_fates(plan)

    def _record_output(self, chunks: list[Chunk]) -> None:
        if any(events_in(chunks)):
            call, request = self._telemetry, self._context.telemetry
            call.first_output = time.monotonic()
            if not self._earlier:
                request.first_token_s = call.first_output - request.began


async def _fail(error: BackendError) -> None:
    raise copy(error)  # the traceback refers to the call, which keeps the original


def _telemetry_for(lease: Lease, payload: Json) -> BackendCall:
    entry = lease.upstream.entry
    provider = entry.litellm_model or lease.plan.backend.server if entry else "transformers"
    given = [(key, payload[key]) for key in _SETTINGS if key in payload]
    return BackendCall(
        backend=lease.upstream.name,
        provider=provider.partition("/")[0],
        operation="text_completion" if lease.request.task == "completion" else "chat",
        model=payload["model"],
        settings={k: v for k, v in given if isinstance(v, int | float) and abs(v) < 2**63},
    )
