"""How fast one backend is, learned from how long its requests take. No I/O.

A stretch of a request takes the sum of four costs, each times an amount of work. A Kalman filter
on the costs' logarithms blames each error on the costs that made up most of the prediction, so
even whole replies, which show only their total time, tell prefill and decode apart.
"""

import math
from typing import NamedTuple

from gateway.config.traits import Speed

USUAL_DECODE_TPS = 100
PREFILL_PER_DECODE = 140  # about what a Spark and a B200 both publish
PEAK_PER_DECODE = 16  # a B200's
LATENCY_S = 0.05
# Variances of logarithms: of a first guess, of one timing, and of the drift between timings.
_DOUBT, _NOISE, _DRIFT = 2.0, 0.1, 0.002
_MAX_SURPRISE = 3  # in standard deviations, so that one stall does not undo what is known
_PASSES = 4


class Costs(NamedTuple):
    """In seconds."""

    request: float
    prompt_token: float
    step: float  # one token for every running sequence, when there is just one
    neighbour: float  # what each other sequence adds to a step


class Work(NamedTuple):
    requests: float = 0
    prompt_tokens: float = 0
    steps: float = 0
    neighbour_steps: float = 0


_LEAST = Costs(0.01, 1e-6, 2e-4, 1e-5)
_MOST = Costs(60, 10, 100, 100)


def first_guess(speed: Speed) -> Costs:
    decode = speed.decode_tps or USUAL_DECODE_TPS
    prefill = speed.prefill_tps or decode * PREFILL_PER_DECODE
    peak = speed.peak_tps or decode * PEAK_PER_DECODE
    return Costs(LATENCY_S, 1 / prefill, 1 / decode, 1 / peak)


class Pace:
    def __init__(self, speed: Speed) -> None:
        self.first = first_guess(speed)
        self.informed = speed != Speed()  # by a profile or the operator
        self.start_from(self.first)

    def start_from(self, costs: Costs) -> None:
        self.costs = costs
        self._doubts = [_DOUBT] * len(costs)

    def observe(self, work: Work, seconds: float) -> None:
        if seconds <= 0 or not any(work):
            return
        # Or a server that answers faster than this floor would drag its other costs down.
        seconds += work.requests * _LEAST.request
        doubts, moves = self._doubts, [0.0] * len(work)
        # Shares change as the costs do, so a large correction is worked out again from its result.
        for _ in range(_PASSES):
            parts = [w * c * math.exp(m) for w, c, m in zip(work, self.costs, moves, strict=True)]
            total = sum(parts)
            shares = [part / total for part in parts]
            spread = _NOISE + sum(d * s * s for d, s in zip(doubts, shares, strict=True))
            error = math.log(seconds / total)
            error += sum(s * m for s, m in zip(shares, moves, strict=True))
            most = _MAX_SURPRISE * math.sqrt(spread)
            gains = [d * s / spread for d, s in zip(doubts, shares, strict=True)]
            moves = [gain * min(max(error, -most), most) for gain in gains]
            if max(map(abs, moves)) < 0.2:
                break
        moved = zip(self.costs, moves, _LEAST, _MOST, strict=True)
        self.costs = Costs(*(min(max(c * math.exp(m), low), high) for c, m, low, high in moved))
        self._doubts = [
            min(_DOUBT, d * (1 - g * s) + _DRIFT)
            for d, g, s in zip(doubts, gains, shares, strict=True)
        ]
