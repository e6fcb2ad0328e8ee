"""Let a model call its tools although its answer must obey a format, in at most two calls.

vLLM applies a format as a grammar, which leaves no way to write a tool call. So the first call goes
without the format, and its reply, the draft, is held. Tool calls stand, and so does an answer that
is known to obey. Any other choice is asked for again, with the format and `tool_choice` none.

The client gets each choice from one call alone, so its reasoning is what led to its answer. The
first call always runs to its end, since a tool call may follow any amount of text.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from msgspec import structs

from gateway.backends.hosted.backend import HostedBackend
from gateway.core.context import RequestContext
from gateway.core.events import ChunkStream, events_in, text_of
from gateway.core.request import Request
from gateway.engine.interface import ChatGenerator, PreparedRequest
from gateway.engine.preview import Preview
from gateway.flows.draft import Draft, answer_format, answer_only, without_format, without_text
from gateway.routing.upstream import Upstream

BATCH_CHUNKS = 256  # of a draft, so that a slow client holds its encoding back
_MAY_ASK_AGAIN = (
    "The first call goes without the format, which would forbid tool calls. "
    "An answer in text may take a second call, with the format."
)
_ASKED_AGAIN = (
    "The format would forbid tool calls, so the model was first asked without it. It called no "
    "tool, and was asked again with the format. The usage counts both calls."
)
_NO_ANSWER = "The format was not applied: it is for an answer, and tool_choice demands a call."
_TEXT_LEFT_OUT = "Text that was not written in the format was left out."


class FormattedAnswer:
    """A generator that wraps the engine. A request without tools and a format passes through.

    Both calls run in the request's own context, as a failover's attempts do. The usage adds up,
    and the backend and notes are those of the call that answered.
    """

    def __init__(self, engine: ChatGenerator) -> None:
        self._engine = engine

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        return await self._engine.prepare(request, context)

    def generate(self, request: Request | PreparedRequest, context: RequestContext) -> ChunkStream:
        if _forbids_calls(request if isinstance(request, Request) else request.request):
            return self._generate(request, context)
        return self._engine.generate(request, context)

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what the first call would do now."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        if not _forbids_calls(prepared.request):
            return await self._engine.plan(prepared, context)
        if direct := _needing_one_call(prepared.eligible):
            return await self._engine.plan(replace(prepared, eligible=direct), context)
        preview = await self._engine.plan(_first_call(prepared), context)
        note = _NO_ANSWER if prepared.request.must_call else _MAY_ASK_AGAIN
        return replace(preview, notes=[*preview.notes, note])

    async def _generate(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        if direct := _needing_one_call(prepared.eligible):
            reply = self._engine.generate(replace(prepared, eligible=direct), context)
        elif prepared.request.must_call:
            reply = self._call_only(prepared, context)
        else:
            reply = self._call_or_answer(prepared, context)
        async with aclosing(reply):
            async for chunks in reply:
                yield chunks

    async def _call_only(self, prepared: PreparedRequest, context: RequestContext) -> ChunkStream:
        """Yield the calls that `tool_choice` demands. No answer can come, so nothing is held."""
        context.add_notes([_NO_ANSWER])
        async with aclosing(self._engine.generate(_first_call(prepared), context)) as reply:
            async for chunks in reply:
                if text_of(events_in(chunks)).strip():
                    context.add_notes([_TEXT_LEFT_OUT])
                yield [
                    structs.replace(chunk, choices=list(map(without_text, chunk.choices)))
                    for chunk in chunks
                ]

    async def _call_or_answer(
        self, prepared: PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        draft = Draft()
        async with aclosing(self._engine.generate(_first_call(prepared), context)) as reply:
            async for chunks in reply:
                draft.add(chunks)
        review = draft.review(prepared.request, cut_call="call_cut" in context.telemetry.repairs)
        if review.text_left_out:
            context.add_notes([_TEXT_LEFT_OUT])
        if review.again:
            context.add_notes([_ASKED_AGAIN])
        for at in range(0, len(review.kept), BATCH_CHUNKS):
            yield review.kept[at : at + BATCH_CHUNKS]
        if not review.again:
            yield [review.last]
            return

        kept_notes = context.call.notes if review.last.choices else []
        second = replace(prepared, request=answer_only(prepared.request, len(review.again)))
        async with aclosing(self._engine.generate(second, context)) as reply:
            async for chunks in reply:
                yield list(map(review.join, chunks))
        context.add_notes(note for note in kept_notes if note not in context.call.notes)


def _forbids_calls(request: Request) -> bool:
    """Whether the request allows a tool call that its format's grammar would not."""
    return bool(
        request.structured
        and request.tools
        and request.tools.choice != "none"
        and answer_format(request)
    )


def _first_call(prepared: PreparedRequest) -> PreparedRequest:
    return replace(prepared, request=without_format(prepared.request))


def _needing_one_call(eligible: Sequence[Upstream]) -> list[Upstream]:
    """Return the backends to send the request to as it is, or none if another kind is up.

    Some providers take tools and a format together, and the built-in model calls no tools.
    """
    direct = [
        upstream
        for upstream in eligible
        if upstream.built_in
        or (isinstance(upstream.backend, HostedBackend) and upstream.backend.formats_with_tools)
    ]
    return [] if any(upstream.up and upstream not in direct for upstream in eligible) else direct
