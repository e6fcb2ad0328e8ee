"""Share one resource between tenants, by virtual counters (arXiv 2401.00588). No I/O.

Each tenant's counter is the service that it has had, over its weight. Of the tenants that wait, the
one with the lowest priority number goes first, and of those, the one with the lowest counter. A
tenant that begins to wait is lifted to its band's floor, so idle time earns no credit. The floor is
never above the counter of a tenant that waits, so a light tenant is next in line.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Tenant(NamedTuple):
    """Whose turn a piece of work takes: an API key's. With no keys, all work has one tenant."""

    name: str = ""
    weight: float = 1
    priority: int = 0


@dataclass(slots=True)
class _Counter:
    served: float = 0  # it only grows
    expected: float = 0  # what running work is still expected to cost
    waiting: int = 0
    running: int = 0


class FairShare:
    """The counters of one resource. The caller keeps the waiting work, and asks for `rank`.

    Work goes through `join` and `leave` if it waits, and then through `start` and `finish`. Costs
    are in any one unit, such as tokens or seconds.
    """

    def __init__(self) -> None:
        self._counters: dict[Tenant, _Counter] = {}
        self._floors: dict[int, float] = {}  # by priority

    def rank(self, tenant: Tenant) -> tuple[int, float]:
        """Sort key, lowest first: the priority, and how far the tenant is ahead of its floor."""
        if (counter := self._counters.get(tenant)) is None:
            return tenant.priority, 0
        lead = counter.served - self._floors.get(tenant.priority, 0)
        return tenant.priority, max(0, lead) + counter.expected

    def join(self, tenant: Tenant) -> None:
        """Count one more piece of the tenant's work as waiting."""
        self._lifted(tenant).waiting += 1

    def leave(self, tenant: Tenant) -> None:
        """Count one less, whether it starts or gives up."""
        self._counters[tenant].waiting -= 1

    def start(self, tenant: Tenant, cost: float, expected: float = 0) -> None:
        """Charge what is known of some work's cost. `expected` counts only until it finishes."""
        counter = self._lifted(tenant)
        self._raise_floor(tenant.priority, counter.served)
        counter.served += cost / tenant.weight
        counter.expected += expected / tenant.weight
        counter.running += 1

    def finish(self, tenant: Tenant, cost: float, expected: float = 0) -> None:
        """Charge the rest of the cost, in place of the `expected` that `start` was given."""
        counter = self._counters[tenant]
        counter.served += cost / tenant.weight
        counter.running -= 1
        counter.expected = counter.expected - expected / tenant.weight if counter.running else 0

    def charge(self, tenant: Tenant, cost: float) -> None:
        """Charge for service that the tenant had through another process."""
        self.start(tenant, cost)
        self.finish(tenant, 0)

    def _lifted(self, tenant: Tenant) -> _Counter:
        if (counter := self._counters.get(tenant)) is None:
            counter = self._counters[tenant] = _Counter()
        counter.served = max(counter.served, self._floors.get(tenant.priority, 0))
        return counter

    def _raise_floor(self, priority: int, served: float) -> None:
        """Raise a band's floor to `served`, or as far as its waiting tenants' counters allow."""
        for tenant, counter in self._counters.items():
            if counter.waiting and counter.served < served and tenant.priority == priority:
                served = counter.served
        self._floors[priority] = served
