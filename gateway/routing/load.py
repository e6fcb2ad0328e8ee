"""Track the work in flight on one backend, and forecast more. No I/O; times are passed in.

vLLM prefills prompts in order of arrival, and stalls running replies to do so. It then decodes one
token a step for every running sequence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.routing.batch_limit import FIRST_LIMIT
from gateway.routing.latency import Costs, LatencyModel, Work
from gateway.routing.queue import BackendQueue

RECENT_S = 20
GAUGE_LAG_S = 10
_MAX_PREFILL_SHARE = 0.8


@dataclass(eq=False, slots=True)
class InFlightEntry:
    """One request's share of a backend's load, and the state for timing it."""

    sequences: int
    prompt_tokens: float  # that no cache holds
    position: float  # in all the prompt tokens ever sent here, of its last one
    since: float = 0  # when the stretch that is being timed began
    due: float = 0  # when its first token is expected
    tokens_ahead: float = 0  # prompt tokens to be read before its first token
    sequence_seconds: float = 0  # `Load`'s sequence-seconds at `since`
    has_first_token: bool = False


class Reserve:
    """The slots to leave for peers' requests whose turn comes first, from `slots_to_reserve`."""

    __slots__ = ("_later", "slots")

    def __init__(self, counts: Sequence[int] = (0,)) -> None:
        self.slots, self._later = counts[0], iter(counts[1:])

    def advance(self) -> None:
        """Go on to the count for our next request, since one has had its turn."""
        self.slots = next(self._later, self.slots)


class Load:
    """One backend's requests in flight, queue and prefill backlog. It feeds timings to `latency`.

    A request goes through `admit`, `send`, `first_token` (if streaming), `finish` (if it succeeds)
    and `release`.
    """

    def __init__(self, latency: LatencyModel) -> None:
        self.latency = latency
        self.queue: BackendQueue[Any] = BackendQueue()
        self.requests = 0
        self.sequences = 0
        self.last_pick: tuple[int, float] | None = None  # the router's count then, and the time
        self.external_sequences = 0  # sequences that did not come through this process
        self.peer_requests = 0  # requests that other gateway processes have in flight
        self.peer_waiting = 0  # of their requests, apart from batch calls
        self.reserve = Reserve()
        self.batch_reserve = Reserve()  # what batch calls leave, in place of that
        self.batch_limit = FIRST_LIMIT  # applies if the backend has no `max_in_flight`
        self._server_excess = self._peer_sequences = 0
        self.tokens_sent = self._tokens_read = 0.0  # prompt tokens, sent and prefilled
        self._recent_tokens = 0.0  # prompt tokens, decaying over RECENT_S
        self._sequence_seconds = self._advanced_at = 0.0
        self._awaiting_token: dict[InFlightEntry, None] = {}  # streams, oldest first
        self._peaks = [0, 0]  # of our sequences, in the previous and the current GAUGE_LAG_S
        self._peaks_since = -math.inf

    def forecast(
        self, costs: Costs, prompt_tokens: float, steps: float, sequences: int, now: float
    ) -> tuple[float, float]:
        """Return the seconds until a new request's prefill begins, and until its reply ends."""
        # This runs for every backend of a pool, so it reads the state without advancing it.
        request_s, token_s, step_s, per_sequence_s = costs
        elapsed_s = now - self._advanced_at
        wait_s = (self.tokens_sent - self._tokens_read) * token_s - elapsed_s
        if wait_s < 0:
            wait_s = 0.0
        if self._awaiting_token:
            wait_s += max(0.0, now - next(iter(self._awaiting_token)).due)
        step_s += (self.sequences + self.external_sequences + sequences - 1) * per_sequence_s
        if self._recent_tokens:
            stalled = self._recent_tokens * math.exp(-elapsed_s / RECENT_S) / RECENT_S * token_s
            step_s /= 1 - (stalled if stalled < _MAX_PREFILL_SHARE else _MAX_PREFILL_SHARE)
        return wait_s, wait_s + request_s + prompt_tokens * token_s + steps * step_s

    def admit(
        self, prompt_tokens: float, sequences: int, now: float, *, batch: bool = False
    ) -> InFlightEntry:
        """Count a request as in flight. It must be released."""
        self._advance(now)
        self.requests += 1
        (self.batch_reserve if batch else self.reserve).advance()
        self.sequences += sequences
        self._peaks[1] = max(self._peaks[1], self.sequences)
        self.tokens_sent += prompt_tokens
        self._recent_tokens += prompt_tokens
        return InFlightEntry(sequences, prompt_tokens, self.tokens_sent)

    def send(self, in_flight: InFlightEntry, now: float, *, streamed: bool) -> None:
        """Start timing a request. The time spent preparing its media is not the backend's."""
        self._advance(now)
        costs = self.latency.costs
        in_flight.since, in_flight.sequence_seconds = now, self._sequence_seconds
        in_flight.tokens_ahead = max(
            in_flight.prompt_tokens, in_flight.position - self._tokens_read
        )
        in_flight.due = now + costs.request + in_flight.tokens_ahead * costs.prompt_token
        if streamed:
            self._awaiting_token[in_flight] = None

    def first_token(self, in_flight: InFlightEntry, now: float) -> None:
        """Learn from a stream's time to first token, and start timing its decode."""
        self._advance(now)
        self.latency.observe(Work(1, in_flight.tokens_ahead), now - in_flight.since)
        oldest = next(iter(self._awaiting_token), None) is in_flight
        self._tokens_read = (
            in_flight.position if oldest else max(self._tokens_read, in_flight.position)
        )
        self._awaiting_token.pop(in_flight, None)
        in_flight.since, in_flight.sequence_seconds = now, self._sequence_seconds
        in_flight.has_first_token = True

    def finish(self, in_flight: InFlightEntry, steps: float, now: float) -> None:
        """Learn from a reply that succeeded after `steps` decode steps."""
        self._advance(now)
        self._tokens_read = max(self._tokens_read, in_flight.position)
        if (seconds := now - in_flight.since) <= 0:
            return
        other_sequences = max(
            0.0, (self._sequence_seconds - in_flight.sequence_seconds) / seconds - 1
        )
        later_tokens = self._tokens_read - in_flight.position
        if not in_flight.has_first_token:
            self.latency.observe(
                Work(1, in_flight.tokens_ahead + later_tokens, steps, steps * other_sequences),
                seconds,
            )
        elif steps > 1:
            self.latency.observe(
                Work(0, later_tokens, steps - 1, (steps - 1) * other_sequences), seconds
            )

    def release(self, in_flight: InFlightEntry, now: float) -> None:
        """Stop counting a request, however it ended."""
        self._advance(now)
        self._awaiting_token.pop(in_flight, None)
        self.requests -= 1
        self.sequences -= in_flight.sequences
        if not self.requests:
            self._tokens_read = self.tokens_sent

    def observe_server(self, sequences: int, now: float) -> None:
        """Estimate other clients' load from the server's own count of sequences.

        That count lags, so only what exceeds our recent peak is someone else's.
        """
        self._advance(now)
        self._server_excess = max(0, sequences - max(self._peaks))
        self.external_sequences = max(self._server_excess, self._peer_sequences)
        if now - self._peaks_since >= GAUGE_LAG_S:
            self._peaks, self._peaks_since = [self._peaks[1], self.sequences], now

    def observe_peers(self, requests: int, sequences: int, now: float) -> None:
        """Record the work that other gateway processes have on this backend."""
        self._advance(now)
        self.peer_requests, self._peer_sequences = requests, sequences
        self.external_sequences = max(self._server_excess, self._peer_sequences)

    def _advance(self, now: float) -> None:
        """Bring the estimates that change with time up to `now`."""
        if (elapsed_s := now - self._advanced_at) > 0:
            self._advanced_at = now
            self._tokens_read = min(
                self.tokens_sent, self._tokens_read + elapsed_s / self.latency.costs.prompt_token
            )
            self._recent_tokens *= math.exp(-elapsed_s / RECENT_S)
            self._sequence_seconds += elapsed_s * (self.sequences + self.external_sequences)
