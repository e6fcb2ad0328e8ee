"""The limits that every download keeps, whatever its scheme."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator

from gateway.config.media import FetchSettings
from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import StoredFile
from gateway.workers.workspace import Workspace


class DownloadBudget:
    """The bytes that one request may bring in by URL, all its parts together."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._spent = 0

    def check(self, size: int) -> None:
        """Raise `MediaLimitError` if `size` more bytes would exceed the budget."""
        if self._spent + size > self._max_bytes:
            raise MediaLimitError(
                f"The request's URLs hold at least {self._spent + size} bytes, and the limit is "
                f"{self._max_bytes} (media.fetch.max_bytes)."
            )

    def spend(self, size: int) -> None:
        self.check(size)
        self._spent += size


async def save_download(
    chunks: AsyncIterable[bytes], promised: int, workspace: Workspace, budget: DownloadBudget
) -> StoredFile:
    """Write a download to the workspace. It is hashed as it comes, to hold no thread long."""

    async def within_budget() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            budget.spend(len(chunk))
            yield chunk

    budget.check(promised)
    digest = hashlib.sha256()
    path = await workspace.write(within_budget(), digest.update)
    return StoredFile(path, digest.hexdigest())


def too_slow_error(settings: FetchSettings) -> MediaError:
    return MediaError(f"The download took over {settings.timeout_s:g} s (media.fetch.timeout_s).")
