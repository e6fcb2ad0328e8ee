"""A stream that reports its own steps and plan: `?progress=true`."""

import json
from pathlib import Path

import pytest

from gateway.auth.keys import identify
from gateway.core.errors import UnavailableError
from gateway.core.media import StoredFile
from gateway.media.service import MediaService
from gateway.media.videos import ScanWatchers
from tests.support import media
from tests.support.faults import NEVER, SECOND, Held, fails, open_request, queued
from tests.support.media import part, user
from tests.support.schemas import check_response_events
from tests.support.searching import SEARCH, Searcher, long_video, spans
from tests.support.serving import wait_until
from tests.support.speech import Listener, talk
from tests.support.stand_in import StandIn

CHAT = "/v1/chat/completions?progress=true&filmstrip=true"
PART = "messages[0].content[0]"


def follow(gateway, /, *parts, **fields):
    return gateway.chat(user(*parts), path=CHAT, stream=True, **fields)


def comments(reply, name):
    prefix = f": {name} ".encode()
    blocks = reply.data.split(b"\n\n")
    return [json.loads(block.removeprefix(prefix)) for block in blocks if block.startswith(prefix)]


def steps(reply):
    """The last count of each step."""
    return {each["step"]: (each["done"], each["total"]) for each in comments(reply, "progress")}


def test_a_stream_has_the_plan_that_the_plan_route_gives(gateway, backend):
    video = part("video", media.video(3))
    path = "/v1/gateway/plan?filmstrip=true"
    expected = gateway.chat(user(video), path=path, model="omni").json
    reply = follow(gateway, video, model="omni")
    (plan,), (strip,) = comments(reply, "plan"), comments(reply, "filmstrip")
    assert strip == {"of": "plan", "part": PART, "frames": expected["media"][0].pop("filmstrip")}
    assert plan | {"candidates": None} == expected | {"candidates": None}
    assert plan["media"][0]["timestamps_s"] == backend.seen[0].times
    assert steps(reply) == {"media": (1, 1)}
    assert reply.data.endswith(b"data: [DONE]\n\n")


def test_a_stream_that_does_not_ask_has_no_comments_and_keeps_its_headers(start):
    gateway = start((Listener(), {"max_audio_s": 10, "limits": {"audio": 1}}))
    reply = gateway.chat(user(part("audio", talk(20))), stream=True)
    assert b"\n\n: " not in b"\n\n" + reply.data
    assert reply.headers["x-gateway-backend"] == "a"


def test_progress_needs_a_stream(gateway):
    assert gateway.chat(path=CHAT, model="omni").error == (400, "invalid_request", "stream")


def test_clients_read_past_the_comments(gateway, backend):
    asked = {"model": "omni", "extra_query": {"progress": "true"}}
    with gateway.sdk() as sdk, sdk.chat.completions.stream(messages=[user()], **asked) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Hello."
    body = {"model": "omni", "input": "Hi", "stream": True}
    reply = gateway.send("/v1/responses?progress=true", body)
    assert comments(reply, "plan")[0]["backend"] == "a"
    assert check_response_events(reply.named_events)["status"] == "completed"


def test_a_thinned_video_gives_its_loss_and_the_frames_that_it_had(gateway, backend):
    options = {"video": {"max_frames": 4, "scan": "sparse", "prune": False, "end_s": 100}}
    reply = follow(gateway, part("video", long_video()), model="omni", gateway=options)
    (plan,) = comments(reply, "plan")
    (video,) = plan["media"]
    assert (video["offered_frames"], video["source_duration_s"]) == (200, 300)
    assert [loss.startswith(f"{PART}: the video was thinned") for loss in plan["losses"]] == [True]


def test_an_mp4_says_where_the_models_clock_starts(gateway, strict):
    video, clip = part("video", long_video()), {"video": {"start_s": 100, "end_s": 104}}
    offsets = {
        model: gateway.plan(user(video), model=model, gateway=clip).json["media"][0]
        for model in ("strict", "omni")
    }
    assert offsets["strict"]["clock_offset_s"] == 100
    assert "clock_offset_s" not in offsets["omni"]


def test_a_transcript_is_counted_in_seconds(start):
    gateway = start((Listener(), {"max_audio_s": 10, "limits": {"audio": 1}}))
    reply = follow(gateway, part("audio", talk(20)))
    assert steps(reply)["transcript"] == (40, 40)
    (plan,) = comments(reply, "plan")
    assert "so it was transcribed" in plan["notes"][0]
    fields = ("file", ("a.wav", talk(10))), ("stream", "true")
    assert steps(gateway.form("/v1/audio/transcriptions?progress=1", *fields))["transcript"] == (
        20,
        20,
    )


def test_a_dense_scan_is_counted_in_segments(start):
    gateway = start(StandIn(), media={"cache": {"disk_bytes": 0}, "video": {"max_frames": 8}})
    reply = follow(gateway, part("video", long_video()), gateway={"video": {"scan": "full"}})
    done, total = steps(reply)["scan"]
    assert done == total > 0


def test_a_wait_in_the_queue_is_reported(start, threads):
    gateway = start((backend := StandIn(), {"max_in_flight": 1}))
    backend.answer = held = Held()
    with open_request(gateway, stream=True):
        wait_until(lambda: held.running)
        waiting = threads.submit(follow, gateway)
        wait_until(lambda: queued(gateway))
        held.free = True
    reply = waiting.result()
    assert [(each["step"], each["done"]) for each in comments(reply, "progress")] == [
        ("queue", 0),
        ("queue", 1),
    ]
    assert "turn came" in comments(reply, "plan")[0]["candidates"][0]["why"]


def test_after_a_failover_the_last_plan_is_that_of_the_backend_that_answered(start):
    gateway = start(broken := StandIn(), (StandIn(), SECOND), timeouts=NEVER)
    broken.answer = fails(500)
    plan = comments(follow(gateway), "plan")[-1]
    assert plan["backend"] == "b"
    assert plan["refused"] == [{"backend": "a", "why": "It has failed this request."}]


def test_a_search_reports_its_overview_and_each_window(start):
    settings = {"video": {"scan": "sparse", "max_frames": 40}, "search": {"overview_frames": 8}}
    gateway = start(backend := Searcher(), media=settings)
    backend.names = spans((100, 110), (250, 260))
    backend.refuses = lambda call: call.step == "window" and call.video.times[0] > 200
    reply = follow(gateway, part("video", long_video()), gateway=SEARCH)
    (overview,) = comments(reply, "overview")
    assert overview["media"][0]["timestamps_s"] == backend.made("spans")[0].video.times
    assert comments(reply, "spans")[-1] == {
        "part": PART,
        "spans": [
            {"start_s": 98, "end_s": 112, "state": "examined"},
            {"start_s": 248, "end_s": 262, "state": "failed"},
        ],
    }
    assert len(comments(reply, "plan")) == 1


@pytest.mark.parametrize("error", [UnavailableError("Full."), OSError(28, "No space")])
def test_a_filmstrip_that_fails_costs_no_answer(gateway, backend, monkeypatch, error):
    async def thumbnails(*args, **kwargs):
        raise error

    monkeypatch.setattr(MediaService, "thumbnails", thumbnails)
    reply = follow(gateway, part("video", media.video(2)), model="omni")
    assert comments(reply, "filmstrip") == []
    assert b'"finish_reason":"stop"' in reply.data


def test_a_scan_is_reported_only_to_requests_of_its_own_key():
    watchers, file, told = ScanWatchers(), StoredFile(Path(), "digest"), []
    mine, theirs = identify((), "mine"), identify((), "theirs")
    with watchers.watching([file], mine, lambda *counts: told.append(counts)):
        watchers.report(file, theirs, 1, 9)
        watchers.report(file, mine, 2, 9)
    watchers.report(file, mine, 3, 9)
    assert told == [(2, 9)]


def test_a_stream_that_has_only_reported_progress_gives_way_in_a_full_gateway(start, threads):
    keys = [{"name": name, "key": name} for name in ("many", "few")]
    backend = StandIn(), {"max_in_flight": 1}
    gateway = start(backend, keys=keys, server={"max_requests": 2})
    many, few = gateway.with_key("many"), gateway.with_key("few")
    backend[0].answer = held = Held()
    with open_request(gateway, "many", stream=True):
        wait_until(lambda: held.running)
        waiting = threads.submit(follow, many)
        wait_until(lambda: queued(many))
        assert few.send("/v1/files").status == 200
        assert b'"code":"unavailable"' in waiting.result(30).data
