"""Run several worker processes on one port."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from gateway.cluster.exchange import LocalExchangeServer
from gateway.core.errors import ConfigError
from gateway.runtime.control import ConfigWatcher, ControlCommand, WorkerSockets
from gateway.telemetry.usage_stores import MemoryUsageStore
from gateway.workers.channel import Channel
from gateway.workers.workspace import Workspace, touch_own_folders

log = logging.getLogger(__name__)
RESTART_S = 1
TOUCH_S = 1
WorkerMain = Callable[[int, WorkerSockets], None]  # takes the worker's index


class Supervisor:
    """Starts the workers, relays signals and reloads to them, and replaces any that dies.

    It also serves the state exchange and the usage totals that they use when there is no Redis.
    """

    def __init__(self, watcher: ConfigWatcher, listener: socket.socket, main: WorkerMain) -> None:
        self._main = main
        self._watcher = watcher
        self._listener = listener
        self._exchange = LocalExchangeServer()
        self._usage = MemoryUsageStore()
        self._workers: set[Channel] = set()
        self._stop_command: ControlCommand | None = None
        self._last_command: ControlCommand | None = None
        self._has_served = False

    async def run(self, *, loopback: bool) -> None:
        """Run until every worker has stopped. Raise ConfigError if they cannot start."""
        server, loop = self._watcher.settings.server, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._broadcast, "drain")
        loop.add_signal_handler(
            signal.SIGINT, lambda: self._broadcast("abort" if self._stop_command else "drain")
        )
        with closing(Workspace(server.spool_dir)) as workspace:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(workspace.folder)
            watching = asyncio.create_task(self._watcher.run(self._broadcast, loopback=loopback))
            tasks = [
                asyncio.create_task(self._keep_worker_running(index, workspace.folder))
                for index in range(server.workers)
            ]
            while (await asyncio.wait(tasks, timeout=min(TOUCH_S, server.abandoned_s / 4)))[1]:
                touch_own_folders()
            watching.cancel()
        for task in tasks:
            task.result()

    def _broadcast(self, command: ControlCommand) -> None:
        self._last_command = command
        if command in ("drain", "abort"):
            self._stop_command = command
            self._listener.close()  # or the port would go on accepting after the last worker
        for worker in self._workers:
            worker.send(command)

    async def _keep_worker_running(self, index: int, metrics: Path) -> None:
        """Run a worker, and another each time it dies, until the gateway stops."""
        try:
            while not self._stop_command:
                pid, code = await self._run_worker(index)
                mark_process_dead(pid, str(metrics))  # type: ignore[no-untyped-call]
                if self._stop_command:
                    return
                if not self._has_served:
                    raise ConfigError("a worker could not start; the lines above say why")
                log.warning("Worker %s ended with status %s, and is replaced.", pid, code)
                await asyncio.sleep(RESTART_S)
        finally:
            self._broadcast(self._stop_command or "drain")

    async def _run_worker(self, index: int) -> tuple[int | None, int | None]:
        """Run one worker process to its end. Return its id and exit status."""
        commands, their_commands = socket.socketpair()
        exchange, their_exchange = socket.socketpair()
        usage, their_usage = socket.socketpair()
        with their_commands, their_exchange, their_usage:
            args = index, WorkerSockets(self._listener, their_commands, their_exchange, their_usage)
            process = multiprocessing.get_context("spawn").Process(target=self._main, args=args)
            process.start()
        with (
            closing(await Channel.over(commands)) as worker,
            closing(await Channel.over(exchange)) as exchange_channel,
            closing(await Channel.over(usage)) as usage_channel,
        ):
            worker.send(self._watcher.settings)
            if isinstance(last := self._stop_command or self._last_command, str):
                worker.send(last)
            self._workers.add(worker)
            serving = asyncio.gather(
                self._exchange.serve(exchange_channel), self._usage.serve(usage_channel)
            )
            while await worker.receive():
                self._has_served = True
            self._workers.remove(worker)
            await asyncio.to_thread(process.join)
            await serving
        return process.pid, process.exitcode
