"""Routing policies: how to choose among backends that would serve a request equally well.

Health, loss, `fallback` and `priority` are the router's, and hold under any policy. No I/O.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from gateway.planning.plan import Plan
from gateway.routing.affinity import CacheHit
from gateway.routing.latency import Costs
from gateway.routing.upstream import Upstream

# A forecast is rough, so a backend must lose clearly before a conversation leaves it.
AFFINITY_SHARE, AFFINITY_S = 0.85, 0.25


@dataclass(eq=False, slots=True)
class Candidate:
    """One backend that could take a request, with the router's forecast."""

    upstream: Upstream
    plan: Plan
    costs: Costs
    hit: CacheHit
    new_tokens: float  # of the prompt, that no cache there holds
    wait_s: float
    finish_s: float
    affinity_tokens: float  # the most of this conversation or its media that any candidate holds

    @property
    def has_affinity(self) -> bool:
        return 0 < self.affinity_tokens == self.hit.warm_tokens

    @property
    def warm_tokens(self) -> int:
        """The prompt tokens that its caches are expected to hold."""
        return min(round(self.hit.warm_tokens), self.plan.prompt_tokens)

    @property
    def own_plan(self) -> Plan:
        """`plan` under this backend's name. It may have been made for another of the same shape."""
        plan, own = self.plan, self.upstream.capabilities
        return plan if plan.backend is own else replace(plan, backend=own)


class RoutingPolicy(Protocol):
    """Chooses among candidates of equal rank, and explains the choice for plan previews."""

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """Return one of them. This changes nothing, since a plan preview calls it too."""

    def why_chosen(self, chosen: Candidate, candidates: Sequence[Candidate]) -> str:
        """Say in a sentence why `choose` returned this one."""

    def why_not(self, other: Candidate, chosen: Candidate) -> str:
        """Say in a sentence why `other` lost to it."""


class SoonestFinish:
    """Chooses the backend that is forecast to finish first, and favours one with affinity."""

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=self._score)

    def why_chosen(self, chosen: Candidate, candidates: Sequence[Candidate]) -> str:
        if chosen.finish_s <= min(candidate.finish_s for candidate in candidates):
            return "It is expected to finish soonest."
        return "Its caches already hold this conversation or its media."

    def why_not(self, other: Candidate, chosen: Candidate) -> str:
        if other.finish_s > chosen.finish_s:
            return "It is expected to take longer."
        return "It would gain too little over the chosen one."

    @staticmethod
    def _score(candidate: Candidate) -> float:
        if not candidate.affinity_tokens:
            return candidate.finish_s
        running = candidate.upstream.load.requests
        if candidate.has_affinity:
            return candidate.finish_s * AFFINITY_SHARE - AFFINITY_S / (1 + running)
        # Reading again what another backend holds also stalls every reply that runs here.
        missed = candidate.affinity_tokens - candidate.hit.warm_tokens
        return candidate.finish_s + missed * candidate.costs.prompt_token * running


class LeastInFlight:
    """Chooses the backend with the fewest requests from all gateways. Equals take turns."""

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        return min(
            candidates, key=lambda c: (c.upstream.in_flight, c.upstream.load.last_pick or ())
        )

    def why_chosen(self, chosen: Candidate, candidates: Sequence[Candidate]) -> str:
        return "It has the fewest requests in flight."

    def why_not(self, other: Candidate, chosen: Candidate) -> str:
        if other.upstream.in_flight > chosen.upstream.in_flight:
            return "It has more requests in flight."
        return "It has as many requests in flight, and it is not its turn."


POLICIES: dict[str, RoutingPolicy] = {
    "soonest_finish": SoonestFinish(),
    "least_in_flight": LeastInFlight(),
}
