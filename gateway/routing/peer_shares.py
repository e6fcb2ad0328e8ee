"""Keep keys' shares of a backend across gateway processes. No I/O; times are passed in.

Every process has its own queue, and its own copy of the counters, to which it adds the others'
charges. Copies can differ a little, so the order between processes is worked out from their
snapshots alone. All then find the same order, and no two give way to each other.
"""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from gateway.core.fairness import Tenant

RUN_GAP_S = 2  # a run of charges ends after this long with none; it is far longer than a sync


class TenantQueue(msgspec.Struct, array_like=True):
    """One tenant's requests that wait for one backend in one process."""

    tenant: Tenant
    lead: float  # of its counter over the floor
    step: float  # that each of its requests adds to that
    waits_s: Sequence[float]  # of the first few


class ChargeRun(msgspec.Struct, array_like=True):
    """The sum of a run of charges to one tenant, so that a missed snapshot loses none."""

    id: int
    tenant: Tenant
    tokens: float
    age_s: float


class BackendUsage(msgspec.Struct, array_like=True):
    """One process's use of one backend. A snapshot maps backend names to these.

    Earlier releases send and read only the first three fields, or six. They would leave slots for
    whatever is in `waits_s`, so batch calls have a field of their own.
    """

    requests: int = 0
    sequences: int = 0
    waits_s: Sequence[float] = ()  # of the requests that have queued longest for it
    queues: Sequence[TenantQueue] = ()
    expected: Sequence[tuple[Tenant, float]] = ()  # of the replies that are being written
    charges: Sequence[ChargeRun] = ()
    batch_queues: Sequence[TenantQueue] = ()


def slots_to_reserve(own: BackendUsage, others: Sequence[BackendUsage]) -> list[int]:
    """Count the peers' queued requests that go before our first, our second, and so on.

    That many slots are left free: a busy process would otherwise pass each slot on to its own
    queue. The last count is for a request that has yet to arrive. Peers' waits are a little out of
    date, so of one tenant's requests no two both give way.
    """
    if any(usage.waits_s and not usage.queues for usage in others):
        longest_s = max(own.waits_s, default=0)  # the order of arrival, as earlier releases have it
        return [sum(wait_s >= longest_s for usage in others for wait_s in usage.waits_s)]
    return _count_ahead(own.queues, [queue for usage in others for queue in usage.queues])


def batch_slots_to_reserve(own: BackendUsage, others: Sequence[BackendUsage]) -> list[int]:
    """Count the same for our batch calls, which go after all of the peers' other requests."""
    live = sum(len(usage.waits_s) for usage in others)
    theirs = [queue for usage in others for queue in usage.batch_queues]
    return [live + ahead for ahead in _count_ahead(own.batch_queues, theirs)]


def _count_ahead(own: Sequence[TenantQueue], theirs: Sequence[TenantQueue]) -> list[int]:
    by_tenant: defaultdict[Tenant, list[tuple[TenantQueue, bool]]] = defaultdict(list)
    for at, queue in enumerate((*own, *theirs)):
        by_tenant[queue.tenant].append((queue, at < len(own)))
    turns = []
    for tenant, queues in by_tenant.items():
        lead = min(queue.lead for queue, _ in queues)
        step = max(queue.step for queue, _ in queues)
        oldest_first = sorted((-wait_s, ours) for queue, ours in queues for wait_s in queue.waits_s)
        turns += [
            (tenant.priority, lead + number * step, *request)
            for number, request in enumerate(oldest_first)
        ]
    places = (at for at, (*_, ours) in enumerate(sorted(turns)) if ours)
    ahead = [at - number for number, at in enumerate(places)]
    return [*ahead, len(turns) - len(ahead)]


@dataclass
class _OwnRun:
    began: float
    charged: float
    tokens: float = 0
    id: int = field(default_factory=lambda: secrets.randbits(63))


class ChargeLog:
    """One backend's recent charges: those to publish, and how much of the peers' is counted."""

    def __init__(self) -> None:
        self._own: dict[Tenant, _OwnRun] = {}
        self._counted: dict[int, float] = {}

    def publish(self, charged: Mapping[Tenant, float], now: float) -> list[ChargeRun]:
        """Add this process's new charges, and return the runs for its snapshot."""
        self._own = {t: run for t, run in self._own.items() if now - run.charged < RUN_GAP_S}
        for tenant, tokens in charged.items():
            run = self._own.get(tenant) or self._own.setdefault(tenant, _OwnRun(now, now))
            run.tokens, run.charged = run.tokens + tokens, now
        return [ChargeRun(run.id, t, run.tokens, now - run.began) for t, run in self._own.items()]

    def read(self, others: Sequence[BackendUsage]) -> dict[Tenant, float]:
        """Return the peers' charges that are new since the last call."""
        runs = [run for usage in others for run in usage.charges]
        new: defaultdict[Tenant, float] = defaultdict(float)
        for run in runs:
            # An old run that is new to us began before we started, or while we were cut off.
            counted = self._counted.get(run.id, run.tokens if run.age_s > RUN_GAP_S else 0)
            if run.tokens != counted:
                new[run.tenant] += run.tokens - counted
        self._counted = {run.id: run.tokens for run in runs}
        return new
