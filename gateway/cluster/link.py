"""The connection to Redis. Scripts run in the order given, and none ever raises.

One task sends whatever is waiting as one pipeline, so a thousand requests need one connection.
After a failure every script is answered with None at once, until a trial write succeeds.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from gateway.config.settings import RedisSettings

log = logging.getLogger(__name__)
RETRY_S = 0.5
# A write, because a Redis that is full or read-only still answers PING.
_TRIAL = "return redis.call('SET', KEYS[1], '', 'EX', 1)"
Argument = str | bytes | float
Script = tuple[str, Sequence[str], Sequence[Argument]]


class Link:
    def __init__(self, settings: RedisSettings) -> None:
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        self._settings = settings
        # No retries: a script that ran twice would charge twice.
        self._redis = Redis.from_url(settings.url.get_secret_value(), retry=Retry(NoBackoff(), 0))
        self._waiting: list[tuple[Script, asyncio.Future[Any]]] = []
        self._wanted = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None
        self.lease_s = settings.lease_s
        self.up: bool | None = None

    async def open(self) -> None:
        await self._send([(_TRIAL, ["trial"], [])])
        self._sender = asyncio.create_task(self._serve())

    async def aclose(self) -> None:
        if self._sender:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        await self._redis.aclose()

    def run(
        self, script: str, keys: Sequence[str], args: Sequence[Argument]
    ) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        if self.up:
            self._waiting.append(((script, keys, args), answer))
            self._wanted.set()
        else:
            answer.set_result(None)
        return answer

    async def _serve(self) -> None:
        while True:
            if not (self.up or self._waiting):
                await asyncio.sleep(RETRY_S)
                await self._send([(_TRIAL, ["trial"], [])])
                continue
            await self._wanted.wait()
            self._wanted.clear()
            batch, self._waiting = self._waiting, []
            results = await self._send([script for script, _ in batch]) if self.up else None
            for at, (_, answer) in enumerate(batch):
                if not answer.done():
                    answer.set_result(results[at] if results else None)

    async def _send(self, scripts: list[Script]) -> list[Any] | None:
        pipeline, prefix = self._redis.pipeline(transaction=False), self._settings.prefix
        for script, keys, args in scripts:
            pipeline.eval(script, len(keys), *(f"{prefix}:{key}" for key in keys), *args)
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                results: list[Any] = await pipeline.execute(raise_on_error=False)
            if errors := [result for result in results if isinstance(result, Exception)]:
                raise errors[0]
        except Exception as error:  # whatever it is, serving goes on
            if self.up is not False:
                log.warning(
                    "Redis failed (%s). Until it is back, this process counts limits and "
                    "in-flight work alone.",
                    self._explain(error),
                )
            self.up = False
            return None
        if not self.up:
            log.info("Redis is connected, so limits and in-flight work are shared.")
        self.up = True
        return results

    def _explain(self, error: Exception) -> str:
        """An old server quotes a command that it does not know, with the password in it."""
        text, password = str(error), self._redis.connection_pool.connection_kwargs.get("password")
        return (text.replace(password, "***") if password else text) or type(error).__name__
