"""Usage by API key and model: what one request used, and the totals of many. No I/O.

A key has a running total, and one for each recent day in UTC.
"""

from collections.abc import Iterable, Sequence
from operator import add
from typing import NamedTuple

from gateway.core.events import Usage
from gateway.core.telemetry import CANCELLED, BackendCall

DAY_S = 86_400
KEPT_DAYS = 92
IDLE_DAYS = 400  # after which the running total of a key that is not used goes
TOTAL = -1  # the period of the running total; any other is a day since 1970
MAX_MODELS = 256  # of one key in one period
MAX_TOKENS = 2**32  # of one request, so that a backend's nonsense cannot overflow Redis's sums
OTHER_MODELS = "(other)"
_MEDIA = ("image", "audio", "video")


class UsageCounts(NamedTuple):
    """Requests and tokens. Replicas of different releases share this order."""

    requests: int = 0
    text: int = 0
    image: int = 0
    audio: int = 0
    video: int = 0
    output: int = 0

    def plus(self, other: Iterable[int]) -> "UsageCounts":
        return UsageCounts(*map(add, self, other))


NOTHING = UsageCounts()
UsageRows = dict[tuple[str, str], UsageCounts]  # by key and model
UsageBatch = dict[tuple[str, str, int], UsageCounts]  # by key, model and day


class UsageReport(NamedTuple):
    since: int  # when counting began, in Unix seconds
    rows: UsageRows


def request_counts(calls: Sequence[BackendCall], reported: Usage | None) -> UsageCounts:
    """Return what one request used. `reported` is its reply's `usage`, if it had one.

    A reply's own counts win, and its calls then only say how much of the prompt was media.
    """
    if reported and reported.prompt_tokens:
        used = [call.tokens for call in calls if call.error != CANCELLED]
        text, output = reported.prompt_tokens, reported.completion_tokens
    else:
        used = [call.tokens for call in calls]
        output = sum(tokens.get("output", 0) for tokens in used)
        text = sum(sum(tokens.values()) for tokens in used) - output
    text, output = min(text, MAX_TOKENS), min(output, MAX_TOKENS)
    media = dict.fromkeys(_MEDIA, 0)
    for tokens in used:
        for kind in media.keys() & tokens:
            share = min(text, tokens[kind])
            media[kind] += share
            text -= share
    return UsageCounts(requests=1, text=text, output=output, **media)


def kept_days(now: float) -> range:
    """Return the days whose totals are kept at this Unix time."""
    today = int(now // DAY_S)
    return range(today - KEPT_DAYS + 1, today + 1)


def last_day(period: int, used_on: int) -> int:
    """Return the last day on which a period's totals are kept, if its key is used on `used_on`."""
    return used_on + IDLE_DAYS if period == TOTAL else period + KEPT_DAYS - 1


class UsageTotals:
    """Every key's totals, in memory."""

    def __init__(self, now: float) -> None:
        self._since = int(now)
        self._models: dict[tuple[str, int], dict[str, UsageCounts]] = {}  # by key and period
        self._last_days: dict[tuple[str, int], int] = {}
        self._today = 0

    def add(self, batch: UsageBatch) -> None:
        for (key, model, day), counts in batch.items():
            if day > self._today:
                self._expire(day)
            for period in (TOTAL, day):
                models = self._models.setdefault((key, period), {})
                name = model if model in models or len(models) < MAX_MODELS else OTHER_MODELS
                models[name] = counts.plus(models.get(name, NOTHING))
                self._last_days[key, period] = last_day(period, day)

    def read(self, key: str | None, periods: Sequence[int]) -> UsageReport:
        """Return the sum of these periods, for one key or with None for all."""
        rows: UsageRows = {}
        for name in {name for name, _ in self._models} if key is None else (key,):
            for period in periods:
                for model, counts in self._models.get((name, period), {}).items():
                    rows[name, model] = counts.plus(rows.get((name, model), NOTHING))
        return UsageReport(self._since, rows)

    def _expire(self, today: int) -> None:
        self._today = today
        for entry in [entry for entry, day in self._last_days.items() if day < today]:
            del self._models[entry], self._last_days[entry]
