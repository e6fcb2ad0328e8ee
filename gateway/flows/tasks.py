"""End the parallel calls of a flow. A `TaskGroup` would leave its request in a reference cycle."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gateway.core.errors import GatewayError, drop_traceback


async def cancel_all(tasks: Sequence[asyncio.Task[object]]) -> None:
    """Cancel the tasks that still run, and wait until all have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*map(_wait_for_end, tasks))


async def _wait_for_end(task: asyncio.Task[object]) -> None:
    """Await a task and discard its outcome. A cancelled one keeps its frames until then."""
    with suppress(Exception, asyncio.CancelledError):
        try:
            await task
        except GatewayError as error:
            drop_traceback(error)
