"""`Store` does the same on a folder and on a bucket."""

import asyncio
import hashlib
import random
import shutil
import time
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gateway.config.settings import StoreSettings
from gateway.core.errors import QuotaError
from gateway.storage import disk
from gateway.storage.bucket.client import SMALL_BYTES
from gateway.storage.store import Store, new_id
from gateway.storage.types import (
    CHAINED,
    JOBS,
    EntryEndedError,
    EntryExistsError,
    EntryKey,
    PageRequest,
    PreviousEndedError,
)
from gateway.workers.workspace import Workspace
from tests.support.stores import InFolder

OWNER, KIB = "1" * 32, 1024


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    in_folder = request.param == "folder"
    return InFolder(tmp_path / "store") if in_folder else request.getfixturevalue("in_bucket")


@pytest.fixture
async def open_store(place):
    async with AsyncExitStack() as stack:
        yield lambda **more: stack.enter_async_context(
            aclosing(Store(StoreSettings(**place.settings(**more))))
        )


@pytest.fixture
def content(tmp_path):
    def content(size, seed=0):
        data = random.Random(seed).randbytes(size)
        (path := tmp_path / f"{size}-{seed}").write_bytes(data)
        return {hashlib.sha256(data).hexdigest(): path}

    return content


def later():
    return int(time.time()) + 600


async def put(store, key, record, files, expires_at):
    """Hands over copies that then go, as a request's files do."""
    version = CHAINED if record.get("previous") else 1
    with TemporaryDirectory() as folder:
        copies = {name: Path(shutil.copy(path, folder)) for name, path in (files or {}).items()}
        await store.put(key, record, copies, expires_at or later(), version)


async def put_file(store, files=None, expires_at=None, **record):
    key = EntryKey(OWNER, "files", new_id("file-"))
    await put(store, key, {"object": record}, files, expires_at)
    return key


async def put_job(store):
    key = EntryKey(OWNER, "jobs", new_id("batch_"))
    await store.put(key, {"object": {}}, {}, later(), JOBS)
    return key


async def put_turn(store, previous=None, files=None, expires_at=None):
    key = EntryKey(OWNER, "responses", new_id("resp_"))
    record = {"input": [key.id], "object": {"output": []}, "previous": previous and previous.id}
    await put(store, key, record, files, expires_at)
    return key


async def read(store, key, *names):
    with closing(Workspace(None)) as workspace:
        paths = await store.checkout([(key, name) for name in names], workspace)
        return paths and [path.read_bytes() for path in paths]


async def test_of_writers_of_one_entry_one_wins_and_the_rest_leave_nothing(
    open_store, content, place
):
    one, two, key = (
        await open_store(),
        await open_store(),
        EntryKey(OWNER, "files", new_id("file-")),
    )
    files = [content(KIB, seed) for seed in range(4)]
    writes = ((one, two)[n % 2].put(key, {"n": n}, files[n], later()) for n in range(4))
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert sum(isinstance(each, EntryExistsError) for each in outcomes) == 3
    winner = outcomes.index(None)
    assert await two.get(key) == {"n": winner}
    ((digest, path),) = files[winner].items()
    assert await read(await open_store(), key, digest) == [path.read_bytes()]
    await one.delete(key)
    assert place.contents() == []


@pytest.mark.parametrize("size", [0, 100, SMALL_BYTES + 1])
async def test_an_added_file_is_written_once_and_goes_with_its_entry(
    open_store, content, place, size
):
    one, two = await open_store(), await open_store()
    key, (first,), (second,) = await put_job(one), content(size).values(), content(size, 1).values()
    assert await one.add_file(key, "a", first)
    assert not await two.add_file(key, "a", second)
    assert await two.file_names(key) == ["a"]
    assert await two.read_file(key, "a") == first.read_bytes()
    assert await read(two, key, "a") == [first.read_bytes()]
    await two.delete(key)
    with pytest.raises(EntryEndedError):
        await one.add_file(key, "b", first)
    assert await one.file_names(key) is None
    assert await read(one, key, "a") is None
    assert place.contents() == []


async def test_added_files_are_found_by_the_start_of_their_names(open_store):
    key = await put_job(store := await open_store())
    for name in "a", "ab", "ab-1", "ab_2", "ac", "b":
        await store.add_file(key, name, name.encode())
    assert await store.file_names(key, "ab") == ["ab", "ab-1", "ab_2"]
    await store.remove_files(key, ["ab", "missing"])
    assert await store.file_names(key, "a") == ["a", "ab-1", "ab_2", "ac"]


async def test_what_is_counted_is_what_another_gateway_measures(open_store, content):
    async def held(store):
        with pytest.raises(QuotaError) as refusal:
            await store.check_upload(OWNER, 2**40, whole=True)
        return refusal.value.message

    store = await open_store()
    files = [await put_file(store, content(50 * KIB, seed)) for seed in (0, 0, 1)]
    await put_turn(store, first := await put_turn(store, files=content(9 * KIB)))
    job = await put_job(store)
    for name in "ab":
        await store.add_file(job, name, bytes(8 * KIB))
    await store.remove_files(job, ["a"])
    for key in first, *files[1:]:
        await store.delete(key)
    counted = store._quota._total
    assert 67 * KIB < counted < 120 * KIB
    assert f"has stored {counted}," in await held(await open_store())


async def test_equal_content_is_kept_once_and_until_its_last_entry_goes(open_store, content, place):
    one, two, files = await open_store(), await open_store(), content(100 * KIB)
    first, second = await put_file(one, files), await put_file(two, files)
    assert place.stored_bytes() < 110 * KIB
    await one.delete(first)
    assert await read(await open_store(), second, *files) == [
        p.read_bytes() for p in files.values()
    ]
    await one.delete(second)
    assert place.stored_bytes() == 0


async def test_a_chain_outlasts_its_deleted_and_expired_turns(open_store, content, place):
    store, files = await open_store(), content(KIB)
    first = await put_turn(store, files=files, expires_at=1)
    last = await put_turn(store, middle := await put_turn(store, first))
    await store.delete(middle)
    place.open().sweep(OWNER)
    other = await open_store()
    assert list(await other.chain(last)) == [first.id, middle.id, last.id]
    assert await read(other, first, *files) == [path.read_bytes() for path in files.values()]
    assert await other.chain(middle) == {}
    with pytest.raises(PreviousEndedError):
        await put_turn(other, middle)
    await other.delete(last)
    assert place.contents() == []


async def test_a_sweep_takes_what_has_expired_and_no_more(open_store, content, place):
    store = await open_store()
    kept = await put_file(store, content(KIB))
    before = place.stored_bytes()
    expired = [await put_file(store, content(KIB, seed), expires_at=1) for seed in (0, 1)]
    assert await store.get(expired[0]) is None
    place.open().sweep(OWNER)
    assert await store.ids(OWNER, "files") == [kept.id]
    assert place.stored_bytes() == before


async def test_a_page_goes_either_way_from_any_id(open_store):
    store = await open_store()
    ids = [
        (await put_file(store, odd=n % 2, expires_at=1 if n == 3 else None)).id for n in range(6)
    ]

    async def page(after, newest_first, wanted=bool):
        found = await store.page(OWNER, "files", PageRequest(2, after, newest_first), wanted)
        return [ids.index(name) for name, _ in found]

    assert await page(None, True) == [5, 4]
    assert await page(ids[4], True) == [2, 1]
    assert await page(ids[2], False) == [4, 5]
    assert await page("../x", False) == [0, 1]
    assert await page("zz/..", True) == [5, 4]
    assert await page(None, True, lambda record: record["object"]["odd"]) == [5, 1]
    assert await store.owners() == [OWNER]


async def test_a_file_that_is_added_as_its_entry_goes_leaves_nothing(tmp_path, monkeypatch):
    def move_as_the_deleter_ends(source, target):
        for path in target.parent.iterdir():
            path.unlink()
        return move(source, target)

    move = disk.move_unless_taken
    monkeypatch.setattr(disk, "move_unless_taken", move_as_the_deleter_ends)
    async with aclosing(Store(StoreSettings(dir=tmp_path))) as store:
        with pytest.raises(EntryEndedError):
            await store.add_file(await put_job(store), "a", b"")
        assert await store.ids(OWNER, "jobs") == []
