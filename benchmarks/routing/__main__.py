"""Print the routing benchmark's tables. Usage: python -m benchmarks.routing [SEEDS]"""

import random
import statistics
import sys
import time
from dataclasses import replace

from benchmarks.routing.simulation import FLEET, POLICIES, Scenario, Simulation, capacity, upstream
from benchmarks.routing.traffic import conversation
from gateway.config.settings import RoutingSettings
from gateway.engine.attempts import Attempts
from gateway.routing.router import Router

LOADS = (0.3, 0.6, 0.9)
SCENARIOS = {
    "profiles, caches on": Scenario(0),
    "profiles, caches off": Scenario(0, caching=False),
    "no profiles, caches on": Scenario(0, profiles=False),
}
CHOICES, ROUNDS = 1000, 5


def p95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20)[-1]


def completion_times(seeds: int) -> None:
    """Print each policy's simulated p95 completion time, by scenario and load."""
    print(f"Simulated p95 completion time in seconds, as the median of {seeds} seeds\n")
    print("| Set-up | Load | Gateway | Round-robin | Least in flight | Ratio to each |")
    print("| --- " * 6 + "|")
    for name, scenario in SCENARIOS.items():
        rate = capacity(caching=scenario.caching)
        for load in LOADS:
            runs = [replace(scenario, load=load, seed=seed) for seed in range(seeds)]
            ours, robin, least = (
                statistics.median(p95(Simulation(policy, run).run(rate)) for run in runs)
                for policy in POLICIES
            )
            print(
                f"| {name} | {load:.0%} | {ours:.1f} | {robin:.0f} | {least:.1f} "
                f"| {ours / robin:.3f}, {ours / least:.2f} |",
                flush=True,
            )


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
