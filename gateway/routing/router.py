"""Choose a backend for a request. No I/O; times are passed in.

The router shortlists the backends that would serve the request best, forecasts how long each would
take, and lets the policy choose among those that have a free slot.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from gateway.config.settings import RoutingSettings
from gateway.core.fairness import Tenant
from gateway.core.principal import RequestMode
from gateway.core.request import Request
from gateway.core.telemetry import BackendCall
from gateway.planning.capabilities import CacheSizes
from gateway.planning.plan import Plan
from gateway.routing.affinity import (
    NO_ENTRIES,
    BackendCaches,
    CacheEntries,
    CacheHit,
    CacheIndex,
    Matches,
    affinity_tokens,
    entries_for,
    prefix_entries,
)
from gateway.routing.fingerprint import PlannedPrompt
from gateway.routing.latency import Costs
from gateway.routing.load import InFlightEntry, Load
from gateway.routing.policy import POLICIES, Candidate
from gateway.routing.queue import Booking
from gateway.routing.request import Plans, RoutingRequest
from gateway.routing.upstream import Upstream

REASONING_TOKENS, ANSWER_TOKENS = 1000, 300  # first guesses at a reply's length
LENGTH_WEIGHT = 0.05  # of each reply in the moving average of lengths
RETRY_PICKS, RETRY_S = 100, 60  # unchosen for both (picks per upstream), a backend is idle
SPREAD_FACTOR, SPREAD_S = 2, 1  # how much later a call may finish, to spread its flow out
_MISS = CacheHit()
_NO_CACHES = CacheSizes(0, 0, 0)


@dataclass(eq=False, slots=True)
class Lease:
    """One of a backend's slots, held by a request."""

    upstream: Upstream
    plan: Plan
    in_flight: InFlightEntry
    request: Request
    tenant: Tenant
    mode: RequestMode
    booking: Booking = (0, 0)  # in its key's share
    prompt: PlannedPrompt | None = None  # if the backend's caches could hold any of it
    unshared: CacheEntries = NO_ENTRIES  # changes that peers lack
    undo: CacheEntries = NO_ENTRIES  # for if it is never prefilled
    call: BackendCall | None = None  # once it is sent, for the tokens that it used


class Router:
    """Chooses backends, and learns the usual reply length with and without reasoning."""

    def __init__(self, settings: RoutingSettings) -> None:
        self.configure(settings)
        self.cache_index = CacheIndex()
        self._reply_lengths: dict[bool, float] = {True: REASONING_TOKENS, False: ANSWER_TOKENS}
        self._reply_counts = {True: 0, False: 0}
        self._picks = 0

    def configure(self, settings: RoutingSettings) -> None:
        self.policy = POLICIES[settings.policy]
        self._spill_after_s = settings.spill_after_s

    def shortlist(self, routing: RoutingRequest) -> Plans:
        """Return the backends of the best rank, whether or not they have a free slot."""
        plans = routing.plans
        if len(plans) == 1:
            return plans
        distinct = {id(plan): plan for _, plan in plans}
        quality = {key: _quality_rank(routing, plan) for key, plan in distinct.items()}
        # What matters before speed does, in order.
        ranks = [
            (not u.up, not p.text_fits, u.breaker.open, u.fallback, u.draining, quality[id(p)])
            for u, p in plans
        ]
        best = min(ranks)
        return [pair for pair, rank in zip(plans, ranks, strict=True) if rank == best]

    def candidates(self, routing: RoutingRequest, plans: Plans, now: float) -> list[Candidate]:
        """Forecast the request's wait and finish on each of these backends."""
        request = routing.request
        hits = self._hits(routing, plans, now)
        affinity = affinity_tokens(hits)
        distinct = {id(plan): plan for _, plan in plans}
        lengths = {key: self._expected_length(request, plan) for key, plan in distinct.items()}
        optimistic = self._optimistic_costs(routing.upstreams, now)
        candidates = []
        for (upstream, plan), hit in zip(plans, hits, strict=True):
            load, new = upstream.load, plan.prompt_tokens - hit.saved_tokens
            costs = optimistic.get(upstream) or load.latency.costs
            wait_s, finish_s = load.forecast(costs, new, lengths[id(plan)], request.n, now)
            candidates.append(
                Candidate(upstream, plan, costs, hit, new, wait_s, finish_s, affinity)
            )
        return candidates

    def best(self, candidates: list[Candidate]) -> Candidate:
        """Return the policy's choice in the first priority whose wait is short, or else of all."""
        if len(candidates) == 1:
            return candidates[0]
        tiers: dict[int, list[Candidate]] = {}
        for candidate in candidates:
            tiers.setdefault(candidate.upstream.priority, []).append(candidate)
        choices = [self.policy.choose(tiers[priority]) for priority in sorted(tiers)]
        short_waits = (choice for choice in choices if choice.wait_s <= self._spill_after_s)
        return next(short_waits, None) or self.policy.choose(choices)

    def predict(self, routing: RoutingRequest, now: float) -> Candidate:
        """Return the backend that would get the request now, or that it would wait for."""
        listed = self.shortlist(routing)
        return self._choose(routing, routing.with_free_slot(listed) or listed, now)

    def acquire(self, routing: RoutingRequest, plans: Plans, now: float) -> Lease | None:
        """Take a slot on the best of these backends that has a free slot."""
        if not (free := routing.with_free_slot(plans)):
            return None
        return self.start(routing, self._choose(routing, free, now), now)

    def start(self, routing: RoutingRequest, candidate: Candidate, now: float) -> Lease:
        """Take a slot on this backend, and remember what its caches will then hold."""
        upstream, plan = candidate.upstream, candidate.own_plan
        if candidate.costs is not upstream.load.latency.costs:
            upstream.load.latency.start_from(candidate.costs)
        if routing.siblings is not None:
            routing.siblings[upstream] += 1
        self._picks += 1
        upstream.load.last_pick = self._picks, now
        request, mode = routing.request, routing.mode
        in_flight = upstream.load.admit(candidate.new_tokens, request.n, now, batch=mode == "batch")
        lease = Lease(upstream, plan, in_flight, request, routing.turn.principal.tenant, mode)
        caches = caches_of(upstream)
        if routing.may_hit(candidate.plan, caches.sizes):
            lease.prompt = routing.prompt(candidate.plan)
            lease.unshared = entries_for(lease.prompt, candidate.hit, caches.sizes)
            lease.undo = self.cache_index.update(lease.unshared, caches, now)
        return lease

    def succeeded(
        self, lease: Lease, tokens: int, now: float, *, timed: bool = True, prompt_tokens: int = 0
    ) -> None:
        """Learn from a reply of `tokens`, to a prompt that the backend counted as `prompt_tokens`.

        `timed` is false if a slow client set its pace.
        """
        lease.upstream.breaker.succeeded()
        lease.undo = NO_ENTRIES
        if lease.prompt:
            # Our estimate of a text can be a third out, and so on the wrong side of a block's end.
            caches = caches_of(lease.upstream)
            lease.unshared = CacheEntries(prefix_entries(lease.prompt, caches.sizes, prompt_tokens))
            self.cache_index.update(lease.unshared, caches, now)
        steps = tokens / lease.in_flight.sequences
        if steps and timed:
            lease.upstream.load.finish(lease.in_flight, steps, now)
        if steps and not lease.request.ignore_eos:
            thinking = bool(lease.plan.generation.thinking)
            self._reply_counts[thinking] += 1
            weight = max(LENGTH_WEIGHT, 1 / self._reply_counts[thinking])
            self._reply_lengths[thinking] += weight * (steps - self._reply_lengths[thinking])

    def ended(self, lease: Lease, now: float) -> None:
        """Forget what a request would have cached, if there was no sign that it was prefilled."""
        if lease.undo and not lease.in_flight.has_first_token:
            lease.unshared = lease.undo
            self.cache_index.update(lease.undo, caches_of(lease.upstream), now)

    def holders(self, routing: RoutingRequest, plans: Plans, now: float) -> set[Load]:
        """Return those of these backends that have the most of the request's media cached."""
        hits = self._hits(routing, plans, now)
        most = affinity_tokens(hits)
        pairs = zip(plans, hits, strict=True)
        return {upstream.load for (upstream, _), hit in pairs if 0 < most == hit.warm_tokens}

    def typical_s(self, upstream: Upstream, now: float) -> float:
        """Return how long an ordinary reply takes there now."""
        load = upstream.load
        return load.forecast(load.latency.costs, 0, max(self._reply_lengths.values()), 1, now)[1]

    def _choose(self, routing: RoutingRequest, plans: Plans, now: float) -> Candidate:
        """Return the best backend, or one nearly as good that has had fewer calls of the flow.

        A flow's calls arrive one by one as they are rendered, so load alone may not part them.
        """
        candidates, siblings = self.candidates(routing, plans, now), routing.siblings
        best = self.best(candidates)
        if not siblings or best.has_affinity:
            return best
        priority, latest_s = best.upstream.priority, SPREAD_FACTOR * best.finish_s + SPREAD_S
        near = [c for c in candidates if c.upstream.priority == priority and c.finish_s <= latest_s]
        fewest = min(siblings[c.upstream] for c in near)
        return self.best([c for c in near if siblings[c.upstream] == fewest])

    def _hits(self, routing: RoutingRequest, plans: Plans, now: float) -> list[CacheHit]:
        """Return the expected cache hit on each of these backends."""
        hits, index = [_MISS] * len(plans), self.cache_index
        matches: dict[int, Mapping[Hashable, Matches]] = {}
        for at, (upstream, plan) in enumerate(plans):
            if id(plan) not in matches and routing.may_hit(plan, upstream.capabilities.caches):
                matches[id(plan)] = index.matches(routing.prompt(plan))
            if id(plan) in matches and (epoch := upstream.cache_epoch) in matches[id(plan)]:
                found = matches[id(plan)][epoch]
                hits[at] = index.hit(routing.prompt(plan), found, caches_of(upstream), now)
        return hits

    def _expected_length(self, request: Request, plan: Plan) -> float:
        if plan.max_tokens and request.ignore_eos:
            return plan.max_tokens
        usual = self._reply_lengths[bool(plan.generation.thinking)]
        return min(usual, plan.max_tokens or usual)

    def _optimistic_costs(self, pool: Sequence[Upstream], now: float) -> dict[Upstream, Costs]:
        """Return optimistic costs for unmeasured or long-idle backends, so that they get traffic.

        One with no profile is first taken to match the best of its pool. One that has long been
        passed over gets another chance, so that a slow spell is not held against it for ever.
        """
        optimistic, unknown, known = {}, [], []
        long_ago = self._picks - RETRY_PICKS * len(pool), now - RETRY_S
        for upstream in pool:
            latency, last = upstream.load.latency, upstream.load.last_pick
            idle = last and last[0] < long_ago[0] and last[1] < long_ago[1]
            if not latency.has_profile and (last is None or idle):
                unknown.append(upstream)
            elif idle:
                optimistic[upstream] = Costs(*map(min, latency.prior, latency.costs))
            else:
                known.append(latency.costs)
        if unknown and known:
            best = Costs(*(0.99 * cost for cost in min(known, key=lambda costs: costs.step)))
            optimistic |= dict.fromkeys(unknown, best)
        return optimistic


def _quality_rank(routing: RoutingRequest, plan: Plan) -> tuple[bool, float]:
    """Sort key, lowest best: (cannot enforce `tool_choice`, media loss)."""
    request = routing.request
    cannot_enforce = request.must_call and not plan.backend.tool_parser
    if request.options.prefer == "whole":
        return cannot_enforce, plan.loss
    # Speed is worth thinning, but not a model that never sees the latest media.
    return cannot_enforce, bool(plan.omitted) and plan.omitted[-1] is routing.probed[-1]


def caches_of(upstream: Upstream) -> BackendCaches:
    """Return the state of a backend's caches. The built-in model has none."""
    sizes = _NO_CACHES if upstream.built_in else upstream.capabilities.caches
    return BackendCaches(upstream.cache_epoch, sizes, upstream.load.tokens_sent)
