"""Hand out places on backends. When all that would do are full, requests wait in one queue."""

import asyncio
import math
import time
from dataclasses import dataclass

from gateway.config.settings import RoutingSettings
from gateway.errors import BusyError, GatewayError, UnavailableError
from gateway.fleet.attempts import Attempts
from gateway.fleet.member import Member
from gateway.fleet.router import Job, Router

MAX_RETRY_AFTER_S = 60


@dataclass(eq=False)
class _Waiter:
    attempts: Attempts
    wanted: dict[str, Member]  # by name, which outlasts a reload
    since: float
    turn: asyncio.Future[Job]


class Dispatcher:
    def __init__(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self.router = Router(settings.spill_after_s)
        self._queue: dict[_Waiter, None] = {}  # in order of arrival

    def configure(self, settings: RoutingSettings) -> None:
        self._settings, self.router.spill_after_s = settings, settings.spill_after_s

    @property
    def queued(self) -> int:
        return len(self._queue)

    def longest_waits(self, most: int, now: float) -> dict[str, list[float]]:
        """In seconds, by the name of each backend that is waited for."""
        waits: dict[str, list[float]] = {}
        for waiter in self._queue:
            for name in waiter.wanted:
                if len(found := waits.setdefault(name, [])) < most:
                    found.append(now - waiter.since)
        return waits

    def take(self, attempts: Attempts) -> Job | None:
        """A place, if one is free. This jumps no queue: `release` serves those who wait first."""
        return self.router.place(attempts, self.router.shortlist(attempts), time.monotonic())

    async def wait(self, attempts: Attempts) -> Job:
        limits = self._settings
        wanted = {member.name: member for member, _ in self.router.shortlist(attempts)}
        turn = asyncio.get_running_loop().create_future()
        waiter = _Waiter(attempts, wanted, time.monotonic(), turn)
        if attempts.retrying:  # it was let in once, and its backend's failure is not its fault
            self._queue = {waiter: None} | self._queue
        elif len(self._queue) < limits.max_queue:
            self._queue[waiter] = None
        else:
            why = f"{len(self._queue)} requests are waiting (routing.max_queue)"
            return self._last_resort(waiter, BusyError, why)
        try:
            await asyncio.wait([waiter.turn], timeout=limits.queue_s)
        except asyncio.CancelledError:
            if waiter.turn.done() and not waiter.turn.exception():
                self.release(waiter.turn.result())
            raise
        finally:
            self._queue.pop(waiter, None)
        if waiter.turn.done():
            return waiter.turn.result()
        why = f"no place came free in {limits.queue_s:g} s (routing.queue_s)"
        return self._last_resort(waiter, UnavailableError, why)

    def release(self, job: Job) -> None:
        job.member.load.release(job.ticket, time.monotonic())
        self.offer(job.member)

    def offer(self, member: Member) -> None:
        """Give whatever room it has to those who wait for it."""
        served = []
        for waiter in self._queue:
            if not member.has_room:
                break
            if member.name in waiter.wanted and self._serve(waiter):
                served.append(waiter)
        for waiter in served:
            del self._queue[waiter]

    def reconsider(self) -> None:
        """A backend has come, gone or changed, so any waiting request may have a place."""
        self._queue = {waiter: None for waiter in self._queue if not self._serve(waiter)}

    def _serve(self, waiter: _Waiter) -> bool:
        try:
            offers = self.router.shortlist(waiter.attempts)
            job = self.router.place(waiter.attempts, offers, time.monotonic())
        except GatewayError as error:
            waiter.turn.set_exception(error)
            return True
        if job:
            waiter.turn.set_result(job)
        waiter.wanted = {member.name: member for member, _ in offers}
        return job is not None

    def _last_resort(self, waiter: _Waiter, refusal: type[UnavailableError], why: str) -> Job:
        now, attempts = time.monotonic(), waiter.attempts
        spare = [(m, plan) for m, plan in attempts.offers() if m.fallback and m.state == "up"]
        if job := self.router.place(attempts, spare, now):
            return job
        wanted = waiter.wanted.values()
        per_s = sum(m.max_in_flight / self.router.typical_s(m, now) for m in wanted)
        error = refusal(f"Every backend for this request is full, and {why}. Try again later.")
        error.retry_after_s = min(math.ceil((len(self._queue) + 1) / per_s), MAX_RETRY_AFTER_S)
        raise error
