"""Spread a sound's pieces over the fleet, and join what comes back in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import partial

from gateway.chat.request import ChatRequest, MediaPart
from gateway.config.settings import SpeechSettings
from gateway.exchange import Batches, Exchange, Report
from gateway.fit.facts import AudioFacts, Headers, Item, Probed
from gateway.fit.speech import Segment, unheard_by, with_transcript
from gateway.fleet.attempts import Attempts, distinct
from gateway.fleet.member import Member
from gateway.media.service import MediaService
from gateway.media.workspace import Workspace
from gateway.models.base import SAMPLE_RATE
from gateway.reply.events import Finish, events_in, text_of
from gateway.speech.pieces import Dictation, pieces_of, request_for

# Pieces at once. One recording must leave room for other clients.
EACH_BACKEND, MOST = 8, 32


@dataclass(frozen=True)
class Recording:
    part: MediaPart
    sound: AudioFacts
    start_s: float  # of its first sample, on the file's own clock


@dataclass(frozen=True)
class _Heard:
    text: str
    cut_off: bool
    report: Report


def hearing(pool: Sequence[Member]) -> list[Member]:
    return [member for member in pool if member.capabilities.limits["audio"]]


class Transcriber:
    def __init__(
        self,
        media: MediaService,
        settings: SpeechSettings,
        answer: Callable[[Attempts, Exchange], Batches],
    ) -> None:
        self._media = media
        self._settings = settings
        self._answer = answer

    def needed_for(
        self, request: ChatRequest, items: list[Item], able: list[Member], pool: list[Member]
    ) -> list[Item]:
        """`able` is those of the `pool` whose item limits allow the request."""
        if not (self._settings.transcribe and _usable(hearing(pool), pool)):
            return []
        return unheard_by(distinct(_usable(able, pool) or able), request, items)

    async def replace(
        self,
        request: ChatRequest,
        items: list[Item],
        unheard: list[Item],
        pool: list[Member],
        exchange: Exchange,
    ) -> list[Item]:
        """The items, with a transcript for each that is `unheard`. A follow-up finds it cached."""
        changed, dictation = [], Dictation(request.model)
        for item in items:
            if item.audio and item in unheard:
                clip = request.wishes.video if item.sound else request.wishes.audio
                recording = Recording(item.part, item.audio, clip.start_s)
                own = exchange.part(exchange.id, exchange.workspace)
                heard = self.segments(recording, dictation, pool, own, cached=True)
                async with aclosing(heard):
                    item = with_transcript(item, [each async for each in heard], own.report.notes)
            changed.append(item)
        return changed

    async def segments(
        self,
        recording: Recording,
        dictation: Dictation,
        pool: list[Member],
        exchange: Exchange,
        *,
        cached: bool = False,
    ) -> AsyncGenerator[Segment, None]:
        """Those that hold words. `exchange.report` grows as they come."""
        ears = hearing(pool)
        longest_s = min(self._settings.segment_s, *(m.capabilities.max_audio_s for m in ears))
        width = min(MOST, sum(min(EACH_BACKEND, m.max_in_flight) for m in _usable(ears, ears)))
        weights = sorted({(m.models[0].id, m.models[0].root) for m in ears})
        waiting = deque(pieces_of(recording.sound, longest_s))
        running: deque[tuple[AudioFacts, asyncio.Task[_Heard]]] = deque()

        async def hear(piece: AudioFacts) -> _Heard:
            job = partial(self._hear, piece, recording.part.param, dictation, ears, exchange)
            if not cached:
                return await job()
            return await self._media.remembered((weights, piece), _Heard, exchange.workspace, job)

        try:
            while waiting or running:
                while waiting and len(running) < width:
                    piece = waiting.popleft()
                    running.append((piece, asyncio.create_task(hear(piece))))
                heard = await running[0][1]
                piece, _ = running.popleft()
                start_s = recording.start_s + piece.first / SAMPLE_RATE
                segment = Segment(start_s, start_s + piece.duration_s, heard.text)
                _add_to(exchange.report, heard, segment)
                if heard.text:
                    yield segment
        finally:
            for _, task in running:
                task.cancel()
            await asyncio.gather(*(task for _, task in running), return_exceptions=True)

    async def _hear(
        self,
        piece: AudioFacts,
        param: str,
        dictation: Dictation,
        ears: list[Member],
        exchange: Exchange,
    ) -> _Heard:
        request = request_for(piece, dictation, param)
        (part,) = request.media
        attempts = Attempts(request, [Probed(part, Headers("audio"))], [Item(part, piece)], ears)
        workspace = Workspace(exchange.workspace.folder.parent)
        own = exchange.part(f"{exchange.id}.{piece.first}", workspace)
        with closing(own.workspace):
            async with aclosing(self._answer(attempts, own)) as batches:
                events = [event async for batch in batches for event in events_in(batch)]
        return _Heard(" ".join(text_of(events).split()), Finish("length") in events, own.report)


def _usable(members: Sequence[Member], pool: Sequence[Member]) -> list[Member]:
    """Those of the pool's best standing: up, if any is, and no mere fallback."""

    def standing(member: Member) -> tuple[bool, bool]:
        return member.state != "up", member.fallback

    best = min(map(standing, pool))
    return [member for member in members if standing(member) == best]


def _add_to(report: Report, heard: _Heard, segment: Segment) -> None:
    names = [*filter(None, report.backend.split(", ")), heard.report.backend]
    report.backend = ", ".join(dict.fromkeys(names))
    report.media_tokens += heard.report.media_tokens
    report.notes += [note for note in heard.report.notes if note not in report.notes]
    if heard.cut_off:
        report.notes.append(
            f"The transcript of {segment.start_s:.1f} to {segment.end_s:.1f} s was cut off at its "
            "token limit. The model may have repeated itself there."
        )
