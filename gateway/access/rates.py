"""The arithmetic of a key's limits. No I/O. ledger.lua does the same inside Redis.

A limit a minute is a bucket that refills evenly. Its state is its debt: the seconds until it is
full again. Spending adds to the debt, and is refused if the debt would pass a minute.
"""

import math
from typing import NamedTuple

from gateway.config.access import KeySettings
from gateway.errors import RateLimitError

MINUTE_S = 60
_ROUNDING_S = 1e-6


class Charge(NamedTuple):
    requests_s: float = 0
    tokens_s: float = 0  # a refund is negative
    needs_s: float = 0  # of the token bucket, or the charge is refused
    slots: int = 0  # if not 0, it takes one of so many


class Standing(NamedTuple):
    requests_s: float = 0
    tokens_s: float = 0
    refused_by: str = ""  # the config key of the limit

    def after(self, seconds: float) -> "Standing":
        return Standing(max(0, self.requests_s - seconds), max(0, self.tokens_s - seconds))


def cost_s(amount: float, per_minute: int | None) -> float:
    return amount * MINUTE_S / per_minute if per_minute else 0


def charged(standing: Standing, charge: Charge, running: int) -> Standing:
    requests_s, tokens_s, _ = standing
    if charge.slots and running >= charge.slots:
        return Standing(requests_s, tokens_s, "max_concurrent")
    if charge.requests_s and requests_s + charge.requests_s > MINUTE_S + _ROUNDING_S:
        return Standing(requests_s, tokens_s, "requests_per_minute")
    if charge.needs_s and tokens_s + charge.needs_s > MINUTE_S + _ROUNDING_S:
        return Standing(requests_s, tokens_s, "tokens_per_minute")
    return Standing(requests_s + charge.requests_s, max(0, tokens_s + charge.tokens_s))


def refusal(key: KeySettings, standing: Standing, charge: Charge) -> RateLimitError:
    limit = standing.refused_by
    most, wait_s, way_out = getattr(key, limit), 1.0, "Wait for one to end."
    if limit == "max_concurrent":
        seen = f"already has {most} requests running"
    elif limit == "requests_per_minute":
        wait_s = standing.requests_s + charge.requests_s - MINUTE_S
        seen, way_out = f"has used its {most} requests a minute", _try_in(wait_s)
    else:
        wait_s, left = standing.tokens_s + charge.needs_s - MINUTE_S, _left(standing.tokens_s, most)
        seen, way_out = f"has {left} left of its {most} tokens a minute", _try_in(wait_s)
        if charge.tokens_s:
            seen += f", and the prompt needs about {round(charge.tokens_s * most / MINUTE_S)}"
    hopeless = limit == "tokens_per_minute" and charge.needs_s > MINUTE_S + _ROUNDING_S
    if hopeless:
        way_out = "Send less text or media."
    error = RateLimitError(f"The key {key.name!r} {seen} (keys.{limit}). {way_out}")
    error.retry_after_s = None if hopeless else wait_s
    return error


def rate_headers(key: KeySettings, standing: Standing) -> dict[str, str]:
    headers = {}
    for unit, most, debt_s in (
        ("requests", key.requests_per_minute, standing.requests_s),
        ("tokens", key.tokens_per_minute, standing.tokens_s),
    ):
        if most:
            headers[f"x-ratelimit-limit-{unit}"] = str(most)
            headers[f"x-ratelimit-remaining-{unit}"] = str(_left(debt_s, most))
            headers[f"x-ratelimit-reset-{unit}"] = _duration(debt_s)
    return headers


def _left(debt_s: float, most: int) -> int:
    return min(most, max(0, math.floor((MINUTE_S + _ROUNDING_S - debt_s) * most / MINUTE_S)))


def _try_in(wait_s: float) -> str:
    return f"Try again in {_duration(wait_s)}."


def _duration(seconds: float) -> str:
    """As OpenAI writes them: 20ms, 1.5s, 6m0s."""
    minutes, ms = divmod(round(seconds * 1000), 1000 * MINUTE_S)
    if minutes:
        return f"{minutes}m{ms / 1000:g}s"
    return f"{ms}ms" if 0 < ms < 1000 else f"{ms / 1000:g}s"
