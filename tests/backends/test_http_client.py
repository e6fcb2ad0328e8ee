"""The HTTP client, against servers that are scripted byte for byte, on both event loops."""

import asyncio
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import wraps
from unittest.mock import Mock

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends import http_client
from gateway.backends.http import Connection
from gateway.backends.http_client import MAX_HEAD_BYTES, READ_BYTES, HttpClient, HttpConnection
from gateway.config.backends import BackendSettings
from gateway.config.settings import Timeouts
from gateway.core.errors import BackendDownError, BackendError, BackendTimeoutError
from tests.support.serving import free_port

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSE = None  # in a script: the server closes the connection
WAIT_S = 60


def on_both_loops(test):
    """The server runs on uvloop, and the commands on asyncio's own."""

    @wraps(test)
    def run(*args, **kwargs):
        for runner in (uvloop.run, asyncio.run):
            runner(asyncio.wait_for(test(*args, **kwargs), WAIT_S))

    return run


class ScriptedServer:
    """Answers each request's headers with the next reply, which is bytes or a list of steps."""

    def __init__(self, replies):
        self.replies, self.heads, self.writers = list(replies), [], []
        self.closed = asyncio.Event()

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            while not writer.is_closing():
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                reply = self.replies.pop(0)
                for step in reply if isinstance(reply, list) else [reply]:
                    if callable(step):
                        await step(reader, writer)
                    elif step is CLOSE:
                        writer.close()
                    else:
                        writer.write(step)
        self.closed.set()

    async def get(self, path="/", timeout_s=None):
        with await self.client.request(self.url + path, None, {}, timeout_s) as response:
            return await body_of(response)


@asynccontextmanager
async def serving(*replies, tls=None, host="127.0.0.1"):
    script, tasks = ScriptedServer(replies), []
    server = await asyncio.start_server(
        lambda *ends: tasks.append(asyncio.create_task(script.serve(*ends))),
        "127.0.0.1",
        0,
        ssl=tls,
    )
    script.url = f"{'https' if tls else 'http'}://{host}:{server.sockets[0].getsockname()[1]}"
    script.client = HttpClient(script.url, {}, WAIT_S)
    try:
        yield script
    finally:
        await script.client.close()
        server.close()
        for writer, task in zip(script.writers, tasks, strict=False):
            writer.transport.abort()
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def body_of(response):
    body = b""
    while data := await response.read():
        body += data
    return body


class Upload:
    """A streamed body that counts the pieces that were taken."""

    def __init__(self, pieces):
        self.size, self.pieces, self.taken = pieces * 2**20, pieces, 0

    async def write(self, writer):
        for _ in range(self.pieces):
            await writer.write(bytes(2**20))
            self.taken += 1


@pytest.mark.parametrize(
    "reply",
    [
        HELLO,
        CHUNKED + b"2\r\nhe\r\n3;a=b\r\nllo\r\n0\r\n\r\n",
        CHUNKED + b"5\r\nhello\r\n0\r\nContent-Encoding: gzip\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + HELLO,
        [OK + b"\r\nhello", CLOSE],
        [b"HTTP/1.0 200 OK\r\n\r\nhello", CLOSE],
        HELLO + OK + b"Content-Length: 5\r\n\r\nextra",
        HELLO + b"extra",
    ],
)
@on_both_loops
async def test_every_framing_gives_the_body_and_leaves_nothing_for_the_next_request(reply):
    async with serving(reply, OK + b"Content-Length: 4\r\n\r\nnext") as server:
        assert await server.get() == b"hello"
        assert await server.get() == b"next"


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=6), st.data())
def test_the_body_is_the_same_wherever_the_response_is_cut(pieces, data):
    sent = CHUNKED + b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in pieces) + b"0\r\n\r\n"
    cuts = sorted(data.draw(st.sets(st.integers(1, len(sent) - 1), max_size=8)))

    async def read():
        connection = HttpConnection(Mock())
        connection.connection_made(Mock(is_closing=lambda: False))
        sending = asyncio.create_task(connection.send(b"", b"", None))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            await asyncio.sleep(0)
            connection.data_received(sent[start:end])
        await sending
        return await body_of(connection)

    assert asyncio.run(read()) == b"".join(pieces)


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ([CLOSE], "closed by the server"),
        ([HELLO[:20], CLOSE], "closed by the server"),
        ([HELLO[:-1], CLOSE], "closed by the server"),
        ([CHUNKED + b"5\r\nhello\r\n", CLOSE], "closed by the server"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (CHUNKED + b"hello\r\n", "not HTTP"),
        (b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n", "not HTTP"),
        (OK + b"A: " + b"a" * 2 * MAX_HEAD_BYTES, "headers of over"),
        (CHUNKED + b"0\r\nA: " + b"a" * 2 * MAX_HEAD_BYTES, "headers of over"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 5000, "headers of over"),
        (OK + b"Content-Encoding: gzip\r\nContent-Length: 0\r\n\r\n", "compressed"),
    ],
    ids=range(11),
)
@on_both_loops
async def test_a_broken_response_is_an_error_and_never_a_short_body(reply, why):
    async with serving(reply) as server:
        with pytest.raises(BackendError, match=why):
            await server.get()


@on_both_loops
async def test_what_arrived_before_a_break_is_still_read():
    async with serving([CHUNKED + b"5\r\nhello\r\n", CLOSE]) as server:
        with await server.client.request(server.url, None, {}, None) as response:
            await server.closed.wait()
            assert await response.read() == b"hello"


@pytest.mark.parametrize(
    ("first", "connections"),
    [(HELLO, 1), (OK + b"Connection: close\r\nContent-Length: 0\r\n\r\n", 2)],
)
@on_both_loops
async def test_a_connection_is_kept_unless_the_server_says_otherwise(first, connections):
    async with serving(first, HELLO) as server:
        await server.get()
        await server.get()
        assert len(server.writers) == connections


@on_both_loops
async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(http_client, "KEEP_ALIVE_S", 0.01)
    async with serving(HELLO) as server:
        await server.get()
        assert await server.closed.wait()


@on_both_loops
async def test_leaving_a_response_early_closes_its_connection():
    async with serving(CHUNKED + b"1\r\na\r\n") as server:
        with await server.client.request(server.url, None, {}, None) as response:
            await response.read()
        assert await server.closed.wait()


@on_both_loops
async def test_a_cancelled_request_closes_its_connection():
    async def cancel(*_):
        asking.cancel()

    async with serving([cancel]) as server:
        asking = asyncio.create_task(server.get())
        assert await server.closed.wait()


@pytest.mark.parametrize("reply", [b"", HELLO[:-1]])
@on_both_loops
async def test_silence_times_out(reply):
    async with serving(reply) as server:
        with pytest.raises(BackendTimeoutError):
            await server.get(timeout_s=0.05)


async def intercepted(intercept):
    """Read two pieces, each of which arrives while the read waits."""
    async with serving(CHUNKED) as server:
        with await server.client.request(server.url, None, {}, None) as response:
            reading = asyncio.create_task(response.read(intercept))
            for piece in (b"1\r\na\r\n", b"1\r\nb\r\n"):
                await asyncio.sleep(0)
                response.data_received(piece)
            return await reading


@on_both_loops
async def test_a_read_goes_on_past_what_is_intercepted():
    assert await intercepted(lambda data: data == b"a") == b"b"


@on_both_loops
async def test_a_read_raises_what_its_intercept_does():
    with pytest.raises(BackendError, match="It broke"):
        await intercepted(Mock(side_effect=BackendError("It broke.")))


@on_both_loops
async def test_a_body_that_nobody_reads_waits_at_the_server():
    size = 64 * 2**20
    async with serving(OK + b"Content-Length: %d\r\n\r\n" % size + bytes(size)) as server:
        with await server.client.request(server.url, None, {}, None) as response:
            await asyncio.sleep(0.2)
            assert server.writers[0].transport.get_write_buffer_size() > size / 2
            sizes = []
            while data := await response.read():
                sizes.append(len(data))
    assert sum(sizes) == size
    assert max(sizes) <= READ_BYTES


@on_both_loops
async def test_a_streamed_body_arrives_whole_and_its_connection_is_kept():
    upload = Upload(16)
    async with serving([lambda r, _: r.readexactly(upload.size), HELLO], HELLO) as server:
        with await server.client.request(server.url, upload, {}, None) as response:
            await body_of(response)
        await server.get()
        assert b"Content-Length: %d\r\n" % upload.size in server.heads[0]
        assert len(server.writers) == 1


@on_both_loops
async def test_a_refusal_ends_an_upload_and_its_connection():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    upload = Upload(1000)
    async with serving([refusal, lambda *_: asyncio.Event().wait()], HELLO) as server:
        with await server.client.request(server.url, upload, {}, None) as response:
            assert response.status == 413
        assert upload.taken < 100
        assert await server.get() == b"hello"


@pytest.mark.parametrize(("second", "sent"), [([CLOSE], 3), ([OK, CLOSE], 2), (b"junk", 2)])
@on_both_loops
async def test_a_request_is_repeated_only_if_a_kept_connection_gave_no_byte(second, sent):
    empty = OK + b"Content-Length: 2\r\n\r\n{}"
    async with serving(empty, second, empty) as server:
        connection = Connection(BackendSettings(url=server.url), Timeouts())
        await connection.call(server.url, None, WAIT_S)
        with suppress(BackendError):
            await connection.call(server.url, None, WAIT_S)
        await connection.close()
        assert len(server.heads) == sent


@on_both_loops
async def test_a_path_is_escaped_and_the_host_has_its_port():
    async with serving(HELLO, host="localhost") as server:
        await server.get("/my modèl/v1?a=b")
        line, host = server.heads[0].split(b"\r\n")[:2]
        assert line == b"GET /my%20mod%C3%A8l/v1?a=b HTTP/1.1"
        assert host.decode() == f"Host: {server.url.removeprefix('http://')}"


@pytest.mark.parametrize("value", ["a\r\nB: c", "a\nb", "a\0"])
@on_both_loops
async def test_a_header_cannot_hold_another(value):
    async with serving() as server:
        with pytest.raises(ValueError, match="line break"):
            await server.client.request(server.url, None, {"A": value}, None)


@on_both_loops
async def test_a_refused_connection_does_not_show_the_address():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(BackendDownError) as refusal:
        await HttpClient(url, {}, WAIT_S).request(url, None, {}, None)
    assert refusal.value.message == "Cannot connect to the backend (ConnectionRefusedError)."


async def test_connections_share_a_lookup_take_its_addresses_in_turn_and_forget_a_failure(
    monkeypatch,
):
    async with serving(*[[HELLO, CLOSE]] * 2) as first, serving(*[[HELLO, CLOSE]] * 2) as second:
        ports = [int(server.url.rpartition(":")[2]) for server in (first, second)]
        found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in ports]
        lookup = Mock(side_effect=[socket.gaierror(), found])
        monkeypatch.setattr(socket, "getaddrinfo", lookup)
        with pytest.raises(BackendDownError):
            await first.get()
        await asyncio.gather(*(first.get() for _ in range(4)))
        assert (len(first.heads), len(second.heads)) == (2, 2)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "localhost.pem"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", file
    name = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    command = ["openssl", "req", "-x509", *key, *name, "-out", file]
    subprocess.run(command, check=True, capture_output=True)
    return file


@pytest.mark.parametrize(
    ("host", "trusted", "accepted"),
    [("localhost", True, True), ("localhost", False, False), ("127.0.0.1", True, False)],
)
@on_both_loops
async def test_https_checks_the_certificate_and_its_name(
    certificate, monkeypatch, host, trusted, accepted
):
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(http_client, "_tls_context", http_client._tls_context.__wrapped__)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    async with serving(HELLO, [HELLO, CLOSE], tls=tls, host=host) as server:
        if accepted:
            assert [await server.get(), await server.get()] == [b"hello"] * 2
        else:
            with pytest.raises(BackendDownError, match="SSLCertVerificationError"):
                await server.get()
    monkeypatch.undo()
