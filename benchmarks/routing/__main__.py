"""Print the routing benchmark's tables. Usage: python -m benchmarks.routing [SEEDS]"""

import random
import statistics
import sys
import time
from dataclasses import replace
from functools import cache

from benchmarks.routing.simulation import (
    FLEET,
    LONG_CONTEXTS,
    POLICIES,
    THREE_H100S,
    Outcome,
    Scenario,
    Simulation,
    capacity,
    upstream,
)
from benchmarks.routing.traffic import DOCUMENTS, conversation
from gateway.config.settings import RoutingSettings
from gateway.engine.attempts import Attempts
from gateway.routing.router import Router

LOADS = (0.3, 0.6, 0.9)
SCENARIOS = {
    "Chat": Scenario(0),
    "Chat, no prefix caches": Scenario(0, caching=False),
    "Chat, no profiles": Scenario(0, profiles=False),
    "Documents": Scenario(0, workload=DOCUMENTS, fleet=LONG_CONTEXTS, duration_s=300),
    "Documents, three H100s": Scenario(0, workload=DOCUMENTS, fleet=THREE_H100S, duration_s=300),
}
CHOICES, ROUNDS = 1000, 5


@cache
def simulate(policy: str, scenario: Scenario, full_rate: float) -> Outcome:
    """Run a scenario once. Only the first policy reads speeds, so the others' runs are shared."""
    if policy != POLICIES[0] and not scenario.profiles:
        return simulate(policy, replace(scenario, profiles=True), full_rate)
    return Simulation(policy, scenario).run(full_rate)


def completion_times(seeds: int) -> None:
    """Print each policy's simulated p95 completion time, by scenario and load."""
    print(f"Simulated p95 completion time in seconds, as the median of {seeds} seeds, and the")
    print(
        "shares of prompt tokens that hit, that the router expected to, and that it wrongly did\n"
    )
    print("| Set-up | Load | Gateway | Round-robin | Least in flight | Ratio to each ", end="")
    print("| Hit | Expected | Wrongly |")
    print("| --- " * 9 + "|")
    for name, scenario in SCENARIOS.items():
        rate = capacity(scenario)
        for load in LOADS:
            runs = [replace(scenario, load=load, seed=seed) for seed in range(seeds)]
            outcomes = [[simulate(policy, run, rate) for run in runs] for policy in POLICIES]
            ours, robin, least = (statistics.median(o.p95 for o in each) for each in outcomes)
            print(
                f"| {name} | {load:.0%} | {ours:.1f} | {robin:.1f} | {least:.1f} "
                f"| {ours / robin:.3f}, {ours / least:.2f} | {hit_shares(outcomes[0])} |",
                flush=True,
            )


def hit_shares(outcomes: list[Outcome]) -> str:
    """Return the cells for the tokens that hit, were expected to, and were wrongly expected to."""
    counts = [(each.hit_tokens, each.credited_tokens, each.false_tokens) for each in outcomes]
    total = sum(each.prompt_tokens for each in outcomes)
    return " | ".join(f"{sum(column) / total:.1%}" for column in zip(*counts, strict=True))


def choice_s(backends: int, kinds: int, *, video: bool) -> float:
    """Return the median seconds from a prepared request to a slot.

    That covers planning, hashing, the forecasts and the choice.
    """
    pool = [
        upstream(
            str(n), replace(FLEET[n % kinds % 3], context=FLEET[n % kinds % 3].context + n % kinds)
        )
        for n in range(backends)
    ]
    router, rng, timings = Router(RoutingSettings()), random.Random(0), []
    while len(timings) < CHOICES // max(1, kinds // 10):
        talk = conversation(len(timings), rng)
        if bool(talk.video_s) == video:
            prepared, now = talk.prepared(len(talk.turns) - 1, pool), len(timings) / 100
            began = time.perf_counter()
            routing = Attempts(prepared).plan()
            router.acquire(routing, router.shortlist(routing), now)
            timings.append(time.perf_counter() - began)
    return statistics.median(timings)


def choice_times() -> None:
    """Print the measured time of one routing choice, by the size of the fleet."""
    fleets = {"3": (3, 3), "100 of 3 kinds": (100, 3), "100, all unlike": (100, 100)}
    cases = [(name, video) for name in fleets for video in (False, True)]
    # In rounds, so that a busy moment on the machine does not fall on one case.
    rounds = [
        [choice_s(*fleets[name], video=video) for name, video in cases] for _ in range(ROUNDS)
    ]
    times = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print("One choice, measured: the median in ms, and its ratio to a choice among 3\n")
    print("| Backends | Text | Video |")
    print("| --- " * 3 + "|")
    for name in fleets:
        pairs = ((times[name, video], times["3", video]) for video in (False, True))
        print(f"| {name} | {' | '.join(f'{1000 * t:.2f} ({t / few:.1f}x)' for t, few in pairs)} |")


if __name__ == "__main__":
    choice_times()
    print()
    completion_times(int(sys.argv[1]) if sys.argv[1:] else 3)
