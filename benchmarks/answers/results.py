"""What each question gave, the file that holds it, and the tables that sum it up."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any, get_args

from benchmarks.answers.questions import LETTERS, Kind, Span


@dataclass
class Result:
    model: str
    method: str
    video: str
    real: bool
    kind: Kind
    prompt: str
    letter: str  # the right one
    first: bool  # no earlier question had put the video in the gateway's cache
    reply: str = ""
    chosen: str | None = None
    error: str = ""  # why there is no reply
    evidence: bool | None = None  # None where the frames' times in the file are not known
    located: bool | None = None  # a search examined all of the evidence closely
    frames_s: list[float] = field(default_factory=list)
    examined: list[Span] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tokens: int | None = None
    wall_s: float | None = None
    media_cpu_s: float | None = None
    server_cpu_s: float | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.method, self.video, self.prompt

    @property
    def right(self) -> bool:
        return self.chosen == self.letter


class ResultFile:
    """Lines of JSON: the settings of a run, and then each result as it comes."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """Read what an earlier run left, or raise ValueError if it had other settings."""
        self._path = path
        self.results: dict[tuple[str, str, str], Result] = {}
        if not path.exists() or not path.stat().st_size:
            self._append(settings)
            return
        earlier, *lines = map(json.loads, path.read_text().splitlines())
        if earlier != settings:
            raise ValueError(f"it is from a run with {earlier}, and this one has {settings}")
        for line in lines:
            result = Result(**line)
            self.results[result.key] = result

    def has_reply(self, key: tuple[str, str, str]) -> bool:
        return key in self.results and not self.results[key].error

    def add(self, result: Result) -> None:
        self.results[result.key] = result
        self._append(asdict(result))

    def _append(self, line: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            print(json.dumps(line), file=file)


Column = Callable[[Sequence[Result]], str]


def report(results: Sequence[Result]) -> str:
    """Return the tables of right answers, of evidence and of cost, with a row for each method."""
    groups: dict[str, Callable[[Result], bool]] = {"All": lambda result: True}
    for kind in get_args(Kind):
        groups[kind.capitalize()] = lambda result, kind=kind: result.kind == kind
    if any(result.real for result in results):
        groups["Of all, real footage"] = lambda result: result.real

    def by_group(value: Callable[[Result], bool | None]) -> dict[str, Column]:
        return {name: _count(value, among) for name, among in groups.items()}

    right = by_group(lambda result: result.right) | {
        "With the evidence": _count(lambda result: result.right, lambda result: result.evidence),
        "Unreadable": lambda rows: str(sum(not r.chosen and not r.error for r in rows)),
        "Failed": lambda rows: str(sum(bool(r.error) for r in rows)),
    }
    evidence = by_group(lambda result: result.evidence)
    evidence["In a span examined"] = _count(lambda result: result.located, groups["All"])
    cost = {"Tokens": _mean("tokens")}
    for name, title in (
        ("media_cpu_s", "Media CPU s"),
        ("server_cpu_s", "Server CPU s"),
        ("wall_s", "Wait s"),
    ):
        cost[f"{title}, first"] = _mean(name, first=True)
        cost[f"{title}, follow-up"] = _mean(name, first=False)
    return "\n\n".join(
        [
            f"Right answers. Chance is {1 / len(LETTERS):.0%}.",
            _table(results, right),
            "Questions whose evidence was in the frames sent, or in a span that was examined.",
            _table(results, evidence),
            "The mean cost of a question. The built-in model's CPU is part of the server's.",
            _table(results, cost),
        ]
    )


def _count(value: Callable[[Result], bool | None], among: Callable[[Result], object]) -> Column:
    def column(rows: Sequence[Result]) -> str:
        known = [found for row in rows if among(row) and (found := value(row)) is not None]
        return f"{sum(known)} of {len(known)}" if known else "-"

    return column


def _mean(name: str, first: bool | None = None) -> Column:
    def column(rows: Sequence[Result]) -> str:
        values = [getattr(row, name) for row in rows if first in (None, row.first)]
        known = [value for value in values if value is not None]
        if not known:
            return "-"
        return f"{mean(known):,.0f}" if mean(known) >= 10 else f"{mean(known):.2f}"

    return column


def _table(results: Sequence[Result], columns: dict[str, Column]) -> str:
    rows: list[Iterable[str]] = [["Method", *columns], ["---"] * (1 + len(columns))]
    for method in dict.fromkeys(result.method for result in results):
        own = [result for result in results if result.method == method]
        rows.append([method, *(column(own) for column in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
