"""Make the calls that search one video: its transcript, the spans, and the windows.

A step that fails leaves a note and the search goes on, since the overview can still be answered
from. Only a refusal that the client must see, such as a full queue at the start, is raised.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from gateway.config.media import MediaSettings
from gateway.core.context import ExaminedSpan, Progress, RequestContext, ResponseMetadata, SpanState
from gateway.core.errors import (
    BackendBusyError,
    BackendError,
    ContextError,
    GatewayError,
    InvalidRequestError,
    MediaLimitError,
    UnavailableError,
    drop_traceback,
)
from gateway.core.events import Segment, events_in, finish_reason, text_of
from gateway.core.media import SAMPLE_RATE
from gateway.core.options import PartOptions
from gateway.core.request import Request, TranscriptionOptions
from gateway.engine.engine import Engine
from gateway.engine.interface import PreparedRequest, collect
from gateway.flows.question import Question, in_one_message
from gateway.flows.search.prompts import (
    Observation,
    locate_request,
    window_request,
    with_file_times,
)
from gateway.flows.search.sizes import video_of
from gateway.flows.search.spans import (
    SHORTEST_S,
    NamedSpans,
    TimeSpan,
    change_times_s,
    choose_windows,
    merged,
    padded,
    read_spans,
    seconds,
    windows_needed,
    with_pointed,
)
from gateway.flows.search.targets import (
    Findings,
    Target,
    make_target,
    overview_of,
    ready_backends,
    videos_of,
)
from gateway.flows.search.transcript import fit_transcript
from gateway.flows.tasks import cancel_all
from gateway.flows.transcription import Transcriber, audio_backends, readiest
from gateway.media.service import MediaService
from gateway.media.types import LOUDNESS_HOP, AnalysedMedia, AudioInfo
from gateway.planning.analysis import analysis_jobs
from gateway.planning.room import room_for
from gateway.planning.speech import needs_transcription
from gateway.routing.upstream import Upstream, distinct_capabilities

WINDOWS_A_BACKEND = 4  # at once. One search must leave room for other clients
# Of the time that the request has left, so that a slow step never costs the answer.
TRANSCRIPT_SHARE, WINDOWS_SHARE = 0.5, 0.75
CHARS_A_TOKEN = 6  # more than prose has, for a backend that ignores max_tokens
_OUT_OF_TIME = "The request was running out of time (timeouts.request_s)."


class SearchServices(NamedTuple):
    engine: Engine
    transcriber: Transcriber
    media: MediaService
    settings: MediaSettings


class _Reply(NamedTuple):
    text: str
    cut_off: bool
    as_mp4: bool  # its video's clock started at 0


def can_transcribe(target: Target, prepared: PreparedRequest, settings: MediaSettings) -> bool:
    """Whether the video has sound, and a transcript of it is allowed and possible."""
    sound, pool = target.item.sound, prepared.pool
    allowed = settings.speech.transcribe and settings.search.max_transcript_calls
    return bool(sound and not sound.silent and allowed and readiest(audio_backends(pool), pool))


class Search:
    """The search of one video. Cancelling `run` stops every call."""

    def __init__(
        self,
        services: SearchServices,
        prepared: PreparedRequest,
        question: Question,
        target: Target,
        context: RequestContext,
    ) -> None:
        self._engine, self._transcriber, self._media, self._settings = services
        self._prepared = prepared
        self._question = question
        self._target = target
        self._context = context
        self._segments: list[Segment] = []
        self._notes: list[str] = []
        self._windows_sent: Counter[Upstream] = Counter()

    async def run(self) -> Findings:
        await self._transcribe()
        overview = await self._overview()
        named = await self._locate(overview)
        windows = self._windows(named, overview)
        observations = await self._examine_all(windows)
        if not observations:
            self._notes.append("no span was examined, so the answer is from the overview alone.")
        return Findings(self._segments, observations, self._notes)

    async def _transcribe(self) -> None:
        """Transcribe the soundtrack. A later question finds the pieces in the cache."""
        target, context = self._target, self._context
        if not can_transcribe(target, self._prepared, self._settings):
            if target.item.sound and not target.item.sound.silent:
                self._notes.append(
                    "the overview has no sound and no transcript: no backend that is up takes "
                    "audio, or transcripts are turned off."
                )
            return
        most, done_s = self._settings.search.max_transcript_calls, target.clip.start_s
        try:
            with context.child("transcript", about=target.param) as child:
                pieces = self._transcriber.pieces(
                    target.item, self._prepared, TranscriptionOptions(), child, most=most
                )
                async with asyncio.timeout(self._time_for(TRANSCRIPT_SHARE)), aclosing(pieces):
                    async for piece in pieces:
                        if piece.text:
                            self._segments.append(Segment(piece.start_s, piece.end_s, piece.text))
                        done_s = piece.end_s
                        done, total = done_s - target.clip.start_s, target.clip.length_s
                        await context.report(Progress("transcript", int(done), math.ceil(total)))
        except (BackendError, UnavailableError, InvalidRequestError) as error:
            self._raise_if_refused(error)
            self._notes.append(f"the transcript stops at {seconds(done_s)} s. {_why(error)}")
        except TimeoutError:
            self._notes.append(f"the transcript stops at {seconds(done_s)} s. {_OUT_OF_TIME}")

    async def _overview(self) -> AnalysedMedia:
        """Return the video's ordinary analysis, as it is when the video is a prompt's only one.

        It has no focus, since the question's own times are examined whatever the model names.
        """
        item = self._target.item
        if item is videos_of(self._prepared)[0]:
            return replace(item, focus=())
        return await self._analyse(self._prepared.request, item, self._context)

    async def _locate(self, video: AnalysedMedia) -> list[TimeSpan]:
        """Ask the model where to look."""
        target, prepared = self._target, self._prepared
        eligible, origin_s = prepared.eligible, 0.0
        # An even MP4's clock starts at 0, and a prompt can have only one clock.
        if target.clip.start_s and not video.lists_times:
            timed = [u for u in eligible if not u.capabilities.needs_mp4(first=True)]
            if readiest(timed, eligible):
                eligible = timed
            else:
                eligible, origin_s = [u for u in eligible if u not in timed], target.clip.start_s
        shown = TimeSpan(target.clip.start_s - origin_s, target.clip.end_s - origin_s)
        parts = [each.part for each in (video, *target.companions)]
        request = locate_request(prepared.request, parts, self._question, shown)
        backends = ready_backends(replace(prepared, eligible=eligible))
        rooms = [(backend, room_for(request, target.companions, backend)) for backend in backends]
        frames = self._settings.search.overview_frames
        overview, kept = overview_of(
            video, self._segments, rooms, frames, self._question, origin_s=origin_s
        )
        if kept < len(self._segments):
            self._notes.append(
                f"the overview had {kept} of the transcript's {len(self._segments)} pieces, to fit "
                "the context: those that share words with the question, and others throughout."
            )
        try:
            with self._context.child("spans") as child:
                if observer := child.observer:
                    asked = self._inner_request(request, overview, eligible)
                    observer.plan(await self._engine.plan(asked, child), overview=True)
                reply = await self._call(request, overview, eligible, child)
                _take_notes(child, target.param)  # the answer's notes describe the overview
        except (BackendError, UnavailableError, ContextError) as error:
            self._raise_if_refused(error)
            self._notes.append(f"the model could not be asked where to look. {_why(error)}")
            return []
        named = read_spans(reply.text, target.clip, origin_s)
        self._notes += _span_notes(named, cut_off=reply.cut_off)
        return named.spans

    def _windows(self, named: list[TimeSpan], overview: AnalysedMedia) -> list[TimeSpan]:
        """Choose the windows: the shortest that cover the spans, so that any backend takes them."""
        target = self._target
        pointed = [TimeSpan(start / 1000, end / 1000) for start, end in target.item.focus]
        named = with_pointed(named, pointed, target.window_lengths_s[-1] * target.max_windows)
        spans = merged([padded(span, target.clip) for span in named])
        # Measured again, since the calls so far may have shown a backend's limits.
        request, backends = self._prepared.request, ready_backends(self._prepared)
        measured = make_target(
            target.item, request, self._question, target.companions, backends, self._settings
        )
        for longest_s in measured.window_lengths_s:
            needed = sum(windows_needed(span, longest_s) for span in spans)
            if needed <= target.max_windows:
                break
        middles = [sum(s) / 2 for s in named if s.length_s <= max(longest_s, SHORTEST_S)]
        changes = change_times_s(video_of(overview))
        windows = choose_windows(spans, longest_s, target.max_windows, middles + changes)
        if len(windows) < needed:
            examined_s, total_s = (sum(s.length_s for s in each) for each in (windows, spans))
            self._notes.append(
                f"the spans need {needed} windows, and the cap on calls (media.search.max_calls) "
                f"allows {len(windows)}, so {seconds(examined_s)} of their {seconds(total_s)} s "
                "were examined. A lower fps makes windows longer."
            )
        return windows

    async def _examine_all(self, windows: Sequence[TimeSpan]) -> list[Observation]:
        """Examine the windows in parallel, with no more at once than the fleet has slots."""
        if not windows:
            return []
        ready = readiest(self._prepared.eligible, self._prepared.eligible)
        slots = sum(1 if u.built_in else min(WINDOWS_A_BACKEND, u.max_in_flight) for u in ready)
        width = min(slots, self._settings.search.max_parallel, len(windows))
        waiting = deque(windows)
        said: dict[TimeSpan, str] = {}
        faults: dict[TimeSpan, str] = {}

        def state_of(window: TimeSpan) -> SpanState:
            if window in said or window in faults:
                return "examined" if window in said else "failed"
            return "waiting" if window in waiting else "examining"

        def show_windows() -> None:
            if observer := self._context.observer:
                part = self._target.param
                observer.spans([(ExaminedSpan(part, *each), state_of(each)) for each in windows])

        async def examine_in_turn() -> None:
            nonlocal width
            while waiting:
                window = waiting.popleft()
                show_windows()
                try:
                    said[window] = await self._examine(window, windows.index(window))
                except (BackendError, UnavailableError, InvalidRequestError) as error:
                    why = _why(error)
                    if isinstance(error, UnavailableError) and width > 1:
                        waiting.appendleft(window)  # the fleet is full, so fewer run at once
                        break
                    faults[window] = why
                show_windows()
                await self._context.report(Progress("windows", len(said | faults), len(windows)))
            width -= 1

        await self._context.report(Progress("windows", 0, len(windows)))
        tasks = [asyncio.create_task(examine_in_turn()) for _ in range(width)]
        try:
            done, _ = await asyncio.wait(
                tasks, timeout=self._time_for(WINDOWS_SHARE), return_when=asyncio.FIRST_EXCEPTION
            )
            for task in done:
                task.result()
        finally:
            await cancel_all(tasks)
        faults = {each: faults.get(each, _OUT_OF_TIME) for each in windows if each not in said}
        show_windows()
        self._notes += [
            f"the window from {window} was not examined. {why}" for window, why in faults.items()
        ]
        return [Observation(*pair) for pair in sorted(said.items())]

    async def _examine(self, window: TimeSpan, number: int) -> str:
        """Return what the model says of one window, on one line and with the file's times."""
        target, client = self._target, self._prepared.request
        own, defaults = target.item.part.options, client.options.video
        options = PartOptions(
            start_s=window.start_s,
            end_s=window.end_s,
            fps=own.fps or defaults.fps,
            max_frames=own.max_frames or defaults.max_frames,
            prune=bool(defaults.prune if own.prune is None else own.prune),
            soundtrack=False,  # it has been decoded already
            scan="sparse",
        )
        part = replace(target.item.part, options=options, old=False)
        parts = [part, *(each.part for each in target.companions)]
        request = window_request(client, parts, self._question, window, target.observation_tokens)
        with self._context.child(f"window{number}") as child:
            item = await self._analyse(request, replace(target.item, part=part), child)
            eligible, audible = self._prepared.eligible, self._with_sound(item, window, request)
            try:
                reply = await self._call(request, audible, eligible, child, self._windows_sent)
            except MediaLimitError:  # a refusal has just shown that the sound has too few slots
                item = self._with_sound(item, window, request)
                reply = await self._call(request, item, eligible, child, self._windows_sent)
            self._notes += [f"in a window, {note}" for note in _take_notes(child, target.param)]
        text, most = " ".join(reply.text.split()), CHARS_A_TOKEN * target.observation_tokens
        if not text:
            raise BackendError("The model said nothing of it.")
        if reply.cut_off or len(text) > most:
            self._notes.append(
                f"what the model said of a window was cut off at {request.max_tokens} tokens."
            )
        return with_file_times(text[:most], window) if reply.as_mp4 else text[:most]

    def _with_sound(self, item: AnalysedMedia, window: TimeSpan, request: Request) -> AnalysedMedia:
        """Give a window its stretch of the soundtrack, or else of the transcript."""
        target, backends = self._target, ready_backends(self._prepared)
        sound = target.item.sound and _stretch(target.item.sound, window, target.clip.start_s)
        if not sound or sound.silent:
            return item
        audible = replace(item, sound=sound)
        items = in_one_message([audible, *target.companions])
        if not needs_transcription(backends, request, items):
            return audible
        spoken = [s for s in self._segments if window.overlaps(TimeSpan(s.start_s, s.end_s))]
        most_tokens = min(backend.family.audio_tokens(sound.samples) for backend in backends)
        transcript, _ = fit_transcript(spoken, max(most_tokens, 256), self._question.text)
        instead = ", so it had its part of the transcript" if transcript else ""
        self._notes.append(f"no backend had room for a window's sound{instead}.")
        return replace(item, transcript=transcript)

    async def _analyse(
        self, request: Request, item: AnalysedMedia, context: RequestContext
    ) -> AnalysedMedia:
        """Decode one video by its part's options and the request's, as a prompt's first."""
        probed = next(each for each in self._prepared.probed if each.part.param == item.part.param)
        backends = distinct_capabilities(self._prepared.eligible)
        entries = [replace(probed, part=item.part)]
        jobs = analysis_jobs(request, entries, self._settings.video, backends)
        with context.telemetry.stage("analyse"):
            (analysed,) = await self._media.analyse(jobs, context.workspace)
        return analysed

    def _inner_request(
        self,
        request: Request,
        video: AnalysedMedia,
        eligible: Sequence[Upstream],
        siblings: Counter[Upstream] | None = None,
    ) -> PreparedRequest:
        items = in_one_message([video, *self._target.companions])
        results = {entry.part.param: entry for entry in self._prepared.probed}
        probed = [replace(results[item.part.param], part=item.part) for item in items]
        return PreparedRequest(
            request, eligible, eligible, probed, items, inner=True, siblings=siblings
        )

    async def _call(
        self,
        request: Request,
        video: AnalysedMedia,
        eligible: Sequence[Upstream],
        context: RequestContext,
        siblings: Counter[Upstream] | None = None,
    ) -> _Reply:
        prepared = self._inner_request(request, video, eligible, siblings)
        events = list(events_in(await collect(self._engine.generate(prepared, context))))
        # One that a reload has added is like these.
        named = (u for u in eligible if u.name == context.call.backend)
        backend = next(named, eligible[0]).capabilities
        cut_off = finish_reason(events) == "length"
        return _Reply(text_of(events), cut_off, backend.needs_mp4(first=True))

    def _raise_if_refused(self, error: GatewayError) -> None:
        """Raise an error that says the fleet is full, while the client can still be told so."""
        if isinstance(error, UnavailableError | BackendBusyError) and not self._context.usage:
            raise error

    def _time_for(self, share: float) -> float | None:
        """Return this share of the seconds that the request has left, if it has a deadline."""
        left_s = self._context.deadline - time.monotonic()
        return share * left_s if math.isfinite(left_s) else None


def _why(error: GatewayError) -> str:
    """Return an error's message for a note. The error ends here, so its frames are let go."""
    return drop_traceback(error).message[:300]


def _stretch(sound: AudioInfo, window: TimeSpan, start_s: float) -> AudioInfo | None:
    """Return the part of a sound, which begins at `start_s`, that plays during a window."""
    first, end = (min(round((edge - start_s) * SAMPLE_RATE), sound.samples) for edge in window)
    if end - first < LOUDNESS_HOP:
        return None
    loudness = sound.loudness[first // LOUDNESS_HOP : end // LOUDNESS_HOP]
    silent = sound.silent or not any(loudness)
    return AudioInfo(sound.file, end - first, silent, loudness, first=sound.first + first)


def _take_notes(call: RequestContext, param: str) -> list[str]:
    """Take a call's notes on the video out of its context, each as its first sentence alone.

    The rest of such a note gives one window's offsets, which would repeat it for every window.
    """
    prefix, notes = f"{param}: ", call.call.notes
    call.call = ResponseMetadata(notes=[note for note in notes if not note.startswith(prefix)])
    own = (note.removeprefix(prefix) for note in notes if note.startswith(prefix))
    return [note.partition(". ")[0].removesuffix(".") + "." for note in own]


def _span_notes(named: NamedSpans, *, cut_off: bool) -> list[str]:
    notes = []
    if not named.spans:
        notes.append("the model named no usable span.")
    elif named.unusable:
        notes.append(f"{named.unusable} of the model's spans had no time in the video.")
    if named.corrected:
        notes.append(
            f"{named.corrected} of the model's spans ran backwards or out of the video, and were "
            "corrected."
        )
    if cut_off:
        notes.append("the model's list of spans was cut off.")
    return notes
