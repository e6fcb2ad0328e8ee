"""What every benchmark is given."""

from dataclasses import dataclass

from benchmarks.cost.client import Driver
from benchmarks.cost.clips import Clips
from benchmarks.cost.servers import RunningServer


@dataclass
class Bench:
    driver: Driver
    backend: RunningServer
    clips: Clips
    runs: int
    scale: float  # of the full load; less only checks that the benchmarks work

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))
