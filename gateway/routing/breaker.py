"""A circuit breaker for a backend that passes its health check but fails requests. No I/O.

A request can cause its own 5xx, timeout or repeated output, so none of those proves anything. They
make the gateway send a canary, a small request of its own, and that decides. A canary also closes
the breaker, so that no client's request is spent on finding out.
"""

from collections.abc import Callable

from gateway.config.settings import BreakerSettings

MAX_DOUBLINGS = 4
CANARY_BURST, CANARY_GAP_S = 3, 5  # requests can cause so many at once, and then one for each gap


class Breaker:
    """Counts one backend's consecutive failures. While it is open, the backend is chosen last."""

    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._retry_at = 0.0
        self._refilled_at = 0.0  # when a whole burst of canaries is allowed again
        self._suspected = False
        self.after_canary: set[Callable[[], None]] = set()  # each is called once
        self.reset()

    def reset(self) -> None:
        self.open = False
        self.degenerate = False  # the last canary's own output was
        self._failures = self._trips = 0

    @property
    def at_limit(self) -> bool:
        """Whether enough requests in a row have failed to call for a canary."""
        return self._failures >= self._settings.failures

    def succeeded(self) -> None:
        """Clear the failure count. An open breaker stays open until a canary passes."""
        if not self.open:
            self._failures = self._trips = 0

    def failed(self) -> None:
        self._failures += 1

    def suspect(self) -> None:
        """Ask for a canary whatever the count, since a reply looked degenerate."""
        self._suspected = True

    def trip(self, now: float) -> None:
        """Open the breaker until a canary passes."""
        if not self.open:
            self._open(now)

    def needs_canary(self, now: float) -> bool:
        """Return whether requests have called for a canary or, if open, the cooldown has ended."""
        if self.open:
            return now >= self._retry_at
        allowed = self._refilled_at - now <= (CANARY_BURST - 1) * CANARY_GAP_S
        return allowed and (self._suspected or self.at_limit)

    def record_canary(self, now: float, *, passed: bool, degenerate: bool = False) -> None:
        """Close the breaker if the canary passed, or else open it with a doubled cooldown."""
        if not self.open:
            self._refilled_at = max(self._refilled_at, now) + CANARY_GAP_S
        if passed:
            self.open, self._failures = False, 0
        elif self.open or self._suspected or self.at_limit:  # or a request has succeeded meanwhile
            self._open(now)
        self._suspected, self.degenerate = False, degenerate and self.open
        while self.after_canary:
            self.after_canary.pop()()

    def _open(self, now: float) -> None:
        self.open = True
        self._retry_at = now + self._settings.cooldown_s * 2 ** min(self._trips, MAX_DOUBLINGS)
        self._trips += 1
