"""Limits and bad input: a quick, clear refusal, with nothing left behind."""

import asyncio
import os
import socket

import pytest
from aiohttp import web

from tests.support import media
from tests.support.damage import SEEDS, damaged
from tests.support.media import part, user
from tests.support.serving import WebServer, refusal, wait_until
from tests.support.stand_in import StandIn

BLAMES_THE_FILE = ("invalid_media", "media_limit_exceeded", "context_length_exceeded")


@pytest.fixture(scope="module")
def files():
    async def picture(request):
        return web.Response(body=media.image())

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(64):
            await response.write(bytes(65536))
        return response

    async def redirect(request):
        raise web.HTTPFound(request.query.get("to", "/redirect"))

    async def stall(request):
        await asyncio.Event().wait()

    routes = {"/picture": picture, "/stall": stall, "/endless": endless, "/redirect": redirect}
    server = WebServer([web.get(path, handler) for path, handler in routes.items()]).start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def spool(tmp_path_factory):
    return tmp_path_factory.mktemp("spool")


@pytest.fixture(scope="module")
def tight(module_start, spool):
    return module_start(
        (StandIn(), {"limits": {"image": 2, "video": 1, "audio": 0}}),
        server={"max_body_bytes": 3_000_000, "max_text_bytes": 400_000, "spool_dir": spool},
        media={
            "max_pixels": 10**6,
            "max_duration_s": 5,
            "fetch": {"allow_networks": ["127.0.0.1/32"], "max_bytes": 10**6},
        },
    )


def test_too_many_items_names_the_part_the_count_and_the_limit(tight):
    picture = part("image", media.image())
    for route in (tight.chat, tight.plan):
        message = refusal(route(user(picture), user(picture, picture, picture)))
        assert message.startswith(
            "messages[1].content[1]: the request has 4 images, and the limit is 2"
        )
    assert "1 audio item, and the limit is 0" in refusal(
        tight.chat(user(part("audio", media.audio())))
    )


def test_limits_are_checked_before_any_decoding(tight):
    cut = part("image", media.image()[:1000])
    assert "3 images" in refusal(tight.chat(user(cut, cut, cut)))
    assert "damaged" in refusal(tight.chat(user(cut)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"<!DOCTYPE html><p>404", "an HTML page"),
        (lambda: media.video()[:1000], "incomplete MP4"),
        (lambda: b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile-1\n", "a playlist"),
        (lambda: b"ffconcat version 1.0\nfile file-1\n", "a playlist"),
        (lambda: media.image(2000, 1000), "2000x1000, and the limit is 1000000 pixels"),
        (lambda: media.video(6), "longer than the limit of 5 s"),
        (lambda: "data:video/mp4;base64,*", "not valid base64"),
        (lambda: "data:video/jpeg;base64,AAAA,AAAA", "Frame 1 of the sequence"),
        (lambda: "file:///clip.mp4", "media.fetch.allow_folders"),
        (lambda: "ftp://127.0.0.1/clip.mp4", "must start with data:"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tight, spool, make, cause):
    message = refusal(tight.chat(user(part("image", media.image()), part("video", make()))))
    assert message.startswith("messages[0].content[1]: ")
    assert cause in message
    wait_until(lambda: not any(spool.iterdir()))


def test_a_large_body_is_decoded_in_a_worker_to_the_same_request(send, backend):
    noise = os.urandom(2_000_000)
    data = media.image() + noise  # decoders ignore what follows a JPEG
    (seen,), _ = send(part("image", data), {"type": "text", "text": "é" * 1000}, future=[1])
    assert seen.data == data
    assert backend.requests[-1]["messages"][0]["content"][1]["text"] == "é" * 1000
    assert backend.requests[-1]["future"] == [1]


def test_errors_in_a_large_body_come_back_from_the_worker(tight):
    assert "not valid base64" in refusal(
        tight.chat(user(part("image", "data:;base64," + "*" * 10**6)))
    )
    assert tight.send("/v1/chat/completions", b"{" * 10**6).status == 400
    assert "server.max_text_bytes" in tight.chat(user(text="a" * 10**6)).json["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_a_413(tight, spool, chunked):
    with socket.create_connection(("127.0.0.1", int(tight.url.rpartition(":")[2]))) as client:
        framing = b"transfer-encoding: chunked" if chunked else b"content-length: 3000001"
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n%s\r\n\r\n" % framing
        )
        if chunked:
            client.sendall(b"%x\r\n%s\r\n" % (3_000_001, bytes(3_000_001)))
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    wait_until(lambda: not any(spool.iterdir()))


def test_the_gateway_fetches_a_url_itself(tight, files):
    reply = tight.plan(user(part("image", f"{files.url}/redirect?to=/picture")))
    assert reply.json["media"][0]["width"] == 320


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/missing", "status 404"),
        ("/endless", "media.fetch.max_bytes"),
        ("/redirect", "redirects more than 5"),
        ("/redirect?to=http://127.0.0.2:{port}/picture", "address is private"),
    ],
)
def test_a_download_is_bounded_and_checked_at_every_hop(tight, files, path, cause):
    url = files.url + path.format(port=files.port)
    assert cause in refusal(tight.chat(user(part("image", url))))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_private_addresses_are_not_fetched_by_default(gateway, files, host):
    reply = gateway.chat(user(part("image", f"http://{host}:{files.port}/picture")), model="omni")
    assert "media.fetch.allow_networks" in refusal(reply)


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_used_or_refused_and_never_a_500(gateway, name):
    for seed in range(8):
        reply = gateway.chat(user(media.file(damaged(name, seed))), model="omni")
        assert reply.status == 200 or reply.json["error"]["code"] in BLAMES_THE_FILE, reply.data


def test_an_absurd_sample_rate_is_refused(gateway):
    sound = part("audio", media.wav(media.tones(0.1, 16000), rate=10**9))
    assert "claims 1000000000 Hz" in gateway.refusal(user(sound), model="omni")


def test_a_download_that_stalls_is_given_up(start, files):
    fetch = {"allow_networks": ["127.0.0.1/32"], "silence_s": 0.2}
    gateway = start(StandIn(), media={"fetch": fetch})
    assert "media.fetch.silence_s" in gateway.refusal(user(part("image", f"{files.url}/stall")))
