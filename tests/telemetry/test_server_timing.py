"""The Server-Timing header."""

import random
import re
import time

import pytest

from gateway.core.telemetry import BackendCall, RequestTelemetry, Stage
from tests.support import media
from tests.support.faults import Held, fails, held_stream
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.slow_clients import CHAT, unread
from tests.support.speech import talk
from tests.support.stand_in import StandIn


def timing(header):
    metrics = [re.fullmatch(r"(\w+);dur=(\d+\.\d)", each) for each in header.split(", ")]
    assert [found[1] for found in metrics] == ["media", "queue", "backend"]
    return {found[1]: float(found[2]) for found in metrics}


def timing_of(reply):
    return timing(reply.headers["server-timing"])


@pytest.mark.parametrize("seed", range(20))
def test_each_second_counts_once_even_in_work_that_has_not_ended(seed):
    rng, telemetry, now, seconds = random.Random(seed), RequestTelemetry(), 60, {}
    kinds = {"read": None, "queue": "queue", "probe": "media", "render": "media"}
    for name, kind in (*kinds.items(), ("call", "backend")):  # a later one takes the second
        for _ in range(rng.randrange(4)):
            began = rng.randrange(1, now)
            ended = min(now, began + rng.randrange(20))
            seconds |= dict.fromkeys(range(began, ended), kind)
            if kind == "backend":
                telemetry.calls.append(BackendCall("", "", "", "", began=began, ended=ended % now))
            else:
                telemetry.stages.append(Stage(name, began, ended % now))
    taken = list(seconds.values())
    expected = {kind: 1000 * taken.count(kind) for kind in ("media", "queue", "backend")}
    assert timing(telemetry.server_timing(now)) == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", CHAT),
        ("/v1/completions", {"prompt": "Once"}),
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 50}),
    ],
)
def test_text_takes_backend_time_and_no_media_time(gateway, backend, path, body, stream):
    times = timing_of(gateway.send(path, body | {"model": "omni", "stream": stream}))
    assert times["backend"] > 0
    assert times["media"] == 0


def test_a_flows_parallel_calls_take_no_more_than_the_wall_time(start):
    gateway, sound = start(StandIn(), media={"speech": {"segment_s": 5}}), talk(60)
    began = time.monotonic()
    times = timing_of(gateway.form("/v1/audio/transcriptions", ("file", ("a.wav", sound))))
    assert sum(times.values()) <= (time.monotonic() - began) * 1000
    assert times["media"] > 0
    assert times["backend"] > 0


def test_errors_have_it_too(start):
    backend, site = StandIn(), "https://chat.example"
    gateway = start(backend, keys=[{"name": "a", "key": "a"}], server={"cors_origins": [site]})
    client, backend.answer = gateway.with_key("a"), fails(500)
    assert timing_of(client.chat(user(part("video", b"damaged"))))["media"] > 0
    assert timing_of(client.chat(user(part("image", media.image()))))["backend"] > 0
    refused = gateway.send("/v1/chat/completions", CHAT, {"origin": site})
    assert not any(timing_of(refused).values())
    assert "server-timing" in refused.headers["access-control-expose-headers"]
    assert refused.headers["timing-allow-origin"] == site


def test_a_stream_has_its_wait_in_the_queue_and_its_time_so_far(start, threads):
    backend = StandIn()
    gateway = start((backend, {"max_in_flight": 1}))
    backend.answer = Held()
    with unread(gateway, "any", body=CHAT | {"stream": True}) as first:
        assert timing_of(first)["backend"] > 0
        second = threads.submit(gateway.chat, stream=True)
        wait_until(lambda: gateway.metric("queue_depth", queue="backend"))
        time.sleep(0.1)
        backend.answer.free = True
        assert timing_of(second.result())["queue"] >= 100
    assert held_stream(gateway) == "One two."
