"""Decide whose request gets a backend's next slot, and what a request costs its key. No I/O.

Each backend has counters of its own. Backends differ in speed and in what they can take, so tokens
on one are no reason to wait longer for another.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from gateway.core.errors import BackendBusyError
from gateway.core.fairness import FairShare, Tenant
from gateway.core.telemetry import CANCELLED

if TYPE_CHECKING:
    from gateway.routing.router import Lease

OUTPUT_COST = 2  # of a token of the reply, in tokens of a prompt
COST_WEIGHT = 0.25  # of each request in the moving average of its key's costs
Place = tuple[bool, float, int]  # among one tenant's requests, the lowest goes first
_FREE = 0.0, 0.0
_place = attrgetter("place")


class Waiting(Protocol):
    tenant: Tenant
    place: Place


W = TypeVar("W", bound=Waiting)


class BackendQueue(Generic[W]):
    """The requests that wait for one backend, and each tenant's share of it."""

    def __init__(self) -> None:
        self.share = FairShare()
        self.waiting: dict[Tenant, list[W]] = {}  # each in order of place
        self.charged: defaultdict[Tenant, float] = defaultdict(float)  # since peers were told
        self._usual: dict[Tenant, tuple[float, float]] = {}  # the costs of a prompt and its reply

    def add(self, waiter: W) -> None:
        self.share.join(waiter.tenant)
        insort(self.waiting.setdefault(waiter.tenant, []), waiter, key=_place)

    def remove(self, waiter: W) -> None:
        self.share.leave(waiter.tenant)
        own = self.waiting[waiter.tenant]
        del own[bisect_left(own, waiter.place, key=_place)]
        if not own:
            del self.waiting[waiter.tenant]

    def first(self) -> W | None:
        """Return the request whose turn it is. Of equal tenants, the one with less waiting goes."""
        if not self.waiting:
            return None
        rank = self.share.rank
        _, own = min(self.waiting.items(), key=lambda at: (rank(at[0]), len(at[1]), at[1][0].place))
        return own[0]

    def usual_cost(self, tenant: Tenant) -> float:
        """Return what the tenant's recent requests have cost, or 1 before any has ended."""
        return max(1, sum(self._usual.get(tenant, ())))

    def start(self, lease: "Lease") -> None:
        """Charge a lease's prompt with its media, and count its likely reply until it ends.

        A key could otherwise take every slot for long replies before it was charged for one.
        """
        tenant, prompt = lease.tenant, planned_cost(lease)
        most = OUTPUT_COST * (lease.plan.max_tokens or math.inf) * lease.request.n
        lease.expected_cost = min(self._usual.get(tenant, _FREE)[1], most)
        self.share.start(tenant, prompt, lease.expected_cost)
        self.charged[tenant] += prompt

    def finish(self, lease: "Lease") -> None:
        """Correct a lease's charge to what it used."""
        tenant, (prompt, reply) = lease.tenant, final_cost(lease)
        rest = prompt + reply - planned_cost(lease)
        self.share.finish(tenant, rest, lease.expected_cost)
        self.charged[tenant] += rest
        if reply:
            usual_prompt, usual_reply = self._usual.get(tenant, (prompt, reply))
            self._usual[tenant] = (
                usual_prompt + COST_WEIGHT * (prompt - usual_prompt),
                usual_reply + COST_WEIGHT * (reply - usual_reply),
            )


def planned_cost(lease: "Lease") -> int:
    return lease.plan.prompt_tokens + lease.request.other_prompt_tokens


def final_cost(lease: "Lease") -> tuple[float, float]:
    """Return what an ended lease's prompt and reply cost: nothing if its backend never took it."""
    if (call := lease.call) is None or call.error == BackendBusyError.code:
        return _FREE
    if not call.tokens:
        return planned_cost(lease), 0
    written: float = call.tokens["output"]
    prompt = max(sum(call.tokens.values()) - written, lease.plan.media_tokens)
    if call.error == CANCELLED and not written:
        # A non-streaming reply that was abandoned shows no tokens, though the model wrote them.
        steps = (call.ended - call.began) / lease.upstream.load.latency.costs.step
        written = min(steps, lease.plan.max_tokens or steps) * lease.request.n
    return prompt, OUTPUT_COST * written


def displaced_by(tenant: Tenant, waiting: Mapping[Tenant, int]) -> Tenant | None:
    """Return the tenant that loses a place in a full queue to `tenant`, if another holds more."""
    largest = max(waiting, key=waiting.__getitem__, default=tenant)
    return largest if waiting.get(largest, 0) > waiting.get(tenant, 0) else None
