"""Arithmetic on frame times, which planning and decoding share. No I/O."""

from bisect import bisect_left
from collections.abc import Sequence

BLANK = -1  # picked in place of a sample, for a moment before the picture starts


def exact_period(period_ms: int) -> int:
    """Return the shortest period, from `period_ms` up, that survives int(1000 / fps).

    vLLM labels an MP4's frames by that expression.
    """
    while int(1000 / (1000 / period_ms)) != period_ms:
        period_ms += 1
    return period_ms


def spread(total: int, count: int) -> tuple[int, ...]:
    """Return `count` evenly spaced positions out of `total`, from the first to the last."""
    if count == total:
        return tuple(range(total))
    return tuple(round(i * (total - 1) / max(1, count - 1)) for i in range(count))


def nearest(times: Sequence[float], time: float) -> int:
    """Return the position in the sorted `times` that is closest to `time`."""
    after = min(bisect_left(times, time), len(times) - 1)
    return after - 1 if after and time - times[after - 1] <= times[after] - time else after
