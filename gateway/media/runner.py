"""Run media jobs in the workers, through the cache."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from gateway.media.cache.cache import Cache
from gateway.media.cache.keys import key_for
from gateway.workers.queue import WorkerQueue
from gateway.workers.workspace import Workspace

T = TypeVar("T")
R = TypeVar("R")
Args = TypeVarTuple("Args")
OnLookup = Callable[[str, bool], None]  # told of each use of the cache: the stage, and if it hit
_INDEX_JOB = "index_video"  # it is looked up only within an analysis, whose miss is counted


class CachedRunner:
    def __init__(self, cache: Cache, on_lookup: OnLookup | None) -> None:
        self._cache = cache
        self._on_lookup = on_lookup

    async def run(
        self,
        queue: WorkerQueue,
        kind: type[T],
        workspace: Workspace,
        job: Callable[[*Args, Path], T],
        *args: *Args,
        estimate_s: float,
        out: Path | None = None,
    ) -> T:
        """Run a worker job through the cache. Its arguments decide its result, and are its key."""
        out = out or workspace.new_path()
        run = partial(queue.run, job, *args, out, workspace=workspace, estimate_s=estimate_s)
        return await self.cached(job.__name__, args, kind, workspace, run, out)

    async def cached(
        self,
        name: str,
        args: Sequence[object],
        kind: type[T],
        workspace: Workspace,
        job: Callable[[], Awaitable[T]],
        out: Path | None = None,
    ) -> T:
        """Return the result for this name and these arguments, awaiting `job` on a miss.

        `out` is the file that the job writes, if it writes one.
        """
        hit = True

        def missed() -> Awaitable[T]:
            nonlocal hit
            hit = False
            return job()

        key, out = key_for(name, *args), out or workspace.new_path()
        result = await self._cache.get(key, kind, out, missed, workspace.principal)
        if self._on_lookup and name != _INDEX_JOB:
            self._on_lookup(name.partition("_")[0], hit)
        return result


async def in_parallel(
    work: Callable[[T], Awaitable[R]], inputs: Sequence[T], at_once: int
) -> list[R]:
    """Run `work` on each input, but never on so many at once that it fills a queue."""
    if len(inputs) < 2:
        return [await work(entry) for entry in inputs]
    turns = asyncio.Semaphore(at_once)

    async def in_turn(entry: T) -> R:
        async with turns:
            return await work(entry)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(entry)) for entry in inputs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
