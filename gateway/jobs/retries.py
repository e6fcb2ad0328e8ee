"""Decide whether a job's request is tried again, and when. No I/O."""

from dataclasses import dataclass

from gateway.core.errors import (
    BackendBusyError,
    BackendError,
    DiskFullError,
    GatewayError,
    UnavailableError,
)

MAX_FAILURES = 4
FIRST_PAUSE_S, MAX_PAUSE_S = 0.5, 8


@dataclass(frozen=True)
class RetryState:
    tries: int = 0
    failures: int = 0  # of the tries, those that the request itself may have caused

    @property
    def pause_s(self) -> float:
        return min(FIRST_PAUSE_S * 2.0 ** min(self.tries - 1, 10), MAX_PAUSE_S)


def after_failure(state: RetryState, error: GatewayError, *, was_up: bool) -> RetryState | None:
    """Return the state for the next try, or None if the error is the request's result.

    An outage is waited out. A failure counts only on a backend that `was_up` when the call began,
    so a request that always fails, or that crashes its server, is given up.
    """
    from_backend = isinstance(error, BackendError)
    if isinstance(error, UnavailableError | DiskFullError | BackendBusyError) or (
        from_backend and error.status == 429
    ):
        return RetryState(state.tries + 1, state.failures)
    if not from_backend or error.status < 500 or state.failures + was_up >= MAX_FAILURES:
        return None
    return RetryState(state.tries + 1, state.failures + was_up)
