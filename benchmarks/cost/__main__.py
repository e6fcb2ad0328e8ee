"""Measure the gateway beside its peers, and print the figures. Run it through scripts/benchmark."""

import argparse
import os
import sys
from pathlib import Path

import uvloop

from benchmarks.cost import (
    batches,
    first_token,
    gaps,
    length,
    messages,
    neighbour,
    nvdec,
    scan,
    shortcuts,
    text,
    uploads,
    video,
    word_times,
)
from benchmarks.cost.bench import Bench
from benchmarks.cost.chart import draw
from benchmarks.cost.client import driving
from benchmarks.cost.clips import Clips
from benchmarks.cost.figures import Figure, table
from benchmarks.cost.servers import backend

BENCHMARKS = {
    run.__name__: run
    for run in (
        text.text,
        text.start,
        video.video,
        video.split,
        video.follow_up,
        video.memory,
        messages.messages,
        gaps.gaps,
        neighbour.neighbour,
        batches.batch_lines,
        batches.batch_fleet,
        batches.batch_affinity,
        nvdec.nvdec,
        uploads.uploads,
        scan.scan,
        scan.scan_busy,
        scan.scan_memory,
        length.pages,
        length.hours,
        word_times.word_times,
        word_times.cue_times,
        shortcuts.shortcuts,
        first_token.first_token,
    )
}
TRIAL_SCALE = 0.04


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="of which each figure is the median")
    parser.add_argument("--footage", type=Path, help="a video from which the clips are made")
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw the ratios in")
    parser.add_argument("--trial", action="store_true", help="one small run, to see that all work")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    if given.footage and not given.footage.is_file():
        parser.error(f"--footage: {given.footage} is not a file")
    if given.chart and (
        given.chart.suffix not in (".svg", ".png") or not given.chart.parent.is_dir()
    ):
        parser.error("--chart must name an .svg or .png file in a folder that exists")
    return given


async def measure(given: argparse.Namespace) -> list[Figure]:
    runs, scale = (1, TRIAL_SCALE) if given.trial else (given.runs, 1)
    clips = Clips(Path(os.environ["TOOLS"], "clips"), given.footage, scale)
    figures = []
    with backend() as mock:
        async with driving() as driver:
            for name in given.names or BENCHMARKS:
                print(f"Measuring: {name}", file=sys.stderr)
                found = await BENCHMARKS[name](Bench(driver, mock, clips, runs, scale))
                if found:  # one that cannot run here has said so
                    print(f"\n{table(found)}\n", flush=True)
                figures += found
    return figures


if __name__ == "__main__":
    given = options()
    figures = uvloop.run(measure(given))
    if given.chart:
        draw(figures, given.chart)
