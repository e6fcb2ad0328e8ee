"""Scratch folders for requests, and the janitor that deletes those of killed gateways.

Media moves between processes as files in a request's private folder. Each process keeps touching
its own folders. One is abandoned when its mtime has stood still for long enough by our own clock,
so neither a volume's clock nor a laptop's sleep can mislead us.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

PREFIX = "omni-gateway-work_"
_WRITE_BYTES = 1024 * 1024
in_use: set[Path] = set()  # the folders of this process, which `touch_own_folders` keeps alive


class Workspace:
    """One request's scratch folder, under `parent` or else the system's temporary folder."""

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent
        self._files = 0
        self._siblings: dict[Path, Workspace] = {}

    @cached_property
    def folder(self) -> Path:
        """The folder, made on first use so that a small text request never touches the disk."""
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=self._parent))
        in_use.add(folder)
        return folder

    def new_path(self) -> Path:
        """Return an unused path in the folder."""
        # No suffix and nothing of the client's: FFmpeg would take a name as a hint.
        self._files += 1
        return self.folder / f"file-{self._files}"

    def child(self) -> "Workspace":
        """Return a workspace beside this one, which its caller closes when its own work ends."""
        return Workspace(self._parent)

    def sibling_on(self, parent: Path) -> "Workspace":
        """Return a workspace under `parent` that closes with this one.

        It is for hard links, which cannot cross file systems.
        """
        return self._siblings.setdefault(parent, Workspace(parent))

    async def write(self, chunks: AsyncIterable[bytes]) -> Path:
        """Write a stream to a new file, off the event loop, and return its path."""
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
        """Delete the folder in the background. Never waits, so it works in a cancelled task."""
        for sibling in self._siblings.values():
            sibling.close()
        if "folder" in vars(self):
            in_use.discard(self.folder)
            asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, self.folder, True)


def _append(path: Path, data: bytearray) -> None:
    with path.open("ab") as file:
        file.write(data)


def touch_own_folders() -> None:
    """Update the mtime of this process's folders, so that no janitor deletes them. Blocks."""
    for folder in in_use.copy():
        with suppress(OSError):
            os.utime(folder)


class Janitor:
    """Deletes the scratch folders that no live process is touching."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Path, int], float] = {}  # (folder, mtime) -> when first seen

    def sweep(self, parents: Iterable[Path], abandoned_s: float, now: float) -> None:
        """Delete other processes' folders whose mtime has not changed in `abandoned_s`. Blocks."""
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
