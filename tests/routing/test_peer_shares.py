"""The order of waiting requests between processes, and the charges that they exchange."""

import random

import msgspec
import pytest

from gateway.core.fairness import Tenant
from gateway.routing.peer_shares import (
    RUN_GAP_S,
    BackendUsage,
    ChargeLog,
    TenantQueue,
    batch_slots_to_reserve,
    slots_to_reserve,
)

HEAVY, LIGHT = Tenant("heavy"), Tenant("light")


def waiting(*queues):
    queues = [TenantQueue(*queue) for queue in queues]
    return BackendUsage(waits_s=[s for queue in queues for s in queue.waits_s], queues=queues)


@pytest.mark.parametrize(("own_s", "reserved"), [([], 3), ([2, 0], 2), ([10], 0)])
def test_one_keys_requests_go_in_order_of_arrival_though_counters_differ(own_s, reserved):
    others = [waiting((HEAVY, 90, 10, [9, 1])), waiting((HEAVY, 0, 10, [5]))]
    own = waiting((HEAVY, 50, 10, own_s)) if own_s else BackendUsage()
    assert slots_to_reserve(own, others)[0] == reserved


def test_slots_are_left_until_a_peers_key_has_caught_up():
    own, peer = waiting((HEAVY, 25, 10, [9, 8])), waiting((LIGHT, 0, 10, [0.1] * 8))
    assert slots_to_reserve(own, [peer]) == [3, 4, 8]
    assert slots_to_reserve(peer, [own])[:3] == [0, 0, 0]


def test_a_peers_band_comes_before_our_counter():
    peer = waiting((Tenant("urgent", 1, -1), 10**6, 10, [0, 0]))
    assert slots_to_reserve(waiting((HEAVY, 0, 10, [9])), [peer])[0] == 2


@pytest.mark.parametrize("seed", range(200))
def test_exactly_one_process_gives_way_to_none(seed):
    rng = random.Random(seed)
    tenants = [Tenant(name, 1, rng.choice([0, 0, 1])) for name in "abcd"]

    def queue(tenant):
        waits_s = [rng.random() for _ in range(rng.randint(1, 4))]
        return tenant, rng.choice([0, 10, 20]), rng.choice([1, 10]), waits_s

    usages = [waiting(*map(queue, rng.sample(tenants, rng.randint(1, 3)))) for _ in range(4)]
    reserved = [slots_to_reserve(own, [u for u in usages if u is not own])[0] for own in usages]
    assert reserved.count(0) == 1


def test_beside_an_earlier_release_the_order_is_that_of_arrival():
    earlier = msgspec.msgpack.decode(msgspec.msgpack.encode([1, 1, [9, 1]]), type=BackendUsage)
    assert slots_to_reserve(waiting((LIGHT, 0, 10, [2])), [earlier]) == [1]


def test_an_earlier_release_can_read_a_snapshot():
    class Earlier(msgspec.Struct, array_like=True):
        requests: int
        sequences: int
        waits_s: list[float]

    snapshot = msgspec.msgpack.encode(waiting((LIGHT, 0, 10, [2])))
    assert msgspec.msgpack.decode(snapshot, type=Earlier).waits_s == [2]


def test_each_charge_is_counted_once_though_snapshots_are_missed_or_repeated():
    own, peer = ChargeLog(), ChargeLog()
    snapshots = [BackendUsage(charges=peer.publish({HEAVY: 10}, now / 10)) for now in range(5)]
    counted = [own.read([snapshots[at]]).get(HEAVY, 0) for at in (1, 1, 4)]
    assert counted == [20, 0, 30]


def test_a_process_that_joins_late_does_not_charge_for_the_past():
    own, peer = ChargeLog(), ChargeLog()
    snapshots = [BackendUsage(charges=peer.publish({HEAVY: 10}, now)) for now in range(100)]
    assert [own.read([each]).get(HEAVY, 0) for each in snapshots[-2:]] == [0, 10]


def test_a_run_of_charges_ends():
    log = ChargeLog()
    log.publish({HEAVY: 10}, 0)
    assert log.publish({}, RUN_GAP_S) == []


def test_an_earlier_release_leaves_no_slot_for_a_batch():
    class Earlier(msgspec.Struct, array_like=True):
        requests: int
        sequences: int
        waits_s: list[float]
        queues: list[TenantQueue]

    snapshot = msgspec.msgpack.encode(
        BackendUsage(1, 1, batch_queues=[TenantQueue(HEAVY, 0, 1, [9])])
    )
    assert msgspec.msgpack.decode(snapshot, type=Earlier) == Earlier(1, 1, [], [])


def test_a_batch_leaves_slots_for_an_earlier_releases_requests_however_new():
    own = BackendUsage(batch_queues=[TenantQueue(HEAVY, 0, 1, [3600])])
    assert batch_slots_to_reserve(own, [BackendUsage(1, 1, [0.1, 0.2])])[0] == 2
