"""Share one resource between tenants, by virtual counters (arXiv 2401.00588). No I/O.

Each tenant's counter is the service that it has had, over its weight. Of the tenants that wait, the
one with the lowest priority number goes first, and of those, the one with the lowest counter. A
tenant that begins to wait is lifted to its band's floor, so idle time earns no credit. The floor is
never above the counter of a tenant that waits, so a light tenant is next in line.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Tenant(NamedTuple):
    """Whose turn a piece of work takes: an API key's. With no keys, all work has one tenant."""

    name: str = ""
    weight: float = 1
    priority: int = 0


@dataclass(slots=True)
class _Counter:
    served: float = 0
    expected: float = 0  # what running work is still expected to cost
    running: int = 0


class FairShare:
    """The counters of one resource. The caller keeps the waiting work, and asks for `rank`.

    Work goes through `join` and `leave` if it waits, and then through `start` and `finish`. Costs
    are in any one unit, such as tokens or seconds.
    """

    def __init__(self) -> None:
        self._counters: dict[Tenant, _Counter] = {}
        self._floors: dict[int, float] = {}  # by priority
        self._waiting: dict[Tenant, int] = {}
        self._running = 0
        self._peers_waiting: Collection[Tenant] = ()
        self._peers_expected: Mapping[Tenant, float] = {}

    @property
    def contended(self) -> bool:
        """Whether any work waits for the resource, in this process or in another."""
        return bool(self._waiting or self._peers_waiting)

    @property
    def expected(self) -> dict[Tenant, float]:
        """What each tenant's running work is still expected to add to its counter."""
        return {tenant: each.expected for tenant, each in self._counters.items() if each.running}

    def rank(self, tenant: Tenant) -> tuple[int, float]:
        """Sort key, lowest first: the priority, and how far the tenant is ahead of its floor."""
        lead = self._peers_expected.get(tenant, 0)
        if counter := self._counters.get(tenant):
            floor = self._floors.get(tenant.priority, 0)
            lead += max(0, counter.served - floor) + counter.expected
        return tenant.priority, lead

    def join(self, tenant: Tenant) -> None:
        """Count one more piece of the tenant's work as waiting."""
        self._lifted(tenant)
        self._waiting[tenant] = self._waiting.get(tenant, 0) + 1

    def leave(self, tenant: Tenant) -> None:
        """Count one less, whether it starts or gives up."""
        self._waiting[tenant] -= 1
        if not self._waiting[tenant]:
            del self._waiting[tenant]

    def start(self, tenant: Tenant, cost: float, expected: float = 0) -> None:
        """Charge what is known of some work's cost. `expected` counts only until it finishes."""
        counter = self._lifted(tenant)
        self._raise_floor(tenant.priority, counter.served)
        counter.served += cost / tenant.weight
        counter.expected += expected / tenant.weight
        counter.running += 1
        self._running += 1

    def finish(self, tenant: Tenant, cost: float, expected: float = 0) -> None:
        """Charge the rest of the cost, in place of the `expected` that `start` was given.

        A negative cost is a refund, which goes no lower than the floor.
        """
        counter = self._counters[tenant]
        counter.served += cost / tenant.weight
        self._lifted(tenant)
        counter.running -= 1
        counter.expected = counter.expected - expected / tenant.weight if counter.running else 0
        self._running -= 1
        if not (self._running or self.contended):
            # Nobody was kept waiting for what is owed, and counters cannot grow for ever.
            self._counters.clear()
            self._floors.clear()

    def observe_peers(
        self,
        waiting: Collection[Tenant],
        expected: Mapping[Tenant, float],
        charged: Mapping[Tenant, float],
    ) -> None:
        """Count the work of other processes that share the resource. `charged` is what is new."""
        self._peers_waiting, self._peers_expected = waiting, expected
        for tenant in waiting:
            self._lifted(tenant)
        for tenant, cost in charged.items():
            self.start(tenant, 0)
            self.finish(tenant, cost)

    def _lifted(self, tenant: Tenant) -> _Counter:
        if (counter := self._counters.get(tenant)) is None:
            counter = self._counters[tenant] = _Counter()
        counter.served = max(counter.served, self._floors.get(tenant.priority, 0))
        return counter

    def _raise_floor(self, priority: int, served: float) -> None:
        """Raise a band's floor to `served`, or as far as its waiting tenants' counters allow."""
        for tenant in (*self._waiting, *self._peers_waiting):
            if tenant.priority == priority:
                served = min(served, self._counters[tenant].served)
        self._floors[priority] = served
