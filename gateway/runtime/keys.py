"""Give each key the entries of the keys that it replaces.

A request only reads what is in memory. One task reads the store's history of keys, and adds to it
each key's owner when that is first seen, so that a later config can name the key by hash or name.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gateway.auth.keys import identify, principal_for
from gateway.config.auth import KeySettings, hashed
from gateway.config.rotation import Rotations, resolve_rotations
from gateway.config.settings import StoreSettings
from gateway.core.errors import GatewayError, KeyRefusedError
from gateway.core.keys import KeyHistory, KeyRef, KeyUse, key_id_of, name_id_of, owner_of
from gateway.core.principal import Principal
from gateway.storage.key_history import KeyHistoryStore
from gateway.storage.store import Store

log = logging.getLogger(__name__)
WAIT_S = 5  # for the store, at a start, a reload or a stop
SOON_S, LATER_S = 2, 30  # between readings: while an earlier key is not found, and otherwise
_LONGEST_RETRY_S = 600


class KeyDirectory:
    """The current config's keys, with what one store knows of earlier ones."""

    def __init__(self, store: Store, limits: StoreSettings) -> None:
        self._store = store
        self._records = KeyHistoryStore(store)
        self._writable = bool(limits.max_bytes and limits.max_key_bytes)  # 0 stores nothing
        self._keys: Sequence[KeySettings] = ()
        self._history: KeyHistory | None = None  # until it has been read
        self._rotations = Rotations()
        self._named_ids: set[str] = set()  # of the keys that `replaces` gives by their hashes
        self._seen: dict[str, KeyUse] = {}  # under this config, by each key's id
        self._principals: dict[str, Principal] = {}  # of those keys, by each one's hash
        self._unwritten: set[KeyUse] = set()
        self._recorded: dict[str, frozenset[KeyRef]] = {}  # what this config last took over
        self._reported: set[str] = set()
        self._is_current = False  # the history has been read since the config changed
        self._tried, self._changed = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._follow())

    def configure(self, keys: Sequence[KeySettings]) -> None:
        """Switch to a config's keys. `wait` then waits for the store's history."""
        self._keys, self._is_current = keys, False
        self._named_ids = {entry.ref.key_id for key in keys for entry in key.replaces}
        self._seen, self._principals, self._recorded, self._reported = {}, {}, {}, set()
        self._resolve()
        self._tried.clear()
        self._changed.set()

    async def wait(self) -> None:
        """Wait a short while for the first try at reading the history, if any key needs it."""
        if self._rotations.earlier:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tried.wait(), WAIT_S)

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        with suppress(Exception):  # it is written again when the key is next used
            await asyncio.wait_for(self._write_uses(), WAIT_S)

    def identify(self, token: str) -> Principal:
        """Return the principal whose key is `token`, or raise KeyRefusedError."""
        # By its hash, so that the time of the lookup tells nothing of a key.
        if principal := self._principals.get(digest := hashed(token.encode())):
            return self._with_earlier(principal)
        try:
            principal = identify(self._keys, token)
        except KeyRefusedError:
            # A replaced key is refused, but shows where its entries are.
            if self._named_ids and (key_id := key_id_of(digest)) in self._named_ids:
                self._note(key_id, owner_of(token), "")
            raise
        self._note(principal.key_id, principal.owner, principal.name)
        if self._keys:  # with none, any token would add an entry
            self._principals[digest] = principal
        return self._with_earlier(principal)

    def principal_for(self, key_id: str, owner: str) -> Principal | None:
        """Return the principal that a job stored under `owner` runs as, if it has one.

        That is its own key's while that is listed, and then that of the key that replaces it.
        """
        found = principal_for(self._keys, key_id, owner)
        if found is None and (successor := self._rotations.successor_of(key_id, owner)):
            own = self._rotations.owners.get(successor, owner)  # for its scope of the caches
            found = principal_for(self._keys, successor, own)
        return found and self._with_earlier(replace(found, owner=owner))

    def _with_earlier(self, principal: Principal) -> Principal:
        if (key_id := principal.key_id) not in self._rotations.earlier:
            return principal
        owners = self._rotations.owners_of(key_id)
        may_grow = self._history is None or key_id in self._rotations.unmatched
        return replace(
            principal,
            earlier_owners=tuple(owner for owner in owners if owner != principal.owner),
            owners_known=self._is_current or not may_grow,
        )

    def _note(self, key_id: str, owner: str, name: str) -> None:
        """Have a key's owner recorded, unless it has been."""
        if key_id in self._seen:
            return
        use = self._seen[key_id] = KeyUse(key_id, owner, name_id_of(name))
        if not (self._history and use in self._history.uses):
            self._unwritten.add(use)
            self._changed.set()
            if self._rotations.earlier:
                self._resolve()

    def _resolve(self) -> None:
        history = self._history or KeyHistory()
        uses = history.uses.union(self._unwritten, self._seen.values())
        self._rotations = resolve_rotations(self._keys, replace(history, uses=uses))
        self._store.share_quotas(self._rotations.quota_groups())

    async def _follow(self) -> None:
        """Read and write the history after each change, and now and then for other gateways'."""
        retry_s = 0.25
        while True:
            self._changed.clear()
            try:
                await self._sync()
                retry_s, rotations = 0.25, self._rotations
                wait_s: float | None = (
                    SOON_S if rotations.unmatched else LATER_S if rotations.earlier else None
                )
            except Exception as error:
                if not isinstance(error, GatewayError):  # which the store has logged
                    log.exception("Reading or writing the store's history of keys failed")
                urgent = self._rotations.earlier and not self._is_current
                retry_s = min(2 * retry_s, SOON_S if urgent else _LONGEST_RETRY_S)
                wait_s = retry_s
                self._tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait_s)

    async def _sync(self) -> None:
        if not (keys := self._keys):
            return
        before = self._history if self._is_current else None
        history = await self._records.read(before.owners if before else await self._store.owners())
        if keys is not self._keys:  # it was read for the config before
            return
        self._history, self._is_current = history, True
        if history != before:
            self._resolve()
        for key in keys:  # one that the config spells out need not be used first
            if key.owner in history.owners:
                self._note(key.id, key.owner, key.name)
        self._report()
        self._tried.set()
        await self._write_uses()
        await self._write_replaced(keys, history)

    def _report(self) -> None:
        """Log, once for each config, what each key takes over and what it cannot."""
        rotations = self._rotations
        lines = [(logging.WARNING, why) for each in rotations.unmatched.values() for why in each]
        lines += (
            (logging.WARNING, f"keys: {why}. Until then, neither takes it over")
            for why in rotations.conflicts
        )
        lines += (
            (logging.INFO, f"Earlier keys that {key.name!r} takes over: {len(earlier)}")
            for key in self._keys
            if (earlier := rotations.earlier.get(key.id)) and key.id not in rotations.unmatched
        )
        for level, line in lines:
            if line not in self._reported:
                self._reported.add(line)
                log.log(level, "%s.", line)

    async def _write_uses(self) -> None:
        for use in list(self._unwritten) if self._writable else ():
            if not (self._history and use in self._history.uses):
                await self._records.add_use(use)
            self._unwritten.discard(use)

    async def _write_replaced(self, keys: Sequence[KeySettings], history: KeyHistory) -> None:
        """Record what each key takes over, for the key that will replace it in turn.

        Only when that changes here, or replicas with different configs would undo each other.
        """
        for key in keys:
            if keys is not self._keys or not self._writable:
                return
            taken = self._rotations.earlier.get(key.id, frozenset())
            stored = history.replaced.get(key.id, frozenset())
            if taken not in (stored, self._recorded.get(key.id)):
                if stored and not key.replaces:
                    log.warning(
                        "The key %r no longer has 'replaces', so it cannot use what earlier keys "
                        "stored, and nor can a key that replaces it.",
                        key.name,
                    )
                await self._records.set_replaced(key.id, taken)
            self._recorded[key.id] = taken
