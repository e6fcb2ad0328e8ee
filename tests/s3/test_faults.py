"""Crashes and races, with real conditional writes and listings."""

import hashlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from gateway.storage import disk
from gateway.storage.bucket.client import BucketClient
from gateway.storage.store import new_id
from gateway.storage.types import (
    CHAINED,
    EntryExistsError,
    EntryKey,
    NewEntry,
    PageRequest,
    PreviousEndedError,
)
from tests.storage.test_chains import OWNER, CrashError, ancestry, delete, live


@pytest.fixture
def pictures(tmp_path):
    found = {}
    for data in b"one", b"two":
        found[digest] = tmp_path / (digest := hashlib.sha256(data).hexdigest())
        found[digest].write_bytes(data)
    return [dict([each]) for each in found.items()]


def put(store, files, previous=None, name=None):
    name = name or new_id("resp_")
    record = {"input": list(files), "object": {"output": []}, "previous": previous}
    new = NewEntry(json.dumps(record).encode(), files, int(time.time()) + 600, CHAINED, previous)
    store.put(EntryKey(OWNER, "responses", name), new)
    return name


def check_whole(store, folder):
    """Every live response has all its turns and their content. Return those turns."""
    needed = {each for name in live(store) for each in ancestry(store, name)}
    for name in needed:
        key = EntryKey(OWNER, "responses", name)
        (digest,) = json.loads(store.get_earlier(key))["input"]
        assert store.checkout([(key, digest)], [folder / "read"])
    return needed


def sweep_later(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(disk, "ABANDONED_S", -60)
        store.sweep(OWNER)


def test_writers_deleters_and_sweepers_that_share_a_bucket_lose_nothing(place, pictures, tmp_path):
    recent = [put(place.open(), pictures[0])]

    def work(seed):
        store, chance = place.open(), random.Random(seed)
        for _ in range(30):
            name, draw, files = chance.choice(recent[-3:]), chance.random(), chance.choice(pictures)
            if draw < 0.05:
                store.sweep(OWNER)
            elif draw < 0.55:
                delete(store, name)
            else:
                with suppress(PreviousEndedError):
                    recent.append(put(store, files, name if draw < 0.85 else None))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    check_whole(store := place.open(), tmp_path)
    assert len(recent) > 10
    for name in live(store):
        delete(store, name)
    assert place.contents() == []


def test_content_that_is_claimed_as_its_last_user_goes_is_not_lost(place, pictures, tmp_path):
    """The writer runs whole before each of the deleter's requests in turn, and the reverse."""
    one, two = place.open(), place.open()
    for deleter_first in True, False:
        for step in count():
            old, made, requests = put(two, pictures[0]), [], count()
            acts = [
                lambda s, old=old: delete(s, old),
                lambda s, made=made: made.append(put(s, pictures[0])),
            ]
            outer, inner = acts if deleter_first else acts[::-1]

            def interrupt(step=step, requests=requests, inner=inner):
                if next(requests) == step:
                    inner(two)

            one.client.check = interrupt
            outer(one)
            if finished := next(requests) <= step:
                inner(two)
            assert check_whole(two, tmp_path) == set(made)
            delete(two, *made)
            assert place.contents() == []
            if finished:
                break
        assert step > 4


@pytest.mark.parametrize("action", ["follow", "retry", "delete the first", "delete a branch"])
def test_a_crash_at_any_write_breaks_nothing_and_is_swept_up(
    place, pictures, tmp_path, monkeypatch, action
):
    store, (shared, own) = place.open(), pictures
    for steps in count():
        leaf = put(store, shared, middle := put(store, own, first := put(store, shared)))
        delete(store, middle)
        left, name, finished = iter(range(steps)), new_id("resp_"), False

        def crashing(call, left=left):
            def step(*args):
                if args[1] and next(left, None) is None:
                    raise CrashError
                return call(*args)

            return step

        with monkeypatch.context() as patch, suppress(CrashError):
            for method in "put", "create", "delete":
                patch.setattr(BucketClient, method, crashing(getattr(BucketClient, method)))
            if action.startswith("delete"):
                delete(store, first if action == "delete the first" else leaf)
            else:
                put(store, own, leaf, name)
            finished = True
        if action == "retry":
            with suppress(EntryExistsError):
                put(store, own, leaf, name)
        sweep_later(store, monkeypatch)
        assert check_whole(store, tmp_path) == set(place.responses())
        for each in live(store):
            delete(store, each)
        assert place.contents() == []
        if finished:
            break
    assert steps > 2


def test_more_than_a_thousand_entries_are_listed_and_swept(place, monkeypatch):
    store, expires_at = place.open(), int(time.time()) + 600
    ids = sorted(new_id("file-") for _ in range(1050))
    with ThreadPoolExecutor(8) as threads:
        keys = (EntryKey(OWNER, "files", name) for name in ids)
        list(threads.map(lambda key: store.put(key, NewEntry(b"{}", {}, expires_at)), keys))
    for _ in "the first finds offsets", "the second uses them":
        listed = store.records(OWNER, "files", PageRequest(100, None, True))
        assert [name for name, _ in listed] == ids[::-1]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: expires_at + 1)
        store.sweep(OWNER)
    assert place.bucket.sizes() == {}
