"""A job's entry in the store, which exists until its batch or response has ended."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from gateway.core.errors import RateLimitError, UnavailableError
from gateway.core.principal import Principal
from gateway.core.request import Json
from gateway.storage.store import Store
from gateway.storage.types import JOBS, EntryKey
from gateway.workers.workspace import Workspace

T = TypeVar("T")
BATCH_PREFIX, RESPONSE_PREFIX = "batch_", "resp_"
FULL_RETRY_S = 30


async def check_room(store: Store, principal: Principal, prefix: str, most: int, key: str) -> None:
    """Raise a 429 if the principal has `most` jobs of one kind, by the setting `key`."""
    ids = [name for owner in principal.owners for name in await store.ids(owner, "jobs")]
    if (count := sum(name.startswith(prefix) for name in ids)) >= most:
        kind = "batches" if prefix == BATCH_PREFIX else "background responses"
        advice = "Wait for one to end, or cancel one." if most else "They are turned off here."
        error = RateLimitError(
            f"This API key has {count} unfinished {kind}, and the limit is {most} ({key}). {advice}"
        )
        error.retry_after_s = FULL_RETRY_S if most else None
        raise error


async def put_job(
    store: Store, principal: Principal, record: Json, files: Mapping[str, Path], window_s: int
) -> EntryKey:
    """Store a new job. It outlasts its window, so that a gateway that was off can still end it."""
    key = EntryKey(principal.owner, "jobs", record["object"]["id"])
    expires_at = int(time.time()) + window_s + store.ttl_s
    await store.put(key, record | {"key_id": principal.key_id}, files, expires_at, JOBS)
    return key


async def read_json(store: Store, key: EntryKey, name: str, kind: type[T]) -> T | None:
    """Return one of a job's files, decoded, or None if it has no such file."""
    data = await store.read_file(key, name)
    return None if data is None else msgspec.json.decode(data, type=kind)


async def check_out(
    store: Store, key: EntryKey, names: Sequence[str], workspace: Workspace
) -> list[Path]:
    """Return paths to a job's files, or raise an error that is tried again if one has gone."""
    if (paths := await store.checkout([(key, name) for name in names], workspace)) is None:
        raise UnavailableError(f"A file of {key.id} was deleted while it was being read.")
    return paths


async def add_first(store: Store, key: EntryKey, name: str, value: T) -> T:
    """Add a small file to a job. Return its content, which is another's if that came first."""
    if await store.add_file(key, name, msgspec.json.encode(value), force=True):
        return value
    return await read_json(store, key, name, type(value)) or value
