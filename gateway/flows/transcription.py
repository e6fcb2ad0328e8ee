"""Transcribe a recording with a chat model, since vLLM offers no transcription for Omni.

The speech is cut at its pauses, the pieces run in parallel across the fleet, and their text comes
back in order. Each piece's text is cached for the API key, whichever route asked for it.
"""

import asyncio
import math
import re
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from gateway.config.media import SpeechSettings
from gateway.core.context import Progress, RequestContext, ResponseMetadata
from gateway.core.errors import (
    InvalidRequestError,
    MediaError,
    error_param,
)
from gateway.core.events import (
    ChoiceDelta,
    Chunk,
    ChunkStream,
    Finish,
    Segment,
    Usage,
    events_in,
    finish_reason,
    text_of,
)
from gateway.core.media import SAMPLE_RATE, StoredFile
from gateway.core.options import Clip
from gateway.core.request import Media, Request, Text, ThinkingOptions, TranscriptionOptions
from gateway.engine.engine import Engine
from gateway.engine.interface import PreparedRequest, collect, user_request
from gateway.families.omni import Omni
from gateway.flows.tasks import cancel_all
from gateway.flows.timing import TranscribedPiece, WordTimer
from gateway.media.service import MediaService
from gateway.media.types import AnalysedMedia, AudioInfo, ProbedMedia, ProbeResult
from gateway.planning.pieces import cut_into_pieces
from gateway.routing.upstream import Upstream

INSTRUCTION = "Transcribe this audio. Reply with only the words that are spoken."
# Several times the fastest speech, so that only a model that repeats itself is cut off.
LEAST_TOKENS, TOKENS_PER_S = 256, 25
# Pieces at once. One recording must leave room for other clients.
PIECES_A_BACKEND, MAX_PIECES = 8, 32
# Voice clients often have one of OpenAI's names built in.
_OPENAI_NAME = re.compile(r"whisper-1|gpt-[\w.-]*transcribe[\w-]*")
_ENGLISH = re.compile(r"eng?([_-].*)?|.*\benglish\b.*", re.IGNORECASE)
_NO_ALIGNER = (
    "Word times need the extra `align`, and media.speech.align left on. To install it, in the "
    "project's folder, run: pip install '.[align]'"
)


@dataclass(frozen=True)
class _PieceReply:
    """What the cache keeps of one piece's model call."""

    text: str
    finish_reason: str
    metadata: ResponseMetadata


class _CutOffError(Exception):
    """Carries an incomplete reply past the cache, so that the next request tries again."""

    def __init__(self, reply: _PieceReply) -> None:
        self.reply = reply


class Transcriber:
    """A generator for a request of one recording. Its events are segments."""

    def __init__(self, engine: Engine, media: MediaService, settings: SpeechSettings) -> None:
        self._engine = engine
        self._media = media
        self._settings = settings

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        """Find a model that takes audio, and decode the recording."""
        context.add_notes(request.notes)
        asked = (request.transcription or TranscriptionOptions()).granularities
        if "word" in asked and not self._media.can_align:
            if "segment" not in asked:
                raise InvalidRequestError(_NO_ALIGNER, "timestamp_granularities")
            context.add_notes([f"No word times are given. {_NO_ALIGNER}"])
        model = await self._model_for(request.model, context)
        request, pool = await self._engine.resolve(replace(request, model=model), context)
        if not (eligible := audio_backends(pool)):
            raise InvalidRequestError(
                "No backend of this model takes audio. Use another model, or run omni-gateway "
                "doctor.",
                "model",
            )
        context.add_notes(_language_notes(request.transcription, readiest(eligible, eligible)))
        context.show(Progress("media", 0, 1))
        with context.telemetry.stage("probe"):
            (probed,) = await self._media.probe(request.media, context.workspace)
        part = probed.part
        with context.telemetry.stage("analyse"), error_param(part.param):
            if probed.kind != "audio":
                raise MediaError(f"This {probed.kind} has no sound that can be decoded.")
            sound = await self._media.sound(part.stored, Clip(), context.workspace)
        context.show(Progress("media", 1, 1))
        context.add_notes(f"{part.param}: {note}" for note in sound.notes)
        return PreparedRequest(request, pool, eligible, [probed], [AnalysedMedia(part, sound)])

    async def generate(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        (item,), options = prepared.items, prepared.request.transcription or TranscriptionOptions()
        assert item.audio, "preparing has decoded it"
        segments = self._segments(self._spoken(item, prepared, options, context), options, context)
        async with aclosing(segments):
            async for segment in segments:
                yield [Chunk([ChoiceDelta(0, [segment])])]
        context.add_usage(Usage(audio_s=item.audio.duration_s))
        yield [Chunk([ChoiceDelta(0, [Finish("stop")])], usage=context.usage, last=True)]

    async def _segments(
        self,
        pieces: AsyncGenerator[TranscribedPiece, None],
        options: TranscriptionOptions,
        context: RequestContext,
    ) -> AsyncGenerator[Segment, None]:
        """Yield a segment for each piece, with cues and words if the reply has a use for them."""
        async with aclosing(pieces):
            if not options.timed:
                async for piece in pieces:
                    yield Segment(piece.start_s, piece.end_s, piece.text)
                return
            timer = WordTimer(self._media, context, must_align=options.granularities == {"word"})
            async with aclosing(timer.segments(pieces)) as segments:
                async for segment in segments:
                    yield segment

    async def _spoken(
        self,
        item: AnalysedMedia,
        prepared: PreparedRequest,
        options: TranscriptionOptions,
        context: RequestContext,
    ) -> AsyncGenerator[TranscribedPiece, None]:
        """Yield the pieces that have text, and record how they were served."""
        silent = True
        async with aclosing(self.pieces(item, prepared, options, context)) as pieces:
            async for piece in pieces:
                context.call = _joined(context.call, piece.metadata)
                silent = silent and piece.complete and not piece.text
                if piece.text:
                    yield piece
        if silent:
            context.add_notes(["No speech was heard."])

    async def pieces(
        self,
        item: AnalysedMedia,
        prepared: PreparedRequest,
        options: TranscriptionOptions,
        context: RequestContext,
        *,
        most: int | None = None,
    ) -> AsyncGenerator[TranscribedPiece, None]:
        """Yield the text of each piece of an item's sound, in order, up to `most` of them.

        Any gap gets a note.
        """
        assert item.audio
        backends = audio_backends(prepared.pool)
        longest_s = min(self._settings.segment_s, *(u.capabilities.max_audio_s for u in backends))
        slots = (min(PIECES_A_BACKEND, u.max_in_flight) for u in readiest(backends, backends))
        width = min(MAX_PIECES, sum(slots))
        key = context.principal.owner, _transcript_key(backends, options)
        sounds = cut_into_pieces(item.audio, longest_s)
        waiting = deque(sounds[:most])
        if len(waiting) < len(sounds):
            end_s = item.start_s + sounds[len(waiting)].first / SAMPLE_RATE
            context.add_notes(
                [f"The transcript stops at {end_s:.1f} s, at the cap of {most} calls."]
            )
        running: deque[tuple[AudioInfo, asyncio.Task[_PieceReply]]] = deque()

        async def transcribe(sound: AudioInfo) -> _PieceReply:
            request = _piece_request(sound, item.part.param, prepared.request.model, options)
            call = partial(self._call, request, sound, backends, context)
            return await self._once((key, sound.file, sound.first, sound.samples), call, context)

        total_s = math.ceil(item.audio.duration_s)
        context.show(Progress("transcript", 0, total_s))
        try:
            while waiting or running:
                while waiting and len(running) < width:
                    sound = waiting.popleft()
                    running.append((sound, asyncio.create_task(transcribe(sound))))
                reply = await running[0][1]
                sound, _ = running.popleft()
                offset_s = item.start_s + sound.first / SAMPLE_RATE
                complete = reply.finish_reason == "stop"
                piece = TranscribedPiece(sound, offset_s, reply.text, complete, reply.metadata)
                context.add_notes(reply.metadata.notes)  # a cached piece had no child context
                if not complete:
                    context.add_notes([_gap_note(piece.start_s, piece.end_s, reply.finish_reason)])
                context.show(Progress("transcript", int(piece.end_s - item.start_s), total_s))
                yield piece
            context.show(Progress("transcript", total_s, total_s))
        finally:
            await cancel_all([task for _, task in running])

    async def _once(
        self, key: object, call: Callable[[], Awaitable[_PieceReply]], context: RequestContext
    ) -> _PieceReply:
        """Return a piece's cached reply, or make the call. Only a complete reply is cached."""
        called = False

        async def complete() -> _PieceReply:
            nonlocal called
            called, reply = True, await call()
            if reply.finish_reason != "stop":
                raise _CutOffError(reply)
            return reply

        try:
            reply = await self._media.cached_reply(
                "transcribe", key, _PieceReply, context.workspace, complete
            )
        except _CutOffError as error:
            return error.reply
        if called:
            return reply
        return replace(reply, metadata=structs.replace(reply.metadata, media_tokens=0))

    async def _call(
        self, request: Request, sound: AudioInfo, backends: list[Upstream], context: RequestContext
    ) -> _PieceReply:
        (part,) = request.media
        probed, item = ProbedMedia(part, ProbeResult("audio")), AnalysedMedia(part, sound)
        # An hour's pieces are never sent again, and would push all else out of the cache.
        piece = PreparedRequest(request, backends, backends, [probed], [item], inner=True)
        with context.child(str(sound.first)) as child:
            events = list(events_in(await collect(self._engine.generate(piece, child))))
        text = " ".join(text_of(events).split())
        return _PieceReply(text, finish_reason(events) or "", child.metadata)

    async def _model_for(self, asked: str | None, context: RequestContext) -> str | None:
        """Return the model to use. With no name, or one of OpenAI's, any that takes audio."""
        if asked and (asked in await self._engine.models() or not _OPENAI_NAME.fullmatch(asked)):
            return asked
        allowed = filter(context.principal.may_use, await self._engine.models(taking="audio"))
        model = next(allowed, None)
        if asked and model:
            context.add_notes([f"{asked[:100]} is not served here, so {model} was used."])
        return model


def audio_backends(pool: Sequence[Upstream]) -> list[Upstream]:
    return [upstream for upstream in pool if upstream.capabilities.limits["audio"]]


def readiest(upstreams: Sequence[Upstream], pool: Sequence[Upstream]) -> list[Upstream]:
    """Return those that are as ready as any in the pool: up, and no mere fallback."""

    def rank(upstream: Upstream) -> tuple[bool, bool]:
        return upstream.state != "up", upstream.fallback

    best = min(map(rank, pool))
    return [upstream for upstream in upstreams if rank(upstream) == best]


def _transcript_key(backends: list[Upstream], options: TranscriptionOptions) -> object:
    """Return all that decides a piece's text, apart from its sound."""
    usual = [upstream for upstream in backends if not upstream.fallback] or backends
    weights = sorted({(u.models[0].id, u.models[0].root) for u in usual})
    # Many clients always send language=en, which tells a model that knows only English nothing.
    is_omni = all(u.capabilities.family.name == Omni.name for u in usual)
    language = "" if is_omni and not _not_english(options) else options.language
    return weights, INSTRUCTION, language, options.hints, float(options.temperature)


def _not_english(options: TranscriptionOptions) -> list[str]:
    return [name for name in options.language.split(", ") if name and not _ENGLISH.fullmatch(name)]


def _piece_request(
    sound: AudioInfo, param: str, model: str | None, options: TranscriptionOptions
) -> Request:
    hints = []
    if options.language:
        hints.append(f"\nThe speech is in this language: {options.language}")
    if options.hints:
        hints.append(
            f"\nFor spelling only, here is some context. Do not repeat it: {options.hints}"
        )
    # A digest of its own, or the router would keep every piece on the first one's backend.
    file = StoredFile(sound.file.path, f"{sound.file.digest}+{sound.first}")
    texts = Text(INSTRUCTION), *(Text(hint, quoted=True) for hint in hints)
    return replace(
        user_request(Media(param, file, "audio"), *texts, model=model),
        task="transcription",
        thinking=ThinkingOptions(switch=False),
        max_tokens=LEAST_TOKENS + math.ceil(TOKENS_PER_S * sound.duration_s),
        extra={"temperature": options.temperature},
    )


def _language_notes(options: TranscriptionOptions | None, backends: list[Upstream]) -> list[str]:
    """Return a note if Omni may be asked for a language other than English."""
    others = _not_english(options) if options else []
    if not others or all(u.capabilities.family.name != Omni.name for u in backends):
        return []
    return [
        f"language: {', '.join(others)} went to the model as a hint, but Omni's model card "
        "supports only English speech."
    ]


def _gap_note(start_s: float, end_s: float, reason: str) -> str:
    subject = f"The transcript of {start_s:.1f} to {end_s:.1f} s"
    if reason == "length":
        return (
            f"{subject} was cut off at its token limit. The model may have repeated itself there."
        )
    return f"{subject} is incomplete or missing: the backend ended it with {reason[:40]!r}."


def _joined(so_far: ResponseMetadata, piece: ResponseMetadata) -> ResponseMetadata:
    """Add a piece's backend and media tokens to those of the pieces before it."""
    names = [*filter(None, so_far.backend.split(", ")), piece.backend]
    return ResponseMetadata(
        ", ".join(dict.fromkeys(names)), so_far.media_tokens + piece.media_tokens
    )
