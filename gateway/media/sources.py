"""Bring a part's bytes into the request's workspace, from a data, HTTP, S3 or file URL.

The gateway fetches everything itself, and backends get only bytes. HTTP reaches only public
addresses and the networks that the operator allows. File and S3 URLs may name only what is inside
the operator's folders and buckets.
"""

import socket
from collections.abc import Sequence
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import aiohttp

from gateway import __version__
from gateway.config.media import FetchSettings
from gateway.core.errors import MediaError
from gateway.core.media import StoredFile, is_data_url
from gateway.media.buckets import BucketFetcher
from gateway.media.costs import copying_s
from gateway.media.data_urls import store_data_url
from gateway.media.downloads import DownloadBudget, save_download, too_slow_error
from gateway.media.folders import copy_in, locate
from gateway.media.shared_downloads import SharedDownloads
from gateway.workers.queue import WorkerQueue
from gateway.workers.workspace import Workspace

MAX_REDIRECTS = 5
_NAT64 = IPv6Network("64:ff9b::/96")


def may_connect(host: str, allowed: Sequence[IPv4Network | IPv6Network]) -> bool:
    """Return True for a public address, or one in a network that the operator allows."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    public = address.is_global and not (address.is_multicast or address.is_reserved)
    return public or any(address in network for network in allowed)


class Fetcher:
    """Downloads HTTP URLs, and checks the address of every connection."""

    def __init__(self, settings: FetchSettings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(
            # Requests are limited already, and slow sites must not hold up other downloads.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._open_socket),
            timeout=aiohttp.ClientTimeout(
                total=settings.timeout_s,
                sock_connect=settings.silence_s,
                sock_read=settings.silence_s,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"omni-gateway/{__version__}"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, url: str, workspace: Workspace, budget: DownloadBudget) -> StoredFile:
        """Download `url` into the workspace."""
        if not self._settings.enabled:
            raise MediaError("Fetching URLs is off (media.fetch.enabled). Send a data URL.")
        try:
            async with self._session.get(url, max_redirects=MAX_REDIRECTS + 1) as response:
                if response.status != 200:
                    raise MediaError(f"The URL answered with status {response.status}.")
                size = response.content_length or 0
                return await save_download(response.content.iter_any(), size, workspace, budget)
        except (aiohttp.SocketTimeoutError, aiohttp.ConnectionTimeoutError):
            limit = f"{self._settings.silence_s:g} s (media.fetch.silence_s)"
            raise MediaError(f"The URL's server sent nothing for {limit}.") from None
        except TimeoutError:
            raise too_slow_error(self._settings) from None
        except aiohttp.TooManyRedirects:
            raise MediaError(f"The URL redirects more than {MAX_REDIRECTS} times.") from None
        except aiohttp.ClientConnectorError as error:
            raise MediaError(f"The URL cannot be fetched: {error.strerror}.") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise MediaError(f"The URL cannot be fetched ({type(error).__name__}).") from None

    def _open_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        # This sees the very address of each connection, so DNS and redirects cannot get round it.
        family, kind, protocol, _, address = target
        if not may_connect(str(address[0]), self._settings.allow_networks):
            raise PermissionError(
                1, "its address is private, and is not in media.fetch.allow_networks"
            )
        return socket.socket(family, kind, protocol)


class Sources:
    """Stores the bytes of a URL of any supported scheme."""

    def __init__(
        self,
        settings: FetchSettings,
        store_url: str | None,
        intake: WorkerQueue,
        decoders: WorkerQueue,
    ) -> None:
        self._folders = settings.allow_folders
        self._fetcher = Fetcher(settings)
        self._buckets = BucketFetcher(settings, store_url)
        self._shared = SharedDownloads()
        self._intake = intake
        self._decoders = decoders

    async def close(self) -> None:
        self._shared.close()
        await self._fetcher.close()

    async def store(self, url: str, workspace: Workspace, budget: DownloadBudget) -> StoredFile:
        """Store the URL's content in the workspace, and return the hashed file."""
        scheme = url[:8].lower()
        if is_data_url(url):
            out, estimate_s = workspace.new_path(), copying_s(len(url))
            return await self._intake.run(
                store_data_url, url, out, workspace=workspace, estimate_s=estimate_s
            )
        if scheme.startswith(("http://", "https://", "s3://")):
            fetcher = self._buckets if scheme.startswith("s3") else self._fetcher
            download = partial(fetcher.fetch, url, workspace, budget)
            return await self._shared.get(url, workspace, download, budget.spend)
        if scheme.startswith("file://"):
            path, size = await self._intake.run(
                locate, url, self._folders, workspace=workspace, estimate_s=0
            )
            budget.spend(size)
            return await self._decoders.run(
                copy_in,
                path,
                size,
                workspace.new_path(),
                workspace=workspace,
                estimate_s=copying_s(size),
            )
        raise MediaError(
            "The URL must start with data:, http://, https://, s3:// or file://. "
            "Send a local file as data:TYPE;base64,DATA."
        )
