"""The CPU time and memory of a process with all its descendants. Linux only."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

MB = 1_000_000


class Tree:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._root = psutil.Process(pid)

    def cpu_s(self) -> float:
        """User and system time, including that of descendants that have ended."""
        return sum(self._each(_cpu_s))

    def root_cpu_s(self) -> float:
        """That of the first process alone."""
        return _own_cpu_s(self._root)

    def resident_mb(self) -> float:
        return sum(self._each(lambda process: process.memory_info().rss)) / MB

    def forget_peaks(self) -> None:
        self._each(lambda process: Path(f"/proc/{process.pid}/clear_refs").write_text("5"))

    def peaks_mb(self) -> list[float]:
        """Of each living process, with the root first."""
        return self._each(_peak_mb)

    def _each(self, read: Callable[[psutil.Process], float]) -> list[float]:
        values = [read(self._root)]
        for child in self._root.children(recursive=True):
            with suppress(psutil.Error, OSError):  # it has just ended
                values.append(read(child))
        return values


def _own_cpu_s(process: psutil.Process) -> float:
    # This is clock_getcpuclockid(3). It counts nanoseconds, where /proc counts hundredths.
    return time.clock_gettime(~process.pid << 3 | 2)


def _cpu_s(process: psutil.Process) -> float:
    own_s, times = _own_cpu_s(process), process.cpu_times()
    return own_s + float(times.children_user + times.children_system)


def _peak_mb(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / MB
