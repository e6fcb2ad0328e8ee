"""Show a run's progress on standard error: as bars on a terminal, and elsewhere as a few lines."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from gateway.cli.terminal import printable


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._has_bars = sys.stderr.isatty() and self._console.is_interactive
        self._bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[unit]}"),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=4,
            speed_estimate_period=600,
        )
        self._tasks: dict[str, TaskID] = {}
        self._tenths: dict[str, int] = {}

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self._has_bars:
            self._bars.start()
        try:
            yield
        finally:
            if self._has_bars:
                self._bars.stop()

    def update(self, step: str, done: int, total: int, unit: str = "files") -> None:
        if self._has_bars:
            if step not in self._tasks:
                self._tasks[step] = self._bars.add_task(step, completed=done, unit=unit)
            self._bars.update(self._tasks[step], completed=done, total=total, unit=unit)
        elif self._tenths.get(step) != (tenth := 10 * done // max(1, total)):
            self._tenths[step] = tenth
            self.say(f"{step} {done}/{total} {unit}")

    def update_bytes(self, step: str, done: int, total: int) -> None:
        unit, size = ("MB", 1e6) if total >= 1e8 else ("kB", 1e3)
        self.update(step, math.ceil(done / size), math.ceil(total / size), unit)

    def say(self, text: str, style: str | None = None) -> None:
        self._console.out(printable(text).replace("\n", " "), style=style, highlight=False)

    def note(self, text: str) -> None:
        self.say(f"note: {text}", "yellow")
