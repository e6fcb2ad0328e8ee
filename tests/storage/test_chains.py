"""A chain of responses stores each turn once, and outlives the deletion of any part of it."""

import asyncio
import errno
import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import openai
import pytest

from gateway.storage import disk
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import new_id
from gateway.storage.turns import StoredTurn, TurnCache
from gateway.storage.types import CHAINED, EntryKey, NewEntry, PreviousEndedError
from tests.storage.test_store import KIB, stored_bytes, with_picture
from tests.support import media
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

FORMAT_4 = Path(__file__).parent.parent / "data/store-4"
OWNER = "0" * 32


def chain(sdk, inputs, previous=None, **fields):
    ids = []
    for given in inputs:
        made = sdk.responses.create(
            model="omni", input=given, previous_response_id=previous, **fields
        )
        assert made.store
        ids.append(previous := made.id)
    return ids


def questions(backend):
    return [m["content"] for m in backend.requests[-1]["messages"] if m["role"] == "user"]


def entry_files(folder):
    return [path for path in folder.glob("*/*/*/*") if "work" not in path.relative_to(folder).parts]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in entry_files(folder))


@pytest.fixture
def no_links(monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)


@pytest.mark.parametrize("links", [True, False])
def test_each_turns_text_and_media_is_stored_once(start, tmp_path, request, links):
    if not links:
        request.getfixturevalue("no_links")
    backend = StandIn()
    with start(backend, store={"dir": tmp_path}).sdk() as sdk:
        ids = chain(sdk, [with_picture(1), "a secret", with_picture(2), *"abcde"])
        for name in ids[:-1]:
            sdk.responses.delete(name)
        chain(sdk, ["And?"], ids[-1])
    assert [media.number_on(seen.pictures[0]) for seen in backend.seen] == [1, 2]
    assert on_disk(tmp_path).count(b"a secret") == 1
    assert sum(len(path.name) == 64 for path in entry_files(tmp_path)) == 2


def test_a_follow_up_reads_one_record_however_long_its_chain(start, tmp_path, monkeypatch):
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        ids, reads, read = chain(sdk, "abcdefgh"), [], Path.read_bytes
        monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path.name) or read(path))
        chain(sdk, ["And?"], ids[-1])
    assert reads.count("record.json") == 1


def test_a_deleted_response_is_gone_but_its_turn_stays_while_needed(start, place):
    backend = StandIn()
    gateway, other = (start(b, store=place.settings()) for b in (StandIn(), backend))
    with gateway.sdk() as sdk, other.sdk() as elsewhere:
        (first,) = chain(sdk, ["one"], metadata={"label": "only the first's"})
        (trunk, left), (right,) = chain(sdk, ["two", "left"], first), chain(sdk, ["right"], first)
        listed = sdk.responses.input_items.list(left).data
        for name in first, trunk:
            sdk.responses.delete(name)
        for read in sdk.responses.retrieve, sdk.responses.delete, sdk.responses.input_items.list:
            with pytest.raises(openai.NotFoundError):
                read(trunk)
        with pytest.raises(openai.APIStatusError, match="There is no response"):
            chain(sdk, ["And?"], trunk)
        assert b"only the first's" not in b"".join(place.contents())
        assert elsewhere.responses.input_items.list(left).data == listed
        elsewhere.responses.create(
            model="omni", input="And?", previous_response_id=left, store=False
        )
        assert questions(backend) == ["one", "two", "left", "And?"]
        elsewhere.responses.delete(left)
        assert b'"two"' not in b"".join(place.contents())
        assert b'"one"' in b"".join(place.contents())
        sdk.responses.delete(right)
    assert place.responses() == []


def test_input_items_lists_the_whole_chain_with_ids_that_do_not_change(sdk):
    ids = chain(sdk, "abc", reasoning={"effort": "none"})
    second, third = (list(sdk.responses.input_items.list(i, order="asc", limit=2)) for i in ids[1:])
    assert [item.content[0].text for item in third] == ["a", "Hello.", "b", "Hello.", "c"]
    assert third[:3] == second


def test_a_chain_outlives_its_first_response_and_leaves_with_its_last(start, tmp_path):
    backend = StandIn()
    brief, lasting = (
        start(each, store={"dir": tmp_path, "ttl_s": ttl_s})
        for each, ttl_s in ((StandIn(), 600), (backend, 6000))
    )
    with brief.sdk() as one, lasting.sdk() as two:
        (first,) = chain(one, [with_picture(5)])
        (second,) = chain(two, ["two"], first)
        (meta,) = tmp_path.glob(f"*/*/{first}/meta.json")
        meta.write_text(json.dumps(json.loads(meta.read_text()) | {"expires_at": 1}))
        FilesystemStore(tmp_path).sweep(meta.parents[2].name)
        with pytest.raises(openai.NotFoundError):
            two.responses.retrieve(first)
        (third,) = chain(two, ["three"], second)
        assert media.number_on(backend.seen[0].pictures[0]) == 5
        wait_until(lambda: not list(tmp_path.glob("work/*")))
        for name in second, third:
            two.responses.delete(name)
    assert stored_bytes(tmp_path) == 0


def test_a_response_whose_previous_one_is_deleted_meanwhile_is_stored_whole(start, place):
    backend = StandIn()
    with start(backend, store=place.settings()).sdk() as sdk:
        ids = chain(sdk, [with_picture(6), "two"])

        async def after_deleting(request):
            for name in ids:
                await asyncio.to_thread(sdk.responses.delete, name)
            backend.answer = None
            return await backend._reply(request, await request.json(), 1)

        backend.answer = after_deleting
        (third,) = chain(sdk, ["three"], ids[-1])
        assert place.responses() == [third]
        chain(sdk, ["four"], third)
    assert questions(backend)[1:] == ["two", "three", "four"]
    assert media.number_on(backend.seen[0].pictures[0]) == 6


def test_a_kept_turn_counts_against_the_quota_until_it_goes(start, place):
    with start(StandIn(), store=place.settings(max_key_bytes=200 * KIB)).sdk() as sdk:
        first, second = chain(sdk, ["a" * 120 * KIB, "two"])
        sdk.responses.delete(first)
        assert not sdk.responses.create(model="omni", input="b" * 120 * KIB).store
        sdk.responses.delete(second)
        assert sdk.responses.create(model="omni", input="b" * 120 * KIB).store


def test_a_chain_that_has_lost_a_turn_is_an_error_and_no_shorter_conversation(start, tmp_path):
    with start(StandIn(), store={"dir": tmp_path}).sdk() as sdk:
        ids = chain(sdk, "abc")
    shutil.rmtree(next(tmp_path.glob(f"*/*/{ids[0]}")))
    with (
        start(StandIn(), store={"dir": tmp_path}).sdk() as sdk,
        pytest.raises(openai.InternalServerError, match="an earlier turn of it is missing"),
    ):
        chain(sdk, ["And?"], ids[-1])


def test_a_store_of_format_4_opens_with_the_turn_of_a_deleted_response(start, place):
    place.load(sample := FORMAT_4)
    backend = StandIn()
    with start(backend, store=place.settings()).sdk("old key") as sdk:
        second, third = sorted(path.name for path in sample.glob("*/responses/*"))
        assert sdk.responses.retrieve(third).previous_response_id == second
        sdk.responses.delete(second)
        (fourth,) = chain(sdk, ["And?"], third)
        assert media.number_on(backend.seen[0].pictures[0]) == 7
        assert questions(backend)[1:] == ["Is it a card?", "Which number?", "And?"]
        for name in third, fourth:
            sdk.responses.delete(name)
    assert place.contents() == []


def put(store, previous=None):
    name = new_id("resp_")
    record = json.dumps({"input": [name], "object": {"output": []}, "previous": previous})
    new = NewEntry(
        record.encode(), {}, int(time.time()) + 600, CHAINED if previous else 1, previous
    )
    store.put(EntryKey(OWNER, "responses", name), new)
    return name


def delete(store, name):
    store.delete(EntryKey(OWNER, "responses", name))


def ancestry(store, name):
    names = []
    while name:
        names.append(name)
        name = StoredTurn.of(store.get_earlier(EntryKey(OWNER, "responses", name))).previous
    return names


def live(store):
    return [n for n in store.ids(OWNER, "responses") if store.get(EntryKey(OWNER, "responses", n))]


def check_holds_only_what_is_needed(store, folder):
    needed = {each for name in live(store) for each in ancestry(store, name)}
    assert {path.name for path in folder.glob("*/*/resp_*")} == needed


@pytest.fixture
def unsynced(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def test_writers_and_deleters_that_share_only_a_folder_break_no_chain(tmp_path, unsynced):
    recent = [put(FilesystemStore(tmp_path))]

    def work(seed):
        store, chance = FilesystemStore(tmp_path), random.Random(seed)
        for _ in range(100):
            name = chance.choice(recent[-3:])
            if chance.random() < 0.4:
                delete(store, name)
                continue
            try:
                recent.append(put(store, name))
            except PreviousEndedError:
                recent.append(put(store))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))
    store = FilesystemStore(tmp_path)
    assert any(len(ancestry(store, name)) > 2 for name in live(store))
    for name in live(store):
        ancestry(store, name)
        delete(store, name)
    assert not entry_files(tmp_path)


class CrashError(BaseException):
    """Raised by every change to the disk from some step on, as if the process had been killed."""


@pytest.mark.parametrize("action", ["follow", "delete the first", "delete a branch"])
def test_a_crash_at_any_step_breaks_no_chain_and_is_swept_up(
    tmp_path, monkeypatch, unsynced, action
):
    for steps in range(100):
        store = FilesystemStore(folder := tmp_path / str(steps))
        first, alone = put(store), put(store)
        kept, leaf = put(store, first), put(store, middle := put(store, first))
        delete(store, middle)
        left = iter(range(steps))

        def crashing(call, left=left):
            def step(*args, **keys):
                if next(left, None) is None:
                    raise CrashError
                return call(*args, **keys)

            return step

        finished = False
        with monkeypatch.context() as patch, suppress(CrashError):
            for name in "open", "rename", "replace", "unlink", "rmdir", "mkdir":
                patch.setattr(os, name, crashing(getattr(os, name)))
            if action == "follow":
                put(store, alone)
            else:
                delete(store, first if action == "delete the first" else leaf)
            finished = True
        assert ancestry(store, kept) == [kept, first]
        delete(store, alone)
        with monkeypatch.context() as patch:
            patch.setattr(disk, "ABANDONED_S", -1)
            store.sweep(OWNER)
        check_holds_only_what_is_needed(store, folder)
        if finished:
            break
    assert 2 < steps < 99


def test_the_cache_of_turns_drops_those_least_lately_read():
    cache, turn = (
        TurnCache(25_000),
        StoredTurn.of(b'{"input":"%b","object":{"output":[]}}' % (b"a" * 9999)),
    )
    cache.add("a", turn)
    cache.add("b", turn)
    cache.get("a")
    cache.add("c", turn)
    assert [name for name in "abc" if cache.get(name)] == ["a", "c"]
