"""Drive the gateway's own planning and routing code against simulated servers."""

import heapq
import random
from dataclasses import dataclass
from itertools import count
from typing import cast

from benchmarks.routing.engine import Hardware, SimulatedRequest, SimulatedServer
from benchmarks.routing.traffic import SimulatedConversation, conversation
from gateway.backends.base import Backend
from gateway.config.backends import BackendSettings
from gateway.config.capabilities import PartialCapabilities
from gateway.config.settings import BreakerSettings, RoutingSettings
from gateway.engine.attempts import Attempts
from gateway.routing.request import RoutingRequest
from gateway.routing.router import Lease, Router
from gateway.routing.upstream import Upstream

POLICIES = ("gateway", "round-robin", "least-in-flight")
# The Spark's prefill and decode, and the B200's decode and peak, are published. The rest are
# assumed, and the H100's differ from its profile on purpose.
FLEET = (
    Hardware("dgx-spark", 131_072, 9_900, 60, 700, 64, 1_000_000),
    Hardware("h100", 16_384, 28_000, 190, 4_500, 256, 2_000_000),
    Hardware("b200", 16_384, 100_000, 762, 12_479, 256, 6_000_000),
)
_Sent = tuple[Lease, float, SimulatedConversation, int]  # with its arrival time and its turn


@dataclass(frozen=True)
class Scenario:
    """The conditions of one run. `load` is a share of the fleet's `capacity`."""

    load: float
    seed: int = 0
    caching: bool = True
    profiles: bool = True  # without them, every speed has to be learned
    duration_s: float = 600


def upstream(
    name: str, hardware: Hardware, *, profile: bool = True, caching: bool = True
) -> Upstream:
    """Return an upstream that is up and discovered, with no backend behind it."""
    entry = BackendSettings(url="http://simulated", profile=hardware.profile if profile else None)
    made = Upstream(name, cast(Backend, None), entry, BreakerSettings())
    discovered = PartialCapabilities(
        family="nemotron-omni", max_model_len=hardware.context, prefix_caching=caching
    )
    made.resolver.discover(discovered)
    made.up = True
    return made


def capacity(*, caching: bool) -> float:
    """Return the conversations a second that the fleet finishes with full batches and no miss."""
    rng, pool, sample = random.Random(0), [upstream("spark", FLEET[0])], 2000
    prompt = reply = 0
    for number in range(sample):
        talk = conversation(number, rng)
        lengths = [
            Attempts(talk.prepared(n, pool)).plan().plans[0][1].prompt_tokens
            for n in range(len(talk.turns))
        ]
        prompt += lengths[-1] if caching else sum(lengths)
        reply += sum(turn.reply_tokens for turn in talk.turns)
    return sum(sample / (prompt / each.prefill_tps + reply / each.peak_tps) for each in FLEET)


class Simulation:
    """One run of a scenario under one of POLICIES, on a simulated clock."""

    def __init__(self, policy: str, scenario: Scenario) -> None:
        self._policy = policy
        self._scenario = scenario
        self._router = Router(RoutingSettings())
        self._servers = {
            upstream(
                each.profile, each, profile=scenario.profiles, caching=scenario.caching
            ): SimulatedServer(each, caching=scenario.caching)
            for each in FLEET
        }
        self._arrivals: list[tuple[float, int, SimulatedConversation, int]] = []
        self._order, self._turns = count(), count()
        self._ties = random.Random(scenario.seed)
        self._in_flight: dict[SimulatedRequest, _Sent] = {}
        self._seconds: list[float] = []

    def run(self, full_rate: float) -> list[float]:
        """Return each request's time from its arrival to its last token."""
        rng, at = random.Random(self._scenario.seed), 0.0
        while (
            at := at + rng.expovariate(full_rate * self._scenario.load)
        ) < self._scenario.duration_s:
            self._arrive(at, conversation(next(self._order), rng), 0)
        while self._arrivals or self._in_flight:
            server = min(self._servers.values(), key=SimulatedServer.next_event)
            if self._arrivals and self._arrivals[0][0] < server.next_event():
                now, _, talk, turn = heapq.heappop(self._arrivals)
                self._send(talk, turn, now)
            else:
                self._step(server, server.next_event())
        return self._seconds

    def _arrive(self, at: float, talk: SimulatedConversation, turn: int) -> None:
        heapq.heappush(self._arrivals, (at, next(self._order), talk, turn))

    def _send(self, talk: SimulatedConversation, turn: int, now: float) -> None:
        lease = self._acquire(Attempts(talk.prepared(turn, list(self._servers))).plan(), now)
        lease.upstream.load.send(lease.in_flight, now, streamed=talk.streamed)
        run = SimulatedRequest(talk.number, lease.plan.prompt_tokens, talk.turns[turn].reply_tokens)
        self._in_flight[run] = lease, now, talk, turn
        self._servers[lease.upstream].submit(run, now)

    def _acquire(self, routing: RoutingRequest, now: float) -> Lease:
        """Take a slot by the policy. The baselines too choose only from the router's shortlist."""
        router = self._router
        candidates = router.candidates(routing, router.shortlist(routing), now)
        if self._policy == "round-robin":
            candidate = (
                candidates[next(self._turns) % len(candidates)]
                if len(candidates) > 1
                else candidates[0]
            )
        elif self._policy == "least-in-flight":
            candidate = min(
                candidates, key=lambda each: (each.upstream.load.requests, self._ties.random())
            )
        else:
            candidate = router.best(candidates)
        return router.start(routing, candidate, now)

    def _step(self, server: SimulatedServer, now: float) -> None:
        first, ended = server.advance(now)
        if first and self._in_flight[first][2].streamed:
            lease = self._in_flight[first][0]
            lease.upstream.load.first_token(lease.in_flight, now)
        for run in ended:
            lease, began, talk, turn = self._in_flight.pop(run)
            self._router.succeeded(lease, run.reply_tokens, now)
            lease.upstream.load.release(lease.in_flight, now)
            self._seconds.append(now - began)
            if turn + 1 < len(talk.turns):
                self._arrive(now + talk.turns[turn].pause_s, talk, turn + 1)
