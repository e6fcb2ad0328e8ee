"""Call the gateway's routes, and wait out its rate limits and restarts."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import IO

import aiohttp
import msgspec

from gateway.cli.client import KEY_HINT, gateway_at, unreachable_error
from gateway.core.errors import BackendError, DiskFullError, QuotaError
from gateway.core.request import Json

MAX_OUTAGE_S = 1800
MAX_LIMITED_S = 24 * 3600  # a key's own batch may keep it at its limit
FIRST_PAUSE_S, MAX_PAUSE_S = 0.25, 15
MAX_FAULTS = 3  # a 500 may be about this one request, and so is not waited out
_MAX_RETRY_AFTER_S = 120
_OUTAGES = (408, 429, 502, 503, 504)
# Joining the parts of a large file takes minutes.
_TIMEOUT = aiohttp.ClientTimeout(total=MAX_LIMITED_S, connect=10, sock_read=600)
FormMaker = Callable[[ExitStack], aiohttp.FormData]  # a form is used up as it is sent
Finder = Callable[[], Awaitable[Json | None]]


class ApiError(BackendError):
    """The gateway's refusal. A status of 0 is a connection that failed."""

    def __init__(self, message: str, status: int, code: str = "", wait_s: float | None = 0) -> None:
        super().__init__(f"{message} {KEY_HINT}" if status == 401 else message)
        self.status, self.code, self.retry_after_s = status, code, wait_s

    @property
    def is_outage(self) -> bool:
        return self.retry_after_s is not None and (not self.status or self.status in _OUTAGES)

    @property
    def is_store_full(self) -> bool:
        return self.code in (QuotaError.code, DiskFullError.code)


class GatewayApi:
    """A session with one gateway. Create it inside a running event loop."""

    def __init__(self, url: str, key: str | None, on_wait: Callable[[str], None]) -> None:
        target = gateway_at(url, key)
        self._url, self._base, self._on_wait = url, target.url, on_wait
        token = target.api_key and target.api_key.get_secret_value()
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {token}"} if token else None, timeout=_TIMEOUT
        )
        self._has_answered = False
        self._said_at: dict[int, float] = {}  # by status

    async def aclose(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: Json | FormMaker | None = None,
        *,
        find: Finder | None = None,
        sink: IO[bytes] | None = None,
    ) -> Json:
        """Return a route's reply, or write it to `sink`. Raise ApiError if it is refused.

        A request that creates something passes `find`, which looks for that thing. It is asked
        before the request is repeated, since the reply may be all that was lost.
        """
        started, pause_s, faults = time.monotonic(), FIRST_PAUSE_S, 0
        while True:
            try:
                return await self.call_once(method, path, body, sink)
            except ApiError as error:
                faults += error.status == 500
                if not (error.is_outage or (error.status == 500 and faults < MAX_FAULTS)):
                    raise
                await self.wait(error, started, pause_s)
                if find and error.status != 429 and (found := await find()):
                    return found
            pause_s = min(2 * pause_s, MAX_PAUSE_S)

    async def call_if_there(self, method: str, path: str) -> Json | None:
        """Return a route's reply, or None if what it names has gone."""
        try:
            return await self.call(method, path)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def listed(self, path: str, page_size: int) -> AsyncIterator[Json]:
        """Yield the objects of a list, the newest first."""
        query = f"{path}?limit={page_size}"
        page = await self.call("GET", query)
        while True:
            for entry in page["data"]:
                yield entry
            if not page["has_more"]:
                return
            page = await self.call("GET", f"{query}&after={page['last_id']}")

    async def wait(self, error: ApiError, since: float, pause_s: float) -> None:
        """Pause before another try, unless the trouble has lasted too long."""
        if not self._has_answered:
            raise unreachable_error(self._url)
        now, limit_s = time.monotonic(), MAX_LIMITED_S if error.status == 429 else MAX_OUTAGE_S
        if now - since >= limit_s:
            raise BackendError(
                f"Gave up after {limit_s // 60} minutes: {error.message} Run the command again to "
                "go on from here."
            )
        if now - self._said_at.get(error.status, -MAX_OUTAGE_S) >= MAX_OUTAGE_S / 6:
            self._said_at[error.status] = now
            self._on_wait(f"waiting: {error.message}")
        await asyncio.sleep(min(error.retry_after_s or pause_s, _MAX_RETRY_AFTER_S))

    async def call_once(
        self, method: str, path: str, body: Json | FormMaker | None, sink: IO[bytes] | None = None
    ) -> Json:
        with ExitStack() as files:
            data = body(files) if callable(body) else body and aiohttp.JsonPayload(body)
            try:
                async with self._session.request(
                    method, self._base + path, data=data, allow_redirects=False
                ) as response:
                    self._has_answered = True
                    if response.status != 200:
                        raise _refusal(response, await response.read())
                    if sink:
                        return await _copy(response, sink)
                    return msgspec.json.decode(await response.read(), type=dict)
            except (aiohttp.ClientError, TimeoutError):
                raise ApiError(f"The gateway at {self._url} does not answer.", 0) from None
            except msgspec.DecodeError:
                raise BackendError(f"What answers at {self._url} is not a gateway.") from None


async def _copy(response: aiohttp.ClientResponse, sink: IO[bytes]) -> Json:
    sink.seek(0)
    sink.truncate()
    async for chunk in response.content.iter_any():
        sink.write(chunk)
    sink.seek(0)
    return {}


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    message, code, wait_s = f"{response.url.path} answers with status {response.status}.", "", 0.0
    with suppress(ValueError, KeyError, TypeError):  # a proxy's page, say
        error = msgspec.json.decode(body)["error"]
        message, code = error["message"], error["code"]
    with suppress(ValueError, KeyError):
        wait_s = float(response.headers["retry-after"])
        wait_s = float(response.headers["retry-after-ms"]) / 1000
    hopeless = response.headers.get("x-should-retry") == "false"
    return ApiError(message, response.status, code, None if hopeless else wait_s)
