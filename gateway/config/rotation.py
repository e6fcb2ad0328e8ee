"""Work out which earlier keys each key takes over, from `replaces` and the store's history. No I/O.

- A key takes over the keys that it names, and all that they had taken over.
- Two keys share an earlier one only if one of them replaces the other. Otherwise neither gets it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from gateway.config.auth import EarlierKey, KeySettings
from gateway.core.keys import KeyHistory, KeyRef, name_id_of

_NEVER_SEEN = (
    "the store has no record of this key, so what it stored cannot be found yet. Write the key "
    "itself here, or send the gateway one request with it, which may be refused. If it is lost, "
    "write owner:HEX, with the name of its folder in the store"
)
_NO_MATCH = (
    "nothing is stored under this key, and the store has no record of another key with this name. "
    "If it is a name, write that key itself instead, or owner:HEX, with the name of its folder in "
    "the store"
)
_NO_FOLDER = "nothing is stored under this owner. Check it against the store's folders"


@dataclass
class Rotations:
    """What each key takes over, and what stands in the way. No message holds a secret."""

    earlier: dict[str, frozenset[KeyRef]] = field(default_factory=dict)  # by each key's id
    owners: dict[str, str] = field(default_factory=dict)  # of the keys for which that is known
    unmatched: dict[str, list[str]] = field(default_factory=dict)  # entries that found nothing
    conflicts: list[str] = field(default_factory=list)

    def owners_of(self, key_id: str) -> tuple[str, ...]:
        """Return the known owners of a key: its own, and then those that it takes over."""
        earlier = sorted(ref.owner for ref in self.earlier.get(key_id, ()))
        return tuple(filter(None, (self.owners.get(key_id), *earlier)))

    def successor_of(self, key_id: str, owner: str) -> str | None:
        """Return the id of the newest key that takes over the one with this id or owner."""
        found = (
            taker
            for taker, refs in self.earlier.items()
            if any(ref.key_id == key_id or ref.owner == owner for ref in refs)
        )
        return max(found, key=lambda taker: len(self.earlier[taker]), default=None)

    def quota_groups(self) -> dict[str, tuple[str, ...]]:
        """Return, for each owner that shares a quota, all that share it."""
        groups = sorted(map(self.owners_of, self.earlier), key=len)
        return {owner: group for group in groups for owner in group}


def resolve_rotations(keys: Sequence[KeySettings], history: KeyHistory) -> Rotations:
    known = _KnownKeys(keys, history)
    rotations = Rotations(owners=known.owners)
    named: dict[str, set[KeyRef]] = {key.id: set() for key in keys}
    for number, key in enumerate(keys):
        for at, entry in enumerate(key.replaces):
            refs, fault = known.match(entry, key)
            named[key.id] |= refs
            if fault:
                message = f"keys[{number}].replaces[{at}], of the key {key.name!r}: {fault}"
                rotations.unmatched.setdefault(key.id, []).append(message)
    # The config has the last word on a key that an earlier config gave to another.
    claimed = set[KeyRef]().union(*named.values())
    links = {
        key_id: {known.filled(ref) for ref in refs} - claimed
        for key_id, refs in history.replaced.items()
    } | named
    taken = {key.id: _reachable(key.id, links) for key in keys if key.replaces}
    _withhold_contested(taken, {key.id: key.name for key in keys}, rotations.conflicts)
    rotations.earlier = {key_id: frozenset(refs) for key_id, refs in taken.items()}
    return rotations


class _KnownKeys:
    """All that the config and the history say of each key."""

    def __init__(self, keys: Sequence[KeySettings], history: KeyHistory) -> None:
        self._stored = history.owners
        self._seen = {use.key_id for use in history.uses} | {key.id for key in keys}
        pairs = [
            *(use[:2] for use in history.uses),
            *(ref for refs in history.replaced.values() for ref in refs),
            *((key.id, key.owner) for key in keys),
            *(entry.ref for key in keys for entry in key.replaces),
        ]
        self.owners = {key_id: owner for key_id, owner in pairs if key_id and owner}
        self._ids = {owner: key_id for key_id, owner in self.owners.items()}
        self._by_name = defaultdict[str, set[str]](set)
        for use in history.uses:
            self._by_name[use.name_id].add(use.key_id)
        for key in keys:
            self._by_name[name_id_of(key.name)].add(key.id)

    def filled(self, ref: KeyRef) -> KeyRef:
        """Return a key with both of its hashes, if they are known."""
        key_id = ref.key_id or self._ids.get(ref.owner, "")
        return KeyRef(key_id, ref.owner or self.owners.get(key_id, ""))

    def match(self, entry: EarlierKey, taker: KeySettings) -> tuple[set[KeyRef], str | None]:
        """Return the keys that an entry of `replaces` means, and why some may not be found."""
        ref = self.filled(entry.ref)
        exists = ref.owner in self._stored or ref.key_id in self._seen
        by_name = self._by_name.get(entry.name_id, set()) - {taker.id}
        refs = {self.filled(KeyRef(key_id)) for key_id in by_name}
        if exists or not refs:
            refs.add(ref)
        if not all(each.owner for each in refs):
            return refs, _NEVER_SEEN
        if exists or by_name:
            return refs, None
        return refs, _NO_MATCH if entry.name_id else _NO_FOLDER


def _reachable(key_id: str, links: dict[str, set[KeyRef]]) -> set[KeyRef]:
    """Return the keys that one replaces, directly or through others."""
    found, waiting = set[KeyRef](), [key_id]
    while waiting:
        new = {ref for ref in links.get(waiting.pop(), ()) if ref.key_id != key_id} - found
        found |= new
        waiting += (ref.key_id for ref in new)
    return found


def _withhold_contested(
    taken: dict[str, set[KeyRef]], names: dict[str, str], conflicts: list[str]
) -> None:
    """Take from each key what another has an equal claim to, and say so in `conflicts`."""
    ids = {key_id: {ref.key_id for ref in refs} for key_id, refs in taken.items()}
    for one, other in _rivals(taken):
        if one in ids[other] and other in ids[one]:
            why = "replace each other; take 'replaces' off the earlier one, or write hashes in it"
            taken[one], taken[other] = set(), set()
        elif one in ids[other] or other in ids[one]:
            continue
        else:
            why = "replace the same key, and would share its entries; list it under one of them"
            taken[one], taken[other] = taken[one] - taken[other], taken[other] - taken[one]
        conflicts.append(f"{names[one]!r} and {names[other]!r} {why}")


def _rivals(taken: dict[str, set[KeyRef]]) -> Iterator[tuple[str, str]]:
    """Yield each pair of keys that have some key in common, counting each as its own."""
    takers = defaultdict[str, list[str]](list)
    for key_id, refs in taken.items():
        for name in (key_id, *(ref.key_id or ref.owner for ref in refs)):
            takers[name].append(key_id)
    yield from dict.fromkeys(pair for each in takers.values() for pair in combinations(each, 2))
