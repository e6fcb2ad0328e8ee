"""Answer about speech that fits no backend: transcribe it first, and send the timed transcript."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from gateway.config.media import SpeechSettings
from gateway.core.context import RequestContext
from gateway.core.events import ChunkStream, Segment
from gateway.core.request import Request, TranscriptionOptions
from gateway.engine.interface import ChatGenerator, PreparedRequest
from gateway.engine.preview import Preview
from gateway.flows.transcription import Transcriber, audio_backends, readiest
from gateway.media.types import AnalysedMedia
from gateway.planning.speech import needs_transcription, with_estimate, with_transcript
from gateway.routing.upstream import distinct_capabilities

_GAP = "(This part could not be transcribed.)"


class LongSpeech:
    """A generator that wraps the engine. A request with no such speech passes straight through."""

    def __init__(
        self, engine: ChatGenerator, transcriber: Transcriber, settings: SpeechSettings
    ) -> None:
        self._engine = engine
        self._transcriber = transcriber
        self._settings = settings

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        return await self._engine.prepare(request, context)

    def generate(self, request: Request | PreparedRequest, context: RequestContext) -> ChunkStream:
        if isinstance(request, PreparedRequest) and not self._too_long(request):
            return self._engine.generate(request, context)  # one generator fewer for each chunk
        return self._transcribe_and_answer(request, context)

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what `generate` would do now, with a guess at each transcript's length."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        too_long = self._too_long(prepared)
        items = [with_estimate(i) if i.part.param in too_long else i for i in prepared.items]
        return await self._engine.plan(replace(prepared, items=items), context)

    async def _transcribe_and_answer(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        too_long, items = self._too_long(prepared), []
        for number, item in enumerate(prepared.items):
            if item.part.param in too_long:
                with context.child(str(number), about=item.part.param) as child:
                    item = with_transcript(item, await self._segments(item, prepared, child))
            items.append(item)
        async with aclosing(
            self._engine.generate(replace(prepared, items=items), context)
        ) as reply:
            async for chunks in reply:
                yield chunks

    async def _segments(
        self, item: AnalysedMedia, prepared: PreparedRequest, context: RequestContext
    ) -> Sequence[Segment]:
        """Transcribe one item's sound. A follow-up question finds the pieces in the cache."""
        pieces = self._transcriber.pieces(item, prepared, TranscriptionOptions(), context)
        async with aclosing(pieces):
            return [
                Segment(piece.start_s, piece.end_s, piece.text or _GAP)
                async for piece in pieces
                if piece.text or not piece.complete
            ]

    def _too_long(self, prepared: PreparedRequest) -> set[str]:
        """Return the paths of the parts whose sound must go as a transcript."""
        pool, eligible = prepared.pool, prepared.eligible
        if not (prepared.items and self._settings.transcribe):
            return set()
        if not readiest(audio_backends(pool), pool):
            return set()
        backends = distinct_capabilities(readiest(eligible, pool) or eligible)
        items = needs_transcription(backends, prepared.request, prepared.items)
        return {item.part.param for item in items}
