"""A request that offers to upgrade its connection is served as plain HTTP/1.1."""

import hashlib
import json
import random
import shutil
import subprocess
from http.client import HTTPResponse
from unittest.mock import Mock

import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from uvicorn.server import ServerState

from gateway.server.protocol import MAX_HEAD_BYTES, bounded_protocol
from tests.support.faults import connect, head_of
from tests.support.media import user

H2C = "Connection: Upgrade, HTTP2-Settings", "HTTP2-Settings: AAMAAABk", "Upgrade: h2c"
OFFERS = [
    H2C,
    ("UPGRADE: h2c", "CONNECTION: keep-alive, upgrade"),
    ("Connection: upgrade", "Upgrade: websocket"),
    ("Connection: upgrade", "Upgrade: TLS/1.3, h2c", "Upgrade: other"),
    ("Connection: upgrade", "Connection: keep-alive", "Upgrade: h2c", "X-Empty:"),
    ("Proxy-Connection: upgrade", "Upgrade: h2c"),
    ("Connection: upgrade", "Upgrade:"),
    ("Upgrade: h2c",),
    (),
]
CHAT = json.dumps({"model": "omni", "messages": [user()], "enable_thinking": False}).encode()


def post(body, *headers, chunked=False, path="/v1/chat/completions"):
    head = head_of(len(body), *headers, path=path)
    if not chunked:
        return head + body
    head = head.replace(b"content-length: %d" % len(body), b"transfer-encoding: chunked")
    chunks = (body[at : at + 20] for at in range(0, len(body), 20))
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))


def read_reply(client):
    with HTTPResponse(client) as reply:
        reply.begin()
        return reply.read()


def answer_in(body):
    return json.loads(body)["choices"][0]["message"]["content"]


def parsed(reads):
    """The path and body of each complete request in these reads. No socket could fix the cuts."""
    config = uvicorn.Config(Mock(), ws="none", log_config=None, interface="asgi3")
    protocol = bounded_protocol(30)(config, ServerState(), {}, _loop=Mock(time=lambda: 0))
    protocol.connection_made(Mock(is_closing=lambda: False, get_extra_info=lambda name: None))
    cycles = []
    protocol._start_asgi_task = lambda cycle, app: cycles.append(cycle)
    for data in reads:
        protocol.data_received(data)
    cycles += [cycle for cycle, _ in reversed(protocol.pipeline)]
    return [(cycle.scope["path"], cycle.body) for cycle in cycles if not cycle.more_body]


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_arrives_wherever_the_request_is_cut(chunked):
    sent = post(CHAT, *H2C, chunked=chunked, path="/a")
    for at in range(1, len(sent)):
        assert parsed([sent[:at], sent[at:]]) == [("/a", CHAT)]


_BODIES = st.binary(max_size=50) | st.just(post(b"not a request", *H2C, path="/inner"))


@given(
    st.lists(st.tuples(_BODIES, st.sampled_from(OFFERS), st.booleans()), min_size=1, max_size=4),
    st.integers(1, 1000),
)
def test_pipelined_requests_each_keep_their_own_body(requests, size):
    sent = b"".join(
        post(body, *offer, chunked=chunked, path=f"/{number}")
        for number, (body, offer, chunked) in enumerate(requests)
    )
    expected = [(f"/{number}", body) for number, (body, _, _) in enumerate(requests)]
    assert parsed(sent[at : at + size] for at in range(0, len(sent), size)) == expected


def test_one_read_may_hold_thousands_of_offers():
    assert len(parsed([post(b"a", *H2C) * 2000])) == 2000


@pytest.mark.parametrize("chunked", [False, True])
def test_one_connection_serves_every_kind_of_offer_in_turn(gateway, chunked):
    with connect(gateway) as client:
        for offer in OFFERS:
            client.sendall(post(CHAT, *offer, chunked=chunked))
            assert answer_in(read_reply(client)) == "Hello."


def test_a_request_after_an_offer_with_no_body_is_served(gateway):
    first = "\r\n".join(("GET /health HTTP/1.1", "host: localhost", *H2C, "", "")).encode()
    with connect(gateway) as client, client.makefile("rb") as replies:
        client.sendall(first + post(CHAT, "Connection: upgrade, close", "Upgrade: h2c"))
        assert replies.read().count(b"HTTP/1.1 200 OK") == 2


def test_a_client_that_waits_to_send_its_body_is_told_to_continue(gateway):
    go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
    with connect(gateway) as client:
        client.sendall(head_of(len(CHAT), *H2C, "Expect: 100-continue"))
        assert client.recv(len(go_on)) == go_on
        client.sendall(CHAT)
        assert answer_in(read_reply(client)) == "Hello."


def test_an_offer_does_not_lift_the_limit_on_headers(gateway):
    with connect(gateway) as client:
        client.sendall(post(CHAT, *H2C))
        read_reply(client)
        client.sendall(head_of(0, *H2C)[:-2] + b"a: " + b"a" * MAX_HEAD_BYTES)
        assert b"The headers are over" in read_reply(client)


def test_a_broken_body_after_an_offer_is_refused(gateway):
    with connect(gateway) as client:
        client.sendall(post(CHAT, *H2C, chunked=True).replace(b"\r\n14\r\n", b"\r\nzz\r\n"))
        assert read_reply(client) == b"Invalid HTTP request received."


@pytest.mark.parametrize("offer", [H2C, ()])
def test_nothing_after_a_connect_is_read_as_a_request(offer):
    tunnel = post(b"", *offer, path="/a").replace(b"POST", b"CONNECT")
    assert parsed([tunnel + post(CHAT)]) == [("/a", b"")]


@pytest.fixture(scope="module")
def curl():
    if not shutil.which("curl") or b"HTTP2" not in subprocess.check_output(["curl", "--version"]):
        pytest.skip("needs a curl with HTTP/2")
    command = "curl", "--http2", "--silent", "--fail", "--noproxy", "*"
    return lambda *arguments: subprocess.check_output([*command, *arguments], timeout=120)


def test_curl_with_http2_can_chat(gateway, curl):
    kind, url = "content-type: application/json", f"{gateway.url}/v1/chat/completions"
    assert answer_in(curl("-H", kind, "-d", CHAT, url)) == "Hello."


def test_curl_with_http2_uploads_a_large_file_whole(gateway, curl, tmp_path):
    path, url = tmp_path / "large.txt", f"{gateway.url}/v1/files"
    path.write_text(random.Random(0).randbytes(2**21).hex())
    stored = json.loads(curl("-F", "purpose=user_data", "-F", f"file=@{path}", url))
    content = curl(f"{url}/{stored['id']}/content")
    assert hashlib.sha256(content).digest() == hashlib.sha256(path.read_bytes()).digest()
