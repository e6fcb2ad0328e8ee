"""Replicas share batches and background responses through a real Redis."""

import signal

import pytest
from redis import Redis

from tests.support.batches import (
    Answers,
    completed,
    ended,
    ids_in,
    ids_of,
    lines,
    settled,
    submit,
)
from tests.support.serving import wait_until

SLOTS = 3


@pytest.fixture
def replica(launch, redis, stand_ins):
    """Launches a replica with a backend of its own, by which its work can be told apart."""
    clients = []

    def replica(name, lease_s=2, **config):
        backend, entries = stand_ins(name, max_in_flight=SLOTS)
        shared = {"url": redis.url, "lease_s": lease_s, "timeout_s": 1}
        gateway = launch(backends=entries, redis=shared, jobs={"lookahead": 2}, **config)
        gateway.answers = backend.answer = Answers(0)
        gateway.client = gateway.sdk()
        clients.append(gateway.client)
        return gateway

    yield replica
    for client in clients:
        client.close()


def both_work(a, b, requests, each=20):
    batch = submit(a.client, requests)
    a.answers.allowed = b.answers.allowed = each
    wait_until(lambda: completed(b.client, batch) == 2 * each)
    wait_until(lambda: a.answers.running == b.answers.running == SLOTS)
    return batch


def job_keys(redis):
    with Redis.from_url(redis.url) as client:
        return [key for key in client.scan_iter("*:jobs:*") if not key.endswith(b"scanned")]


def test_replicas_share_a_batch_and_run_each_line_once(replica, redis):
    a, b, requests = replica("a"), replica("b"), lines(300)
    batch = both_work(a, b, requests)

    a.answers.allow(), b.answers.allow()

    assert ids_in(b.client, ended(b.client, batch).output_file_id) == ids_of(requests)
    assert sorted(a.answers.asked + b.answers.asked) == ids_of(requests)
    assert wait_until(lambda: not job_keys(redis))


def test_when_one_is_killed_another_takes_over_its_lines(replica):
    a, b, requests = replica("a"), replica("b"), lines(300)
    batch = both_work(a, b, requests)

    a.process.kill()
    b.answers.allow()

    assert ids_in(b.client, ended(b.client, batch).output_file_id) == ids_of(requests)
    assert sorted([*a.answers.answered, *b.answers.asked]) == ids_of(requests)


def test_one_that_stops_hands_its_lines_over_at_once(replica):
    a, b, requests = replica("a", lease_s=3600), replica("b", lease_s=3600), lines(300)
    batch = both_work(a, b, requests)

    a.process.terminate()
    a.answers.allow(), b.answers.allow()

    assert ids_in(b.client, ended(b.client, batch).output_file_id) == ids_of(requests)
    assert sorted(a.answers.asked + b.answers.asked) == ids_of(requests)


def test_one_that_wakes_after_its_batch_has_ended_changes_nothing(replica, tmp_path):
    a, b, requests = replica("a"), replica("b"), lines(300)
    created = both_work(a, b, requests)
    a.process.send_signal(signal.SIGSTOP)
    a.answers.allow(), b.answers.allow()
    batch = ended(b.client, created)

    a.process.send_signal(signal.SIGCONT)
    assert ended(a.client, submit(a.client, lines(1))).status == "completed"

    assert a.client.batches.retrieve(batch.id) == batch
    assert ids_in(a.client, batch.output_file_id) == ids_of(requests)
    assert len(a.client.files.list(purpose="batch_output").data) == 2
    assert wait_until(lambda: not list(tmp_path.glob("store/*/jobs/*")))


def test_jobs_go_on_when_redis_comes_back_empty(replica, redis):
    a, b, requests = replica("a"), replica("b"), lines(300)
    batch = both_work(a, b, requests)

    redis.stop()
    response = a.client.responses.create(input="Hi", background=True)
    redis.start()
    a.answers.allow(), b.answers.allow()

    assert ids_in(b.client, ended(b.client, batch).output_file_id) == ids_of(requests)
    assert len(a.answers.asked + b.answers.asked) < 300 + 30
    assert settled(b.client, response).status == "completed"


def test_a_cancellation_reaches_every_replica(replica):
    a, b = replica("a"), replica("b")
    created = both_work(a, b, lines(300))

    b.client.batches.cancel(created.id)

    counts = ended(a.client, created).request_counts
    assert (counts.completed, counts.failed) == (40, 260)
    assert wait_until(lambda: a.answers.running == b.answers.running == 0)


def test_a_background_response_moves_to_another_replica_and_is_cancelled_from_a_third(replica):
    a = replica("a")
    response = a.client.responses.create(input="Hi", background=True)
    wait_until(lambda: a.answers.running)
    b = replica("b")

    a.process.kill()
    wait_until(lambda: b.answers.running)

    assert replica("c").client.responses.cancel(response.id).status == "cancelled"
    assert wait_until(lambda: not b.answers.running)


def test_gateways_that_share_redis_and_no_store_keep_their_jobs_apart(replica, tmp_path):
    a, b = replica("a"), replica("b", store={"dir": str(tmp_path / "other")})
    batch = submit(a.client, lines(100))
    wait_until(lambda: a.answers.running == SLOTS)
    b.answers.allow()
    assert ended(b.client, submit(b.client, lines(1, "b"))).status == "completed"

    a.answers.allow()

    assert ended(a.client, batch).request_counts.completed == 100
    assert b.answers.asked == ["b0"]
