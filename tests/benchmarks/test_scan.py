"""The recordings on which the scan is measured."""

from benchmarks.cost.scan import cameras


def test_two_runs_cover_every_group_length_rate_control_and_clock():
    kinds = {(c.key_every_s, c.constant_rate, c.clock) for run in (0, 1) for c in cameras(run)}
    assert len(kinds) == 3 * 2 * 2
