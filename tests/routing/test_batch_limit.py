"""The limit on batch calls follows what a server with no `max_in_flight` can run."""

import pytest

from gateway.backends.base import Status
from gateway.backends.vllm.metrics import read_status
from gateway.routing.batch_limit import FIRST_LIMIT, next_batch_limit


def in_server(capacity, checks, others=0, limit=FIRST_LIMIT):
    """The sequences in a server at each health check, while a batch keeps to the limit."""
    for _ in range(checks):
        yield (sequences := limit + others)
        status = Status(sequences, waiting=max(0, sequences - capacity))
        limit = next_batch_limit(limit, status, limit)


@pytest.mark.parametrize("capacity", [1, 8, 24, 256, 1024])
@pytest.mark.parametrize("share_of_others", [0, 0.5])
def test_a_server_is_soon_full_and_its_queue_stays_short(capacity, share_of_others):
    settled = list(in_server(capacity, 40, int(capacity * share_of_others)))[15:]
    assert min(settled) >= capacity
    assert max(settled) <= capacity * 9 / 8 + 1


def test_the_queue_is_under_half_a_turn_on_the_way_up():
    assert max(in_server(256, 40)) <= 256 * 1.5


def test_one_empty_reading_costs_little():
    assert next_batch_limit(256, Status(), 256) == 192


def test_what_one_batch_reached_is_not_kept_for_the_next():
    limit = 1000
    for _ in range(20):
        limit = next_batch_limit(limit, Status(), 0)
    assert limit == FIRST_LIMIT


def test_vllms_waiting_requests_are_read_apart():
    page = b'vllm:num_requests_running{engine="0"} 5\nvllm:num_requests_waiting{engine="0"} 2\n'
    assert read_status(page) == Status(sequences=7, waiting=2)
