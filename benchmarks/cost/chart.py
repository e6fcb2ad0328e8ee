"""Draw how many times better than its peer the gateway is, wherever that has a target."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure as Canvas

from benchmarks.cost.figures import Figure

_MET, _MISSED = "#2f7d6d", "#c9772b"


def draw(figures: Iterable[Figure], out: Path) -> None:
    aimed = [figure for figure in figures if figure.target][::-1]
    leads = [figure.ratio(figure.peers[0]) for figure in aimed]
    targets = [figure.target or 0 for figure in aimed]
    names = [f"{figure.work}, {figure.unit}\npeer: {figure.peers[0]}" for figure in aimed]
    canvas = Canvas((8, 1.2 + 0.5 * len(aimed)), layout="constrained")
    axes = canvas.subplots()
    axes.barh(names, leads, 0.6, color=[_MET if figure.met else _MISSED for figure in aimed])
    axes.plot(targets, names, "k|", markersize=24)
    for name, lead, target in zip(names, leads, targets, strict=True):
        axes.text(max(lead, target), name, f"  {lead:.3g}x", va="center")
    axes.set_xlabel("Times less than the peer. A line marks the target.")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    with rc_context({"svg.fonttype": "none"}):  # text stays text, and the file small
        canvas.savefig(out, dpi=144)
