"""Several workers on one port. Their supervisor reads the config, and replaces any that dies."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
from contextlib import closing
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from gateway.cli.orders import Order, Reloader
from gateway.cluster.channel import Channel
from gateway.cluster.hub import Hub
from gateway.errors import ConfigError
from gateway.media.janitor import keep_own
from gateway.media.workspace import Workspace

log = logging.getLogger(__name__)
RESTART_S = 1
POLL_S = 0.1


class Supervisor:
    def __init__(self, reloader: Reloader, listener: socket.socket) -> None:
        self._reloader = reloader
        self._listener = listener
        self._hub = Hub()
        self._workers: set[Channel] = set()
        self._stop: Order | None = None
        self._last: Order | None = None
        self._has_served = False

    async def run(self, *, loopback: bool) -> None:
        server, loop = self._reloader.settings.server, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._give, "drain")
        loop.add_signal_handler(signal.SIGINT, lambda: self._give("cut" if self._stop else "drain"))
        with closing(Workspace(server.spool_dir)) as workspace:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(workspace.folder)
            watching = asyncio.create_task(self._reloader.run(self._give, loopback=loopback))
            slots = [
                asyncio.create_task(self._fill(at, workspace.folder))
                for at in range(server.workers)
            ]
            while (await asyncio.wait(slots, timeout=POLL_S))[1]:
                keep_own()
            watching.cancel()
        for slot in slots:
            slot.result()

    def _give(self, order: Order) -> None:
        self._last = order
        if order in ("drain", "cut"):
            self._stop = order
            self._listener.close()  # or the port would go on accepting after the last worker
        for worker in self._workers:
            worker.send(order)

    async def _fill(self, slot: int, metrics: Path) -> None:
        try:
            while not self._stop:
                pid, code = await self._run_worker(slot)
                mark_process_dead(pid, str(metrics))  # type: ignore[no-untyped-call]
                if self._stop:
                    return
                if not self._has_served:
                    raise ConfigError("a worker could not start; the lines above say why")
                log.warning("Worker %s ended with status %s, and is replaced.", pid, code)
                await asyncio.sleep(RESTART_S)
        finally:
            self._give(self._stop or "drain")

    async def _run_worker(self, slot: int) -> tuple[int | None, int | None]:
        (orders, their_orders), (board, their_board) = socket.socketpair(), socket.socketpair()
        with their_orders, their_board:
            args = slot, self._listener, their_orders, their_board
            process = multiprocessing.get_context("spawn").Process(target=_work, args=args)
            process.start()
        with (
            closing(await Channel.over(orders)) as worker,
            closing(await Channel.over(board)) as posts,
        ):
            worker.send(self._reloader.settings)
            if isinstance(last := self._stop or self._last, str):
                worker.send(last)
            self._workers.add(worker)
            sharing = asyncio.create_task(self._hub.serve(posts))
            while await worker.receive():
                self._has_served = True
            self._workers.remove(worker)
            await asyncio.to_thread(process.join)
            await sharing
        return process.pid, process.exitcode


def _work(slot: int, listener: socket.socket, orders: socket.socket, board: socket.socket) -> None:
    # A terminal signals the whole group, and the supervisor says what that means.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for end in (listener, orders, board):
        end.set_inheritable(False)  # a media worker that held one would hide this process's death
    from gateway.cli.worker import run

    run(slot, listener, orders, board)
