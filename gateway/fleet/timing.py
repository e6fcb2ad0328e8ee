"""Hold a backend's reply to its time limits, and tell the router how long it took."""

import asyncio
import time
from collections.abc import AsyncIterator
from types import TracebackType
from typing import Self

from gateway.chat.request import Json
from gateway.config.settings import Timeouts
from gateway.errors import BackendTimeoutError
from gateway.fleet.router import Job

PREFILL_MARGIN = 3  # a long prompt slows as it grows, and must not pass for a stall
_OUTPUT = ("content", "reasoning", "reasoning_content", "tool_calls")


class TimedReply:
    """Only time spent waiting in `next` can run out, so a slow client is no backend's fault."""

    def __init__(
        self, batches: AsyncIterator[list[Json]], job: Job, limits: Timeouts, *, streamed: bool
    ) -> None:
        self._batches = batches
        self._job = job
        self._streamed = streamed
        self._began = self._asked_at = self._handed_at = time.monotonic()
        self._limit, self._waiting = asyncio.timeout(None), False
        self._timer: asyncio.TimerHandle | None = None
        self._held_s = 0.0  # spent on the client, not on the backend
        job.member.load.send(job.ticket, self._began, streamed=streamed)
        # Cache hits that we did not foresee make the learned prefill speed too hopeful for this.
        pace = job.member.load.pace
        prefill_s = job.ticket.ahead * max(pace.costs.prompt_token, pace.first.prompt_token)
        self._first_s = (limits.first_token_s or limits.silence_s) + PREFILL_MARGIN * prefill_s
        self._silence_s = limits.silence_s
        self._interval_s = limits.health_interval_s

    @property
    def paced_by_backend(self) -> bool:
        return self._held_s <= (time.monotonic() - self._began) / 2

    async def __aenter__(self) -> Self:
        await self._limit.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stop_timer()
        try:
            await self._limit.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise self._timeout() from None

    async def next(self) -> list[Json] | None:
        job, self._asked_at, self._waiting = self._job, time.monotonic(), True
        self._held_s += self._asked_at - self._handed_at
        if self._timer is None and not job.member.built_in:
            self._check()
        chunks = await anext(self._batches, None)
        self._handed_at, self._waiting = time.monotonic(), False
        if self._timer is None and not self._limit.expired():
            self._limit.reschedule(None)  # it may have come just as its time ran out
        if not job.ticket.answering and self._streamed and chunks and any(map(_has_token, chunks)):
            job.member.load.first_token(job.ticket, self._handed_at)
            self._stop_timer()  # the next deadline may be sooner
        return chunks

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _check(self) -> None:
        """One timer follows a deadline that moves, since a timer for each chunk is costly."""
        self._timer = None
        if not self._waiting:
            return
        if (left_s := self._deadline() - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left_s, self._check)
        else:
            self._limit.reschedule(0)

    def _deadline(self) -> float:
        if not self._streamed:
            return max(self._began, self._job.member.worked_at) + self._first_s + self._interval_s
        if self._job.ticket.answering:
            return self._asked_at + self._silence_s
        return self._began + self._first_s

    def _timeout(self) -> BackendTimeoutError:
        if self._job.ticket.answering:
            return BackendTimeoutError(
                f"The backend sent nothing for {self._silence_s:g} s (timeouts.silence_s)."
            )
        what = "sent no token" if self._streamed else "showed no sign of work"
        return BackendTimeoutError(
            f"The backend {what} for {self._first_s:.3g} s (timeouts.first_token_s)."
        )


def _has_token(chunk: Json) -> bool:
    try:
        return any(
            choice.get("finish_reason")
            or choice.get("text")
            or any(map((choice.get("delta") or {}).get, _OUTPUT))
            for choice in chunk.get("choices") or ()
        )
    except (AttributeError, TypeError):
        return False  # the reader will say what is wrong with it
