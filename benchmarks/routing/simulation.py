"""Drive the gateway's own planning and routing code against simulated servers."""

import heapq
import random
from dataclasses import dataclass
from itertools import count
from typing import cast

from benchmarks.routing.engine import Engine, Hardware, Run
from benchmarks.routing.traffic import Conversation, conversation
from gateway.backends.base import Backend
from gateway.config.settings import BackendSettings, BreakerSettings, RoutingSettings
from gateway.config.traits import Traits
from gateway.fleet.attempts import Attempts
from gateway.fleet.member import Member
from gateway.fleet.router import Job, Router

POLICIES = ("gateway", "round-robin", "least-in-flight")
# The Spark's prefill and decode, and the B200's decode and peak, are published. The rest are
# assumed, and the H100's differ from its profile on purpose.
FLEET = (
    Hardware("dgx-spark", 131_072, 9_900, 60, 700, 64, 1_000_000),
    Hardware("h100", 16_384, 28_000, 190, 4_500, 256, 2_000_000),
    Hardware("b200", 16_384, 100_000, 762, 12_479, 256, 6_000_000),
)


@dataclass(frozen=True)
class Scenario:
    load: float
    seed: int = 0
    caching: bool = True
    profiles: bool = True  # without them, every speed has to be learned
    duration_s: float = 600


def member(name: str, hardware: Hardware, *, profile: bool = True, caching: bool = True) -> Member:
    entry = BackendSettings(url="http://simulated", profile=hardware.profile if profile else None)
    made = Member(name, cast(Backend, None), entry, BreakerSettings())
    revealed = Traits(
        family="nemotron-omni", max_model_len=hardware.context, prefix_caching=caching
    )
    made.beliefs.reveal(revealed)
    made.up = True
    return made


def capacity(*, caching: bool) -> float:
    """Conversations a second that the fleet finishes with full batches and no cache miss."""
    rng, pool, sample = random.Random(0), [member("spark", FLEET[0])], 2000
    prompt = reply = 0
    for number in range(sample):
        talk = conversation(number, rng)
        lengths = [
            talk.attempts(n, pool).offers()[0][1].prompt_tokens for n in range(len(talk.turns))
        ]
        prompt += lengths[-1] if caching else sum(lengths)
        reply += sum(turn.reply_tokens for turn in talk.turns)
    return sum(sample / (prompt / each.prefill_tps + reply / each.peak_tps) for each in FLEET)


class Simulation:
    def __init__(self, policy: str, scenario: Scenario) -> None:
        self._policy = policy
        self._scenario = scenario
        self._router = Router(RoutingSettings().spill_after_s)
        self._engines = {
            member(each.profile, each, profile=scenario.profiles, caching=scenario.caching): Engine(
                each, caching=scenario.caching
            )
            for each in FLEET
        }
        self._arrivals: list[tuple[float, int, Conversation, int]] = []
        self._order, self._turns = count(), count()
        self._ties = random.Random(scenario.seed)
        self._flying: dict[Run, tuple[Job, float, Conversation, int]] = {}
        self._seconds: list[float] = []

    def run(self, full_rate: float) -> list[float]:
        """Each request's time from its arrival to its last token."""
        rng, at = random.Random(self._scenario.seed), 0.0
        while (
            at := at + rng.expovariate(full_rate * self._scenario.load)
        ) < self._scenario.duration_s:
            self._arrive(at, conversation(next(self._order), rng), 0)
        while self._arrivals or self._flying:
            engine = min(self._engines.values(), key=Engine.next_event)
            if self._arrivals and self._arrivals[0][0] < engine.next_event():
                now, _, talk, turn = heapq.heappop(self._arrivals)
                self._send(talk, turn, now)
            else:
                self._step(engine, engine.next_event())
        return self._seconds

    def _arrive(self, at: float, talk: Conversation, turn: int) -> None:
        heapq.heappush(self._arrivals, (at, next(self._order), talk, turn))

    def _send(self, talk: Conversation, turn: int, now: float) -> None:
        job = self._place(talk.attempts(turn, list(self._engines)), now)
        job.member.load.send(job.ticket, now, streamed=talk.streamed)
        run = Run(talk.number, job.plan.prompt_tokens, talk.turns[turn].reply_tokens)
        self._flying[run] = job, now, talk, turn
        self._engines[job.member].submit(run, now)

    def _place(self, attempts: Attempts, now: float) -> Job:
        """The peers too choose only among the backends that take the request whole."""
        router = self._router
        bids = router.bids(attempts, router.shortlist(attempts), now)
        if self._policy == "round-robin":
            bid = bids[next(self._turns) % len(bids)] if len(bids) > 1 else bids[0]
        elif self._policy == "least-in-flight":
            bid = min(bids, key=lambda each: (each.member.load.requests, self._ties.random()))
        else:
            bid = router.best(bids)
        return router.start(attempts, bid, now)

    def _step(self, engine: Engine, now: float) -> None:
        first, ended = engine.advance(now)
        if first and self._flying[first][2].streamed:
            job = self._flying[first][0]
            job.member.load.first_token(job.ticket, now)
        for run in ended:
            job, began, talk, turn = self._flying.pop(run)
            self._router.succeeded(job, run.reply_tokens, now)
            job.member.load.release(job.ticket, now)
            self._seconds.append(now - began)
            if turn + 1 < len(talk.turns):
                self._arrive(now + talk.turns[turn].pause_s, talk, turn + 1)
