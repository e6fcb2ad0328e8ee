"""Usage: python -m benchmarks.routing [SEEDS]"""

import random
import statistics
import sys
import time
from dataclasses import replace

from benchmarks.routing.simulation import FLEET, POLICIES, Scenario, Simulation, capacity, member
from benchmarks.routing.traffic import conversation
from gateway.fleet.router import Router

LOADS = (0.3, 0.6, 0.9)
SET_UPS = {
    "profiles, caches on": Scenario(0),
    "profiles, caches off": Scenario(0, caching=False),
    "no profiles, caches on": Scenario(0, profiles=False),
}
CHOICES, ROUNDS = 1000, 5


def p95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20)[-1]


def completion_times(seeds: int) -> None:
    print(f"Simulated p95 completion time in seconds, as the median of {seeds} seeds\n")
    print("| Set-up | Load | Gateway | Round-robin | Least in flight | Ratio to each |")
    print("| --- " * 6 + "|")
    for name, set_up in SET_UPS.items():
        rate = capacity(caching=set_up.caching)
        for load in LOADS:
            runs = [replace(set_up, load=load, seed=seed) for seed in range(seeds)]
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
    """From a decoded request to a place on a backend: fitting, hashing, forecasts and choice."""
    pool = [
        member(
            str(n), replace(FLEET[n % kinds % 3], context=FLEET[n % kinds % 3].context + n % kinds)
        )
        for n in range(backends)
    ]
    router, rng, timings = Router(10), random.Random(0), []
    while len(timings) < CHOICES // max(1, kinds // 10):
        talk = conversation(len(timings), rng)
        if bool(talk.video_s) == video:
            attempts, now = talk.attempts(len(talk.turns) - 1, pool), len(timings) / 100
            began = time.perf_counter()
            router.place(attempts, router.shortlist(attempts), now)
            timings.append(time.perf_counter() - began)
    return statistics.median(timings)


def choice_times() -> None:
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
