"""Decide whose request gets a backend's next slot, and what a request costs its key. No I/O.

Each backend has counters of its own. Backends differ in speed and in what they can take, so tokens
on one are no reason to wait longer for another.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from gateway.core.errors import BackendBusyError
from gateway.core.fairness import FairShare, Tenant
from gateway.core.telemetry import CANCELLED
from gateway.routing.router import Lease

OUTPUT_COST = 2  # of a token of the reply, in tokens of a prompt
Place = tuple[bool, float, int]  # among one tenant's requests, the lowest goes first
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

    def start(self, lease: Lease) -> None:
        """Charge a lease's prompt with its media, and count its likely reply until it ends."""
        self.share.start(lease.tenant, prompt_cost(lease), OUTPUT_COST * lease.expected_tokens)
        self.charged[lease.tenant] += prompt_cost(lease)

    def finish(self, lease: Lease) -> None:
        """Correct a lease's charge to what it used."""
        rest = final_cost(lease) - prompt_cost(lease)
        self.share.finish(lease.tenant, rest, OUTPUT_COST * lease.expected_tokens)
        self.charged[lease.tenant] += rest


def prompt_cost(lease: Lease) -> int:
    return lease.plan.prompt_tokens + lease.request.other_prompt_tokens


def final_cost(lease: Lease) -> float:
    """Return what an ended lease cost: nothing if its backend never took the request."""
    if (call := lease.call) is None or call.error == BackendBusyError.code:
        return 0
    if not call.tokens:
        return prompt_cost(lease)
    written: float = call.tokens["output"]
    prompt = max(sum(call.tokens.values()) - written, lease.plan.media_tokens, 1)
    if call.error == CANCELLED and not written:
        # A non-streaming reply that was abandoned shows no tokens, though the model wrote them.
        steps = (call.ended - call.began) / lease.upstream.load.latency.costs.step
        written = min(steps, lease.plan.max_tokens or steps) * lease.request.n
    return prompt + OUTPUT_COST * written


def displaced_by(tenant: Tenant, waiting: Mapping[Tenant, int]) -> Tenant | None:
    """Return the tenant that loses a place in a full queue to `tenant`, if another holds more."""
    largest = max(waiting, key=waiting.__getitem__, default=tenant)
    return largest if waiting.get(largest, 0) > waiting.get(tenant, 0) else None
