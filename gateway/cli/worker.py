"""One of several workers: a server that takes its orders from the supervisor."""

import asyncio
import signal
import socket
from types import FrameType

import uvloop

from gateway.cli.server import Server, calm_collector
from gateway.cluster.channel import Channel
from gateway.cluster.hub import HubBoard
from gateway.config.settings import Settings
from gateway.media.pool import default_size
from gateway.telemetry.outlet import logging_to_stderr

POLL_S = 0.05


class _Worker(Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:
            self.obey("drain")


def share_of(settings: Settings, slot: int) -> Settings:
    """The media pool and the cache in memory are the machine's, so each worker has a part."""
    media, workers = settings.media, settings.server.workers
    each, spare = divmod(media.workers or default_size(), workers)
    cache = media.cache.model_copy(update={"memory_bytes": media.cache.memory_bytes // workers})
    media = media.model_copy(update={"workers": max(1, each + (slot < spare)), "cache": cache})
    return settings.model_copy(update={"media": media})


def run(slot: int, listener: socket.socket, orders: socket.socket, board: socket.socket) -> None:
    with logging_to_stderr():
        uvloop.run(_serve(slot, listener, orders, board))


async def _serve(
    slot: int, listener: socket.socket, orders: socket.socket, board: socket.socket
) -> None:
    supervisor = await Channel.over(orders)
    if (settings := await supervisor.receive()) is None:
        return
    server = _Worker(share_of(settings, slot))
    calm_collector()
    server.runtime.hub = HubBoard(await Channel.over(board))

    async def obey() -> None:
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        supervisor.send("started")
        while order := await supervisor.receive():
            server.obey(share_of(order, slot) if isinstance(order, Settings) else order)
        server.obey("drain")  # the supervisor was killed

    obeying = asyncio.create_task(obey())
    await server.serve([listener])
    obeying.cancel()
