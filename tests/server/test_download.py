"""A download from a bucket answers as one from a folder does, and fetches only what it sends."""

import random

import pytest

from tests.support.stand_in import StandIn

DATA = random.Random(0).randbytes(3 * 2**20)
RANGES = [
    *(
        "bytes=0-0",
        "bytes=5-",
        "bytes=-7",
        "bytes=-9999999",
        "bytes=2-9999999",
        "bytes=1048570-1048580",
    ),
    *("bytes=9999999-", "bytes=-0", "bytes=9-2", "bytes=x", "pages=1-2", "bytes=0-1,1-5"),
]


def seen(reply):
    names = "content-range", "content-length", "content-type", "content-disposition"
    return (
        reply.status,
        [reply.headers.get(name) for name in names if reply.status < 400],
        reply.data,
    )


def upload(gateway, data):
    return f"/v1/files/{gateway.form('/v1/files', ('file', ('a', data))).json['id']}/content"


@pytest.fixture
def remote(start, in_bucket):
    return start(StandIn(), store=in_bucket.settings(cache_bytes=0))


def test_a_bucket_answers_each_range_as_a_folder_does(gateway, key, remote, bucket):
    local = gateway.with_key(key)
    for data in b"", DATA:
        here, there = upload(local, data), upload(remote, data)
        for headers in {}, *({"range": each} for each in RANGES):
            assert seen(remote.send(there, headers=headers)) == seen(
                local.send(here, headers=headers)
            )
        assert seen(remote.send(there, method="HEAD")) == seen(local.send(here, method="HEAD"))

    fetched = []

    async def note(request, serve):
        fetched.extend([request.headers["range"]] if "/content/" in request.path else [])
        return await serve(request)

    bucket.server.fault = note
    tag = remote.send(there, method="HEAD").headers["etag"]
    assert remote.send(there, headers={"range": "bytes=7-9", "if-range": tag}).data == DATA[7:10]
    assert fetched == ["bytes=7-9"]
    assert remote.send(there, headers={"range": "bytes=7-9", "if-range": '"other"'}).data == DATA
