"""Decide whose request gets a backend's next slot. No I/O.

Each backend has counters of its own. Backends differ in speed and in what they can take, so tokens
on one are no reason to wait longer for another.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from gateway.core.fairness import FairShare, Tenant

COST_WEIGHT = 0.25  # of each request in the moving average of its key's costs
Place = tuple[bool, float, int]  # among one tenant's requests, the lowest goes first
Booking = tuple[float, float]  # the charge for a prompt, and what is expected for its reply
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

    def start(self, tenant: Tenant, prompt: float, most_reply: float) -> Booking:
        """Charge a request's prompt, and count its likely reply until it ends.

        A key could otherwise take every slot for long replies before it was charged for one.
        """
        reply = min(self._usual.get(tenant, (0, 0))[1], most_reply)
        self.share.start(tenant, prompt, reply)
        self.charged[tenant] += prompt
        return prompt, reply

    def finish(self, tenant: Tenant, booking: Booking, prompt: float, reply: float) -> None:
        """Correct what `start` returned to what the request used."""
        rest = prompt + reply - booking[0]
        self.share.finish(tenant, rest, booking[1])
        self.charged[tenant] += rest
        if reply:
            usual_prompt, usual_reply = self._usual.get(tenant, (prompt, reply))
            self._usual[tenant] = (
                usual_prompt + COST_WEIGHT * (prompt - usual_prompt),
                usual_reply + COST_WEIGHT * (reply - usual_reply),
            )


def displaced_by(tenant: Tenant, waiting: Mapping[Tenant, int]) -> Tenant | None:
    """Return the tenant that loses a place in a full queue to `tenant`, if another holds more."""
    largest = max(waiting, key=waiting.__getitem__, default=tenant)
    return largest if waiting.get(largest, 0) > waiting.get(tenant, 0) else None
