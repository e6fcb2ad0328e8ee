"""Tokens that come one by one go from socket to socket, and every guarantee of a stream holds."""

import json
import time
from collections import Counter
from http.client import HTTPConnection

import pytest

from gateway.backends.http_client import HttpConnection
from gateway.engine.timing import TimedReply
from gateway.parsing import buffers
from gateway.server.connection import ClientConnection
from gateway.server.responder import Responder
from tests.support.media import user
from tests.support.stand_in import StandIn, delta, stream_response

WORDS = [f" w{number}" for number in range(40)]
END = delta("stop"), "[DONE]"
NO_THINKING = {"stream": True, "reasoning_effort": "none"}


READS = Counter()  # that the gateway has made


def one_by_one(texts, *ending):
    def events(request):
        for text in texts:
            before = READS.total()
            yield from (delta(content=text), 0.002)
            while READS.total() == before and request.transport:
                yield 0.002
        yield from ending

    return lambda request: stream_response(request, events(request))


@pytest.fixture(autouse=True)
def receipts(monkeypatch):
    """Makes the backend wait for each token's arrival, so that load joins none of them."""
    receive = HttpConnection.data_received

    def reported(self, data):
        receive(self, data)
        READS["all"] += 1

    monkeypatch.setattr(HttpConnection, "data_received", reported)


def text_of(reply):
    choices = (choice for event in reply.events for choice in event.get("choices", ()))
    return "".join(choice["delta"].get("content") or "" for choice in choices)


@pytest.fixture
def sunk(monkeypatch):
    """The chunks and texts that the sink has taken."""
    taken, put, put_text = [], Responder.put, Responder.put_text

    def recorded(self, chunks):
        taken.extend(chunks)
        put(self, chunks)

    def recorded_text(self, event):
        taken.append(event)
        put_text(self, event)

    monkeypatch.setattr(Responder, "put", recorded)
    monkeypatch.setattr(Responder, "put_text", recorded_text)
    return taken


@pytest.fixture
def serve(start):
    def serve(answer, **config):
        gateway = start(backend := StandIn(parsers=True), **config)
        backend.answer = answer
        return gateway

    return serve


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [user()]}),
        ("/v1/messages", {"messages": [user()], "max_tokens": 99, "model": "omni"}),
        ("/v1/responses", {"input": "Hi", "store": False}),
    ],
)
def test_every_format_gets_each_token_once_and_in_order(serve, sunk, path, body):
    reply = serve(one_by_one(WORDS, *END)).send(path, body | {"stream": True})
    events = [json.loads(line[5:]) for line in reply.data.splitlines() if line[:7] == b"data: {"]
    deltas = [(event.get("choices") or [event])[0].get("delta") or "" for event in events]
    texts = [d if isinstance(d, str) else d.get("content") or d.get("text") or "" for d in deltas]
    assert "".join(texts).split() == "".join(WORDS).split()
    assert sunk


def test_an_http_1_0_client_can_read_them(serve, sunk, monkeypatch):
    """The sink writes chunked coding itself, so uvicorn must use that for every stream."""
    gateway = serve(one_by_one(WORDS, *END))
    connection = HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)
    connection._http_vsn_str = "HTTP/1.0"
    connection.request(
        "POST", "/v1/chat/completions", json.dumps({"messages": [user()]} | NO_THINKING)
    )
    lines = connection.getresponse().read().split(b"\n\n")
    connection.close()
    assert all(line.startswith((b"data: ", b":")) for line in lines[:-1])
    assert sunk


def test_a_client_that_is_behind_is_waited_for(serve, sunk, monkeypatch):
    make = ClientConnection.__init__

    def behind(self, *args):
        make(self, *args)
        self.backlog_bytes = lambda: 1

    monkeypatch.setattr(ClientConnection, "__init__", behind)
    reply = serve(one_by_one(WORDS, *END)).chat(user(), **NO_THINKING)
    assert text_of(reply) == "".join(WORDS)
    assert not sunk


def test_each_token_puts_off_the_timeout_for_silence(serve, sunk, monkeypatch):
    deadlines, deadline = [], TimedReply._deadline
    gateway = serve(one_by_one(WORDS, *END), timeouts={"silence_s": 100})
    heard = TimedReply.heard

    def recorded(self):
        now = time.monotonic()
        heard(self)
        deadlines.append(deadline(self) - now)

    monkeypatch.setattr(TimedReply, "heard", recorded)
    gateway.chat(user(), **NO_THINKING)
    assert len(deadlines) == len(sunk)
    assert min(deadlines) >= 100


def test_tokens_with_no_usage_are_all_counted(serve, sunk):
    gateway = serve(one_by_one(WORDS, *END))
    gateway.chat(user(), **NO_THINKING)
    assert gateway.metric("tokens_total", modality="output") >= len(WORDS)
    assert sunk


def test_a_run_of_one_token_is_checked_before_the_reply_ends(serve, sunk):
    gateway = serve(one_by_one(["<unk>"] * 40, *END), routing={"max_resumes": 0})
    reply = gateway.chat(user(), **NO_THINKING)
    assert text_of(reply).count("<unk>") <= 16
    assert sunk


def test_a_failure_of_the_parser_ends_the_stream_with_its_error(serve, sunk, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_HELD_CHARS", 100)
    tools = [{"type": "function", "function": {"name": "get_tide"}}]
    call = ["Now", "<tool_call>\n<function=get_tide>\n<parameter=port>\n", *WORDS]
    gateway = serve(one_by_one(call, *END), routing={"max_resumes": 0})
    reply = gateway.chat(user(), tools=tools, **NO_THINKING)
    assert b"without ending a tool call" in reply.data
    assert sunk


def test_a_cut_stream_is_continued_from_its_last_token(start, sunk):
    backends = StandIn(parsers=True), StandIn(parsers=True)
    gateway, prefills = start(*backends), []

    async def answer(request):
        last = (await request.json())["messages"][-1]
        if last["role"] != "assistant":
            return await one_by_one(WORDS, "drop")(request)
        prefills.append(last["content"])
        return await one_by_one([" end"], *END)(request)

    for backend in backends:
        backend.answer = answer
    reply = gateway.chat(user(), **NO_THINKING)
    assert prefills[0].split() == "".join(WORDS).split()
    assert text_of(reply) == "".join(WORDS) + " end"
    assert sunk
