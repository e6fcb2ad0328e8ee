"""The connection to Redis. Scripts run in the order given, and none ever raises.

One task sends whatever is waiting as one pipeline, so a thousand requests need one connection.
After a failure every script is answered with None at once, until a probe's write succeeds.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

from gateway.config.settings import RedisSettings

log = logging.getLogger(__name__)
RETRY_S = 0.5
# A write, because a Redis that is full or read-only still answers PING.
_PROBE = "return redis.call('SET', KEYS[1], '', 'EX', 1)"
ScriptArgument = str | bytes | float
ScriptCall = tuple[str, Sequence[str], Sequence[ScriptArgument]]


class RedisConnection:
    """Runs Lua scripts in Redis, and tracks whether it is up."""

    def __init__(self, settings: RedisSettings) -> None:
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        self._settings = settings
        # No retries: a script that ran twice would charge twice.
        self._redis = Redis.from_url(settings.url.get_secret_value(), retry=Retry(NoBackoff(), 0))
        self._waiting: list[tuple[ScriptCall, asyncio.Future[Any]]] = []
        self._wake = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None
        self.lease_s = settings.lease_s
        self.up: bool | None = None
        self.on_return: Callable[[], object] | None = None  # its scripts run before any other

    async def open(self) -> None:
        """Probe Redis and start sending. If it is down, it is probed until it is back."""
        await self._send([(_PROBE, ["trial"], [])])
        self._sender = asyncio.create_task(self._send_batches())

    async def aclose(self) -> None:
        if self._sender:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        await self._redis.aclose()

    def run(
        self, script: str, keys: Sequence[str], args: Sequence[ScriptArgument]
    ) -> asyncio.Future[Any]:
        """Queue a script, with the prefix on its keys. The result is None if Redis fails."""
        future = asyncio.get_running_loop().create_future()
        if self.up:
            self._waiting.append(((script, keys, args), future))
            self._wake.set()
        else:
            future.set_result(None)
        return future

    async def _send_batches(self) -> None:
        while True:
            if not (self.up or self._waiting):
                await asyncio.sleep(RETRY_S)
                await self._send([(_PROBE, ["trial"], [])])
                continue
            await self._wake.wait()
            self._wake.clear()
            batch, self._waiting = self._waiting, []
            results = await self._send([script for script, _ in batch]) if self.up else None
            for at, (_, future) in enumerate(batch):
                if not future.done():
                    future.set_result(results[at] if results else None)

    async def _send(self, scripts: list[ScriptCall]) -> list[Any] | None:
        """Run the scripts as one pipeline and update `up`. Return None if any failed."""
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
                    self._redact(error),
                )
            self.up = False
            return None
        if not self.up:
            log.info("Redis is connected, so limits and in-flight work are shared.")
            self.up = True
            if self.on_return:
                self.on_return()
        return results

    def _redact(self, error: Exception) -> str:
        """Return the error's text without the password, which an old server can quote."""
        text, password = str(error), self._redis.connection_pool.connection_kwargs.get("password")
        return (text.replace(password, "***") if password else text) or type(error).__name__
