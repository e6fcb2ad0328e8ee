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
CHOICES = 2000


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
    print("\nOne choice, measured, as the median in ms and its ratio to a choice among 3\n")
    print("| Backends | Text | Video |")
    print("| --- " * 3 + "|")
    few = {video: choice_s(3, 3, video=video) for video in (False, True)}
    for name, backends, kinds in (("100 of 3 kinds", 100, 3), ("100, all unlike", 100, 100)):
        times = {video: choice_s(backends, kinds, video=video) for video in few}
        cells = (f"{1000 * times[video]:.2f} ({times[video] / few[video]:.1f}x)" for video in few)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    choice_times()
    print()
    completion_times(int(sys.argv[1]) if sys.argv[1:] else 3)
