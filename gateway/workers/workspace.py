"""Scratch folders for requests, and the janitor that deletes those of killed gateways.

Media moves between processes as files in a request's private folder. Each process keeps touching
its own folders. One is abandoned when its mtime has stood still for long enough by our own clock,
so neither a volume's clock nor a laptop's sleep can mislead us.
"""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gateway.core.errors import UnavailableError, is_disk_full
from gateway.core.principal import ANONYMOUS, Principal

log = logging.getLogger(__name__)
PREFIX = "omni-gateway-work_"
_WRITE_BYTES = 1024 * 1024
in_use: set[Path] = set()  # the folders of this process, which `touch_own_folders` keeps alive


class Workspace:
    """One request's scratch folder, under `parent` or else the system's temporary folder.

    Its files are its `principal`'s, and so are the jobs and the cache entries made of them.
    """

    def __init__(self, parent: Path | None, origin: "Workspace | None" = None) -> None:
        self.principal: Principal = origin.principal if origin else ANONYMOUS
        self._parent = parent
        self._origin = origin  # whose files its jobs may read
        self._files = 0
        self._siblings: dict[Path, Workspace] = {}
        self._on_close: tuple[Callable[[], None], ...] = ()

    @cached_property
    def folder(self) -> Path:
        """The folder, made on first use so that a small text request never touches the disk."""
        try:
            return _make_folder(self._parent)
        except OSError as error:
            if is_disk_full(error):
                raise
            raise _spool_error(error) from None

    def new_path(self) -> Path:
        """Return an unused path in the folder."""
        # No suffix and nothing of the client's: FFmpeg would take a name as a hint.
        self._files += 1
        return self.folder / f"file-{self._files}"

    def child(self) -> "Workspace":
        """Return a workspace beside this one, which its caller closes when its own work ends."""
        return Workspace(self._parent, self)

    def detached(self) -> "Workspace":
        """Return a workspace beside this one, for files that outlive the request."""
        return Workspace(self._parent)

    def on_close(self, callback: Callable[[], None]) -> None:
        self._on_close += (callback,)

    def sibling_on(self, parent: Path) -> "Workspace":
        """Return a workspace under `parent` that closes with this one.

        It is for hard links, which cannot cross file systems.
        """
        sibling = self._siblings.setdefault(parent, _SiblingWorkspace(parent))
        sibling.principal = self.principal
        return sibling

    def explain(self, error: Exception) -> Exception:
        """Return a 503 in place of `error` if the folder is its cause, and otherwise `error`.

        A decoder calls a file damaged when it has only been deleted.
        """
        if self._is_lost():
            return UnavailableError(
                "The request's files were deleted while it ran (server.spool_dir). Send it again."
            )
        if isinstance(error, OSError) and "folder" in vars(self) and not is_disk_full(error):
            ours = str(error.filename).startswith(str(self.folder))
            return _spool_error(error) if ours else error
        return error

    async def write(
        self, chunks: AsyncIterable[bytes], on_block: Callable[[bytearray], None] | None = None
    ) -> Path:
        """Write a stream to a new file, and return its path. That and `on_block` use a thread."""
        path = self.new_path()
        pending = bytearray()
        async for chunk in chunks:
            pending += chunk
            if len(pending) >= _WRITE_BYTES:
                await asyncio.to_thread(_append, path, pending, on_block)
                pending = bytearray()
        await asyncio.to_thread(_append, path, pending, on_block)
        return path

    def close(self) -> None:
        """Delete the folder in the background. Never waits, so it works in a cancelled task."""
        callbacks, self._on_close = self._on_close, ()
        for callback in callbacks:
            callback()
        for sibling in self._siblings.values():
            sibling.close()
        if "folder" in vars(self):
            in_use.discard(self.folder)
            asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, self.folder, True)

    def _is_lost(self) -> bool:
        made = (each.folder for each in (self, *self._siblings.values()) if "folder" in vars(each))
        return not all(map(os.path.isdir, made)) or bool(self._origin and self._origin._is_lost())


class _SiblingWorkspace(Workspace):
    """A workspace outside the spool. It raises OSError, for its folder's owner to explain."""

    @cached_property
    def folder(self) -> Path:
        return _make_folder(self._parent)


def _make_folder(parent: Path | None) -> Path:
    """Make a scratch folder, and its parent again if that has been deleted."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    except FileNotFoundError:
        parent = parent or Path(tempfile.gettempdir())
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        log.warning("The folder %s was missing, and has been made again.", parent)
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    in_use.add(folder)
    return folder


def _spool_error(error: OSError) -> UnavailableError:
    log.error("The spool (server.spool_dir) cannot be written: %s", error)
    return UnavailableError(
        f"The gateway cannot write to its folder (server.spool_dir): {error.strerror}. "
        "Try again later."
    )


def _append(path: Path, data: bytearray, on_block: Callable[[bytearray], None] | None) -> None:
    with path.open("ab") as file:
        file.write(data)
    if on_block:
        on_block(data)


def is_writable(parent: Path | None) -> bool:
    """Return whether a request could keep a file under `parent`, by trying. Blocks."""
    try:
        folder = _make_folder(parent)
        try:
            (folder / "check").write_bytes(b"\0")
        finally:
            in_use.discard(folder)
            shutil.rmtree(folder, ignore_errors=True)
    except OSError:
        return False
    return True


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
