"""The calls of batches and background responses: where they stand in the queue."""

import asyncio
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gateway.backends.base import Model
from gateway.cluster.exchange import PeerUpdate
from gateway.config.settings import Settings
from gateway.core.principal import ANONYMOUS, Principal
from gateway.routing.fleet import Fleet
from gateway.routing.peers import Peers
from gateway.routing.queue import LOOKAHEAD, MAX_PASSES, choose_batch_call
from tests.support.routing import Traffic, pool

LIVE = Principal("live")
BATCH, BACKGROUND = replace(LIVE, mode="batch"), replace(LIVE, mode="background")
ONE = {"max_in_flight": 1}
either_job = pytest.mark.parametrize("job", [BATCH, BACKGROUND], ids=["batch", "background"])


@either_job
async def test_it_waits_past_every_limit_of_the_queue(job):
    fallback = {"fallback": True, "serves": "omni"}
    traffic = Traffic(ONE, fallback, max_queue=0, queue_s=0.001)
    await traffic.send(job, 4)
    await asyncio.sleep(0.01)
    assert len(traffic.leases) == 1
    assert len(await traffic.end(3)) == 3


@either_job
async def test_live_requests_are_refused_just_as_they_are_without_it(job):
    alone, beside = Traffic(max_queue=2), Traffic(max_queue=2)
    for traffic in (alone, beside):
        await traffic.send(LIVE)
    await beside.send(job, 50, name="job")
    for traffic in (alone, beside):
        await traffic.send(LIVE, 3)
    assert beside.refused == alone.refused == [("live", 2)]
    assert beside.retry_after_s == alone.retry_after_s
    assert beside.dispatcher.queued == 2


@either_job
async def test_cancelling_it_leaves_nothing_behind(job):
    traffic = Traffic()
    await traffic.send(job, 5)
    await traffic.cancel()
    assert not traffic.dispatcher.job_waiters[job.mode]
    assert not traffic.upstreams[0].load.queue.waiting


@pytest.mark.parametrize(
    ("batch", "live"),
    [
        (replace(ANONYMOUS, mode="batch"), ANONYMOUS),
        (replace(BATCH, priority=-1_000_000), replace(LIVE, priority=1_000_000)),
        (BATCH, BACKGROUND),
    ],
)
async def test_a_batch_goes_after_every_other_call(batch, live):
    traffic = Traffic()
    await traffic.send(batch, 3, name="batch", retry=True)
    await traffic.send(live, 2, name="live")
    assert await traffic.end(4) == ["live", "live", "batch", "batch"]


async def test_batches_share_by_weight():
    traffic = Traffic()
    await traffic.send(BATCH, 200)
    await traffic.send(replace(BATCH, name="triple", weight=3), 200)
    assert Counter(await traffic.end(160))["triple"] == pytest.approx(120, abs=2)


async def test_a_background_call_has_its_keys_priority():
    traffic = Traffic()
    await traffic.send(Principal("later", priority=1), 2)
    await traffic.send(BACKGROUND, name="background")
    await traffic.send(Principal("sooner", priority=-1))
    assert await traffic.end(3) == ["sooner", "background", "later"]


async def test_a_keys_background_calls_stand_in_its_line_one_at_a_time():
    traffic = Traffic()
    await traffic.send(BACKGROUND, 50, name="job")
    await traffic.send(LIVE, 2)
    assert await traffic.end() == ["job"]
    await traffic.send(LIVE, name="later")
    assert await traffic.end(5) == ["live", "live", "job", "later", "job"]


async def test_a_batch_fills_every_priority_but_leaves_room_on_a_server_with_no_limit():
    traffic = Traffic({}, {"max_in_flight": 40, "priority": 1}, {"server": "ollama", "priority": 2})
    await traffic.send(BATCH, 100)
    assert [upstream.in_flight for upstream in traffic.upstreams] == [16, 40, 4]
    await traffic.send(LIVE)
    assert traffic.leases[-1].mode == "live"


@pytest.mark.parametrize(("principal", "names"), [(BATCH, ["a"]), (BACKGROUND, ["a", "b"])])
def test_a_waiting_batch_gets_no_fallback_that_a_reload_adds(principal, names):
    upstreams = pool({}, {"fallback": True, "serves": "omni"})
    for upstream in upstreams:
        upstream.models = [Model("omni")]
    before, after = (
        Fleet(each, Settings(backends=[upstreams[0].entry]), None)
        for each in (upstreams[:1], upstreams)
    )
    after.take_over([before])
    chosen = SimpleNamespace(pool=upstreams[:1], eligible=upstreams[:1], inner=False)
    assert [u.name for u in before.after_reload("omni", chosen, principal)] == names


class Processes:
    """Two dispatchers in front of the same backends, which sync when the test says so."""

    def __init__(self, *entries):
        self.traffic = [Traffic(*entries), Traffic(*entries)]
        self.snapshots, self.peers = {}, []
        for number, traffic in enumerate(self.traffic):
            self.peers.append(Peers(self._exchange(number), traffic.dispatcher))
            self.peers[-1]._followed = traffic.upstreams
            self.peers[-1].wait_for_sync = self.sync

    def _exchange(self, number):
        async def sync(snapshot, events):
            self.snapshots[number] = snapshot
            return PeerUpdate([each for n, each in self.snapshots.items() if n != number], [])

        return SimpleNamespace(sync=sync)

    async def sync(self):
        for peers in self.peers * 3:
            await peers._sync()
            await asyncio.sleep(0)


@pytest.fixture
async def both():
    """A batch holds the only slot in the first, and a live request has just come to the second."""
    here, there = (both := Processes(ONE)).traffic
    await here.send(BATCH, 5)
    await both.sync()
    await there.send(LIVE)
    return both


async def test_a_batch_leaves_its_slot_to_a_peers_live_request(both):
    here, there = both.traffic
    await both.sync()
    assert await here.end() == []
    await both.sync()
    assert there.served == ["live"]


async def test_a_batch_gives_a_slot_back_if_it_then_learns_of_a_live_request(both):
    here, _ = both.traffic
    await here.end()
    assert not await both.peers[0].confirm(here.leases[0])


async def test_no_slot_is_kept_from_a_live_request_for_a_peers_batch():
    here, there = (both := Processes(ONE, {"priority": 1})).traffic
    await here.send(LIVE, only=0)
    await both.sync()
    await there.send(BATCH, 5, only=0)
    await both.sync()
    await here.end()
    await here.send(LIVE)
    assert here.leases[0].upstream.name == "a"


async def test_batches_in_two_processes_take_turns():
    here, there = (both := Processes(ONE)).traffic
    await here.send(BATCH, 30)
    await both.sync()
    await there.send(replace(BATCH, name="other"), 30)
    for _ in range(20):
        await both.sync()
        await (here if here.leases else there).end()
    assert len(there.served) == pytest.approx(10, abs=2)


async def test_a_peers_background_calls_hold_up_a_live_request_for_one_turn():
    here, there = (both := Processes(ONE)).traffic
    await here.send(BACKGROUND, 30)
    await both.sync()
    await there.send(LIVE)
    for _ in range(2):
        await both.sync()
        await here.end()
    await both.sync()
    assert there.served == ["live"]


def calls(*holders):
    return [SimpleNamespace(holders=each, passes=0, at=at) for at, each in enumerate(holders)]


@pytest.mark.parametrize(
    ("holders", "chosen"),
    [
        (["b", "", "ab", "a"], 2),
        (["b", "", ""], 1),
        (["b", "c"], 0),
        (["b"] * LOOKAHEAD + ["a"], 0),
    ],
)
def test_a_slot_goes_to_media_that_is_cached_there_or_else_nowhere(holders, chosen):
    assert choose_batch_call(calls(*holders), "a", lambda call: call.holders).at == chosen


def test_a_call_is_passed_over_only_so_often():
    waiting = calls("b", "a")
    order = [choose_batch_call(waiting, "a", lambda call: call.holders).at for _ in range(999)]
    assert order.index(0) == MAX_PASSES
