"""Enforce the timeouts on a backend's reply, and feed its timings to the router."""

import asyncio
import math
import time
from types import TracebackType
from typing import Self

from gateway.backends.base import RawReply
from gateway.config.settings import Timeouts
from gateway.core.errors import BackendTimeoutError
from gateway.core.events import Note
from gateway.core.plain import RawBatch, chunks_of
from gateway.core.request import Json
from gateway.routing.router import Lease

PREFILL_MARGIN = 3  # a long prompt slows as it grows, and must not pass for a stall
_OUTPUT = ("content", "reasoning", "reasoning_content", "tool_calls")


class TimedReply:
    """Wraps a backend's reply, raising BackendTimeoutError if the backend stalls.

    Only time spent waiting in `next` can run out, so a slow client is no backend's fault.
    """

    def __init__(
        self, batches: RawReply, lease: Lease, limits: Timeouts, *, streamed: bool
    ) -> None:
        self._batches = batches
        self._lease = lease
        self.notes: dict[str, None] = {}  # from the backend, each once
        self._streamed = streamed
        self._began = self._asked_at = self._returned_at = time.monotonic()
        self._limit, self._waiting = asyncio.timeout(None), False
        self._timer: asyncio.TimerHandle | None = None
        self._client_s = 0.0  # spent on the client, not on the backend
        lease.upstream.load.send(lease.in_flight, self._began, streamed=streamed)
        # Cache hits that we did not foresee make the learned prefill speed too optimistic here.
        latency = lease.upstream.load.latency
        token_s = max(latency.costs.prompt_token, latency.prior.prompt_token)
        prefill_s = lease.in_flight.tokens_ahead * token_s
        configured_s = limits.first_token_s or limits.silence_s
        self._first_token_s = configured_s + PREFILL_MARGIN * prefill_s
        self._silence_s = limits.silence_s
        self._interval_s = limits.health_interval_s
        # A job has no deadline that would end a reply that hangs, so each of its calls has one.
        self._call_s = math.inf if lease.mode == "live" else limits.request_s

    @property
    def paced_by_backend(self) -> bool:
        """Whether at least half the time went on the backend, so that it is worth learning from."""
        return self._client_s <= (time.monotonic() - self._began) / 2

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
            raise self._timeout_error() from None
        finally:
            await self._batches.aclose()

    async def next(self) -> RawBatch | None:
        """Return the next batch of raw chunks, or None at the end. Notes go to `notes`."""
        lease, self._asked_at, self._waiting = self._lease, time.monotonic(), True
        self._client_s += self._asked_at - self._returned_at
        if self._timer is None and not lease.upstream.built_in:
            self._check_deadline()
        while isinstance(chunks := await anext(self._batches, None), Note):
            self.notes[chunks.text] = None
        self._returned_at, self._waiting = time.monotonic(), False
        if self._timer is None and not self._limit.expired():
            self._limit.reschedule(None)  # it may have come just as its time ran out
        if (
            not lease.in_flight.has_first_token
            and self._streamed
            and chunks
            and any(map(_has_token, chunks_of(chunks)))
        ):
            lease.upstream.load.first_token(lease.in_flight, self._returned_at)
            self._stop_timer()  # the next deadline may be sooner
        return chunks

    def heard(self) -> None:
        """Start the silence anew, since a token has gone by while `next` waits."""
        self._asked_at = time.monotonic()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _check_deadline(self) -> None:
        """Time out if the deadline has passed, or else set a timer for it.

        One timer follows a deadline that moves, since a timer for each chunk is costly.
        """
        self._timer = None
        if not self._waiting:
            return
        if (left_s := min(self._deadline(), self._began + self._call_s) - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left_s, self._check_deadline)
        else:
            self._limit.reschedule(0)

    def _deadline(self) -> float:
        """Return when the wait ends. With no stream, health checks that show progress extend it."""
        if not self._streamed:
            progress_at = max(self._began, self._lease.upstream.worked_at)
            return progress_at + self._first_token_s + self._interval_s
        if self._lease.in_flight.has_first_token:
            return self._asked_at + self._silence_s
        return self._began + self._first_token_s

    def _timeout_error(self) -> BackendTimeoutError:
        if self._began + self._call_s < self._deadline():
            return BackendTimeoutError(
                f"The backend did not finish its reply in {self._call_s:g} s (timeouts.request_s)."
            )
        if self._lease.in_flight.has_first_token:
            return BackendTimeoutError(
                f"The backend sent nothing for {self._silence_s:g} s (timeouts.silence_s)."
            )
        what = "sent no token" if self._streamed else "showed no sign of work"
        return BackendTimeoutError(
            f"The backend {what} for {self._first_token_s:.3g} s (timeouts.first_token_s)."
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
        return False  # the parser will say what is wrong with it
