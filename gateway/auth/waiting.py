"""Charge a job's requests to its key's limits, waiting where a live request would get a 429.

A job leaves a tenth of each rate, and one concurrency slot of several, to the key's live requests.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gateway.auth.limiter import Account, RateLimiter
from gateway.auth.rates import Charge, cost_s, headroom_wait_s
from gateway.core.errors import RateLimitError
from gateway.core.principal import Principal

RECHECK_S = 0.25  # since a refund, or another process's request, may free a limit sooner


class LimitQueue:
    """Lets one key's waiting requests ask the limiter one at a time, in order."""

    def __init__(self) -> None:
        self.to_start = asyncio.Lock()
        self.for_tokens = asyncio.Lock()
        self.freed = asyncio.Event()


class WaitingAccount:
    """An `Account` that raises RateLimitError only for a prompt that can never fit."""

    def __init__(self, key: Principal, limiter: RateLimiter, queue: LimitQueue) -> None:
        slots = key.max_concurrent and max(1, key.max_concurrent - 1)
        self._account = Account(replace(key, max_concurrent=slots), limiter)
        self._key = key
        self._limiter = limiter
        self._queue = queue
        self._has_reserved = False

    async def acquire(self) -> None:
        """Charge one request and take a concurrency slot."""
        request = Charge(requests_s=cost_s(1, self._key.requests_per_minute))
        async with self._queue.to_start:
            await self._when_allowed(request, partial(self._account.acquire, needs_tokens=True))

    async def reserve(self, tokens: int) -> None:
        """Charge a prompt's estimated tokens. Only a request's first prompt waits."""
        if self._has_reserved:
            return await self._account.reserve(tokens)
        prompt = Charge(tokens_s=cost_s(tokens, self._key.tokens_per_minute))
        async with self._queue.for_tokens:
            await self._when_allowed(prompt, partial(self._account.reserve, tokens))
        self._has_reserved = True
        return None

    async def settle(self, used: int) -> None:
        """Correct the charge to the tokens really used, and free the slot."""
        await self._account.settle(used, ends=True)
        self._queue.freed.set()

    async def _when_allowed(self, cost: Charge, charge: Callable[[], Awaitable[None]]) -> None:
        while True:
            self._queue.freed.clear()
            bucket = await self._limiter.charge(self._key, "", Charge())
            if not (wait_s := headroom_wait_s(bucket, cost)):
                try:
                    return await charge()
                except RateLimitError as error:
                    if error.retry_after_s is None:
                        raise
                    wait_s = error.retry_after_s
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait_s, RECHECK_S)):
                    await self._queue.freed.wait()
