"""How keys share `server.max_requests`."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from gateway.auth.slots import RequestSlots
from gateway.core.errors import UnavailableError

LIMIT = 24


class Simulation:
    def __init__(self):
        self.slots, self.running = RequestSlots(), []

    def send(self, key, refusable):
        """Whether the request is admitted."""
        running = self.running

        class Holder:
            def refuse(self, error):
                if refusable:
                    running.remove((key, self))
                return refusable

        with suppress(UnavailableError):
            self.slots.acquire(key, holder := Holder(), LIMIT)
            running.append((key, holder))
            return True
        return False

    def end(self, at):
        self.slots.release(*self.running.pop(at))

    @property
    def shares(self):
        return Counter(key for key, _ in self.running)


def test_one_key_may_take_every_slot_and_no_more():
    gateway = Simulation()
    assert sum(gateway.send("a", True) for _ in range(2 * LIMIT)) == LIMIT


def test_waiting_requests_even_out_within_the_limit():
    gateway = Simulation()
    for key in "a" * LIMIT + "b" * LIMIT + "c" * 2:
        gateway.send(key, True)
    assert gateway.shares == {"a": 11, "b": 11, "c": 2}


def test_the_excess_over_running_requests_ends_with_them():
    gateway = Simulation()
    for key in "a" * LIMIT + "b" * LIMIT:
        gateway.send(key, False)
    assert gateway.shares == {"a": LIMIT, "b": LIMIT / 2}
    for _ in range(5 * LIMIT):
        gateway.end(0)
        for key in "ab":
            gateway.send(key, False)
    assert gateway.slots.taken == LIMIT
    assert abs(gateway.shares["a"] - gateway.shares["b"]) <= 2


@pytest.mark.parametrize("seed", range(10))
def test_the_total_is_bounded_and_no_one_key_shuts_out_another(seed):
    rng, gateway = random.Random(seed), Simulation()
    keys, refusable = rng.choice(["ab", "aaaaab", "abcdefghijklmnop"]), rng.choice([0, 0.5, 1])
    for _ in range(2000):
        if gateway.running and rng.random() < 0.3:
            gateway.end(rng.randrange(len(gateway.running)))
        gateway.send(rng.choice(keys), rng.random() < refusable)
        assert gateway.slots.taken == len(gateway.running)
        assert gateway.slots.taken <= (LIMIT if refusable == 1 else 2 * LIMIT)
        if len(set(keys)) == 2 and rng.random() < 0.1:
            assert gateway.send("light", True)
            gateway.end(-1)
