"""Run this process's share of the jobs: find them, claim their steps, and hand those on at exit."""

import asyncio
import hashlib
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from gateway.core.errors import GatewayError
from gateway.flows.tasks import cancel_all
from gateway.jobs.background import BackgroundSteps
from gateway.jobs.batch_steps import BatchSteps
from gateway.jobs.entry import BATCH_PREFIX
from gateway.jobs.pacing import Pacer
from gateway.jobs.queue import (
    RESCAN_S,
    LocalQueues,
    QueueName,
    Step,
    StepQueues,
    UnfinishedStepError,
)
from gateway.jobs.request import RequestRunner
from gateway.jobs.streams import RedisQueues
from gateway.runtime.runtime import Runtime
from gateway.storage.disk import move_unless_taken
from gateway.storage.store import Store
from gateway.storage.types import EntryEndedError, EntryKey

log = logging.getLogger(__name__)
POLL_S = 0.25
IDLE_POLL_S = 1  # with no jobs, and no Redis in which others could queue one
WATCH_S = 1  # between looks in the store for a cancellation by another process
RETRY_S, MAX_RETRY_S = 1, 16  # after a step has failed, doubling
LAST_RESULTS_S = 5  # at exit, for the results that are being stored


class JobSteps(Protocol):
    """Runs the steps of one queue."""

    async def run(self, step: Step, on_started: Callable[[], None]) -> list[str]:
        """Return the steps that follow. Call `on_started` once all its requests have started."""

    async def watch(self) -> None:
        """Stop the requests of a job that is no longer wanted."""

    def close(self) -> None: ...


class QueueConsumer:
    """Claims one queue's steps, each when there is room for more requests."""

    def __init__(self, queues: StepQueues, name: QueueName, steps: JobSteps, pacer: Pacer) -> None:
        self._queues = queues
        self._name = name
        self._steps = steps
        self.pacer = pacer
        self.running: dict[Step, asyncio.Task[None]] = {}
        self.may_have_steps = asyncio.Event()
        self.may_be_cancelled = asyncio.Event()
        self._draining = self._claiming = False
        self._retry_s = RETRY_S
        self._tasks = [_keep_running(self._claim), _keep_running(self._watch)]

    @property
    def idle(self) -> bool:
        """Whether it holds no step, and is not claiming one."""
        return not (self.running or self._claiming)

    def drain(self) -> None:
        """Claim no more, and give back each step once its requests on backends have ended."""
        self._draining = True
        self.pacer.close(cancel_running=False)

    async def aclose(self) -> None:
        await cancel_all(self._tasks)
        await cancel_all(list(self.running.values()))
        self._steps.close()

    async def _claim(self) -> None:
        while True:
            await self.pacer.wait_for_room()
            self.may_have_steps.clear()
            self._claiming = True
            step = None if self._draining else await self._queues.claim(self._name)
            self._claiming = False
            if step is None:
                await self.may_have_steps.wait()
                continue
            started = asyncio.Event()
            self.running[step] = asyncio.create_task(self._run(step, started))
            await started.wait()

    async def _run(self, step: Step, started: asyncio.Event) -> None:
        following = None
        try:
            following = await self._steps.run(step, started.set)
            self._retry_s = RETRY_S
        except UnfinishedStepError:
            pass
        except Exception as error:
            expected = isinstance(error, GatewayError | OSError)
            log.warning("Job %s will be tried again: %s", step.job, error, exc_info=not expected)
            pause_s, self._retry_s = self._retry_s, min(2 * self._retry_s, MAX_RETRY_S)
            await asyncio.sleep(pause_s)
        finally:
            try:
                if following is None:
                    await self._queues.release(step)
                else:
                    await self._queues.finish(step, following)
            finally:
                if self.running.get(step) is asyncio.current_task():  # it may be claimed again
                    del self.running[step]
                started.set()
                self.may_have_steps.set()

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(WATCH_S):
                    await self.may_be_cancelled.wait()
            self.may_be_cancelled.clear()
            with suppress(GatewayError, EntryEndedError):
                await self._steps.watch()


class JobRunner:
    """Keeps a consumer for each queue that has steps."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._requests = RequestRunner(runtime)
        self._consumers: dict[QueueName, QueueConsumer] = {}
        self._batches: Counter[str] = Counter()  # by owner
        self._queues: StepQueues = (
            RedisQueues(redis, self._store_id)
            if (redis := runtime.redis_connection)
            else LocalQueues(lambda: runtime.services.store.work)
        )
        self._known_store: tuple[Store, str] | None = None
        self._scan_wanted = asyncio.Event()
        self._poll_wanted = asyncio.Event()
        self._tasks = [_keep_running(loop) for loop in (self._poll, self._scan)]
        if redis:  # only there can another process take a step over
            self._tasks.append(_keep_running(self._renew))

    async def submit(self, job: EntryKey) -> None:
        """Queue a job that has been stored."""
        await self._queues.add(_queue_of(job), job.id)
        self._poll_wanted.set()

    def notice_cancelled(self, job: EntryKey) -> None:
        """Stop this process's requests of a job now. Other processes find out from the store."""
        if consumer := self._consumers.get(_queue_of(job)):
            consumer.may_be_cancelled.set()

    async def aclose(self) -> None:
        await cancel_all(self._tasks)
        consumers, until = self._consumers.values(), time.monotonic() + LAST_RESULTS_S
        for consumer in consumers:
            consumer.drain()
        while any(c.pacer.storing for c in consumers) and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.gather(*(consumer.aclose() for consumer in consumers))
        self._queues.close()

    async def _poll(self) -> None:
        store = None
        while not self._runtime.stopping:
            self._poll_wanted.clear()
            names, scan_due = await self._queues.poll()
            if scan_due or store is not self._runtime.services.store:
                store = self._runtime.services.store
                self._scan_wanted.set()
            self._batches = Counter(name.owner for name in names if name.batch)
            for name in names:
                consumer = self._consumers.get(name) or self._start_consumer(name)
                consumer.may_have_steps.set()
            for name in self._consumers.keys() - names:
                if self._consumers[name].idle:
                    await self._consumers.pop(name).aclose()
            idle = not (self._consumers or self._runtime.redis_connection)
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_POLL_S if idle else POLL_S):
                    await self._poll_wanted.wait()
        for consumer in self._consumers.values():
            consumer.drain()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            for step in await self._queues.renew():
                consumer = self._consumers.get(step.queue)
                if consumer and (task := consumer.running.get(step)):
                    task.cancel()

    async def _scan(self) -> None:
        """Queue the stored jobs, since a queue may have been lost with its process or its Redis."""
        while await self._scan_wanted.wait():
            self._scan_wanted.clear()
            with self._runtime.using() as services:
                whole = await self._scan_store(services.store)
            if not whole:
                await asyncio.sleep(RESCAN_S)
                self._scan_wanted.set()

    async def _scan_store(self, store: Store) -> bool:
        """Return whether all of the store could be read."""
        whole = False
        with suppress(GatewayError):
            owners, whole = await store.owners(), True
            for owner in owners:
                try:
                    for name in await store.ids(owner, "jobs"):
                        await self.submit(EntryKey(owner, "jobs", name))
                except GatewayError:  # one owner's folder must not hold up the others' jobs
                    whole = False
        return whole

    def _start_consumer(self, name: QueueName) -> QueueConsumer:
        def limits() -> tuple[int, int]:
            jobs = self._runtime.services.settings.jobs
            among = max(1, self._batches[name.owner]) if name.batch else 1
            return math.ceil(jobs.lookahead / among), math.ceil(jobs.max_running / among)

        pacer = Pacer(limits)
        shared = self._runtime, self._requests, pacer
        steps: JobSteps = (
            BatchSteps(*shared, EntryKey(name.owner, "jobs", name.batch))
            if name.batch
            else BackgroundSteps(*shared, name.owner)
        )
        consumer = self._consumers[name] = QueueConsumer(self._queues, name, steps, pacer)
        return consumer

    async def _store_id(self, make: bool) -> str | None:
        """Return a name that is the same for every gateway with this store, if it can be read."""
        services = self._runtime.services
        if url := services.settings.store.url:
            return hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:16]
        if not (self._known_store and self._known_store[0] is services.store):
            try:
                found = await asyncio.to_thread(_folder_id, services.store.work, make)
            except OSError:
                return None
            self._known_store = services.store, found
        return self._known_store[1]


def _keep_running(loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    """Start a loop, and again if it fails, since jobs would otherwise stop with no sign."""

    async def run() -> None:
        while True:
            try:
                return await loop()
            except Exception:
                log.exception("Running jobs failed")
                await asyncio.sleep(MAX_RETRY_S)

    return asyncio.create_task(run())


def _queue_of(job: EntryKey) -> QueueName:
    return QueueName(job.owner, job.id if job.id.startswith(BATCH_PREFIX) else "")


def _folder_id(work: Path, make: bool) -> str:
    """Return the id in a store's folder, since its path can differ between machines."""
    if not (path := work.with_name("id")).exists() and make:
        work.mkdir(mode=0o700, exist_ok=True)
        (draft := work / (new := secrets.token_hex(8))).write_text(new)
        move_unless_taken(draft, path)
        draft.unlink(missing_ok=True)
    return path.read_text()
