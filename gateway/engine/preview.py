"""Say where a request would go now, and why there and not elsewhere. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.request import Request
from gateway.media.types import AnalysedMedia
from gateway.planning.plan import Plan
from gateway.routing.policy import Candidate, RoutingPolicy
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Router
from gateway.routing.upstream import Upstream

_FULL = "Every suitable backend is full, so the request would wait for this one."


@dataclass(frozen=True)
class Preview:
    """What `generate` would do with a request."""

    request: Request
    upstream: Upstream
    plan: Plan
    notes: list[str]  # all that are known before the model runs
    items: Sequence[AnalysedMedia]
    candidates: list[tuple[Candidate, str]]  # each with the reason that it won or lost
    refusals: dict[str, str]  # by the name of each backend that could not take the request


def explain_choice(
    router: Router, routing: RoutingRequest, now: float
) -> tuple[Candidate, list[tuple[Candidate, str]]]:
    """Return the backend that would be chosen, and every candidate with why it won or lost."""
    candidates = router.candidates(routing, routing.plans, now)
    listed = {upstream for upstream, _ in router.shortlist(routing)}
    able = [each for each in candidates if each.upstream in listed]
    free = [each for each in able if each.upstream.has_free_slot]
    best = router.best(free or able)

    def why(each: Candidate) -> str:
        if each is best:
            return _why_chosen(best, candidates, free, router.policy)
        if each.upstream in listed:
            return _why_passed_over(each, best, router.policy)
        return _why_unlisted(each, best)

    return best, [(each, why(each)) for each in candidates]


def with_outcome(
    candidates: list[tuple[Candidate, str]], expected: Upstream, given: Upstream
) -> list[tuple[Candidate, str]]:
    """Return the reasons as they stand once the request has a slot, which may be on another."""
    reasons = {
        expected: "It was expected to answer, but another had a slot first.",
        given: "It was the best that had a slot when the request's turn came.",
    }
    if expected is given and all(why != _FULL for _, why in candidates):
        return candidates
    return [(each, reasons.get(each.upstream, why)) for each, why in candidates]


def _why_chosen(
    best: Candidate, candidates: list[Candidate], free: list[Candidate], policy: RoutingPolicy
) -> str:
    if not free:
        return _FULL
    if len(candidates) == 1:
        return "It is the only backend that can take the request."
    if len(free) == 1:
        if all(each.plan.loss > best.plan.loss for each in candidates if each is not best):
            return "It loses least of the request."
        return "It is the only suitable backend that is ready."
    if policy.choose(free).upstream.priority > best.upstream.priority:
        return "It has priority, and the wait there is short."
    return policy.why_chosen(best, free)


def _why_passed_over(other: Candidate, best: Candidate, policy: RoutingPolicy) -> str:
    if not other.upstream.has_free_slot:
        return "It is full."
    if other.upstream.priority > best.upstream.priority:
        return "It has a later priority."
    return policy.why_not(other, best)


def _why_unlisted(other: Candidate, best: Candidate) -> str:
    upstream = other.upstream
    causes = (
        (not upstream.up and best.upstream.up, "It is down."),
        (not other.plan.text_fits, "The text may not fit its context."),
        (upstream.breaker.open, "It has been failing."),
        (upstream.fallback, "It is only a fallback."),
        (other.plan.loss > best.plan.loss, "It would lose more of the request."),
    )
    return next((why for holds, why in causes if holds), "It cannot do all that is asked.")
