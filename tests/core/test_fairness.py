"""Virtual counters, driven by seeded random work."""

import random
from collections import Counter, deque

import pytest

from gateway.core.fairness import FairShare, Tenant

HEAVY, LIGHT = Tenant("heavy"), Tenant("light")


class Resource:
    """Serves waiting work in turn. Running work ends in the order in which it began."""

    def __init__(self, slots=1):
        self.share, self.slots = FairShare(), slots
        self.waiting, self.running = {}, deque()

    def add(self, tenant, *costs):
        for cost in costs:
            self.share.join(tenant)
            self.waiting.setdefault(tenant, deque()).append(cost)

    def serve(self):
        if len(self.running) == self.slots:
            tenant, cost = self.running.popleft()
            self.share.finish(tenant, cost / 2, 7)
        tenant = min((t for t, own in self.waiting.items() if own), key=self.share.rank)
        cost = self.waiting[tenant].popleft()
        self.share.leave(tenant)
        self.share.start(tenant, cost / 2, 7)
        self.running.append((tenant, cost))
        return tenant, cost


@pytest.mark.parametrize("seed", range(20))
def test_waiting_tenants_never_differ_by_more_than_a_round_of_the_largest_work(seed):
    rng = random.Random(seed)
    resource, served = Resource(rng.randint(1, 8)), Counter()
    tenants = [Tenant(str(n), rng.choice([1, 2, 5])) for n in range(rng.randint(2, 5))]
    for tenant in tenants:
        largest = rng.choice([10, 1000])
        resource.add(tenant, *(rng.uniform(1, largest) for _ in range(2000)))
    for _ in range(2000):
        tenant, cost = resource.serve()
        served[tenant] += cost / tenant.weight
        shares = [served[tenant] for tenant in tenants]
        assert max(shares) - min(shares) <= 1000 * resource.slots


@pytest.mark.parametrize("seed", range(20))
def test_a_new_tenant_gets_the_next_slot(seed):
    rng = random.Random(seed)
    resource = Resource(rng.randint(1, 8))
    resource.add(HEAVY, *(rng.uniform(1, 1000) for _ in range(300)))
    for _ in range(rng.randint(1, 200)):
        resource.serve()
    resource.add(LIGHT, 50_000)
    assert resource.serve()[0] == LIGHT


def test_idle_time_earns_no_credit():
    resource = Resource()
    resource.add(LIGHT, 10)
    resource.add(HEAVY, *[10] * 300)
    for _ in range(200):
        resource.serve()
    resource.add(LIGHT, *[10] * 100)
    assert Counter(resource.serve()[0] for _ in range(20))[HEAVY] >= 9


def test_a_lower_priority_number_goes_first_whatever_it_has_had():
    resource, urgent = Resource(), Tenant("urgent", 0.01, -1)
    resource.add(HEAVY, 1)
    resource.add(urgent, *[10**6] * 5)
    assert [resource.serve()[0] for _ in range(6)] == [urgent] * 5 + [HEAVY]


def test_a_refund_gives_no_credit_against_a_new_tenant():
    share = FairShare()
    share.join(HEAVY)
    for _ in range(5):
        share.start(HEAVY, 100)
    for _ in range(4):
        share.finish(HEAVY, -100)
    share.join(LIGHT)
    share.start(HEAVY, 1)
    assert share.rank(LIGHT) < share.rank(HEAVY)


def test_nothing_is_owed_once_the_resource_is_idle():
    share = FairShare()
    share.start(HEAVY, 10**6)
    share.finish(HEAVY, 0)
    assert share.rank(HEAVY) == share.rank(LIGHT)


def test_a_tenant_that_waits_in_another_process_keeps_what_it_is_owed():
    share = FairShare()
    share.observe_peers({LIGHT}, {}, {})
    for _ in range(5):
        share.start(HEAVY, 100)
    assert share.rank(HEAVY)[1] - share.rank(LIGHT)[1] == 500
