"""Time the words of a transcript's pieces, by the aligner if there is one, and build their cues."""

import asyncio
import time
from asyncio import FIRST_COMPLETED
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import MediaError, UnavailableError
from gateway.core.events import Segment, Word
from gateway.core.media import SAMPLE_RATE
from gateway.flows.tasks import cancel_all
from gateway.media.service import MediaService
from gateway.media.types import AudioInfo
from gateway.planning.cues import build_cues
from gateway.planning.words import TimedSpan, Times, estimate_times, split_words, with_times

_AT_ONCE = 4  # pieces with the aligner, so that one recording does not fill its queue
_TIME_SHARE = 0.9  # of the request's time that is left, after which words are no longer aligned
_LISTED = 8
_ESTIMATED = "times are estimated from where the speech starts and stops"


@dataclass(frozen=True)
class TranscribedPiece:
    """The text of one piece. Its times are those of its speech, on the file's clock."""

    sound: AudioInfo
    offset_s: float  # of the sound's first sample
    text: str
    complete: bool  # the model ended it by itself
    metadata: ResponseMetadata

    @property
    def start_s(self) -> float:
        return self.offset_s + self.sound.speech[0].first / SAMPLE_RATE

    @property
    def end_s(self) -> float:
        return self.offset_s + self.sound.speech[-1].end / SAMPLE_RATE

    @property
    def spans(self) -> list[TimedSpan]:
        offset_s = self.offset_s
        return [
            TimedSpan(offset_s + first / SAMPLE_RATE, offset_s + end / SAMPLE_RATE, doubtful)
            for first, end, doubtful in self.sound.speech
        ]


class WordTimer:
    """Times one request's words. With `must_align`, an aligner that cannot run is an error."""

    def __init__(self, media: MediaService, context: RequestContext, *, must_align: bool) -> None:
        self._media = media
        self._context = context
        self._must_align = must_align
        self._aligning = media.can_align
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._until = time.monotonic() + _TIME_SHARE * (context.deadline - time.monotonic())
        self._unaligned: list[Times] = []

    async def segments(
        self, pieces: AsyncIterator[TranscribedPiece]
    ) -> AsyncGenerator[Segment, None]:
        """Yield each piece with its words and cues. No model call waits for the aligner."""
        timing: deque[tuple[TranscribedPiece, asyncio.Task[list[Word]]]] = deque()
        after_s = 0.0
        following: asyncio.Task[TranscribedPiece | None] | None = _next_of(pieces)
        try:
            while following or timing:
                if following and timing:  # a stream must get a piece before the next has come
                    await asyncio.wait([following, timing[0][1]], return_when=FIRST_COMPLETED)
                if not following or (timing and timing[0][1].done()):
                    words = await timing[0][1]
                    piece, _ = timing.popleft()
                    until_s = piece.offset_s + piece.sound.duration_s
                    cues = await asyncio.to_thread(build_cues, words, after_s, until_s)
                    after_s = cues[-1].end_s
                    yield Segment(piece.start_s, piece.end_s, piece.text, words, cues)
                elif arrived := await following:
                    timing.append((arrived, asyncio.create_task(self._words(arrived))))
                    following = _next_of(pieces)
                else:
                    following = None
        finally:
            await cancel_all([*filter(None, [following]), *(task for _, task in timing)])
        if self._unaligned:
            self._context.add_notes([_unaligned_note(sorted(self._unaligned))])

    async def _words(self, piece: TranscribedPiece) -> list[Word]:
        async with self._turns:
            words = await asyncio.to_thread(split_words, piece.text)
            if self._aligning and (times := await self._align(piece, words)):
                moved = [(piece.offset_s + start, piece.offset_s + end) for start, end in times]
                return with_times(words, moved, piece.spans)
            return await asyncio.to_thread(estimate_times, words, piece.spans)

    async def _align(self, piece: TranscribedPiece, words: list[Word]) -> list[Times] | None:
        """Return the aligner's times, or None with a note on why there are none."""
        texts, times = [word.text for word in words], None
        try:
            async with asyncio.timeout(min(self._until - time.monotonic(), 1e9)):
                with self._context.telemetry.stage("analyse"):
                    times = await self._media.align(piece.sound, texts, self._context.workspace)
        except UnavailableError as error:
            if self._must_align:
                raise
            self._stop(error.message)
        except TimeoutError:
            self._stop("The request was running out of time (timeouts.request_s).")
        except MediaError as error:
            self._stop(error.message)
        else:
            if times is None:
                self._unaligned.append((piece.start_s, piece.end_s))
        return times

    def _stop(self, why: str) -> None:
        if self._aligning:
            self._context.add_notes([f"Not all words were aligned, so their {_ESTIMATED}. {why}"])
        self._aligning = False


def _next_of(pieces: AsyncIterator[TranscribedPiece]) -> asyncio.Task[TranscribedPiece | None]:
    return asyncio.ensure_future(anext(pieces, None))


def _unaligned_note(pieces: list[Times]) -> str:
    listed = ", ".join(f"{start_s:.1f} to {end_s:.1f} s" for start_s, end_s in pieces[:_LISTED])
    more = f" and {len(pieces) - _LISTED} more pieces" * (len(pieces) > _LISTED)
    return (
        f"The words of {listed}{more} could not be aligned with the sound, so their {_ESTIMATED}."
    )
