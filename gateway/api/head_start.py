"""Prepare each upload in the background, so that the first question about it finds it cached."""

import asyncio
import logging
from contextlib import suppress

from gateway.chat.decode import chat_from
from gateway.config.settings import Settings
from gateway.errors import GatewayError, MediaLimitError
from gateway.exchange import Exchange
from gateway.fleet.fleet import Fleet
from gateway.media.workspace import Workspace
from gateway.pipeline import Pipeline
from gateway.store.files import Files
from gateway.store.store import Store

log = logging.getLogger(__name__)
MAX_WAITING = 256


class HeadStart:
    """One file at a time, so that a bulk upload leaves the workers to those who are waiting."""

    def __init__(self, settings: Settings, fleet: Fleet, pipeline: Pipeline, store: Store) -> None:
        self._server = settings.server
        self._fleet = fleet
        self._pipeline = pipeline
        self._store = store
        self._queue: asyncio.Queue[tuple[str, str]] = asyncio.Queue(MAX_WAITING)
        self._worker = asyncio.create_task(self._work())

    def give(self, owner: str, file_id: str) -> None:
        with suppress(asyncio.QueueFull):  # its first question will prepare it
            self._queue.put_nowait((owner, file_id))

    async def aclose(self) -> None:
        self._worker.cancel()
        await asyncio.wait([self._worker])

    async def _work(self) -> None:
        while True:
            owner, file_id = await self._queue.get()
            exchange = Exchange(file_id, Workspace(self._server.spool_dir))
            try:
                await self._prepare(owner, file_id, exchange)
            except GatewayError:
                pass  # its first question will hear of it
            except Exception:
                log.exception("Preparing %s failed", file_id)
            finally:
                exchange.workspace.close()

    async def _prepare(self, owner: str, file_id: str, exchange: Exchange) -> None:
        """For the first model that can take it."""
        files = Files(self._store, owner, exchange.workspace.annex(self._store.work).new_path)
        for model in await self._fleet.models():
            content = [{"type": "file", "file": {"file_id": file_id}}]
            body = {"model": model, "messages": [{"role": "user", "content": content}]}
            with suppress(MediaLimitError):
                request = chat_from(body, self._server.max_text_bytes)
                await files.attach(request.media)
                await self._pipeline.plan(request, exchange)
                return
