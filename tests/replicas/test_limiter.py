"""The rate limiter's Redis script and its local fallback give the same results."""

import random
from contextlib import aclosing

import pytest

from gateway.auth.limiter import RateLimiter
from gateway.auth.rates import Charge
from gateway.cluster.redis import RedisConnection
from gateway.config.auth import KeySettings
from gateway.config.settings import RedisSettings


async def test_redis_and_local_counts_agree(redis):
    connection = RedisConnection(RedisSettings(url=redis.url))
    rng, refusals = random.Random(1), set()
    await connection.open()
    async with (
        aclosing(connection),
        aclosing(RateLimiter(connection)) as shared,
        aclosing(RateLimiter(None)) as local,
    ):
        for step in range(600):
            # No sum of these lands near a minute, so the time that passes cannot tip one.
            tokens_s, ends = rng.choice([0, 25, 50, -25]), rng.random() < 0.3
            entering = Charge(rng.choice([0, 25]), tokens_s, max(0, tokens_s), slots=2)
            key = KeySettings(name=str(step // 12), key="a")
            lease = str(step - ends * rng.randint(1, 3))
            charge = Charge(tokens_s=tokens_s) if ends else entering
            in_redis = await shared.charge(key, lease, charge, ends=ends)
            in_process = await local.charge(key, lease, charge, ends=ends)
            assert in_redis == pytest.approx(in_process, abs=3)
            refusals.add(in_process.refused_by)
        assert connection.up
    assert refusals == {"", "max_concurrent", "requests_per_minute", "tokens_per_minute"}
