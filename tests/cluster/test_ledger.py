"""The script in Redis and the Python that stands in for it are one arithmetic."""

import random
from contextlib import aclosing

import pytest

from gateway.access.ledger import Ledger
from gateway.access.rates import Charge
from gateway.cluster.link import Link
from gateway.config.access import KeySettings
from gateway.config.settings import RedisSettings


async def test_redis_and_local_counts_agree(redis):
    link, chance, refusals = Link(RedisSettings(url=redis.url)), random.Random(1), set()
    await link.open()
    async with aclosing(link), aclosing(Ledger(link)) as shared, aclosing(Ledger(None)) as local:
        for step in range(600):
            # No sum of these lands near a minute, so the time that passes cannot tip one.
            tokens_s, ends = chance.choice([0, 25, 50, -25]), chance.random() < 0.3
            entering = Charge(chance.choice([0, 25]), tokens_s, max(0, tokens_s), slots=2)
            key = KeySettings(name=str(step // 12), key="a")
            lease = str(step - ends * chance.randint(1, 3))
            charge = Charge(tokens_s=tokens_s) if ends else entering
            theirs = await shared.charge(key, lease, charge, ends=ends)
            ours = await local.charge(key, lease, charge, ends=ends)
            assert theirs == pytest.approx(ours, abs=3)
            refusals.add(ours.refused_by)
        assert link.up
    assert refusals == {"", "max_concurrent", "requests_per_minute", "tokens_per_minute"}
