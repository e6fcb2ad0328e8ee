"""A key at its quota costs the store little, and holds up no other key."""

import random
import threading

import openai
import pytest
from urllib3 import encode_multipart_formdata

from gateway.storage import quota
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import OWNER_THREADS
from tests.storage.test_store import KIB, upload
from tests.support.faults import connect, head_of
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

LIMITS = {"max_key_bytes": 500 * KIB}


@pytest.fixture
def sweeps(monkeypatch):
    """The owner of each measurement. None makes the next wait, however slow the machine."""
    owners, sweep = [], FilesystemStore.sweep
    monkeypatch.setattr(quota, "_PAUSE_RATIO", 0)
    monkeypatch.setattr(FilesystemStore, "sweep", lambda *a: owners.append(a[1]) or sweep(*a))
    return owners


def refused(sdk, size, seed=9):
    with pytest.raises(openai.APIStatusError) as refusal:
        upload(sdk, size, seed)
    assert refusal.value.code == "storage_quota_exceeded"
    return refusal.value.message


def form_of(size, seed=0):
    return encode_multipart_formdata({"file": ("a", random.Random(seed).randbytes(size))})


def test_a_full_key_is_measured_again_only_when_its_entries_change(start, tmp_path, sweeps):
    with start(StandIn(), store={"dir": tmp_path} | LIMITS).sdk() as sdk:
        upload(sdk, 488 * KIB)
        refused(sdk, 50 * KIB)
        sweeps.clear()
        for _ in range(3):
            refused(sdk, 50 * KIB)
            assert not sdk.responses.create(model="omni", input="Hi").store
    assert sweeps == []


def test_deleting_frees_its_space_with_no_measuring(start, tmp_path, sweeps):
    with start(StandIn(), store={"dir": tmp_path, "max_key_bytes": 8 * KIB}).sdk() as sdk:
        first = sdk.responses.create(model="omni", input="Hi")
        sweeps.clear()
        sdk.responses.delete(first.id)
        assert sdk.responses.create(model="omni", input="Hi").store
    assert sweeps == []


def test_a_large_key_is_not_measured_again_at_once(start, tmp_path, sweeps, monkeypatch):
    monkeypatch.setattr(FilesystemStore, "quick_s", -1)
    monkeypatch.setattr(quota, "_PAUSE_RATIO", 1000)
    with start(StandIn(), store={"dir": tmp_path} | LIMITS).sdk() as sdk:
        upload(sdk, 300 * KIB)
        sweeps.clear()
        for seed in range(3):
            upload(sdk, KIB, seed)
            refused(sdk, 250 * KIB)
    assert sweeps == []


def test_space_that_another_gateway_or_expiry_frees_can_be_used(start, place, sweeps):
    one, two = (start(StandIn(), store=place.settings(**LIMITS)) for _ in "ab")
    with one.sdk() as sdk, two.sdk() as other:
        file = upload(sdk, 400 * KIB)
        refused(sdk, 300 * KIB)
        other.files.delete(file.id)
        soon = {"anchor": "created_at", "seconds": 2}
        sdk.files.create(file=("a", bytes(300 * KIB)), purpose="user_data", expires_after=soon)
    body, kind = form_of(250 * KIB)
    send = one.with_key("any").upload
    wait_until(lambda: send("/v1/files", body, {"content-type": kind}).status == 200)


def test_a_key_whose_store_work_hangs_holds_up_no_other(start, tmp_path, monkeypatch, threads):
    monkeypatch.setattr("gateway.storage.store.THREADS", OWNER_THREADS + 2)
    gateway, go_on, hung = start(StandIn(), store={"dir": tmp_path}), threading.Event(), []
    sweep = FilesystemStore.sweep

    def hang_for_the_first_owner(store, owner):
        hung.append(owner)
        if owner == hung[0]:
            go_on.wait(60)
        return sweep(store, owner)

    monkeypatch.setattr(FilesystemStore, "sweep", hang_for_the_first_owner)
    with gateway.sdk("slow") as slow, gateway.sdk("other") as other:
        try:
            waiting = [threads.submit(upload, slow, KIB, n) for n in range(OWNER_THREADS + 4)]
            wait_until(lambda: hung and gateway.metric("requests_running") >= len(waiting))
            assert other.files.content(upload(other, 5).id).read() == random.Random(0).randbytes(5)
            assert not any(each.done() for each in waiting)
        finally:
            go_on.set()
        assert len({each.result().id for each in waiting}) == len(waiting)


@pytest.mark.parametrize("chunked", [False, True])
def test_the_same_bytes_can_be_uploaded_again_near_the_quota(start, place, chunked):
    gateway = start(StandIn(), store=place.settings(**LIMITS))
    statuses = []
    for seed in 0, 0, 1:
        body, kind = form_of(400 * KIB, seed)
        sent = iter([body]) if chunked else body
        statuses.append(gateway.upload("/v1/files", sent, {"content-type": kind}).status)
    assert statuses == [200, 200, 413]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_over_the_quota_is_refused_before_it_has_arrived(start, place, chunked):
    gateway = start(StandIn(), store=place.settings(**LIMITS))
    with gateway.sdk() as sdk:
        upload(sdk, 300 * KIB)
    body, kind = form_of(400 * KIB if chunked else 250 * KIB)
    head = head_of(
        len(body), "authorization: Bearer any", f"content-type: {kind}", path="/v1/files"
    )
    if chunked:
        head = head.replace(b"content-length: %d" % len(body), b"transfer-encoding: chunked")
        head += b"%x\r\n%b" % (len(body), body[: 320 * KIB])
    with connect(gateway) as client:
        client.sendall(head)
        assert client.recv(12) == b"HTTP/1.1 413"


def test_another_keys_equal_file_changes_nothing_that_a_key_is_told(start, place):
    gateway = start(StandIn(), store=place.settings(**LIMITS))
    with gateway.sdk("one") as one, gateway.sdk("two") as two:
        upload(one, 300 * KIB, seed=1)
        before = refused(one, 300 * KIB)
        upload(two, 300 * KIB, seed=9)
        assert refused(one, 300 * KIB) == before
