"""Slow the guessing of API keys, for each client address. No I/O.

Delaying only wrong keys would slow nothing, since a guesser would take a reply that is not instant
for a refusal. So while an address is throttled a right key waits as long as a wrong one, unless it
has been accepted from that address before. A right key is never refused.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from ipaddress import IPv6Network
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
GUESS_S = 0.1  # the debt of one wrong key, so an address gets ten answers a second
REPEAT_S = 0.01  # of a recent wrong key again, which is a stale setting and guesses nothing
BURST_S = 2  # the debt up to which nothing waits
MAX_WAIT_S = 2
RECENT_KEYS = 4
MAX_ENTRIES = 16_384  # in each table


@dataclass(slots=True)
class _Debt:
    until: float = 0
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT_KEYS))  # as hashes


class KeyThrottle:
    """Each address's debt for wrong keys, and the keys that have been accepted from it."""

    def __init__(self) -> None:
        self._debts: OrderedDict[str, _Debt] = OrderedDict()
        self._accepted: OrderedDict[tuple[str, str], None] = OrderedDict()

    def wait_s(self, address: str, now: float) -> float:
        """Return how long a key from this address waits for its verdict."""
        debt = self._debts.get(_network_of(address))
        return min(MAX_WAIT_S, max(0, debt.until - now - BURST_S)) if debt else 0

    def charge(self, address: str, wrong_key: str, now: float) -> None:
        """Record a wrong key."""
        network, digest = _network_of(address), hash(wrong_key)
        debt = self._debts.get(network) or _Debt()
        cost_s = REPEAT_S if digest in debt.recent else GUESS_S
        if digest not in debt.recent:
            debt.recent.append(digest)
        debt.until = min(max(debt.until, now) + cost_s, now + BURST_S + MAX_WAIT_S)
        _put(self._debts, network, debt)

    def knows(self, address: str, owner: str) -> bool:
        """Return whether this owner's key has been accepted from the address."""
        return (address, owner) in self._accepted

    def accept(self, address: str, owner: str) -> None:
        """Record that this owner's key has been accepted from the address."""
        _put(self._accepted, (address, owner), None)


def _network_of(address: str) -> str:
    """Return an IPv4 address, or the /64 of an IPv6 one, all of which one client may hold."""
    return str(IPv6Network((address.partition("%")[0], 64), False)) if ":" in address else address


def _put(table: OrderedDict[K, V], key: K, value: V) -> None:
    """Make an entry the newest, and drop the oldest if the table is full."""
    table[key] = value
    table.move_to_end(key)
    if len(table) > MAX_ENTRIES:
        table.popitem(last=False)
