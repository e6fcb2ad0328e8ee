"""Draw the gateway's lead over its main peer, for each figure that is marked as charted."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure as Canvas

from benchmarks.cost.figures import Figure

_COLOUR = "#2f7d6d"


def draw(figures: Iterable[Figure], out: Path) -> None:
    charted = [figure for figure in figures if figure.charted][::-1]
    leads = [figure.ratio(figure.peers[0]) for figure in charted]
    names = [f"{figure.work}, {figure.unit}\npeer: {figure.peers[0]}" for figure in charted]
    canvas = Canvas((8, 1.2 + 0.5 * len(charted)), layout="constrained")
    axes = canvas.subplots()
    bars = axes.barh(names, leads, 0.6, color=_COLOUR)
    axes.bar_label(bars, [f"{lead:.3g}x" for lead in leads], padding=4)
    axes.set_xlabel("Times less than the peer")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    with rc_context({"svg.fonttype": "none"}):  # text stays text, and the file small
        canvas.savefig(out, dpi=144)
