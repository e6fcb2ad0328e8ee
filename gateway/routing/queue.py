"""Decide whose request gets a backend's next slot. No I/O.

Each backend has counters of its own. Backends differ in speed and in what they can take, so tokens
on one are no reason to wait longer for another.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

from gateway.core.fairness import FairShare, Tenant

COST_WEIGHT = 0.25  # of each request in the moving average of its key's costs
LOOKAHEAD = 64  # of a tenant's batch calls, among which a slot's next one is chosen
MAX_PASSES = 128  # of later batch calls that may go before one, for the sake of caches
Booking = tuple[float, float]  # the charge for a prompt, and what is expected for its reply
_place = attrgetter("place")


class Place(NamedTuple):
    """Orders one tenant's requests, lowest first."""

    background: bool
    first_try: bool  # a request that was requeued is not sent to the back
    arrived: float
    number: int


class Waiting(Protocol):
    tenant: Tenant
    place: Place
    since: float
    passes: int  # how many later calls have gone before it


W = TypeVar("W", bound=Waiting)


class BackendQueue(Generic[W]):
    """The requests that wait for one backend, and each tenant's share of it.

    A tenant's background calls stand in line one at a time: each one's wait counts from when the
    one before it left. However many there are, a live request then waits for one at most.
    """

    def __init__(self) -> None:
        self.share = FairShare()
        self.waiting: dict[Tenant, list[W]] = {}  # each in order of place
        self.charged: defaultdict[Tenant, float] = defaultdict(float)  # since peers were told
        self._usual: dict[Tenant, tuple[float, float]] = {}  # the costs of a prompt and its reply

    def add(self, waiter: W) -> None:
        self.share.join(waiter.tenant)
        insort(self.waiting.setdefault(waiter.tenant, []), waiter, key=_place)

    def remove(self, waiter: W, now: float) -> None:
        self.share.leave(waiter.tenant)
        own = self.waiting[waiter.tenant]
        at = bisect_left(own, waiter.place, key=_place)
        del own[at]
        if not own:
            del self.waiting[waiter.tenant]
        elif waiter.place.background and at == _background_start(own) < len(own):
            own[at].since = now

    def first(self) -> W | None:
        """Return the request whose turn it is. Of equal tenants, the one with less waiting goes."""
        if not self.waiting:
            return None
        rank = self.share.rank
        _, own = min(self.waiting.items(), key=lambda at: (rank(at[0]), len(at[1]), at[1][0].place))
        if own[-1].place.background:
            return min(own[0], own[_background_start(own)], key=attrgetter("since"))
        return own[0]

    def in_line(self, tenant: Tenant, most: int) -> list[W]:
        """Return up to `most` of the tenant's first requests, and its first background call."""
        own = self.waiting[tenant]
        start = _background_start(own)
        return own[: min(start, most)] + own[start : start + 1]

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


def _background_start(own: Sequence[Waiting]) -> int:
    return bisect_left(own, True, key=attrgetter("place.background"))


def choose_batch_call(
    calls: Sequence[W], backend: object, holders: Callable[[W], Collection[object]]
) -> W:
    """Return which of one tenant's batch calls gets a backend's slot, and count those it passes.

    That is the first whose media the backend holds, or else the first whose media none holds, or
    else the first of all. `holders` is asked about LOOKAHEAD calls at most.
    """
    chosen = None
    for at, call in enumerate(calls[:LOOKAHEAD]):
        if call.passes >= MAX_PASSES or backend in (holding := holders(call)):
            chosen = at
            break
        if chosen is None and not holding:
            chosen = at
    for call in calls[: chosen or 0]:
        call.passes += 1
    return calls[chosen or 0]


def displaced_by(tenant: Tenant, waiting: Mapping[Tenant, int]) -> Tenant | None:
    """Return the tenant that loses a place in a full queue to `tenant`, if another holds more."""
    largest = max(waiting, key=waiting.__getitem__, default=tenant)
    return largest if waiting.get(largest, 0) > waiting.get(tenant, 0) else None
