"""The engine: one model call, with failover. `Engine.generate` reads from top to bottom."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from gateway.backends.cache_salt import with_cache_salt
from gateway.backends.payload import Payload, Rendered, build_payload
from gateway.config.backends import Alias
from gateway.config.settings import Settings
from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import BackendBusyError, BackendError
from gateway.core.events import Chunk, ChunkStream, events_in
from gateway.core.media import MediaKind
from gateway.core.request import Request
from gateway.engine.attempts import Attempts, screen
from gateway.engine.call import ModelCall
from gateway.engine.counting import count_prompt, fit_max_tokens, with_counted_text
from gateway.engine.focus import add_focus
from gateway.engine.interface import PreparedRequest
from gateway.engine.parser import make_parser
from gateway.engine.preview import Preview, explain_choice
from gateway.engine.unreadable import UnreadableMedia
from gateway.media.service import MediaService
from gateway.parsing.merge import merge_deltas
from gateway.planning.analysis import analysis_jobs
from gateway.planning.plan import Plan
from gateway.routing.fleet import Fleet
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease
from gateway.routing.upstream import Upstream, distinct_capabilities

log = logging.getLogger(__name__)
MAX_SILENT_CHUNKS = 4096


class Engine:
    def __init__(self, fleet: Fleet, media: MediaService, settings: Settings) -> None:
        self._fleet = fleet
        self._router = fleet.dispatcher.router
        self._media = media
        self._settings = settings

    async def generate(
        self, request: Request | PreparedRequest, context: RequestContext
    ) -> ChunkStream:
        """Run one model call. Until it first yields, a failure moves it to another backend."""
        # Prepare: resolve the model, and decode the media once for all its backends.
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        attempts = Attempts(prepared, context.principal, self._settings.routing.queue_s)
        rendered: Rendered = {}
        given_back: Lease | None = None
        while True:
            # Plan: fit the request to each backend that is left.
            context.check_deadline()
            if self._fleet.successor:
                attempts.move_to(self._fleet.after_reload(prepared.request.model, prepared))
            routing = attempts.plan(given_back.upstream if given_back else None)
            await self._reserve_tokens(routing, context)

            # Render: for the likely backend, before any slot is held.
            if prepared.items:
                likely = given_back or self._router.predict(routing, time.monotonic())
                rendered, readable = await self._render(likely.plan, rendered, prepared, context)
                if readable is not prepared:  # an earlier turn's image has proved to be damaged
                    attempts.change(prepared := readable)
                    continue

            # Acquire: take a slot, or wait for one.
            with context.telemetry.stage("queue"):
                lease, given_back = await self._fleet.acquire(routing, context.mark_queued), None
            if lease is None:
                continue  # a backend has changed, and the plans with it
            upstream, plan = lease.upstream, lease.plan
            output = _HeldOutput(prepared.streams_to_client)
            try:
                if any(planned.spec not in rendered for planned in plan.parts):
                    given_back = lease  # another backend came free, which needs other bytes
                    continue

                # Send.
                request, refused = prepared.request, attempts.refused_max_tokens(upstream)
                plan = await fit_max_tokens(request, plan, rendered, upstream, refused)
                payload, notes, escapes = _payload(request, plan, rendered, upstream)
                if (scope := context.principal.cache_scope) and upstream.takes_cache_salt:
                    payload = with_cache_salt(payload, scope)
                context.begin_call(ResponseMetadata(upstream.name, plan.media_tokens, notes))
                context.sampling = {**request.extra, **plan.generation.sampling}
                parser = make_parser(request, plan, escapes)
                call = ModelCall(lease, payload, parser, prepared, context, self._settings.timeouts)

                # Parse.
                async with call:
                    while not parser.may_stop and (raw := await call.receive()) is not None:
                        chunks = call.record(list(map(parser.feed, merge_deltas(raw))), len(raw))
                        if output.started or (chunks := output.hold(chunks)):
                            yield chunks
                    last = call.finish(parser.close())
                self._router.succeeded(
                    lease, call.written, time.monotonic(), timed=call.timed, prompt_tokens=call.read
                )
                break
            except BackendError as error:
                log.warning("Request %s on %s: %s", context.id, upstream.name, error.code)
                upstream.learn_from(error, plan.backend, time.monotonic())
                if isinstance(error, BackendBusyError):
                    self._fleet.dispatcher.throttle(upstream)
                if output.started:
                    raise
                attempts.failed(upstream, plan, error)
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
        with context.telemetry.stage("probe"):
            probed = await self._media.probe(request.media, context.workspace, unreadable.record)
        request = request.with_media(entry.part for entry in probed)
        eligible, needed = screen(request, probed, pool)
        backends = distinct_capabilities(eligible)
        jobs = analysis_jobs(request, needed, self._settings.media.video, backends)
        with context.telemetry.stage("analyse"):
            overviews = await self._media.analyse(jobs, context.workspace, unreadable.record)
            items = await add_focus(request, jobs, overviews, self._media, context.workspace)
        request = await with_counted_text(request, eligible)
        return unreadable.leave_out(PreparedRequest(request, pool, eligible, probed, items))

    async def plan(self, request: Request | PreparedRequest, context: RequestContext) -> Preview:
        """Return what `generate` would do now. No model runs, and no slot is taken."""
        prepared = await self.prepare(request, context) if isinstance(request, Request) else request
        attempts = Attempts(prepared, context.principal)
        routing = attempts.plan()
        await self._fleet.catch_up(routing)
        best, candidates = explain_choice(self._router, routing, time.monotonic())
        request, upstream, plan = prepared.request, best.upstream, best.own_plan
        # A file's text can need escaping, which is noted. Pictures and sound change no note.
        rendered = await self._render_texts(plan, context)
        plan = await fit_max_tokens(request, plan, rendered, upstream)
        notes = _payload(request, plan, rendered, upstream).notes
        refusals = {u.name: why for u in prepared.pool if (why := attempts.why_refused(u))}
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


class _HeldOutput:
    """Holds a reply's first chunks. While the client has seen none, the call can fail over."""

    def __init__(self, stream: bool) -> None:
        self._stream = stream
        self.held: list[Chunk] = []
        self.started = False

    def hold(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return all that is held once a stream has its first event, and nothing before."""
        self.held += chunks
        if not (self._stream and (len(self.held) > MAX_SILENT_CHUNKS or any(events_in(chunks)))):
            return []
        released, self.held, self.started = self.held, [], True
        return released


def _payload(request: Request, plan: Plan, rendered: Rendered, upstream: Upstream) -> Payload:
    """Return the body for this backend, and every note that is known before it is sent."""
    body, changes, escapes = build_payload(
        request, plan, rendered, upstream.model_id(request.model)
    )
    if upstream.hosted and request.thinking.effort:
        body["reasoning_effort"] = request.thinking.effort  # vLLM's versions disagree on it
    notes = list(plan.notes)
    if upstream.fallback and request.model != upstream.models[0].id:
        notes.append("No other backend could take the request, so the fallback did.")
    return Payload(body, notes + changes + upstream.backend.notes_on(body, request.task), escapes)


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
