"""A bucket's own concerns: lost replies, paging, the number of requests and local copies."""

import asyncio
import time
from collections import Counter

import pytest
from aiohttp import web

from gateway.core.errors import GatewayError, UnavailableError
from gateway.storage import disk
from gateway.storage.bucket import client
from gateway.storage.bucket.client import PART_BYTES
from gateway.storage.store import new_id
from gateway.storage.types import EntryKey, PageRequest
from tests.storage import test_interface
from tests.storage.test_interface import KIB, OWNER, later, put_file, put_job, put_turn, read
from tests.support.s3 import s3_error

open_store, content = test_interface.open_store, test_interface.content


@pytest.fixture
def place(in_bucket):
    return in_bucket


def once(bucket, matches, fault):
    """Have `fault` answer the first request that matches."""

    async def answer(request, serve):
        if not matches(request):
            return await serve(request)
        bucket.server.fault = None
        return await fault(request, serve)

    bucket.server.fault = answer


def is_conditional(request):
    return request.headers.get("if-none-match") == "*"


async def done_but_500(request, serve):
    await serve(request)
    return s3_error(500, "InternalError")


async def done_but_cut(request, serve):
    reply = await serve(request)
    request.transport.abort()
    return reply


async def conflict(*_):
    return s3_error(409, "ConditionalRequestConflict")


def downloads(bucket):
    return sum(method == "GET" and "/content/" in path for method, path in bucket.server.requests)


def key_in(bucket, folder, size=None):
    (key,) = (k for k, n in bucket.sizes().items() if f"/{folder}/" in k and size in (None, n))
    return key


@pytest.mark.parametrize("fault", [done_but_500, done_but_cut, conflict])
async def test_a_conditional_write_survives_a_lost_reply_or_a_conflict(
    open_store, content, bucket, fault
):
    store, files = await open_store(cache_bytes=0), content(KIB)
    once(bucket, is_conditional, fault)
    key = await put_file(store, files)
    assert bucket.server.fault is None
    assert await read(store, key, *files) == [path.read_bytes() for path in files.values()]
    once(bucket, is_conditional, fault)
    assert await store.add_file(key, "a", b"")
    assert not await store.add_file(key, "a", b"")


async def test_a_large_file_survives_a_failed_part_and_a_cut_download(open_store, content, bucket):
    async def fail(*_):
        return s3_error(503, "SlowDown")

    async def cut_later(request, serve):
        whole = await serve(request)
        await (reply := web.StreamResponse(status=whole.status, headers=whole.headers)).prepare(
            request
        )
        await reply.write(whole.body[: 3 * 2**20])
        await asyncio.sleep(0.1)
        request.transport.abort()
        return reply

    store, files = await open_store(cache_bytes=0), content(PART_BYTES + KIB)
    once(bucket, lambda request: "partNumber" in request.query, fail)
    key = await put_file(store, files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "QUICK", client.s3.RetryPolicy(retries=0))  # as it is after 2 s
        once(bucket, lambda request: "/content/" in request.path, cut_later)
        assert await read(store, key, *files) == [path.read_bytes() for path in files.values()]
    assert downloads(bucket) == 2


async def test_a_failed_upload_leaves_no_parts_and_no_markers(open_store, content, bucket):
    async def refuse(*_):
        return s3_error(403, "AccessDenied")

    once(bucket, lambda request: "partNumber" in request.query, refuse)
    with pytest.raises(UnavailableError, match="AccessDenied"):
        await put_file(await open_store(), content(PART_BYTES + KIB))
    assert "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.name)
    assert bucket.sizes() == {}


async def test_content_is_downloaded_once_while_it_fits_the_local_copies(
    open_store, content, bucket
):
    writer, reader = await open_store(), await open_store(cache_bytes=250 * KIB)
    files = [content(100 * KIB, seed) for seed in range(3)]
    a, b, c = [(await put_file(writer, each), *each) for each in files]
    await read(writer, *a)
    assert downloads(bucket) == 0
    await asyncio.gather(*(read(reader, *a) for _ in range(10)))
    assert downloads(bucket) == 1
    for each in b, c, b:
        await read(reader, *each)
    assert downloads(bucket) == 3
    assert {path.name for path in reader.work.parent.glob("copies/*/*")} == {b[1], c[1]}


async def test_a_local_copy_goes_when_any_gateway_deletes_its_content(open_store, content):
    one, two, files = await open_store(), await open_store(), content(KIB)
    await read(two, key := await put_file(one, files), *files)
    await one.delete(key)
    two._quota.sweep()
    assert [path for each in (one, two) for path in each.work.parent.glob("copies/*/*")] == []


async def test_damaged_content_is_an_error_and_is_not_kept(open_store, content, bucket):
    key = await put_file(await open_store(), files := content(KIB))
    bucket.put(key_in(bucket, "content", KIB), bytes(KIB))
    reader = await open_store()
    for _ in range(2):
        with pytest.raises(GatewayError, match="is damaged"):
            await read(reader, key, *files)


@pytest.mark.parametrize(
    ("header", "words"), [(b'{"format":99}', "newer release"), (b"{", "damaged")]
)
async def test_a_record_that_cannot_be_read_is_named_and_left_alone(
    open_store, bucket, place, monkeypatch, header, words
):
    odd = await put_file(store := await open_store())
    bucket.put(key_in(bucket, "files"), header + b"\n{}")
    bucket.delete(key_in(bucket, "expiry"))
    bucket.put(key_in(bucket, "files").replace("/files/", "/notes/"), b"somebody's own")
    sound, before = await put_file(store), bucket.sizes()
    monkeypatch.setattr(disk, "ABANDONED_S", -60)
    place.open().sweep(OWNER)
    with pytest.raises(GatewayError, match=words):
        await store.get(odd)
    assert dict(await store.page(OWNER, "files", PageRequest(9, None, True), bool)).keys() == {
        sound.id
    }
    assert bucket.sizes() == before


async def test_expired_entries_are_swept_with_no_request_for_each(
    open_store, content, bucket, place, monkeypatch
):
    store = await open_store()
    for seed in range(17):
        await put_file(store, content(10, seed))
    await put_turn(store, await put_turn(store, await put_turn(store)))
    await store.add_file(await put_job(store), "a", b"a")
    bucket.server.requests.clear()
    after = later() + 1
    monkeypatch.setattr(time, "time", lambda: after)
    assert place.open().sweep(OWNER).bytes == 0
    assert len(bucket.server.requests) < 17
    assert bucket.sizes() == {}


async def test_listing_and_measuring_pass_a_thousand_keys_and_read_no_record_twice(
    open_store, bucket
):
    def requests():
        made = Counter(
            "list" if "list-type" in path else "other" for _, path in bucket.server.requests
        )
        bucket.server.requests.clear()
        return made

    first = await put_file(await open_store())
    prefix, record = (
        key_in(bucket, "files").removesuffix(first.id),
        bucket.get(key_in(bucket, "files")),
    )
    ids = [first.id, *(new_id("file-") for _ in range(1100))]
    bucket.server.fill(bucket.name, {prefix + name: record for name in ids})
    store, ids = await open_store(), sorted(ids)
    await store.check_upload(OWNER, 1, whole=True)
    assert store._quota._total == 8 * KIB * len(ids)
    assert await store.ids(OWNER, "files") == ids

    async def page(after):
        return [
            name for name, _ in await store.page(OWNER, "files", PageRequest(5, after, True), bool)
        ]

    assert await page(None) == ids[:-6:-1]
    requests()
    assert await page(None) == ids[:-6:-1]
    assert requests() == {"list": 1}
    for at in 3, 502, 1003:  # about the ids from which later listings start
        assert await page(ids[at]) == ids[:at][:-6:-1]


async def test_an_id_is_never_a_key(open_store, bucket):
    store = await open_store()
    for name in "../x", "a//b", "", "a\n":
        assert await store.get(EntryKey(OWNER, "files", name)) is None
