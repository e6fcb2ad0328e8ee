"""Keys' shares of a backend hold when their requests reach different replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import Turns, queued
from tests.support.serving import wait_until


@pytest.fixture
def team(launch, redis, stand_ins):
    """A backend with two slots, and the keys "single" and "triple", each on its own replica."""
    backend, entries = stand_ins(max_in_flight=2)
    keys = [{"name": "single", "key": "single"}, {"name": "triple", "key": "triple", "weight": 3}]
    config = {"backends": entries, "keys": keys, "redis": {"url": redis.url, "timeout_s": 10}}
    clients = [launch(**config).with_key(key["key"]) for key in keys]
    backend.answer = Turns()
    with ThreadPoolExecutor(100) as threads:

        def backlog(client, name, count, then_queued):
            for _ in range(count):
                threads.submit(client.chat, user=name)
            wait_until(lambda: queued(client) == then_queued)

        yield backend.answer, backlog, *clients
        backend.answer.allow()


def serve(answer, count):
    """End replies one at a time, and return whose requests took their slots."""
    before = len(answer.users)
    for number in range(count):
        answer.allow(1)
        wait_until(lambda number=number: len(answer.users) > before + number)
    return answer.users[before:]


def test_weights_hold_between_replicas(team):
    answer, backlog, single, triple = team
    backlog(single, "single", 40, then_queued=38)
    backlog(triple, "triple", 50, then_queued=50)
    assert serve(answer, 48).count("triple") == pytest.approx(36, abs=5)


def test_a_question_passes_a_backlog_on_another_replica(team):
    answer, backlog, single, triple = team
    backlog(triple, "triple", 60, then_queued=58)
    serve(answer, 5)
    backlog(single, "single", 1, then_queued=1)
    assert "single" in serve(answer, 10)
