"""End a request whose body stalls or trickles."""

import asyncio
import math
import time

from starlette.types import Message, Receive

from gateway.config.settings import ServerSettings
from gateway.core.errors import SlowBodyError

MAX_SILENCE_S = 60


class PacedBody:
    """Reads a body on a budget of waiting time, which its bytes refill at the lowest rate allowed.

    Only waiting for the client counts, so a gateway that is busy blames nobody.
    """

    def __init__(self, receive: Receive, settings: ServerSettings) -> None:
        self._receive = receive
        self._bytes_per_s = settings.min_body_bytes_per_s
        self._budget_s = self._max_budget_s = min(MAX_SILENCE_S, settings.stall_s)

    async def receive(self) -> Message:
        """Return the next ASGI message of the body, or raise SlowBodyError."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._budget_s):
                message = await self._receive()
        except TimeoutError:
            raise self._error() from None
        size = len(message.get("body", b""))
        earned_s = size / self._bytes_per_s if self._bytes_per_s else math.inf
        left_s = self._budget_s - (time.monotonic() - began)
        self._budget_s = min(self._max_budget_s, left_s + earned_s)
        return message

    def _error(self) -> SlowBodyError:
        if self._budget_s == self._max_budget_s:
            return SlowBodyError(f"The body stopped arriving for {self._max_budget_s:g} s.")
        return SlowBodyError(
            f"The body fell {self._max_budget_s:g} s behind {self._bytes_per_s} bytes a second "
            "(server.min_body_bytes_per_s). Send it faster."
        )
