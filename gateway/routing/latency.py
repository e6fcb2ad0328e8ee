"""Learn how fast one backend is from how long its requests take. No I/O.

A timed stretch of a request takes the sum of four costs, each times an amount of work. A Kalman
filter on the costs' logarithms assigns each error to the costs that made up most of the prediction,
so even non-streaming replies, which show only their total time, tell prefill and decode apart.
"""

import math
from operator import mul
from typing import NamedTuple

from gateway.config.capabilities import Speed

USUAL_DECODE_TPS = 100
PREFILL_PER_DECODE = 140  # about what a Spark and a B200 both publish
PEAK_PER_DECODE = 16  # a B200's
LATENCY_S = 0.05
# Variances of logarithms: of the prior, of one timing, and of the drift between timings.
_PRIOR_VARIANCE, _NOISE_VARIANCE, _DRIFT_VARIANCE = 2.0, 0.1, 0.002
_MAX_ERROR_SIGMAS = 3  # in standard deviations, so that one stall does not undo what is known
_PASSES = 4


class Costs(NamedTuple):
    """A backend's seconds for each unit of `Work`."""

    request: float
    prompt_token: float
    step: float  # one token for every running sequence, when there is just one
    per_sequence_s: float  # what each other sequence adds to a step


class Work(NamedTuple):
    """The amounts of work in one timed stretch, in the order of `Costs`."""

    requests: float = 0
    prompt_tokens: float = 0
    steps: float = 0
    other_sequence_steps: float = 0


_MIN_COSTS = Costs(0.01, 1e-6, 2e-4, 1e-5)
_MAX_COSTS = Costs(60, 10, 100, 100)


def prior_costs(speed: Speed) -> Costs:
    """Return the costs to assume before any timing. Speeds not given are scaled from decode's."""
    decode = speed.decode_tps or USUAL_DECODE_TPS
    prefill = speed.prefill_tps or decode * PREFILL_PER_DECODE
    peak = speed.peak_tps or decode * PEAK_PER_DECODE
    return Costs(LATENCY_S, 1 / prefill, 1 / decode, 1 / peak)


class LatencyModel:
    """One backend's estimated `costs`, with the filter's uncertainty about each."""

    def __init__(self, speed: Speed) -> None:
        self.prior = prior_costs(speed)
        self.has_profile = speed != Speed()  # or speeds that the operator configured
        self.start_from(self.prior)

    def start_from(self, costs: Costs) -> None:
        """Restart the filter from these costs, with the prior's uncertainty."""
        self.costs = costs
        self._variances = [_PRIOR_VARIANCE] * len(costs)

    def observe(self, work: Work, seconds: float) -> None:
        """Update the costs, given that `work` took `seconds`."""
        if seconds <= 0 or not any(work):
            return
        # Or a server that answers faster than this floor would drag its other costs down.
        seconds += work.requests * _MIN_COSTS.request
        variances, moves = self._variances, [0.0] * len(work)
        # Shares change as the costs do, so a large correction is worked out again from its result.
        for _ in range(_PASSES):
            parts = list(map(mul, map(mul, work, self.costs), map(math.exp, moves)))
            total = sum(parts)
            shares = [part / total for part in parts]
            weighted = list(map(mul, variances, shares))
            total_var = _NOISE_VARIANCE + sum(map(mul, weighted, shares))
            error = math.log(seconds / total) + sum(map(mul, shares, moves))
            max_error = _MAX_ERROR_SIGMAS * math.sqrt(total_var)
            error = min(max(error, -max_error), max_error)
            gains = [each / total_var for each in weighted]
            moves = [gain * error for gain in gains]
            if max(map(abs, moves)) < 0.2:
                break
        moved = map(mul, self.costs, map(math.exp, moves))
        self.costs = Costs(*map(min, map(max, moved, _MIN_COSTS), _MAX_COSTS))
        self._variances = [
            min(_PRIOR_VARIANCE, v * (1 - g * s) + _DRIFT_VARIANCE)
            for v, g, s in zip(variances, gains, shares, strict=True)
        ]
