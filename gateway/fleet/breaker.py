"""When to stop sending to a backend that passes its health check but fails requests. No I/O.

vLLM answers some bad requests with a 5xx, so failures alone prove nothing. After a run of them
the gateway makes a trial, with a small request of its own. A trial also closes the breaker, so
that no client's request is spent on finding out.
"""

from gateway.config.settings import BreakerSettings

MAX_DOUBLINGS = 4


class Breaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._retry_at = 0.0
        self.reset()

    def reset(self) -> None:
        self.open = False
        self._failures = self._trips = 0

    def succeeded(self) -> None:
        if not self.open:
            self.reset()

    def failed(self, now: float, *, surely_its_fault: bool) -> None:
        self._failures += 1
        if surely_its_fault and self._failures >= self._settings.failures:
            self.trip(now)

    def trip(self, now: float) -> None:
        if not self.open:
            self._open(now)

    def wants_trial(self, now: float) -> bool:
        return now >= self._retry_at if self.open else self._failures >= self._settings.failures

    def tried(self, now: float, *, passed: bool) -> None:
        if not self.wants_trial(now):
            return  # a client's request has settled it meanwhile
        if passed:
            self.open, self._failures = False, 0
        else:
            self._open(now)

    def _open(self, now: float) -> None:
        self.open = True
        self._retry_at = now + self._settings.cooldown_s * 2 ** min(self._trips, MAX_DOUBLINGS)
        self._trips += 1
