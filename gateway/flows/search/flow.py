"""Answer about a long video from an overview of it, and from what a search of it has found."""

import math
from collections import OrderedDict
from contextlib import aclosing
from dataclasses import replace
from hashlib import sha256

from gateway.core.context import ExaminedSpan, Progress, RequestContext, SearchReport
from gateway.core.events import ChunkStream, Segment
from gateway.core.request import Request
from gateway.engine.interface import ChatGenerator, PreparedRequest
from gateway.engine.preview import Preview
from gateway.flows.question import Question, question_of
from gateway.flows.search.answer import answer_request
from gateway.flows.search.prompts import DEFAULT_QUESTION, Observation
from gateway.flows.search.spans import seconds
from gateway.flows.search.steps import Search, SearchServices, can_transcribe
from gateway.flows.search.targets import Findings, Target, find_targets, videos_of
from gateway.media.cache.keys import encode
from gateway.planning.speech import SPOKEN_TOKENS_PER_S

MAX_REMEMBERED = 64  # searches whose tool loops may go on
_NO_VIDEO = "search was not applied: the request has no video."
_REUSED = "this turn continues a tool call, so the search of its question was not repeated."
_TOKEN = "and "  # stands for one token of text that is not written yet


class VideoSearch:
    """A generator that wraps the others. A request without `search` passes straight through."""

    def __init__(self, answering: ChatGenerator, services: SearchServices) -> None:
        self._answering = answering
        self._services = services
        self._settings = services.settings
        self._overview_frames = services.settings.search.overview_frames
        self._remembered: OrderedDict[bytes, Findings] = OrderedDict()

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        prepared = await self._answering.prepare(request, context)
        # An alias's default gets no such note, so this reads what the client sent.
        if request.options.video.search and not videos_of(prepared):
            context.add_notes([_NO_VIDEO])
        return prepared

    def generate(self, request: Request | PreparedRequest, context: RequestContext) -> ChunkStream:
        if isinstance(request, PreparedRequest) and not _wants_search(request):
            return self._answering.generate(request, context)  # one generator fewer for each chunk
        return self._search_and_answer(request, context)

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what the answer's call would be now, with a note on the calls before it."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        notes = [note for note in context.metadata.notes if note == _NO_VIDEO]
        if _wants_search(prepared):
            question = question_of(prepared, DEFAULT_QUESTION)
            targets, notes = find_targets(prepared, question, self._settings)
            notes += [self._plan_note(target, prepared) for target in targets]
            guesses = [(target, self._guess(target, prepared)) for target in targets]
            prepared, _ = answer_request(prepared, question, guesses, self._overview_frames)
        preview = await self._answering.plan(prepared, context)
        return replace(preview, notes=[*preview.notes, *notes])

    async def _search_and_answer(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        if _wants_search(prepared):
            prepared = await self._search(prepared, context)
        async with aclosing(self._answering.generate(prepared, context)) as reply:
            async for chunks in reply:
                yield chunks

    async def _search(self, prepared: PreparedRequest, context: RequestContext) -> PreparedRequest:
        """Search each long video, and return the request for the answer."""
        question = question_of(prepared, DEFAULT_QUESTION)
        targets, notes = find_targets(prepared, question, self._settings)
        context.add_notes(notes)
        context.search = SearchReport([])
        if not targets:
            return prepared
        # An answer that no backend could take is refused before any call is spent on it.
        nothing = [(target, Findings()) for target in targets]
        bare, _ = answer_request(prepared, question, nothing, self._overview_frames)
        await self._answering.plan(bare, context)

        results = []
        for target in targets:
            findings = await self._findings(prepared, question, target, context)
            context.add_notes(f"{target.param}: {note}" for note in findings.notes)
            context.search.spans += [
                ExaminedSpan(target.param, *each.window) for each in findings.observations
            ]
            results.append((target, findings))
        answer, notes = answer_request(prepared, question, results, self._overview_frames)
        context.add_notes(notes)
        await context.report(Progress("answer", 0, 1))
        return answer

    async def _findings(
        self,
        prepared: PreparedRequest,
        question: Question,
        target: Target,
        context: RequestContext,
    ) -> Findings:
        """Search a video, unless the request only brings tool results for a search just made.

        A question that is asked again is searched again, since the client wants another try.
        """
        request, part = prepared.request, target.item.part
        asked = context.principal.owner, request.model, request.options.video, question.prompt
        media = [(each.part.stored.digest, each.part.options) for each in target.companions]
        video = part.stored.digest, part.options, part.message - question.message
        key = sha256(encode((asked, video, media))).digest()
        continues = any(message.role == "tool" for message in request.messages[question.message :])
        if continues and (earlier := self._remembered.get(key)):
            self._remembered.move_to_end(key)
            return replace(earlier, notes=[*earlier.notes, _REUSED])
        findings = await Search(self._services, prepared, question, target, context).run()
        if request.tools:
            self._remembered.pop(key, None)
            self._remembered[key] = findings
            if len(self._remembered) > MAX_REMEMBERED:
                self._remembered.popitem(last=False)
        return findings

    def _guess(self, target: Target, prepared: PreparedRequest) -> Findings:
        """Return findings of about the most that a search gives, for a plan."""
        said = Observation(target.clip, _TOKEN * target.observation_tokens)
        segments = []
        if can_transcribe(target, prepared, self._settings):
            piece_s = self._settings.speech.segment_s
            count = min(target.clip.length_s / piece_s, self._settings.search.max_transcript_calls)
            text = _TOKEN * math.ceil(piece_s * SPOKEN_TOKENS_PER_S)
            segments = [Segment(*target.clip, text)] * math.ceil(count)
        return Findings(segments, [said] * target.max_windows)

    def _plan_note(self, target: Target, prepared: PreparedRequest) -> str:
        speech = can_transcribe(target, prepared, self._settings)
        return (
            f"{target.param}: the video will be searched. The model will name spans from an "
            f"overview{' and a transcript' * speech}, and examine up to {target.max_windows} "
            f"windows of up to {seconds(target.window_lengths_s[-1])} s. This plan is of the "
            "answer's call, with a guess at the tokens of what the search finds."
        )


def _wants_search(prepared: PreparedRequest) -> bool:
    return bool(prepared.request.options.video.search and videos_of(prepared))
