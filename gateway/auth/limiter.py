"""Enforce each key's rate and concurrency limits.

Redis holds the counts while it answers, and this process's own copy is used otherwise. A request is
admitted before its body is read, charged for its prompt, and settled when it ends.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from functools import partial
from importlib.resources import files

from gateway.auth.rates import BucketState, Charge, apply_charge, cost_s, limit_error, rate_headers
from gateway.cluster.redis import RedisConnection
from gateway.core.errors import RateLimitError
from gateway.core.principal import Principal

# Makes one process's leases those that it lists: first those that it holds, which are renewed, and
# then those that it has asked for, which are left as they are.
_RENEW = """
local lease_s, process, held = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local clock, listed = redis.call('TIME'), {}
local expires = clock[1] + clock[2] / 1e6 + lease_s
for i = 4, #ARGV do
  listed[ARGV[i]] = true
  if i < 4 + held then redis.call('ZADD', KEYS[1], expires, ARGV[i]) end
end
for _, lease in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
  if not listed[lease] and string.sub(lease, 1, #process) == process then
    redis.call('ZREM', KEYS[1], lease)
  end
end
return redis.call('EXPIRE', KEYS[1], math.ceil(lease_s))
"""


class RateLimiter:
    """Holds every key's token buckets, and the leases on its concurrency slots."""

    def __init__(self, redis: RedisConnection | None) -> None:
        self._redis = redis
        self._script = files("gateway.auth").joinpath("limiter.lua").read_text()
        self._buckets: dict[str, tuple[BucketState, float]] = {}
        self._leases: defaultdict[str, set[str]] = defaultdict(set)
        self._asked_for: defaultdict[str, set[str]] = defaultdict(set)  # and not yet answered
        self._process = secrets.token_hex(8)  # starts the name of each of its leases
        self._unsure_until = 0.0
        self._renewer = asyncio.create_task(self._keep_renewing(redis)) if redis else None
        if redis:
            redis.on_return = partial(self._recover, redis)

    async def aclose(self) -> None:
        if self._renewer:
            self._renewer.cancel()

    async def charge(
        self, key: Principal, lease: str, charge: Charge, *, ends: bool = False
    ) -> BucketState:
        """Apply a charge and return the buckets' new state. `ends` frees the lease's slot."""
        leases, lease = self._leases[key.name], self._process + lease
        # A debt is in seconds, which mean nothing under another limit.
        name = f"{key.name}:{key.requests_per_minute}:{key.tokens_per_minute}"
        if ends:
            leases.discard(lease)
        reply = None
        if redis := self._redis:
            keys = f"key:{name}:debts", f"key:{key.name}:leases"
            args = lease, int(ends), redis.lease_s, *charge, *self._bucket(name)[:2]
            self._asked_for[key.name].add(lease)
            try:
                reply = await redis.run(self._script, keys, args)
            finally:
                self._asked_for[key.name].discard(lease)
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

    def _recover(self, redis: RedisConnection) -> None:
        """Free the slots of requests that ended while Redis was away, and restore the others.

        A script that timed out may yet arrive and take a slot, so this is repeated for a while.
        """
        self._unsure_until = time.monotonic() + redis.lease_s
        self._renew(redis)

    async def _keep_renewing(self, redis: RedisConnection) -> None:
        """Renew this process's leases, often, since that also refills a restarted Redis."""
        while True:
            await asyncio.sleep(min(1, redis.lease_s / 4))
            await asyncio.gather(*self._renew(redis))

    def _renew(self, redis: RedisConnection) -> list[asyncio.Future[object]]:
        # Scripts run in order, so this cannot bring back a lease that ends after it.
        unsure = time.monotonic() < self._unsure_until
        return [
            redis.run(
                _RENEW,
                [f"key:{name}:leases"],
                [redis.lease_s, self._process, len(held), *held, *self._asked_for[name]],
            )
            for name, held in self._leases.items()
            if held or unsure
        ]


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

    async def look(self) -> None:
        """Read the key's buckets for `headers`, and charge nothing."""
        await self._charge(Charge())

    async def reserve(self, tokens: int) -> None:
        """Charge a prompt's estimated tokens, or raise RateLimitError.

        Only a request's first prompt can be refused: half a transcript would serve nobody.
        """
        tokens_s = cost_s(tokens, self._key.tokens_per_minute)
        charge = Charge(tokens_s=tokens_s, needs_s=0 if self._reserved else tokens_s)
        await self._charge(charge, tokens)

    async def settle(self, used: int, *, ends: bool) -> None:
        """Correct the charge to the tokens really `used`, and free the slot if the request `ends`.

        The answer's tokens are known only now, and may leave the key in debt.
        """
        owed_s = cost_s(used - self._reserved, self._key.tokens_per_minute)
        self._reserved = used
        if owed_s or (ends and self._holds_slot):
            charge = Charge(tokens_s=owed_s)
            self._bucket = await self._limiter.charge(self._key, self._lease, charge, ends=ends)

    async def _charge(self, charge: Charge, tokens: int = 0) -> None:
        self._bucket = await self._limiter.charge(self._key, self._lease, charge)
        if self._bucket.refused_by:
            raise limit_error(self._key, self._bucket, charge)
        self._reserved += tokens
