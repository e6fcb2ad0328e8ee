"""Prepare each upload in the background, so that the first question about it finds it cached."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import closing, suppress

from gateway.config.settings import Settings
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, MediaLimitError
from gateway.core.principal import Principal
from gateway.core.request import Media
from gateway.engine.engine import Engine
from gateway.engine.interface import user_request
from gateway.flows.tasks import cancel_all
from gateway.media.costs import copying_s
from gateway.media.service import MediaService
from gateway.storage.files import FileStore
from gateway.storage.store import Store
from gateway.workers.lane import Lane
from gateway.workers.workspace import Workspace

log = logging.getLogger(__name__)
MAX_WAITING = 256
MAX_RUNNING = 16
_POLL_S = 0.25


class UploadPrefetcher:
    """Decodes one file at a time, so that a bulk upload leaves the workers to waiting clients.

    Keys take turns. A dense scan has workers of its own, so the next file does not wait for one.
    """

    def __init__(
        self, settings: Settings, engine: Engine, media: MediaService, store: Store
    ) -> None:
        self._spool_dir = settings.server.spool_dir
        self._engine = engine
        self._media = media
        self._store = store
        self._lane = Lane(1, MAX_WAITING)
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._tasks: set[asyncio.Task[None]] = set()

    def enqueue(self, principal: Principal, file_id: str, size: int) -> None:
        self._start(self._in_turn(principal, file_id, size))

    async def aclose(self) -> None:
        await cancel_all(list(self._tasks))

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        return task

    async def _in_turn(self, principal: Principal, file_id: str, size: int) -> None:
        with (
            suppress(asyncio.QueueFull),  # its first question will prepare it
            await self._lane.acquire(principal.tenant, copying_s(size), asyncio.QueueFull),
        ):
            await self._running.acquire()
            task = self._start(self._prefetch(principal, file_id))
            task.add_done_callback(lambda _: self._running.release())
            while True:
                await asyncio.wait([task], timeout=_POLL_S)
                if task.done() or self._media.only_scanning:
                    break

    async def _prefetch(self, principal: Principal, file_id: str) -> None:
        try:
            with closing(Workspace(self._spool_dir)) as workspace:
                await self._prepare(file_id, RequestContext(file_id, workspace, principal))
        except GatewayError:
            pass  # its first question will get the same error
        except Exception:
            log.exception("Preparing %s failed", file_id)

    async def _prepare(self, file_id: str, context: RequestContext) -> None:
        """Prepare the file for the first of its owner's models that can take it."""
        part = Media("file", "", file_id=file_id)
        for model in filter(context.principal.may_use, await self._engine.models()):
            request = await FileStore(self._store, context).attach(user_request(part, model=model))
            with suppress(MediaLimitError):
                await self._engine.prepare(request, context)
                return
