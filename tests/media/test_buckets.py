"""s3:// URLs, against an S3 server on loopback."""

import asyncio
from contextlib import aclosing, closing
from urllib.parse import quote

import pytest
from aiohttp import web

from gateway.config.media import MediaSettings
from gateway.core.errors import GatewayError
from gateway.core.request import Media
from gateway.media.service import MediaService
from gateway.workers.workspace import Workspace
from tests.support import media
from tests.support.media import part, user
from tests.support.s3 import KEY_ID, hang, s3_error
from tests.support.stand_in import StandIn


def test_every_format_takes_an_allowed_url(start, bucket):
    fetch = {"allow_buckets": [f"{bucket.url}/in"]}
    gateway = start(backend := StandIn(), media={"fetch": fetch})
    bucket.put("in/é #1?+.jpg", media.image(number=5))
    url = f"{bucket.url}/in/é #1?+.jpg"
    block = {"type": "image", "source": {"type": "url", "url": url}}
    item = {"role": "user", "content": [{"type": "input_file", "file_url": url}]}

    def seen(reply):
        assert reply.status == 200, reply.data
        (image,), backend.seen = backend.seen, []
        return media.number_on(image.pictures[0])

    assert seen(gateway.chat(user(part("image", url)))) == 5
    assert seen(gateway.chat(user(part("image", quote(url, safe=":/"))))) == 5
    assert seen(gateway.chat(user(block), path="/v1/messages", model="omni", max_tokens=9)) == 5
    stored = gateway.send("/v1/responses", {"input": [item]})
    assert seen(stored) == 5

    bucket.delete("in/é #1?+.jpg")
    follow_up = {"input": "And?", "previous_response_id": stored.json["id"]}
    assert seen(gateway.send("/v1/responses", follow_up)) == 5
    assert "NoSuchKey" in gateway.refusal(user(part("image", url)))

    bucket.server.requests.clear()
    assert "allow_buckets" in gateway.refusal(user(part("image", f"{bucket.url}/inner/a.jpg")))
    assert bucket.server.requests == []


def test_none_is_allowed_by_default(gateway, bucket):
    bucket.server.requests.clear()
    message = gateway.refusal(user(part("image", f"{bucket.url}/a.jpg")), model="omni")
    assert "s3:// URLs are off" in message
    assert bucket.server.requests == []


@pytest.fixture
def failure(bucket, tmp_path):
    async def failure(*keys, **fetch):
        """The error of a request whose parts name these keys."""
        settings = MediaSettings(fetch={"allow_buckets": [bucket.url], **fetch}, workers=1)
        parts = [Media("part", f"{bucket.url}/{key}") for key in keys]
        async with aclosing(MediaService(settings, None, f"{bucket.url}/store")) as service:
            with closing(Workspace(tmp_path)) as workspace, pytest.raises(GatewayError) as caught:
                await service.probe(parts, workspace)
        return caught.value

    return failure


async def test_the_store_is_not_asked_for(failure, bucket):
    bucket.put("store/a", media.image())
    bucket.server.requests.clear()
    assert (await failure("store/a")).status == 400
    assert bucket.server.requests == []


async def test_the_limit_on_size_is_for_all_of_a_requests_urls(failure, bucket):
    bucket.put("a", image := media.image())
    error = await failure("a", "a", max_bytes=2 * len(image) - 1)
    assert f"at least {2 * len(image)} bytes" in error.message


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "AccessDenied", 400),
        (403, "InvalidObjectState", 400),
        (404, "NoSuchBucket", 400),
        (403, "InvalidAccessKeyId", 503),
        (400, "ExpiredToken", 503),
        (503, "SlowDown", 503),
    ],
)
async def test_only_a_fault_of_the_object_is_the_clients(failure, bucket, status, code, expected):
    bucket.server.fault = lambda *_: asyncio.sleep(0, s3_error(status, code))
    error = await failure("a")
    assert error.status == expected
    assert code in error.message
    assert KEY_ID not in error.message


async def stop_half_way(request, _):
    response = web.StreamResponse(headers={"last-modified": "Wed, 21 Oct 2015 07:28:00 GMT"})
    response.content_length, response.etag = 100, "a"
    await response.prepare(request)
    await response.write(bytes(50))
    await hang()


@pytest.mark.parametrize("fault", [hang, stop_half_way])
async def test_silence_is_an_outage(failure, bucket, fault):
    bucket.server.fault = fault
    assert (await failure("a", silence_s=0.05)).status == 503


async def test_a_slow_download_meets_the_time_limit(failure, bucket):
    bucket.server.fault = stop_half_way
    assert "media.fetch.timeout_s" in (await failure("a", timeout_s=0.3)).message
