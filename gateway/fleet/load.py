"""The work in flight on one backend, and when more would finish. No I/O; times are passed in.

vLLM reads prompts in order of arrival, and stalls running replies to do so. It then writes one
token a step for every running sequence.
"""

import math
from dataclasses import dataclass

from gateway.fleet.pace import Costs, Pace, Work

RECENT_S = 20
GAUGE_LAG_S = 10
_MAX_PREFILL_SHARE = 0.8


@dataclass(eq=False, slots=True)
class Ticket:
    sequences: int
    prompt_tokens: float  # that no cache holds
    position: float  # in all the prompt tokens ever sent here, of its last one
    since: float = 0  # when the stretch that is being timed began
    due: float = 0  # when its first token is expected
    ahead: float = 0  # prompt tokens to be read before its first token
    crowd: float = 0  # `Load`'s sequence-seconds at `since`
    answering: bool = False


class Load:
    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self.requests = 0
        self.sequences = 0
        self.others = 0  # sequences that did not come through this process
        self.elsewhere = 0  # requests that other gateway processes have in flight
        self.promised = 0  # places left for their requests that have waited longer than ours
        self._gauged = self._shared = 0
        self._sent = self._read = self._recent = self._crowd = self._at = 0.0
        self._unanswered: dict[Ticket, None] = {}  # streams, oldest first
        self._peaks = [0, 0]
        self._peaks_since = -math.inf

    def forecast(
        self, costs: Costs, prompt_tokens: float, steps: float, sequences: int, now: float
    ) -> tuple[float, float]:
        """Seconds until a new request's prompt is begun, and until its reply is finished."""
        # This runs for every backend of a pool, so it reads the state without advancing it.
        request_s, token_s, step_s, neighbour_s = costs
        passed = now - self._at
        wait_s = (self._sent - self._read) * token_s - passed
        if wait_s < 0:
            wait_s = 0.0
        if self._unanswered:
            wait_s += max(0.0, now - next(iter(self._unanswered)).due)
        step_s += (self.sequences + self.others + sequences - 1) * neighbour_s
        if self._recent:
            stalled = self._recent * math.exp(-passed / RECENT_S) / RECENT_S * token_s
            step_s /= 1 - (stalled if stalled < _MAX_PREFILL_SHARE else _MAX_PREFILL_SHARE)
        return wait_s, wait_s + request_s + prompt_tokens * token_s + steps * step_s

    def admit(self, prompt_tokens: float, sequences: int, now: float) -> Ticket:
        self._advance(now)
        self.requests += 1
        self.sequences += sequences
        self._peaks[1] = max(self._peaks[1], self.sequences)
        self._sent += prompt_tokens
        self._recent += prompt_tokens
        return Ticket(sequences, prompt_tokens, self._sent)

    def send(self, ticket: Ticket, now: float, *, streamed: bool) -> None:
        """Timing starts here, since preparing media is not the backend's time."""
        self._advance(now)
        costs = self.pace.costs
        ticket.since, ticket.crowd = now, self._crowd
        ticket.ahead = max(ticket.prompt_tokens, ticket.position - self._read)
        ticket.due = now + costs.request + ticket.ahead * costs.prompt_token
        if streamed:
            self._unanswered[ticket] = None

    def first_token(self, ticket: Ticket, now: float) -> None:
        self._advance(now)
        self.pace.observe(Work(1, ticket.ahead), now - ticket.since)
        oldest = next(iter(self._unanswered), None) is ticket
        self._read = ticket.position if oldest else max(self._read, ticket.position)
        self._unanswered.pop(ticket, None)
        ticket.since, ticket.crowd, ticket.answering = now, self._crowd, True

    def finish(self, ticket: Ticket, steps: float, now: float) -> None:
        """Learn from a reply that ended well."""
        self._advance(now)
        self._read = max(self._read, ticket.position)
        if (seconds := now - ticket.since) <= 0:
            return
        neighbours = max(0.0, (self._crowd - ticket.crowd) / seconds - 1)
        later = self._read - ticket.position
        if not ticket.answering:
            self.pace.observe(Work(1, ticket.ahead + later, steps, steps * neighbours), seconds)
        elif steps > 1:
            self.pace.observe(Work(0, later, steps - 1, (steps - 1) * neighbours), seconds)

    def release(self, ticket: Ticket, now: float) -> None:
        self._advance(now)
        self._unanswered.pop(ticket, None)
        self.requests -= 1
        self.sequences -= ticket.sequences
        if not self.requests:
            self._read = self._sent

    def gauge(self, sequences: int, now: float) -> None:
        """The server's own count lags, so only what exceeds our recent peak is someone else's."""
        self._advance(now)
        self._gauged = max(0, sequences - max(self._peaks))
        self.others = max(self._gauged, self._shared)
        if now - self._peaks_since >= GAUGE_LAG_S:
            self._peaks, self._peaks_since = [self._peaks[1], self.sequences], now

    def share(self, requests: int, sequences: int, promised: int, now: float) -> None:
        """What the other gateway processes say of their own work here."""
        self._advance(now)
        self.elsewhere, self._shared, self.promised = requests, sequences, promised
        self.others = max(self._gauged, self._shared)

    def _advance(self, now: float) -> None:
        if (passed := now - self._at) > 0:
            self._at = now
            self._read = min(self._sent, self._read + passed / self.pace.costs.prompt_token)
            self._recent *= math.exp(-passed / RECENT_S)
            self._crowd += passed * (self.sequences + self.others)
