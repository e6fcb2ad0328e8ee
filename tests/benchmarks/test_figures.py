"""The benchmark's own arithmetic, and that it counts every process."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.cost.figures import DECIBELS, Figure, psnr, table
from benchmarks.cost.tree import Tree

BURN = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({}, "| Work, s | 2 (1 to 9) | peer: 20 (10x) |"),
        ({"more_is_better": True}, "| Work, s | 2 (1 to 9) | peer: 20 (0.1x) |"),
        ({"unit": DECIBELS}, "| Work, PSNR in dB | 2 (1 to 9) | peer: 20 |"),
    ],
)
def test_a_row_gives_the_medians_and_their_ratio(options, row):
    runs = {"ours": [9, 1, 2], "peer": [20, 0, 90]}
    figure = Figure("Work", **{"unit": "s"} | options, runs=runs)
    assert table([figure]).splitlines()[2] == row


def test_psnr_of_an_error_of_one_level():
    black = np.zeros((4, 4), np.uint8)
    assert psnr(black, black + 1) == pytest.approx(48.13, abs=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
def test_a_childs_cpu_counts_while_it_lives_and_after():
    tree, pipe = Tree(os.getpid()), subprocess.PIPE
    before = tree.cpu_s()
    with subprocess.Popen([sys.executable, "-c", BURN], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        living = tree.cpu_s()
        child.communicate(b"\n")
    assert min(living, tree.cpu_s()) - before > 0.25
