"""One request's story: probe, check limits, analyse, plan, choose, render, send, read."""

import logging
import time
from contextlib import aclosing
from dataclasses import replace

from gateway.access.keys import model_for
from gateway.backends.payload import build_payload
from gateway.chat.request import ChatRequest
from gateway.config.settings import Settings
from gateway.errors import BackendError
from gateway.exchange import Batches, Exchange, Report
from gateway.fit.scan import orders_for
from gateway.fit.speech import with_estimates
from gateway.fleet.aliases import with_alias
from gateway.fleet.attempts import Attempts, distinct, screen
from gateway.fleet.fleet import Fleet
from gateway.fleet.member import Member
from gateway.fleet.meter import Meter
from gateway.fleet.preview import Preview, preview
from gateway.fleet.reading import reader_for
from gateway.fleet.router import Job
from gateway.fleet.timing import TimedReply
from gateway.media.service import MediaService
from gateway.reply.events import Update
from gateway.reply.merge import merge_deltas
from gateway.speech.transcriber import Transcriber

log = logging.getLogger(__name__)
MAX_SILENT_UPDATES = 4096


class Pipeline:
    def __init__(self, fleet: Fleet, media: MediaService, settings: Settings) -> None:
        self._fleet = fleet
        self._router = fleet.dispatcher.router
        self._media = media
        self._settings = settings
        self.transcriber = Transcriber(media, settings.media.speech, self._answer)

    async def plan(self, request: ChatRequest, exchange: Exchange) -> Preview:
        """What would happen to the request now. No model runs."""
        attempts, pool = await self._prepare(request, exchange, rehearsal=True)
        await self._fleet.catch_up(attempts)
        return preview(self._router, attempts, pool, time.monotonic())

    async def chat(self, request: ChatRequest, exchange: Exchange) -> Batches:
        """Prepares the media. The backend is asked when the result is first read."""
        attempts, _ = await self._prepare(request, exchange, rehearsal=False)
        return self._answer(attempts, exchange)

    async def _prepare(
        self, request: ChatRequest, exchange: Exchange, *, rehearsal: bool
    ) -> tuple[Attempts, list[Member]]:
        record, asked = exchange.record, model_for(exchange.key, request.model)
        if asked != request.model:
            request = replace(request, model=asked)
        if alias := self._fleet.aliases.get(asked or ""):
            request = with_alias(request, alias)
        pool = await self._fleet.pool(request.model)
        record.model = asked or pool[0].names[0]
        record.repairs.update(request.repairs)
        if not request.media:
            return Attempts(request, [], [], pool), pool
        with record.stage("probe"):
            probed = await self._media.probe(request.media, exchange.workspace)
        members, needed = screen(request, probed, pool)
        video = self._settings.media.video
        orders = orders_for(needed, request.wishes.video, video, distinct(members))
        with record.stage("analyse"):
            items = await self._media.analyse(needed, orders, request, exchange.workspace)
        if unheard := self.transcriber.needed_for(request, items, members, pool):
            if rehearsal:
                items = with_estimates(items, unheard)
            else:
                items = await self.transcriber.replace(request, items, unheard, pool, exchange)
        return Attempts(request, probed, items, members), pool

    async def _answer(self, attempts: Attempts, exchange: Exchange) -> Batches:
        """Yields nothing until the model has produced output: up to then, it can fail over."""
        stream = attempts.request.stream
        if exchange.account and exchange.account.counts_tokens:
            offers = self._router.shortlist(attempts)
            await exchange.account.reserve(min(plan.prompt_tokens for _, plan in offers))
        while True:
            with exchange.record.stage("queue"):
                job = await self._place(attempts, exchange)
            held: list[Update] = []
            started = False
            try:
                async with aclosing(self._send(job, exchange)) as reply:
                    async for updates in reply:
                        if started:
                            yield updates
                            continue
                        held += updates
                        if started := _must_start(updates, held, stream=stream):
                            yield held
                            held = []
                return
            except BackendError as error:
                log.warning("Request %s on %s: %s", exchange.id, job.member.name, error.code)
                job.member.learn_from(error, job.plan.backend, time.monotonic())
                if started:
                    raise
                attempts.failed(job.member, job.plan, error)
            finally:
                self._fleet.release(job)

    async def _place(self, attempts: Attempts, exchange: Exchange) -> Job:
        def queued() -> None:
            exchange.report, exchange.queued = Report(), True

        job = await self._fleet.place(attempts, queued)
        member, notes = job.member, list(job.plan.notes)
        if member.fallback and attempts.request.model != member.models[0].id:
            notes.append("No other backend could take the request, so the fallback did.")
        exchange.report, exchange.queued = Report(member.name, job.plan.media_tokens, notes), False
        return job

    async def _send(self, job: Job, exchange: Exchange) -> Batches:
        request, plan, member = job.attempts.request, job.plan, job.member
        notes, record = exchange.report.notes, exchange.record
        # An hour's pieces are never sent again, and would push all else out of the cache.
        keep = request.task != "transcription"
        with record.stage("render"):
            rendered = await self._media.render(plan.pieces, exchange.workspace, keep=keep)
        payload = build_payload(request, plan, rendered, member.model_id(request.model), notes)
        reader = reader_for(request, plan, notes)
        limits, streamed = self._settings.timeouts, bool(payload.get("stream"))
        with Meter(record, job, payload, reader) as meter:
            headers = {"X-Request-Id": exchange.id} | record.trace.begin(meter.attempt)
            batches = member.backend.chat(
                payload, headers, notes, raw=plan.backend.raw_tokens, task=request.task
            )
            reply = TimedReply(batches, job, limits, streamed=streamed)
            async with aclosing(batches), reply:
                while not reader.may_stop and (chunks := await reply.next()) is not None:
                    yield meter.passed(list(map(reader.feed, merge_deltas(chunks))), len(chunks))
            last = meter.ended(reader.close())
        self._router.succeeded(job, reader.used, time.monotonic(), timed=reply.paced_by_backend)
        yield [last]


def _must_start(updates: list[Update], held: list[Update], *, stream: bool) -> bool:
    """The client of a whole reply sees nothing until its end."""
    if updates and updates[-1].last:
        return True
    if not stream:
        return False
    steps = (step for update in updates for step in update.steps)
    return len(held) > MAX_SILENT_UPDATES or any(step.events for step in steps)
