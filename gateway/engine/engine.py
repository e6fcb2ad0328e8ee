"""The engine: one model call, with failover. `Engine.generate` reads from top to bottom."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from gateway.backends.payload import Rendered
from gateway.config.backends import Alias
from gateway.config.settings import Settings
from gateway.core.context import Progress, RequestContext, ResponseMetadata
from gateway.core.errors import BackendBusyError, BackendError
from gateway.core.events import ChunkStream
from gateway.core.media import MediaKind
from gateway.core.request import Request
from gateway.engine.attempts import Attempts, screen
from gateway.engine.call import ModelCall
from gateway.engine.counting import count_prompt, fit_max_tokens, with_counted_text
from gateway.engine.faults import record_failure
from gateway.engine.focus import add_focus
from gateway.engine.held import HeldOutput
from gateway.engine.interface import PreparedRequest
from gateway.engine.parser import make_parser
from gateway.engine.payload import payload_for
from gateway.engine.preview import Preview, explain_choice, with_outcome
from gateway.engine.resumable import kept_bytes
from gateway.engine.resumption import Resumption
from gateway.engine.unreadable import UnreadableMedia
from gateway.media.service import MediaService
from gateway.media.types import ProbedMedia
from gateway.planning.analysis import analysis_jobs
from gateway.planning.plan import Plan
from gateway.routing.fleet import Fleet
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease
from gateway.routing.upstream import Upstream, distinct_capabilities
from gateway.workers.offload import offload

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, fleet: Fleet, media: MediaService, settings: Settings) -> None:
        self._fleet = fleet
        self._router = fleet.dispatcher.router
        self._media = media
        self._settings = settings

    async def generate(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        """Run one model call. A failure moves it to another backend, even in mid-stream."""
        # Prepare: resolve the model, and decode the media once for all its backends.
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        limits, principal = self._settings.routing, context.principal
        attempts = Attempts(prepared, principal, limits.queue_s, context.telemetry.began)
        rendered: Rendered = {}
        given_back: Lease | None = None
        resumption: Resumption | None = None
        observer = None if prepared.inner else context.observer
        while True:
            # Plan: fit the request to each backend that is left.
            context.check_deadline()
            if self._fleet.successor:
                attempts.move_to(
                    self._fleet.after_reload(prepared.request.model, prepared, principal)
                )
            preferred = given_back.upstream if given_back else None
            routing = attempts.plan(preferred, resumption.restrict if resumption else None)
            await self._reserve_tokens(routing, context)
            await routing.hash_ahead()

            # Render: for the likely backend, before any slot is held.
            if prepared.items:
                likely = given_back or self._router.predict(routing, time.monotonic())
                rendered, readable = await self._render(likely.plan, rendered, prepared, context)
                if readable is not prepared:  # an earlier turn's image has proved to be damaged
                    attempts.change(prepared := readable)
                    continue

            # Acquire: take a slot, or wait for one.
            # Explained first, since the request's own slot would change the forecasts.
            choice = observer and explain_choice(self._router, routing, time.monotonic())
            with context.telemetry.stage("queue"):
                # A stream that has begun keeps its heartbeats while it waits.
                on_queued = (lambda: None) if resumption else context.mark_queued
                lease, given_back = await self._fleet.acquire(routing, on_queued), None
            if lease is None:
                continue  # a backend has changed, and the plans with it
            upstream, plan = lease.upstream, lease.plan
            output = HeldOutput(prepared.streams_to_client, started=bool(resumption))
            try:
                if any(planned.spec not in rendered for planned in plan.parts):
                    given_back = lease  # another backend came free, which needs other bytes
                    continue

                # Send: the request, or what a backend needs to continue its reply.
                request, refused = prepared.request, attempts.refused_max_tokens(upstream)
                plan = await fit_max_tokens(request, plan, rendered, upstream, refused)
                if resumption:
                    call = await resumption.call(lease, plan, rendered)
                else:
                    call = await self._call(lease, plan, rendered, prepared, context)
                if observer and choice:
                    reasons = with_outcome(choice[1], choice[0].upstream, upstream)
                    told = context.metadata.notes, prepared.items, reasons, attempts.refusals()
                    observer.plan(Preview(request, upstream, plan, *told))

                # Parse.
                async with call:
                    parser = call.parser
                    while not parser.may_stop and (raw := await call.receive()) is not None:
                        chunks = call.parse(raw)
                        if parser.runs:
                            await call.check_output()
                        if output.started or (chunks := output.hold(chunks)):
                            call.sink = yield chunks
                    last = await call.close()
                self._router.succeeded(
                    lease, call.written, time.monotonic(), timed=call.timed, prompt_tokens=call.read
                )
                break
            except BackendError as error:
                # Fail over or, once the client has seen output, resume.
                await self._record_failure(lease, error, context)
                if not output.started:
                    attempts.failed(upstream, plan, error)
                    continue
                resumption = resumption or Resumption(call, attempts, context, limits.max_resumes)
                await resumption.failed(upstream, plan, error)
                if resumption.finished:
                    last = await resumption.finish(rendered)
                    break
            finally:
                self._fleet.release(lease)
        yield [*output.held, last]

    async def prepare(self, request: Request, context: RequestContext) -> PreparedRequest:
        """Resolve the model, and store, probe and analyse the media.

        Probing reads only headers, so a request that no backend can take is refused undecoded.
        """
        request, pool = await self.resolve(request, context)
        if not request.media:
            return PreparedRequest(request, pool, pool)
        unreadable = UnreadableMedia(request)
        context.show(Progress("media", 0, 1))
        with context.telemetry.stage("probe"):
            probed = await self._media.probe(request.media, context.workspace, unreadable.record)
        request = await offload(request.text_bytes, request.with_media, [e.part for e in probed])
        eligible, needed = screen(request, probed, pool)
        backends = distinct_capabilities(eligible)
        jobs = analysis_jobs(request, needed, self._settings.media.video, backends)
        with context.telemetry.stage("analyse"), self._showing_scans(needed, context):
            overviews = await self._media.analyse(jobs, context.workspace, unreadable.record)
            items = await add_focus(request, jobs, overviews, self._media, context.workspace)
        context.show(Progress("media", 1, 1))
        request = await with_counted_text(request, eligible)
        prepared = PreparedRequest(request, pool, eligible, probed, items)
        return await offload(request.text_bytes, unreadable.leave_out, prepared)

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what `generate` would do now. No model runs, and no slot is taken."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        attempts = Attempts(prepared, context.principal)
        routing = attempts.plan()
        await routing.hash_ahead()
        await self._fleet.catch_up(routing)
        best, candidates = explain_choice(self._router, routing, time.monotonic())
        request, upstream, plan = prepared.request, best.upstream, best.own_plan
        # A file's text can need escaping, which is noted. Pictures and sound change no note.
        rendered = await self._render_texts(plan, context)
        plan = await fit_max_tokens(request, plan, rendered, upstream)
        notes = (await payload_for(request, plan, rendered, upstream, context.principal)).notes
        refusals = attempts.refusals()
        return Preview(request, upstream, plan, notes, prepared.items, candidates, refusals)

    async def count(
        self, request: Request, plan: Plan, upstream: Upstream, context: RequestContext
    ) -> int | None:
        """Return the tokens of the plan's prompt, or None if its backend counts no text."""
        return await count_prompt(request, plan, await self._render_texts(plan, context), upstream)

    async def resolve(
        self, request: Request, context: RequestContext
    ) -> tuple[Request, list[Upstream]]:
        """Return the request with its alias applied, and the backends of its model."""
        asked = context.principal.model_for(request.model)
        if asked != request.model:
            request = replace(request, model=asked)
        if alias := self._fleet.aliases.get(asked or ""):
            request = _with_alias(request, alias)
        pool = await self._fleet.pool(request.model, context.principal)
        context.telemetry.model = asked or pool[0].names[0]
        context.telemetry.repairs.update(request.repairs)
        return request, pool

    async def models(self, taking: MediaKind | None = None) -> list[str]:
        """Return the names that clients may ask for. With `taking`, the readiest come first."""
        served = list(await self._fleet.models())
        if taking is None:
            return served
        able = (u for u in self._fleet.upstreams if u.models and u.capabilities.limits[taking])
        readiest = sorted(able, key=lambda upstream: (not upstream.up, upstream.fallback))
        names = [name for upstream in readiest for name in upstream.names]
        return names + [a.name for a in self._fleet.aliases.values() if a.model in names]

    def _showing_scans(
        self, probed: Sequence[ProbedMedia], context: RequestContext
    ) -> AbstractContextManager[None]:
        """Show the progress of these files' dense scans, even of one that their upload began."""
        if not context.observer:
            return nullcontext()
        files = [entry.part.stored for entry in probed]
        return self._media.scans.watching(
            files,
            context.principal,
            lambda done, total: context.show(Progress("scan", done, total)),
        )

    async def _call(
        self,
        lease: Lease,
        plan: Plan,
        rendered: Rendered,
        prepared: PreparedRequest,
        context: RequestContext,
    ) -> ModelCall:
        """Return the call that sends the request itself, and give the context its notes."""
        request, upstream, settings = prepared.request, lease.upstream, self._settings
        principal = context.principal
        payload, notes, escapes = await payload_for(request, plan, rendered, upstream, principal)
        context.begin_call(ResponseMetadata(upstream.name, plan.media_tokens, notes))
        context.sampling = {**request.extra, **plan.generation.sampling}
        resumable = prepared.streams_to_client and settings.routing.max_resumes
        parser = make_parser(request, plan, escapes, kept_bytes(request) if resumable else 0)
        return ModelCall(lease, plan, payload, parser, prepared, context, settings.timeouts)

    async def _record_failure(
        self, lease: Lease, error: BackendError, context: RequestContext
    ) -> None:
        log.warning("Request %s on %s: %s", context.id, lease.upstream.name, error.code)
        if isinstance(error, BackendBusyError):
            self._fleet.dispatcher.throttle(lease.upstream)
        await record_failure(lease.upstream, error, lease.request, lease.plan)

    async def _reserve_tokens(self, routing: RoutingRequest, context: RequestContext) -> None:
        """Charge the prompt to the principal's limit, once however many attempts follow."""
        if context.account and not routing.requeued:
            plans = self._router.shortlist(routing)
            await context.account.reserve(min(plan.prompt_tokens for _, plan in plans))

    async def _render_texts(self, plan: Plan, context: RequestContext) -> Rendered:
        """Render the text of a plan's files, and no other media, for a payload that is not sent."""
        texts = {each.spec: each.part.param for each in plan.parts if each.kind == "text"}
        rendered = await self._media.render(texts, context.workspace)
        return rendered | {each.spec: Path() for each in plan.media}

    async def _render(
        self, plan: Plan, rendered: Rendered, prepared: PreparedRequest, context: RequestContext
    ) -> tuple[Rendered, PreparedRequest]:
        """Return `rendered` with the rest of this plan, and the request less unreadable parts."""
        unreadable = UnreadableMedia(prepared.request)
        missing = {each.spec: each.part.param for each in plan.parts if each.spec not in rendered}
        with context.telemetry.stage("render"):
            new = await self._media.render(
                missing, context.workspace, unreadable.record, cache=not prepared.inner
            )
        return {**rendered, **new}, unreadable.leave_out(prepared)


def _with_alias(request: Request, alias: Alias) -> Request:
    """Apply an alias's model, and its settings wherever the client gave none."""
    own = request.thinking
    thinking = replace(
        own,
        switch=alias.thinking if own.switch is None else own.switch,
        budget=alias.thinking_budget if own.budget is None else own.budget,
        grace=0 if own.budget is None else own.grace,  # the operator's budget is a hard limit
    )
    defaults = alias.sampling.model_dump(exclude_none=True)
    if alias.max_tokens and not request.max_tokens:
        defaults["max_tokens"] = alias.max_tokens
    unset = {key: value for key, value in defaults.items() if request.extra.get(key) is None}
    options = request.options
    if alias.search and options.video.search is None:
        video = options.video.model_copy(update={"search": True})
        options = options.model_copy(update={"video": video})
    return replace(
        request,
        model=alias.model,
        options=options,
        thinking=thinking,
        extra=request.extra | unset,
        max_tokens=request.max_tokens or alias.max_tokens,
    )
