"""Who gets a slot next, and who is refused. Time passes on a fake clock."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from gateway.core.fairness import Tenant
from gateway.core.principal import BATCH_BAND
from gateway.workers import lane as lanes
from gateway.workers.lane import Lane

HEAVY, LIGHT = Tenant("heavy"), Tenant("light")
BATCH, BACKGROUND = Tenant("heavy", priority=BATCH_BAND), Tenant("background")
MODES = {BATCH: "batch", BACKGROUND: "background"}


class Jobs:
    """Jobs in one lane, which end only when the test says."""

    def __init__(self, clock, size, max_waiting, **options):
        self.clock, self.lane = clock, Lane(size, max_waiting, **options)
        self.started, self.refused, self.running, self.tasks = [], [], [], []

    async def add(self, tenant, *lengths_s, estimate_s=None):
        for length_s in lengths_s:
            self.tasks.append(asyncio.create_task(self._run(tenant, length_s, estimate_s)))
        await self._settle()

    async def finish(self, count=1):
        for _ in range(count):
            self.running.pop(0).set()
            await self._settle()

    async def _run(self, tenant, length_s, estimate_s):
        mode = MODES.get(tenant, "live")
        try:
            slot = await self.lane.acquire(tenant, estimate_s or length_s, asyncio.QueueFull, mode)
        except asyncio.QueueFull:
            self.refused.append((tenant, length_s))
            return
        with slot:
            self.started.append((tenant, length_s))
            self.running.append(end := asyncio.Event())
            await end.wait()
            self.clock.now += length_s

    async def _settle(self):
        for _ in range(3):
            await asyncio.sleep(0)

    def seconds_of(self, tenant):
        return sum(length_s for whose, length_s in self.started if whose == tenant)


@pytest.fixture
def make(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(lanes, "time", clock)
    return lambda size=1, max_waiting=1000, **options: Jobs(clock, size, max_waiting, **options)


async def test_an_idle_lane_is_all_one_tenants(make):
    await (jobs := make(size=4)).add(HEAVY, *[5] * 9)
    assert len(jobs.running) == 4


async def test_a_light_tenant_is_next_however_deep_the_backlog(make):
    await (jobs := make()).add(HEAVY, *[5] * 300)
    await jobs.finish(20)
    await jobs.add(LIGHT, 60)
    await jobs.finish()
    assert jobs.started[-1] == (LIGHT, 60)


async def test_true_seconds_are_shared_by_weight_whatever_was_estimated(make):
    triple = Tenant("triple", weight=3)
    await (jobs := make()).add(HEAVY, *[4] * 100, estimate_s=0.01)
    await jobs.add(triple, *[1] * 400)
    await jobs.finish(260)
    assert jobs.seconds_of(triple) / jobs.seconds_of(HEAVY) == pytest.approx(3, rel=0.1)


async def test_a_lower_priority_number_always_goes_first(make):
    urgent = Tenant("urgent", weight=0.01, priority=-1)
    await (jobs := make()).add(HEAVY, 1, 1)
    await jobs.add(urgent, 9, 9, 9)
    await jobs.finish(4)
    assert [tenant for tenant, _ in jobs.started] == [HEAVY, urgent, urgent, urgent, HEAVY]


async def test_short_jobs_pass_a_long_one_until_they_add_up_to_its_length(make):
    await (jobs := make()).add(HEAVY, 9, 3, 4, *[1] * 9)
    await jobs.finish(9)
    assert [length_s for _, length_s in jobs.started] == [9, 1, 1, 1, 3, 1, 1, 1, 1, 4]


@pytest.mark.parametrize("max_waiting", [1, 5])
async def test_a_full_queue_refuses_the_tenant_that_holds_most_of_it(make, max_waiting):
    await (jobs := make(max_waiting=max_waiting)).add(HEAVY, *[1] * (1 + max_waiting))
    await jobs.add(LIGHT, 9)
    await jobs.add(HEAVY, 1)
    assert jobs.refused == [(HEAVY, 1), (HEAVY, 1)]


async def test_a_full_queue_refuses_a_long_job_for_a_short_one_but_not_the_oldest(make):
    await (jobs := make(max_waiting=3)).add(HEAVY, 5, 6, 7, 8)
    await jobs.add(HEAVY, 1, 1, 1)
    assert sorted(length_s for _, length_s in jobs.refused) == [1, 7, 8]


@pytest.mark.parametrize("tenant", MODES)
async def test_only_live_jobs_fill_the_queue_or_are_refused(make, tenant):
    await (jobs := make(max_waiting=2)).add(tenant, *[5] * 9)
    await jobs.add(HEAVY, 1, 1, 1)
    await jobs.add(tenant, 5)
    assert jobs.refused == [(HEAVY, 1)]


async def test_a_job_starts_beside_a_batchs_and_the_batch_then_waits_for_both(make):
    await (jobs := make(passes_batches=True)).add(BATCH, 60, 60)
    await jobs.add(HEAVY, 1, 2)
    assert jobs.started == [(BATCH, 60), (HEAVY, 1)]
    await jobs.finish()
    assert len(jobs.started) == 2
    await jobs.finish(2)
    assert jobs.started[2:] == [(HEAVY, 2), (BATCH, 60)]


@pytest.mark.parametrize("seed", range(20))
async def test_no_slot_is_lost_whenever_jobs_are_cancelled(make, seed):
    jobs, chance = make(size=2, max_waiting=4, passes_batches=seed % 2), random.Random(seed)
    tenants, patient = [HEAVY, LIGHT, *MODES][: 2 + seed % 3], 0
    for _ in range(60):
        await jobs.add(tenant := chance.choice(tenants), chance.choice([1, 5]))
        patient += tenant in MODES
        if jobs.running and chance.random() < 0.5:
            jobs.running.pop(0).set()
        for _ in range(chance.randrange(3)):  # before, as and after a slot is passed on
            await asyncio.sleep(0)
        chance.choice(jobs.tasks[-6:]).cancel()
        assert jobs.lane.idle >= -2
        assert jobs.lane.idle <= 0 or not jobs.lane.waiting
        assert jobs.lane.waiting <= 4 + patient
    for task in jobs.tasks:
        task.cancel()
    outcomes = await asyncio.gather(*jobs.tasks, return_exceptions=True)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert (jobs.lane.idle, jobs.lane.waiting) == (2, 0)
