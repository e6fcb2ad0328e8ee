"""Enforce each key's rate and concurrency limits.

Redis holds the counts while it answers, and this process's own copy is used otherwise. A request is
admitted before its body is read, charged for its prompt, and settled when it ends.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from importlib.resources import files

from gateway.auth.rates import BucketState, Charge, apply_charge, cost_s, limit_error, rate_headers
from gateway.cluster.redis import RedisConnection
from gateway.core.errors import RateLimitError
from gateway.core.principal import Principal

_RENEW = """
local lease_s = tonumber(ARGV[1])
local clock = redis.call('TIME')
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], clock[1] + clock[2] / 1e6 + lease_s, ARGV[i]) end
return redis.call('EXPIRE', KEYS[1], math.ceil(lease_s))
"""


class RateLimiter:
    """Holds every key's token buckets, and the leases on its concurrency slots."""

    def __init__(self, redis: RedisConnection | None) -> None:
        self._redis = redis
        self._script = files("gateway.auth").joinpath("limiter.lua").read_text()
        self._buckets: dict[str, tuple[BucketState, float]] = {}
        self._leases: defaultdict[str, set[str]] = defaultdict(set)
        self._renewer = asyncio.create_task(self._renew(redis)) if redis else None

    async def aclose(self) -> None:
        if self._renewer:
            self._renewer.cancel()

    async def charge(
        self, key: Principal, lease: str, charge: Charge, *, ends: bool = False
    ) -> BucketState:
        """Apply a charge and return the buckets' new state. `ends` frees the lease's slot."""
        leases = self._leases[key.name]
        # A debt is in seconds, which mean nothing under another limit.
        name = f"{key.name}:{key.requests_per_minute}:{key.tokens_per_minute}"
        if ends:
            leases.discard(lease)
        reply = None
        if redis := self._redis:
            keys = f"key:{name}:debts", f"key:{key.name}:leases"
            args = lease, int(ends), redis.lease_s, *charge, *self._bucket(name)[:2]
            reply = await redis.run(self._script, keys, args)
        if reply:
            bucket = BucketState(float(reply[0]), float(reply[1]), reply[2].decode())
        else:
            bucket = apply_charge(self._bucket(name), charge, len(leases))
        self._buckets[name] = bucket, time.monotonic()
        if charge.slots and not bucket.refused_by:
            leases.add(lease)
        return bucket

    def _bucket(self, name: str) -> BucketState:
        bucket, at = self._buckets.get(name, (BucketState(), 0))
        return bucket.after(time.monotonic() - at)

    async def _renew(self, redis: RedisConnection) -> None:
        """Renew this process's leases, often, since that also refills a restarted Redis."""
        while True:
            await asyncio.sleep(min(1, redis.lease_s / 4))
            # Scripts run in order, so this cannot bring back a lease that ends after it.
            await asyncio.gather(
                *(
                    redis.run(_RENEW, [f"key:{name}:leases"], [redis.lease_s, *leases])
                    for name, leases in self._leases.items()
                    if leases
                )
            )


class Account:
    """One request's charges to a key that has limits: `acquire`, `reserve`, then `settle`."""

    def __init__(self, key: Principal, limiter: RateLimiter) -> None:
        self._key = key
        self._limiter = limiter
        self._lease = secrets.token_hex(8)
        self._bucket: BucketState | None = None
        self._reserved = 0
        self._holds_slot = False

    @property
    def headers(self) -> dict[str, str]:
        """The `x-ratelimit-*` headers as of the latest charge."""
        return rate_headers(self._key, self._bucket) if self._bucket else {}

    async def acquire(self, *, needs_tokens: bool) -> None:
        """Charge one request and take a concurrency slot, or raise RateLimitError."""
        key = self._key
        request_s = cost_s(1, key.requests_per_minute)
        token_s = cost_s(1, key.tokens_per_minute) if needs_tokens else 0
        self._holds_slot = bool(key.max_concurrent)
        try:
            await self._charge(Charge(request_s, needs_s=token_s, slots=key.max_concurrent or 0))
        except RateLimitError:
            self._holds_slot = False
            raise

    async def reserve(self, tokens: int) -> None:
        """Charge a prompt's estimated tokens, or raise RateLimitError.

        Only a request's first prompt can be refused: half a transcript would serve nobody.
        """
        tokens_s = cost_s(tokens, self._key.tokens_per_minute)
        charge = Charge(tokens_s=tokens_s, needs_s=0 if self._reserved else tokens_s)
        await self._charge(charge, tokens)

    async def settle(self, used: int) -> None:
        """Correct the charge to the tokens really `used`, and free the slot.

        The answer's tokens are known only now, and may leave the key in debt.
        """
        owed_s = cost_s(used - self._reserved, self._key.tokens_per_minute)
        if owed_s or self._holds_slot:
            charge = Charge(tokens_s=owed_s)
            self._bucket = await self._limiter.charge(self._key, self._lease, charge, ends=True)

    async def _charge(self, charge: Charge, tokens: int = 0) -> None:
        self._bucket = await self._limiter.charge(self._key, self._lease, charge)
        if self._bucket.refused_by:
            raise limit_error(self._key, self._bucket, charge)
        self._reserved += tokens
