"""Delete the request folders of gateways that were killed. Every call blocks.

Each process keeps touching its own folders. One is abandoned when its time has stood still for
long enough by our own clock, so neither a volume's clock nor a laptop's sleep can mislead us.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gateway.media.workspace import PREFIX, in_use


def keep_own() -> None:
    for folder in in_use.copy():
        with suppress(OSError):
            os.utime(folder)


class Janitor:
    def __init__(self) -> None:
        self._seen: dict[tuple[Path, int], float] = {}  # a folder with its time, and since when

    def sweep(self, parents: Iterable[Path], abandoned_s: float, now: float) -> None:
        found = []
        for parent in parents:
            with suppress(OSError):
                for folder in set(parent.glob(f"{PREFIX}*")) - in_use:
                    with suppress(OSError):
                        found.append((folder, folder.lstat().st_mtime_ns))
        self._seen = {each: self._seen.get(each, now) for each in found}
        for (folder, _), since in self._seen.items():
            if now - since >= abandoned_s:
                shutil.rmtree(folder, ignore_errors=True)
