"""Wait out an outage of the store, for a write that no client is waiting for."""

import asyncio
from collections.abc import Awaitable, Callable

from gateway.core.errors import DiskFullError, UnavailableError

FIRST_PAUSE_S, MAX_PAUSE_S = 0.25, 8


async def through_outage(write: Callable[[], Awaitable[None]]) -> None:
    """Repeat a write until the store takes it. Its job starts no more requests meanwhile."""
    pause_s = FIRST_PAUSE_S
    while True:
        try:
            return await write()
        except (UnavailableError, DiskFullError):
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, MAX_PAUSE_S)
