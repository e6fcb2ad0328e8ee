"""Tell a worker that hangs from one that is slow, by what the system says of it. No I/O.

A heartbeat from the worker would not do, since a codec may hold the interpreter lock for long.
Samples are counted and not timed, so a pause of the whole gateway is held against no worker.
"""

import math
from typing import Literal, NamedTuple

SAMPLE_S = 0.1
_STOPPED_SAMPLES = 5  # a profiler stops a process for a moment


class WorkerSample(NamedTuple):
    """A worker at one moment. One that only waits for a core is running."""

    state: Literal["running", "asleep", "stopped"]
    cpu_s: float
    resident_bytes: int = 0


class Watchdog:
    """Follows one job. Its worker hangs once it is stopped, or asleep for `stall_s` on end."""

    def __init__(self, stall_s: float = math.inf) -> None:
        self._stall_s = stall_s
        self._first_cpu_s = self._cpu_s = math.nan
        self._stopped = self._stalled = 0

    @property
    def cpu_s(self) -> float:
        """The processor time that the job has used since its first sample."""
        return self._cpu_s - self._first_cpu_s

    @property
    def hangs(self) -> bool:
        return self._stopped >= _STOPPED_SAMPLES or self._stalled * SAMPLE_S >= self._stall_s

    def observe(self, sample: WorkerSample) -> None:
        if math.isnan(self._first_cpu_s):
            self._first_cpu_s = self._cpu_s = sample.cpu_s
        working = sample.state == "running" or sample.cpu_s > self._cpu_s
        self._stalled = 0 if working else self._stalled + 1
        self._stopped = self._stopped + 1 if sample.state == "stopped" else 0
        self._cpu_s = sample.cpu_s
