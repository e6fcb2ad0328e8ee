"""Let the lines of one batch share the download of a URL that they all name.

Nothing is shared with a live request or another batch, so each of those gets the URL's content as
it is when it runs. Every line takes a hard link, and so a file in use costs no more disk.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from gateway.core.errors import GatewayError, MediaLimitError
from gateway.core.media import StoredFile
from gateway.media.costs import size_of
from gateway.workers.workspace import Workspace

# The bounds on files that no running line uses. They are for a key that runs few lines at a time.
IDLE_S = 30
MAX_IDLE_FILES = 64
MAX_IDLE_BYTES = 1024**3  # the latest stays even if it is larger
_Key = tuple[str, str, str]  # the cache scope, the batch and the URL


@dataclass
class _Download:
    workspace: Workspace
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0  # the running lines that name it
    file: StoredFile | None = None
    size: int = 0
    failure: GatewayError | None = None  # the latest


class SharedDownloads:
    """Keeps each file while a line that names it runs, and a little longer."""

    def __init__(self) -> None:
        self._downloads: dict[_Key, _Download] = {}
        self._idle: dict[_Key, asyncio.TimerHandle] = {}  # the longest idle first

    def close(self) -> None:
        for key in list(self._idle):
            self._drop(key)

    async def get(
        self,
        url: str,
        workspace: Workspace,
        download: Callable[[], Awaitable[StoredFile]],
        spend: Callable[[int], None],
    ) -> StoredFile:
        """Return the URL's file in the workspace, from `download` or from another line.

        In the second case `spend` is called with its size.
        """
        principal = workspace.principal
        if not principal.batch_id:
            return await download()
        shared = self._join((principal.cache_scope, principal.batch_id, url), workspace)
        earlier_failure = shared.failure
        async with shared.lock:
            if shared.failure and shared.failure is not earlier_failure:  # while this one waited
                raise type(shared.failure)(shared.failure.message)
            if shared.file and (file := _link(shared.file, workspace)):
                spend(shared.size)
                return file
            try:
                file = await download()
            except GatewayError as error:
                if not isinstance(error, MediaLimitError):  # each line has its own budget
                    shared.failure = type(error)(error.message)
                raise
            shared.file, shared.size = _link(file, shared.workspace), size_of(file)
            return file

    def _join(self, key: _Key, workspace: Workspace) -> _Download:
        if timer := self._idle.pop(key, None):
            timer.cancel()
        shared = self._downloads.setdefault(key, _Download(workspace.detached()))
        shared.users += 1
        workspace.on_close(partial(self._leave, key))
        return shared

    def _leave(self, key: _Key) -> None:
        shared = self._downloads[key]
        shared.users -= 1
        if shared.users:
            return
        self._idle[key] = asyncio.get_running_loop().call_later(IDLE_S, self._drop, key)
        if not shared.file:
            self._drop(key)
        while len(self._idle) > 1 and self._keeps_too_much():
            self._drop(next(iter(self._idle)))

    def _keeps_too_much(self) -> bool:
        sizes = [self._downloads[key].size for key in self._idle]
        return len(sizes) > MAX_IDLE_FILES or sum(sizes) > MAX_IDLE_BYTES

    def _drop(self, key: _Key) -> None:
        self._idle.pop(key).cancel()
        self._downloads.pop(key).workspace.close()


def _link(file: StoredFile, workspace: Workspace) -> StoredFile | None:
    """Return the file under a new path, or None if it is gone or the disk has no links."""
    try:
        os.link(file.path, path := workspace.new_path())
    except OSError:
        return None
    return replace(file, path=path)
