"""Share `server.max_requests` between API keys. No I/O.

Any key may fill the gateway. Once it is full, only a key that holds at least two slots fewer than
another is admitted, so that shares even out. It takes the slot of the newest request, of the key
with the most, that can still be refused. If none can, it goes over the limit, by less than the
limit again, and the excess ends with that key's requests.
"""

from collections import defaultdict
from typing import Protocol

from gateway.core.errors import UnavailableError


class SlotHolder(Protocol):
    def refuse(self, error: UnavailableError) -> bool:
        """End the request with this error, unless it is too far along. Return whether it ends."""


class RequestSlots:
    """The requests of one process, from their headers to their last bytes, by key."""

    def __init__(self) -> None:
        self._by_key: defaultdict[str, dict[SlotHolder, None]] = defaultdict(dict)  # oldest first
        self.taken = 0

    def acquire(self, key: str, holder: SlotHolder, limit: int) -> None:
        """Take a slot, or raise UnavailableError."""
        if self.taken >= limit and not self._make_room(len(self._by_key.get(key, ())), limit):
            raise UnavailableError(
                f"{limit} requests are already running (server.max_requests). Try again shortly."
            )
        self._by_key[key][holder] = None
        self.taken += 1

    def release(self, key: str, holder: SlotHolder) -> None:
        """Give back the holder's slot, if it has one."""
        if holder in (held := self._by_key.get(key, {})):
            del held[holder]
            self.taken -= 1
            if not held:
                del self._by_key[key]

    def _make_room(self, own: int, limit: int) -> bool:
        """Return whether a full gateway admits one more request of a key that holds `own`."""
        key, held = max(self._by_key.items(), key=lambda entry: len(entry[1]))
        if own + 1 >= len(held):
            return False
        error = UnavailableError(
            f"The key {key!r} had {len(held)} of the {limit} requests that may run at once "
            "(server.max_requests), so this one gave way to another key's. Try again shortly."
        )
        if refused := next((holder for holder in reversed(held) if holder.refuse(error)), None):
            self.release(key, refused)
            return True
        # Each key leaves as much of the excess free as it takes, for the keys that come later.
        return own < 2 * limit - self.taken
