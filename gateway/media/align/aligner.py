"""Hand pieces to the aligner's worker. This is the event loop's side, and imports no model.

The model lives in one process of its own, so it is loaded once, and no decoder holds its memory or
waits behind it. Keys, and each key's recordings, take turns there, a piece at a time.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from gateway.config.media import MediaSettings
from gateway.core.errors import UnavailableError
from gateway.core.fairness import Tenant
from gateway.media.costs import aligning_s
from gateway.media.jobs import align_words, load_aligner
from gateway.media.runner import CachedRunner
from gateway.media.types import AudioInfo
from gateway.workers.lane import Lane
from gateway.workers.pool import ProcessPool, default_size
from gateway.workers.queue import JobErrors, WorkerQueue
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
T = TypeVar("T")
WordTimes = list[tuple[float, float]] | None
RETRY_S = 60  # after a failed load
LOAD_S = 3600  # the longest download of the model
_SHORT_S = 60
_MAX_THREADS = 4  # a piece of 30 s has four windows
_MODULES = ("librosa", "torch", "transformers")


class Aligner:
    """Finds word times in a worker, through the cache."""

    def __init__(self, settings: MediaSettings, runner: CachedRunner) -> None:
        self.enabled = settings.speech.align and all(map(find_spec, _MODULES))
        self._model = settings.speech.align_model
        self._timeout_s = settings.timeout_s
        self._threads = min(settings.workers or default_size(), _MAX_THREADS)
        self._runner = runner
        self._processes = ProcessPool(settings.max_worker_bytes)
        self._loader = _queue(settings, self._processes, LOAD_S, "")
        self.queue = _queue(settings, self._processes, settings.timeout_s, " (media.timeout_s)")
        self._turns: WeakValueDictionary[tuple[Tenant, str], asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loading: asyncio.Task[str | None] | None = None
        self._wait_until = self._retry_at = 0.0

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._processes.close()

    async def align(
        self, sound: AudioInfo, words: Sequence[str], workspace: Workspace
    ) -> WordTimes:
        """Return each word's start and end in the piece, or None if it is not what is said."""
        if not words:
            return []
        args = sound.file, sound.first, sound.samples, tuple(words), self._model

        async def job() -> WordTimes:
            await self._loaded()
            recording = workspace.principal.tenant, sound.file.digest
            async with self._turns.setdefault(recording, asyncio.Lock()):
                run = self.queue.run(
                    align_words,
                    *args,
                    self._threads,
                    workspace=workspace,
                    estimate_s=aligning_s(sound.duration_s),
                )
                running = self._start(run)
                # Cancelling a job ends its worker, and a short piece costs less than a new one.
                return await (asyncio.shield(running) if sound.duration_s <= _SHORT_S else running)

        kind = cast(type[WordTimes], WordTimes)
        return await self._runner.cached("align_words", args, kind, workspace, job)

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Run work that may outlive the request that asked for it, but not the aligner."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            task.exception()  # or asyncio logs it: a client that left took its file with it

    async def _loaded(self) -> None:
        """Wait for the model. Its loading goes on if the client leaves or the wait runs out."""
        now = time.monotonic()
        if not self._loading or 0 < self._retry_at <= now:
            self._loading = self._start(self._load())
            self._wait_until, self._retry_at = now + self._timeout_s, 0
        loading = self._loading
        await asyncio.wait([loading], timeout=max(0, self._wait_until - now))
        if not loading.done():
            raise UnavailableError(
                f"The model {self._model} (media.speech.align_model) is still being downloaded or "
                "loaded. Try again shortly."
            )
        if failure := loading.result():
            raise UnavailableError(failure)

    async def _load(self) -> str | None:
        """Load the model in the worker. Return the reason if that fails."""
        try:
            await self._loader.run(
                load_aligner, self._model, workspace=Workspace(None), estimate_s=0
            )
        except UnavailableError as error:
            log.error("%s", error.message)
            self._retry_at = time.monotonic() + RETRY_S
            return error.message
        return None


def _queue(
    settings: MediaSettings, processes: ProcessPool, timeout_s: float, setting: str
) -> WorkerQueue:
    """Return a queue for the one worker. No failure there is the fault of a client's file."""
    model = f"The model {settings.speech.align_model} (media.speech.align_model)"
    errors = JobErrors(
        full=partial(
            UnavailableError,
            f"{settings.max_queue} recordings are already waiting for word times "
            "(media.max_queue). Try again shortly.",
        ),
        timed_out=partial(UnavailableError, f"{model} took over {timeout_s:g} s{setting}."),
        died=partial(
            UnavailableError,
            f"{model} crashed, or needed over {settings.max_worker_bytes} bytes of memory "
            "(media.max_worker_bytes).",
        ),
    )
    return WorkerQueue(processes, Lane(1, settings.max_queue), timeout_s, errors)
