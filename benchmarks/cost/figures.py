"""A measured figure beside its peers', and the tables that show them. No I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

import numpy as np
from numpy.typing import NDArray

DECIBELS = "PSNR in dB"


@dataclass
class Figure:
    """One kind of work. Its first subject is the gateway, and the next is its main peer."""

    work: str
    unit: str
    charted: bool = False  # the chart shows the gateway's lead over the main peer
    more_is_better: bool = False
    runs: dict[str, list[float]] = field(default_factory=dict)

    def add(self, subject: str, value: float) -> None:
        self.runs.setdefault(subject, []).append(value)

    @property
    def own(self) -> list[float]:
        return next(iter(self.runs.values()))

    @property
    def peers(self) -> list[str]:
        return list(self.runs)[1:]

    def ratio(self, peer: str) -> float:
        """Return how many times better the gateway's median is than the peer's."""
        ours, theirs = median(self.own), median(self.runs[peer])
        return ours / theirs if self.more_is_better else theirs / ours


def psnr(pixels: NDArray[np.uint8], truth: NDArray[np.uint8]) -> float:
    error = np.mean((pixels.astype(float) - truth) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def table(figures: Iterable[Figure]) -> str:
    head = ["Work", "Gateway (range)", "Beside it (the gateway's lead)"]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * 3, *map(_row, figures)))


def _row(figure: Figure) -> list[str]:
    middle, low, high = (_rounded(pick(figure.own)) for pick in (median, min, max))
    others = [
        f"{peer}: {_rounded(median(figure.runs[peer]))}"
        + ("" if figure.unit == DECIBELS else f" ({figure.ratio(peer):.3g}x)")
        for peer in figure.peers
    ]
    return [
        f"{figure.work}, {figure.unit}",
        middle if low == high else f"{middle} ({low} to {high})",
        "; ".join(others),
    ]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
