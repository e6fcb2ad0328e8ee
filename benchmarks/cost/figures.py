"""A measured figure beside its peers', and the tables that show them. No I/O."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Figure:
    """One kind of work. Its first subject is the gateway, and the next is the one to beat."""

    work: str
    unit: str
    target: float | None = None  # how many times better than that one
    limit: float | None = None  # or what the gateway's own value must stay under
    more_is_better: bool = False
    runs: dict[str, list[float]] = field(default_factory=dict)

    def add(self, subject: str, value: float) -> None:
        self.runs.setdefault(subject, []).append(value)

    def median(self, subject: str) -> float:
        return statistics.median(self.runs[subject])

    def ratio(self, peer: str) -> float:
        """How many times better the gateway is."""
        ours, theirs = self.median(next(iter(self.runs))), self.median(peer)
        return ours / theirs if self.more_is_better else theirs / ours

    @property
    def verdict(self) -> str:
        ours, *peers = self.runs
        if self.target:
            goal, met = f"{self.target:g}x", self.ratio(peers[0]) >= self.target
        elif self.limit:
            goal, met = f"under {self.limit:g}", self.median(ours) < self.limit
        else:
            return ""
        return f"{goal}: {'met' if met else '**missed**'}"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(figures: Iterable[Figure]) -> str:
    lines = ["| Work | Gateway (range) | Beside it (the gateway's lead) | Target |"]
    lines.append("| --- " * 4 + "|")
    for figure in figures:
        ours, *peers = figure.runs
        low, high = (rounded(end(figure.runs[ours])) for end in (min, max))
        own = f"{rounded(figure.median(ours))} ({low} to {high})"
        others = "; ".join(
            f"{peer}: {rounded(figure.median(peer))} ({figure.ratio(peer):.3g}x)" for peer in peers
        )
        lines.append(f"| {figure.work}, {figure.unit} | {own} | {others} | {figure.verdict} |")
    return "\n".join(lines)
