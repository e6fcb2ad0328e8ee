"""Download s3:// URLs with the gateway's own credentials, where the operator allows."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway.config.media import FetchSettings
from gateway.core.errors import GatewayError, MediaError, UnavailableError
from gateway.core.media import StoredFile
from gateway.media.bucket_rules import BucketRules, ObjectName
from gateway.media.downloads import DownloadBudget, save_download, too_slow_error
from gateway.s3 import RetryPolicy, client_errors, failure_reason, open_bucket
from gateway.workers.workspace import Workspace

if TYPE_CHECKING:
    from obstore.store import S3Store

log = logging.getLogger(__name__)
_CHUNK_BYTES = 1024 * 1024
# S3 denies access to a missing key too, unless the credentials may list the bucket.
_DENIED = "<Code>AccessDenied</Code>"
_OBJECT_FAULTS = (_DENIED, "<Code>NoSuch", "<Code>InvalidObjectState<", "InvalidObjectName</Code>")


class BucketFetcher:
    """Checks each URL against the rules, and only then asks S3 for it."""

    def __init__(self, settings: FetchSettings, store_url: str | None) -> None:
        self._settings = settings
        self._rules = BucketRules(settings.allow_buckets, store_url)
        self._clients: dict[str, S3Store] = {}  # only allowed buckets get one
        self._opening = asyncio.Lock()
        self._failing = False

    async def fetch(self, url: str, workspace: Workspace, budget: DownloadBudget) -> StoredFile:
        """Download the URL's object into the workspace."""
        *likelier, last = self._rules.objects_for(url)
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                for name in likelier:
                    with suppress(MediaError):
                        return await self._download(name, workspace, budget)
                return await self._download(last, workspace, budget)
        except TimeoutError:
            raise too_slow_error(self._settings) from None

    async def _download(
        self, name: ObjectName, workspace: Workspace, budget: DownloadBudget
    ) -> StoredFile:
        try:
            found = await (await self._client(name.bucket)).get_async(name.key)
            size = found.meta["size"]
            file = await save_download(found.stream(_CHUNK_BYTES), size, workspace, budget)
        except client_errors() as error:
            if isinstance(error, OSError) and error.filename:  # the spool's, and not S3's
                raise
            raise self._explain(error, name) from None
        self._failing = False
        return file

    async def _client(self, bucket: str) -> "S3Store":
        async with self._opening:
            if bucket not in self._clients:
                policy = RetryPolicy(silence_s=self._settings.silence_s)
                self._clients[bucket] = await asyncio.to_thread(open_bucket, bucket, "", policy)
        return self._clients[bucket]

    def _explain(self, error: Exception, name: ObjectName) -> GatewayError:
        """Return a 400 if the fault is this object's, and otherwise a 503."""
        reason, text = failure_reason(error), str(error)
        if any(code in text for code in _OBJECT_FAULTS):
            what = "is missing or may not be read" if _DENIED in text else "cannot be read"
            return MediaError(f"{name.key[-200:]!r} in the bucket {name.bucket} {what}: {reason}.")
        if not self._failing:
            log.warning("The bucket %s cannot be read: %s.", name.bucket, reason)
            self._failing = True
        return UnavailableError(f"The bucket {name.bucket} cannot be read: {reason}. Try again.")
