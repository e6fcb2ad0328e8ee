"""A request's private folder. Media moves between processes as files in it."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterable
from functools import cached_property
from pathlib import Path

PREFIX = "omni-gateway-work_"
_WRITE_BYTES = 1024 * 1024
in_use: set[Path] = set()  # the folders of this process, which its janitor marks as alive


class Workspace:
    def __init__(self, parent: Path | None) -> None:
        self._parent = parent
        self._files = 0
        self._annexes: dict[Path, Workspace] = {}

    @cached_property
    def folder(self) -> Path:
        """Made on first use: a small text request never touches the disk."""
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=self._parent))
        in_use.add(folder)
        return folder

    def new_path(self) -> Path:
        # No suffix and nothing of the client's: FFmpeg would take a name as a hint.
        self._files += 1
        return self.folder / f"file-{self._files}"

    def annex(self, parent: Path) -> "Workspace":
        """A second folder that goes with this one. A hard link cannot cross file systems."""
        return self._annexes.setdefault(parent, Workspace(parent))

    async def write(self, chunks: AsyncIterable[bytes]) -> Path:
        path = self.new_path()
        pending = bytearray()
        async for chunk in chunks:
            pending += chunk
            if len(pending) >= _WRITE_BYTES:
                await asyncio.to_thread(_append, path, pending)
                pending = bytearray()
        await asyncio.to_thread(_append, path, pending)
        return path

    def close(self) -> None:
        """Never waits, so it also works in a cancelled task."""
        for annex in self._annexes.values():
            annex.close()
        if "folder" in vars(self):
            in_use.discard(self.folder)
            asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, self.folder, True)


def _append(path: Path, data: bytearray) -> None:
    with path.open("ab") as file:
        file.write(data)
