"""While its bucket fails the gateway says so, loses nothing, and goes on with the rest."""

import asyncio
import struct
from socket import SO_LINGER, SOL_SOCKET

import pytest
from aiohttp import web

from gateway import s3
from gateway.config.settings import StoreSettings
from gateway.core.errors import UnavailableError
from gateway.storage.bucket import client
from gateway.storage.bucket.client import BucketClient
from gateway.storage.store import OWNER_THREADS
from tests.storage import test_interface
from tests.storage.test_interface import KIB, put_file
from tests.support.s3 import KEY_ID, SECRET, hang, s3_error
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

open_store, content = test_interface.open_store, test_interface.content


@pytest.fixture
def place(in_bucket):
    return in_bucket


def answering(status, code):
    async def answer(*_):
        return s3_error(status, code)

    return answer


def check_outage(gateway, file_id, response_id):
    """Every route that needs the store is a 503 that names it, and the others work."""
    attached = {"role": "user", "content": [{"type": "file", "file": {"file_id": file_id}}]}
    replies = [
        *map(gateway.send, ("/v1/files", f"/v1/files/{file_id}", f"/v1/files/{file_id}/content")),
        gateway.send(f"/v1/files/{file_id}", method="DELETE"),
        gateway.form("/v1/files", ("file", ("a", b"a"))),
        gateway.chat(attached),
        gateway.send("/v1/batches"),
        gateway.send(f"/v1/responses/{response_id}"),
        gateway.send("/v1/responses", {"input": "And?", "previous_response_id": response_id}),
    ]
    assert [reply.status for reply in replies] == [503] * len(replies)
    assert all(b"store.url" in reply.data for reply in replies)
    assert not any(KEY_ID.encode() in reply.data for reply in replies)
    assert gateway.chat().status == 200
    assert gateway.send("/ready").status == 200
    unstored = gateway.send("/v1/responses", {"input": "Hi"})
    assert "store.url" in unstored.notes
    assert unstored.json["store"] is False


def test_every_kind_of_outage_is_a_503_that_loses_nothing(start, place, bucket, caplog):
    gateway = start(StandIn(), store=place.settings())
    file = gateway.form("/v1/files", ("file", ("a.txt", b"kept"))).json
    response, before = gateway.send("/v1/responses", {"input": "Hi"}).json, bucket.sizes()
    for fault in (500, "InternalError"), (403, "SignatureDoesNotMatch"), (404, "NoSuchBucket"):
        bucket.server.fault = answering(*fault)
        check_outage(gateway, file["id"], response["id"])
        assert fault[1] in caplog.text
    bucket.server.stop()
    check_outage(gateway, file["id"], response["id"])
    bucket.server.fault = None
    bucket.server.start()
    assert wait_until(lambda: gateway.send("/v1/files").json.get("data")) == [file]
    assert gateway.send(f"/v1/files/{file['id']}/content").data == b"kept"
    assert bucket.sizes() == before
    assert KEY_ID not in caplog.text
    assert SECRET not in caplog.text


def test_the_gateway_starts_before_its_bucket_exists(start, place, bucket):
    gateway = start(StandIn(), store=place.settings(url=f"{bucket.url}-later"))
    check_outage(gateway, f"file-{'0' * 34}", f"resp_{'0' * 34}")
    bucket.client.create_bucket(Bucket=f"{bucket.name}-later")
    wait_until(lambda: gateway.form("/v1/files", ("file", ("a", b"a"))).status == 200)


async def test_writes_that_queue_behind_a_hanging_one_do_not_each_wait(
    open_store, bucket, monkeypatch
):
    await put_file(store := await open_store())
    monkeypatch.setattr(client, "QUICK", s3.RetryPolicy(silence_s=0.3, retries=0))
    bucket.server.fault = hang
    bucket.server.requests.clear()
    writes = (put_file(store) for _ in range(3 * OWNER_THREADS))
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert {type(each) for each in outcomes} == {UnavailableError}
    assert sum(method == "PUT" for method, _ in bucket.server.requests) <= OWNER_THREADS


async def test_a_large_write_is_given_up_when_the_bucket_hangs(
    open_store, content, bucket, monkeypatch
):
    async def hang_from_the_content_on(request, serve):
        if request.method == "PUT" and "/content/" in request.path:
            monkeypatch.setattr(client, "QUICK", s3.RetryPolicy(silence_s=0.1, retries=0))
            bucket.server.fault = hang
            await hang()
        return await serve(request)

    monkeypatch.setattr(client, "_WATCH_S", 0.05)
    monkeypatch.setattr(client, "PATIENT", s3.RetryPolicy(silence_s=3600, retries=0))
    bucket.server.fault = hang_from_the_content_on
    with pytest.raises(UnavailableError, match="did not answer in time"):
        await asyncio.wait_for(put_file(await open_store(), content(500 * KIB)), 60)


@pytest.mark.parametrize(
    "url", ["s3://", "bucket/prefix", "s3://id:secret@bucket", "s3://bucket/../a"]
)
def test_a_url_that_names_no_bucket_is_refused(url):
    with pytest.raises(ValueError, match="path"):
        StoreSettings(url=url)


def test_a_rotated_key_chats_during_an_outage_and_has_its_files_after_it(start, place, bucket):
    old = {"name": "a", "key": "old-key"}
    before = start(StandIn(), store=place.settings(), keys=[old]).with_key(old["key"])
    file = before.form("/v1/files", ("file", ("a", b"a"))).json
    bucket.server.fault = answering(403, "AccessDenied")
    new = {"name": "a", "key": "new-key", "replaces": [old["key"]]}
    gateway = start(StandIn(), store=place.settings(), keys=[new]).with_key(new["key"])
    assert gateway.send(f"/v1/files/{file['id']}").status == 503
    assert gateway.chat().status == 200
    bucket.server.fault = None
    assert wait_until(lambda: gateway.send("/v1/files").json.get("data")) == [file]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_connection_that_breaks_once_is_no_outage(bucket, method):
    client, broken = BucketClient(bucket.url), []

    async def break_once(request, serve):
        if request.method != method or broken:
            return await serve(request)
        broken.append(request)
        linger = struct.pack("ii", 1, 0)  # so that closing resets it
        request.transport.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, linger)
        request.transport.abort()
        return web.Response()

    bucket.server.fault = break_once
    assert client.create("a", b"mine")
    client.delete(["a"])
    assert broken
    assert bucket.sizes() == {}
