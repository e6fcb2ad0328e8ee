"""Decide when a job may start one more request.

The bound is on the requests that are not on a backend. So a few are always ready for the next free
slot, as many run as the backends take, and an outage or a key's limit keeps more from starting.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Literal, TypeVar

T = TypeVar("T")
Phase = Literal["waiting", "running", "storing"]


class Pacer:
    """Counts the requests of one queue that this process has started, each a task."""

    def __init__(self, limits: Callable[[], tuple[int, int]]) -> None:
        """`limits` returns how many may be off a backend, and how many there may be in all."""
        self._limits = limits
        self._phases: dict[asyncio.Task[object], Phase] = {}
        self._running = 0
        self._changed = asyncio.Event()
        self.closed = False

    @property
    def storing(self) -> bool:
        return "storing" in self._phases.values()

    async def wait_for_room(self) -> bool:
        """Wait until another request may start. Return False if none will."""
        while not self.closed:
            lookahead, most = self._limits()
            if len(self._phases) < min(self._running + lookahead, most):
                return True
            self._changed.clear()
            await self._changed.wait()
        return False

    def start(self, request: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(request)
        self._phases[task] = "waiting"
        task.add_done_callback(self._remove)
        return task

    def move(self, task: asyncio.Task[object], phase: Phase) -> None:
        """Record a request's phase. Once the pacer is closed, one that must wait is cancelled."""
        self._running += (phase == "running") - (self._phases[task] == "running")
        self._phases[task] = phase
        self._changed.set()
        if self.closed and phase == "waiting":
            task.cancel()

    def close(self, *, cancel_running: bool) -> None:
        """Start no more requests, and cancel those that wait. A result is still stored."""
        self.closed = True
        self._changed.set()
        for task, phase in self._phases.items():
            if not task.cancelling() and phase in ("waiting", cancel_running and "running"):
                task.cancel()

    def _remove(self, task: asyncio.Task[object]) -> None:
        self._running -= self._phases.pop(task) == "running"
        self._changed.set()
