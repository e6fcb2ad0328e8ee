"""Drive the gateway's own planning and routing code against simulated servers."""

import heapq
import random
import statistics
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, cast

from benchmarks.routing.caches import BLOCK_TOKENS
from benchmarks.routing.engine import Hardware, SimulatedRequest, SimulatedServer
from benchmarks.routing.traffic import CHAT, SimulatedConversation, Workload, conversation
from gateway.backends.base import Backend
from gateway.config.backends import BackendSettings
from gateway.config.capabilities import PartialCapabilities
from gateway.config.settings import BreakerSettings, RoutingSettings
from gateway.engine.attempts import Attempts
from gateway.routing.policy import Candidate
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease, Router
from gateway.routing.upstream import Upstream

ROUND_ROBIN = "round_robin"
POLICIES = ("soonest_finish", ROUND_ROBIN, "least_in_flight")
# The Spark's prefill and decode, and the B200's decode and peak, are published. The rest are
# assumed, and the H100's differ from its profile on purpose.
FLEET = (
    Hardware("dgx-spark", 131_072, 9_900, 60, 700, 64, 1_000_000, batched_tokens=32_768),
    Hardware("h100", 16_384, 28_000, 190, 4_500, 256, 2_000_000),
    Hardware("b200", 16_384, 100_000, 762, 12_479, 256, 6_000_000),
)
LONG_CONTEXTS = tuple(replace(each, context=131_072) for each in FLEET)
THREE_H100S = LONG_CONTEXTS[1:2] * 3


class _Sent(NamedTuple):
    lease: Lease
    arrived: float
    talk: SimulatedConversation
    turn: int
    credited_tokens: float


@dataclass(frozen=True)
class Scenario:
    """The conditions of one run. `load` is a share of the fleet's `capacity`."""

    load: float
    seed: int = 0
    workload: Workload = CHAT
    fleet: tuple[Hardware, ...] = FLEET
    caching: bool = True
    profiles: bool = True  # without them, every speed has to be learned
    duration_s: float = 600


@dataclass
class Outcome:
    """What one run measured. The token counts are sums over its requests."""

    seconds: list[float] = field(default_factory=list)  # from each arrival to the last token
    prompt_tokens: int = 0
    hit_tokens: int = 0  # that the servers' prefix caches held
    credited_tokens: float = 0  # that the router expected them to
    false_tokens: float = 0  # of those, beyond the request's hit

    @property
    def p95(self) -> float:
        return statistics.quantiles(self.seconds, n=20)[-1]


def upstream(
    name: str, hardware: Hardware, *, profile: bool = True, caching: bool = True
) -> Upstream:
    """Return an upstream that is up and discovered, with no backend behind it."""
    entry = BackendSettings(url="http://simulated", profile=hardware.profile if profile else None)
    made = Upstream(name, cast(Backend, None), entry, BreakerSettings())
    discovered = PartialCapabilities(
        family="nemotron-omni",
        max_model_len=hardware.context,
        prefix_caching=caching,
        kv_cache_tokens=hardware.cache_tokens,
    )
    made.resolver.discover(discovered)
    made.up = True
    return made


def capacity(scenario: Scenario) -> float:
    """Return the conversations a second that a fleet finishes with full batches.

    With caches on, each turn hits all the whole blocks of the one before it, or of its system text.
    """
    rng, pool, sample = random.Random(0), [upstream("spark", FLEET[0])], 2000
    prompt = reply = 0
    for number in range(sample):
        talk = conversation(number, rng, scenario.workload)
        video = talk.video_s and Attempts(talk.prepared(0, pool)).plan().plans[0][1].media_tokens
        lengths = [talk.prompt(turn, video).tokens for turn in range(len(talk.turns))]
        blocks = sum(known // BLOCK_TOKENS for known in [talk.system_tokens, *lengths[:-1]])
        prompt += sum(lengths) - blocks * BLOCK_TOKENS * scenario.caching
        reply += sum(turn.reply_tokens for turn in talk.turns)
    return sum(sample / (prompt / s.prefill_tps + reply / s.peak_tps) for s in scenario.fleet)


class Simulation:
    """One run of a scenario under one of POLICIES, on a simulated clock."""

    def __init__(self, policy: str, scenario: Scenario) -> None:
        self._round_robin = policy == ROUND_ROBIN
        self._scenario = scenario
        self._router = Router(
            RoutingSettings.model_validate({} if self._round_robin else {"policy": policy})
        )
        self._servers = {
            upstream(
                str(n), each, profile=scenario.profiles, caching=scenario.caching
            ): SimulatedServer(each, caching=scenario.caching)
            for n, each in enumerate(scenario.fleet)
        }
        self._arrivals: list[tuple[float, int, SimulatedConversation, int]] = []
        self._order, self._turns = count(), count()
        self._in_flight: dict[SimulatedRequest, _Sent] = {}
        self._outcome = Outcome()

    def run(self, full_rate: float) -> Outcome:
        """Send the scenario's share of `full_rate` conversations a second, until all have ended."""
        scenario, at = self._scenario, 0.0
        rng = random.Random(scenario.seed)
        while (at := at + rng.expovariate(full_rate * scenario.load)) < scenario.duration_s:
            self._arrive(at, conversation(next(self._order), rng, scenario.workload), 0)
        while self._arrivals or self._in_flight:
            server = min(self._servers.values(), key=SimulatedServer.next_event)
            if self._arrivals and self._arrivals[0][0] < server.next_event():
                now, _, talk, turn = heapq.heappop(self._arrivals)
                self._send(talk, turn, now)
            else:
                self._step(server, server.next_event())
        return self._outcome

    def _arrive(self, at: float, talk: SimulatedConversation, turn: int) -> None:
        heapq.heappush(self._arrivals, (at, next(self._order), talk, turn))

    def _send(self, talk: SimulatedConversation, turn: int, now: float) -> None:
        routing = Attempts(talk.prepared(turn, list(self._servers))).plan()
        chosen = self._choose(routing, now)
        lease = self._router.start(routing, chosen, now)
        lease.upstream.load.send(lease.in_flight, now, streamed=talk.streamed)
        prompt = talk.prompt(turn, lease.plan.media_tokens)
        run = SimulatedRequest(prompt, talk.turns[turn].reply_tokens)
        self._in_flight[run] = _Sent(lease, now, talk, turn, chosen.hit.block_tokens)
        self._servers[lease.upstream].submit(run, now)

    def _choose(self, routing: RoutingRequest, now: float) -> Candidate:
        """Choose by the policy. Round-robin too chooses only from the router's shortlist."""
        router = self._router
        candidates = router.candidates(routing, router.shortlist(routing), now)
        if self._round_robin and len(candidates) > 1:
            return candidates[next(self._turns) % len(candidates)]
        return router.best(candidates)

    def _step(self, server: SimulatedServer, now: float) -> None:
        first, ended = server.advance(now)
        if first and self._in_flight[first].talk.streamed:
            lease = self._in_flight[first].lease
            lease.upstream.load.first_token(lease.in_flight, now)
        for run in ended:
            lease, began, talk, turn, credited = self._in_flight.pop(run)
            self._router.succeeded(lease, run.reply_tokens, now, prompt_tokens=run.prompt.tokens)
            lease.upstream.load.release(lease.in_flight, now)
            outcome, hit = self._outcome, run.hit_tokens or 0
            outcome.seconds.append(now - began)
            outcome.prompt_tokens += run.prompt.tokens
            outcome.hit_tokens += hit
            outcome.credited_tokens += credited
            outcome.false_tokens += max(0, credited - hit)
            if turn + 1 < len(talk.turns):
                self._arrive(now + talk.turns[turn].pause_s, talk, turn + 1)
