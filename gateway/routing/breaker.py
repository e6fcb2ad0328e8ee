"""A circuit breaker for a backend that passes its health check but fails requests. No I/O.

vLLM answers some bad requests with a 5xx, so failures alone prove nothing. After a run of them the
gateway sends a canary, a small request of its own. A canary also closes the breaker, so that no
client's request is spent on finding out.
"""

from gateway.config.settings import BreakerSettings

MAX_DOUBLINGS = 4


class Breaker:
    """Counts one backend's consecutive failures. While it is open, the backend is chosen last."""

    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._retry_at = 0.0
        self.reset()

    def reset(self) -> None:
        self.open = False
        self._failures = self._trips = 0

    def succeeded(self) -> None:
        """Clear the failure count. An open breaker stays open until a canary passes."""
        if not self.open:
            self.reset()

    def failed(self, now: float, *, backend_at_fault: bool) -> None:
        """Count a failure. At the limit, one that is certainly the backend's opens the breaker."""
        self._failures += 1
        if backend_at_fault and self._failures >= self._settings.failures:
            self.trip(now)

    def trip(self, now: float) -> None:
        """Open the breaker now, without waiting for a canary."""
        if not self.open:
            self._open(now)

    def needs_canary(self, now: float) -> bool:
        """Return whether the failures have reached their limit or, if open, the cooldown ended."""
        return now >= self._retry_at if self.open else self._failures >= self._settings.failures

    def record_canary(self, now: float, *, passed: bool) -> None:
        """Close the breaker if the canary passed, or else open it with a doubled cooldown."""
        if not self.needs_canary(now):
            return  # a client's request has settled it meanwhile
        if passed:
            self.open, self._failures = False, 0
        else:
            self._open(now)

    def _open(self, now: float) -> None:
        self.open = True
        self._retry_at = now + self._settings.cooldown_s * 2 ** min(self._trips, MAX_DOUBLINGS)
        self._trips += 1
