"""However a request ends, it is freed at once, and not at the next full garbage collection.

Those are rare in a server, so a reference cycle would hold thousands of requests and their media.
"""

import gc
import json
import time

import pytest

from gateway.core.context import RequestContext
from gateway.core.request import Message, Request
from gateway.flows.reading import calls
from tests.support import documents, media
from tests.support.discoverable import DiscoverableStandIn
from tests.support.faults import (
    NEVER,
    ROLE,
    SECOND,
    Held,
    connect,
    fails,
    hangs,
    head_of,
    open_request,
    served_by,
    streams,
)
from tests.support.long_texts import Reader, lines_of, scan, unique_words
from tests.support.media import part, user
from tests.support.searching import SEARCH, Searcher, long_video
from tests.support.serving import wait_until
from tests.support.speech import Listener, talk
from tests.support.stand_in import StandIn, delta

BEGUN = ROLE, delta(content="Half")
IMAGE = part("image", media.image())
QUICK_TIMEOUTS = {"silence_s": 0.2, "health_interval_s": 0.1}
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def alive():
    return [each for each in gc.get_objects() if type(each) in (Message, Request, RequestContext)]


@pytest.fixture
def retained():
    """Returns the types of what the test's requests left, with the collector off."""
    gc.collect()
    earlier = {id(each): each for each in alive()}

    def retained():
        deadline = time.monotonic() + 20  # the gateway cleans up after its last bytes
        while True:
            left = {type(each).__name__ for each in alive() if id(each) not in earlier}
            if not left or time.monotonic() > deadline:
                return left
            time.sleep(0.1)

    gc.disable()
    yield retained
    gc.enable()


@BOTH_WAYS
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [user()]}),
        ("/v1/completions", {"prompt": "Once"}),
        ("/v1/responses", {"input": "Hi"}),
    ],
)
def test_an_answered_request(gateway, backend, retained, path, body, stream):
    assert gateway.send(path, body | {"model": "omni", "stream": stream}).status == 200
    assert not retained()


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/gateway/plan"])
def test_a_request_with_media(gateway, backend, retained, path):
    parts = part("video", media.video(2)), media.file(documents.report(1), "a.pdf")
    assert gateway.chat(user(*parts), path=path, model="omni").status == 200
    assert not retained()


@pytest.mark.parametrize("fault", [None, fails(400)], ids=["answered", "refused"])
def test_a_stream_that_reports_its_progress(gateway, backend, retained, fault):
    backend.answer, path = fault, "/v1/chat/completions?progress=true&filmstrip=true"
    asked = user(part("video", media.video(2)))
    assert b": plan" in gateway.chat(asked, path=path, model="omni", stream=True).data
    assert not retained()


def test_an_upload_and_a_listing(gateway, retained):
    assert gateway.form("/v1/files", ("file", ("a.jpg", media.image()))).status == 200
    assert gateway.send("/v1/files").status == 200
    assert not retained()


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ([part("video", b"not a video")], "invalid_media"),
        ([IMAGE] * 2, "media_limit_exceeded"),
        ([IMAGE, {"type": "text", "text": "word " * 20_000}], "context_length_exceeded"),
        ([{"type": "image_url"}], "invalid_request"),
    ],
)
def test_a_refused_request(start, retained, content, code):
    gateway = start((StandIn(max_model_len=2048), {"limits": {"image": 1}}))
    assert gateway.chat({"role": "user", "content": content}).json["error"]["code"] == code
    assert not retained()


def test_a_request_that_only_one_backend_can_take(start, retained):
    gateway = start((StandIn(), {"limits": {"image": 0}}), StandIn())
    assert served_by(gateway.chat(user(IMAGE))) == "b"
    assert not retained()


@BOTH_WAYS
@pytest.mark.parametrize(
    "fault",
    [fails(400), fails(500), hangs, streams(*BEGUN), streams(*BEGUN, "hang")],
    ids=["refuses", "fails", "hangs", "breaks off", "stalls"],
)
def test_a_request_whose_backend_goes_wrong(start, retained, fault, stream):
    gateway = start(broken := DiscoverableStandIn(), timeouts=QUICK_TIMEOUTS)
    broken.answer = fault
    assert b'"error"' in gateway.chat(stream=stream).data
    assert not retained()


def test_a_request_that_fails_over(start, retained):
    gateway = start(broken := StandIn(), (StandIn(), SECOND), timeouts=NEVER)
    broken.answer = fails(500)
    assert served_by(gateway.chat()) == "b"
    assert not retained()


def test_a_request_past_its_deadline(start, retained):
    gateway = start(slow := StandIn(), timeouts={"request_s": 0.2})
    slow.answer = hangs
    assert gateway.chat().status == 504
    assert not retained()


@BOTH_WAYS
def test_a_full_fleet_and_clients_that_leave(start, retained, stream):
    gateway = start((busy := StandIn(), {"max_in_flight": 1}), routing={"max_queue": 1})
    busy.answer = held = Held()
    with open_request(gateway, stream=stream):
        wait_until(lambda: held.running)
        with open_request(gateway, stream=stream):
            wait_until(lambda: gateway.metric("queue_depth"))
            assert gateway.chat(stream=stream).status == 429
    assert not retained()


@pytest.mark.parametrize(("fault", "status"), [(None, 200), (fails(500), 502)])
def test_flows(start, retained, fault, status):
    gateway = start((listener := Listener(), {"max_audio_s": 10, "limits": {"audio": 1}}))
    listener.answer = fault or listener.answer
    assert gateway.form("/v1/audio/transcriptions", ("file", ("a.wav", talk(40)))).status == status
    subtitles = ("file", ("a.wav", talk(39))), ("response_format", "srt")
    assert gateway.form("/v1/audio/transcriptions", *subtitles).status in (status, 503)
    assert gateway.chat(user(part("audio", talk(41)))).status in (status, 503)
    assert not retained()


def test_searches_that_succeed_fail_and_are_left(start, retained):
    gateway = start(backend := Searcher(), media={"video": {"max_frames": 8, "scan": "sparse"}})
    fields = {"messages": [user(part("video", long_video()))], "gateway": SEARCH, "stream": True}
    for refused in ("nothing", "spans", "window"):
        backend.refuses = lambda call, step=refused: call.step == step
        assert gateway.send("/v1/chat/completions", fields).status == 200
    backend.reset()
    backend.holds = lambda call: call.step == "window"
    with connect(gateway) as client:
        client.sendall(head_of(len(body := json.dumps(fields).encode())) + body)
        wait_until(lambda: backend.made("window"))
    assert not retained()


@pytest.mark.parametrize(("failing", "status"), [("none", 200), ("[page 2]", 200), ("[page", 400)])
def test_a_reading_in_parts(start, retained, monkeypatch, failing, status):
    monkeypatch.setattr(calls, "RETRY_PAUSES_S", (0, 0))
    backend = Reader(max_model_len=4096, limits={"image": 1})
    backend.counts = False  # so that parts are refused, and read in halves
    backend.fails = lambda call: call.step == "page" and failing in call.text
    text = media.file(lines_of(unique_words(4000)).encode())
    assert start(backend).chat(user(text, media.file(scan(2)))).status == status
    assert not retained()
