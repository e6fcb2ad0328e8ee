"""The arithmetic of a key's limits. No I/O. limiter.lua does the same inside Redis.

A limit a minute is a bucket that refills evenly. Its state is its debt: the seconds until it is
full again. Spending adds to the debt, and is refused if the debt would pass a minute.
"""

import math
from typing import NamedTuple

from gateway.core.errors import RateLimitError
from gateway.core.principal import Principal

MINUTE_S = 60
JOB_DEBT_S = 54  # the most that jobs take a bucket to, which leaves a tenth to live requests
_ROUNDING_S = 1e-6


class Charge(NamedTuple):
    """What to take from a key's buckets, in seconds of debt."""

    requests_s: float = 0
    tokens_s: float = 0  # a refund is negative
    needs_s: float = 0  # of the token bucket, or the charge is refused
    slots: int = 0  # if not 0, it takes one of so many


class BucketState(NamedTuple):
    """The debts of a key's two buckets, and the limit that refused the last charge, if any."""

    requests_s: float = 0
    tokens_s: float = 0
    refused_by: str = ""  # the config key of the limit

    def after(self, seconds: float) -> "BucketState":
        """Return the state once the buckets have refilled for `seconds`."""
        return BucketState(max(0, self.requests_s - seconds), max(0, self.tokens_s - seconds))


def cost_s(amount: float, per_minute: int | None) -> float:
    """Return the seconds of debt that `amount` adds to a bucket, or 0 if it has no limit."""
    return amount * MINUTE_S / per_minute if per_minute else 0


def apply_charge(bucket: BucketState, charge: Charge, running: int) -> BucketState:
    """Return the state after a charge. A refused one changes no debt and sets `refused_by`."""
    requests_s, tokens_s, _ = bucket
    if charge.slots and running >= charge.slots:
        return BucketState(requests_s, tokens_s, "max_concurrent")
    if charge.requests_s and requests_s + charge.requests_s > MINUTE_S + _ROUNDING_S:
        return BucketState(requests_s, tokens_s, "requests_per_minute")
    if charge.needs_s and tokens_s + charge.needs_s > MINUTE_S + _ROUNDING_S:
        return BucketState(requests_s, tokens_s, "tokens_per_minute")
    return BucketState(requests_s + charge.requests_s, max(0, tokens_s + charge.tokens_s))


def headroom_wait_s(bucket: BucketState, cost: Charge) -> float:
    """Return how long a job must wait so that this cost leaves the live requests their share.

    A cost that is larger than the jobs' whole share waits for a full bucket.
    """
    pairs = (bucket.requests_s, cost.requests_s), (bucket.tokens_s, cost.tokens_s)
    return max(0, *(min(debt_s, debt_s + more_s - JOB_DEBT_S) for debt_s, more_s in pairs))


def limit_error(key: Principal, bucket: BucketState, charge: Charge) -> RateLimitError:
    """Build the 429 for a refused charge, with the limit's name and how long to wait."""
    limit = bucket.refused_by
    maximum, wait_s, advice = getattr(key, limit), 1.0, "Wait for one to end."
    if limit == "max_concurrent":
        seen = f"already has {maximum} requests running"
    elif limit == "requests_per_minute":
        wait_s = bucket.requests_s + charge.requests_s - MINUTE_S
        seen, advice = f"has used its {maximum} requests a minute", _retry_advice(wait_s)
    else:
        wait_s = bucket.tokens_s + charge.needs_s - MINUTE_S
        left = _remaining(bucket.tokens_s, maximum)
        seen, advice = f"has {left} left of its {maximum} tokens a minute", _retry_advice(wait_s)
        if charge.tokens_s:
            seen += f", and the prompt needs about {round(charge.tokens_s * maximum / MINUTE_S)}"
    never_fits = limit == "tokens_per_minute" and charge.needs_s > MINUTE_S + _ROUNDING_S
    if never_fits:
        advice = "Send less text or media."
    error = RateLimitError(f"The key {key.name!r} {seen} (keys.{limit}). {advice}")
    error.retry_after_s = None if never_fits else wait_s
    return error


def rate_headers(key: Principal, bucket: BucketState) -> dict[str, str]:
    """Return OpenAI's `x-ratelimit-*` headers for the limits that the key has."""
    headers = {}
    for unit, maximum, debt_s in (
        ("requests", key.requests_per_minute, bucket.requests_s),
        ("tokens", key.tokens_per_minute, bucket.tokens_s),
    ):
        if maximum:
            headers[f"x-ratelimit-limit-{unit}"] = str(maximum)
            headers[f"x-ratelimit-remaining-{unit}"] = str(_remaining(debt_s, maximum))
            headers[f"x-ratelimit-reset-{unit}"] = _duration(debt_s)
    return headers


def _remaining(debt_s: float, maximum: int) -> int:
    return min(maximum, max(0, math.floor((MINUTE_S + _ROUNDING_S - debt_s) * maximum / MINUTE_S)))


def _retry_advice(wait_s: float) -> str:
    return f"Try again in {_duration(wait_s)}."


def _duration(seconds: float) -> str:
    """Format a duration as OpenAI does: 20ms, 1.5s, 6m0s."""
    minutes, ms = divmod(round(seconds * 1000), 1000 * MINUTE_S)
    if minutes:
        return f"{minutes}m{ms / 1000:g}s"
    return f"{ms}ms" if 0 < ms < 1000 else f"{ms / 1000:g}s"
