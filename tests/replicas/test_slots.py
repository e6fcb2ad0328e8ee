"""A key's slots in Redis are free as soon as its requests have ended, and no sooner."""

import asyncio
import signal
from contextlib import aclosing

import pytest

from gateway.auth.limiter import RateLimiter
from gateway.auth.rates import Charge
from gateway.cluster.redis import RedisConnection
from gateway.config.settings import RedisSettings
from gateway.core.principal import Principal
from tests.support.slow_clients import LARGE_BYTES, answers_with, unread

KEY, TAKE = Principal("alice", max_concurrent=3), Charge(slots=3)


@pytest.fixture
async def connection(redis):
    connection = RedisConnection(RedisSettings(url=redis.url, timeout_s=1, lease_s=3600))
    await connection.open()
    async with aclosing(connection):
        yield connection


async def free_slots(limiter):
    buckets = [await limiter.charge(KEY, f"probe {number}", TAKE) for number in range(3)]
    return sum(not bucket.refused_by for bucket in buckets)


async def test_requests_that_ended_in_a_stall_hold_no_slot_once_redis_returns(redis, connection):
    async with (
        aclosing(RateLimiter(connection)) as other,
        aclosing(RateLimiter(connection)) as limiter,
    ):
        await other.charge(KEY, "another process's", TAKE)
        await limiter.charge(KEY, "before", TAKE)
        redis.process.send_signal(signal.SIGSTOP)
        await limiter.charge(KEY, "during", TAKE)  # it times out, and runs when Redis wakes
        for lease in "before", "during":
            await limiter.charge(KEY, lease, Charge(), ends=True)
        redis.process.send_signal(signal.SIGCONT)
        while not connection.up:  # noqa: ASYNC110
            await asyncio.sleep(0)
        assert await free_slots(limiter) == 2


async def test_a_renewal_leaves_a_slot_that_is_just_being_taken(connection):
    async with aclosing(RateLimiter(connection)) as limiter:
        await limiter.charge(KEY, "held", TAKE)
        taking = asyncio.create_task(limiter.charge(KEY, "being taken", TAKE))
        await asyncio.sleep(0)
        connection.on_return()
        await taking
        assert await free_slots(limiter) == 1


def test_the_next_request_is_admitted_anywhere_the_moment_a_reply_ends(launch, stand_ins, redis):
    backend, entries = stand_ins()
    keys = [{"name": "alice", "key": "alice", "max_concurrent": 1}]
    both = [launch(backends=entries, keys=keys, redis={"url": redis.url}) for _ in "12"]
    one, two = (gateway.with_key("alice") for gateway in both)
    backend.answer = answers_with(LARGE_BYTES)
    with unread(one, "alice") as response:
        assert two.plan().status == 429
        response.read()
    backend.answer = answers_with(300_000)
    assert {client.chat().status for client in [two, one] * 15} == {200}
