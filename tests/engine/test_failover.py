"""The breaker, the time limits, and a backend that is killed under load."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import ROOT
from tests.support.discoverable import DiscoverableStandIn
from tests.support.faults import (
    NEVER,
    QUICK,
    ROLE,
    SECOND,
    fails,
    hangs,
    served_by,
    states,
    streams,
)
from tests.support.media import user
from tests.support.serving import running_gateway, wait_until
from tests.support.stand_in import StandIn, delta, error_response, stream_response

DONE = delta("stop", content="Done.")
# Answers probes, writes a word of "begin" requests, and holds every other.
DOOMED = """
from tests.support.stand_in import StandIn, delta, stream_response

async def answer(request):
    body = await request.json()
    print("held", flush=True)
    begun = [delta(content="Half")] if body["user"] == "begin" else []
    return await stream_response(request, [delta(role="assistant"), *begun, "hang"])

backend = StandIn().start()
print(backend.url, flush=True)
input()
backend.answer = answer
print("armed", flush=True)
"""


def canaries(backend):
    return sum("Count to five" in str(body.get("messages")) for body in backend.requests)


def test_a_backend_that_keeps_failing_gets_no_requests_until_it_works(start):
    broken = StandIn()
    gateway = start(broken, (StandIn(), SECOND), timeouts=QUICK, breaker={"cooldown_s": 0.05})
    broken.answer = fails(500)
    assert [served_by(gateway.chat()) for _ in range(3)] == ["b"] * 3
    wait_until(lambda: canaries(broken) > 1)
    assert states(gateway) == {"a": "failing", "b": "up"}
    assert served_by(gateway.chat(user(text="Unseen"))) == "b"
    assert "Unseen" not in str(broken.requests)
    broken.answer = None
    wait_until(lambda: states(gateway)["a"] == "up")
    assert served_by(gateway.chat()) == "a"


def test_a_5xx_that_the_request_caused_does_not_count(start):
    backend = StandIn()
    gateway = start(backend, (StandIn(), SECOND), timeouts=NEVER)

    async def chokes(request):
        if "poison" in await request.text():
            return error_response(500, "Assertion failed.")
        return await stream_response(request, [DONE])

    backend.answer = chokes
    for rounds in (1, 2):
        assert {served_by(gateway.chat(user(text="poison"))) for _ in range(3)} == {"b"}
        wait_until(lambda: canaries(backend) >= rounds)  # noqa: B023
    assert served_by(gateway.chat()) == "a"
    assert states(gateway)["a"] == "up"


@pytest.mark.parametrize(
    "events",
    [
        [delta(content="")] * 300 + ["hang"],
        [delta("length", content=""), {"choices": [], "usage": {"completion_tokens": 64}}],
    ],
    ids=["streamed", "by its count"],
)
def test_unk_tokens_that_the_server_hides_count_too(start, events):
    broken = StandIn()
    gateway = start(broken, (StandIn(), SECOND))
    broken.answer = streams(*events)
    assert served_by(gateway.chat(stream=True)) == "b"
    assert states(gateway)["a"] == "failing"


def test_a_failing_backend_is_still_a_last_resort(start):
    backend = StandIn()
    gateway = start(backend)
    backend.answer = streams(delta("length", content="<unk>" * 30))
    assert gateway.chat().status == 502
    assert states(gateway) == {"a": "failing"}
    backend.answer = None
    assert served_by(gateway.chat()) == "a"


@pytest.mark.parametrize(
    ("limits", "events", "key"),
    [
        ({"first_token_s": 0.2}, [ROLE, *[0.05, ROLE] * 600], "first_token_s"),
        ({"first_token_s": 60, "silence_s": 0.2}, [0.5, delta(content="Hm"), "hang"], "silence_s"),
    ],
)
def test_the_first_token_and_silence_have_limits_of_their_own(start, limits, events, key):
    backend = StandIn()
    gateway = start(backend, timeouts=limits)
    backend.answer = streams(*events)
    reply = gateway.chat(stream=True)
    error = (reply.events[-1] if key == "silence_s" else reply.json)["error"]
    assert error["code"] == "backend_timeout"
    assert f"timeouts.{key}" in error["message"]
    assert wait_until(lambda: not backend.running)


def test_a_non_streaming_reply_waits_while_the_backend_works_and_moves_when_it_stalls(start):
    backend = DiscoverableStandIn()
    gateway = start(backend, (StandIn(), SECOND), timeouts=QUICK | {"first_token_s": 1})

    async def works(request):
        for _ in range(40):
            backend.written_tokens += 1
            await asyncio.sleep(0.05)
        return await stream_response(request, [DONE])

    backend.answer = works
    assert served_by(gateway.chat()) == "a"
    backend.answer = hangs
    assert served_by(gateway.chat()) == "b"


def test_timeouts_in_a_row_open_the_breaker(start):
    backend = StandIn()
    limits = {"timeouts": {"first_token_s": 0.1}, "breaker": {"failures": 2}}
    gateway = start(backend, **limits)
    backend.answer = hangs
    assert [gateway.chat(stream=True).status for _ in range(2)] == [504, 504]
    assert states(gateway) == {"a": "failing"}


def test_killing_a_backend_under_load_loses_no_request():
    survivor, release = StandIn().start(), threading.Event()

    async def waits(request):
        while not release.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await stream_response(request, [DONE])

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", DOOMED], **pipes) as doomed:
        backends = [
            {"url": doomed.stdout.readline().strip(), "name": "doomed", "max_in_flight": 16},
            {"url": survivor.url, "name": "survivor", "max_in_flight": 8, **SECOND},
        ]
        try:
            with (
                running_gateway(backends=backends, routing={"max_queue": 8}) as gateway,
                ThreadPoolExecutor(32) as threads,
            ):
                print(file=doomed.stdin, flush=True)
                assert doomed.stdout.readline() == "armed\n"
                survivor.answer = waits
                begun = threads.submit(gateway.chat, stream=True, user="begin")
                doomed.stdout.readline()
                others = [
                    threads.submit(gateway.chat, stream=n % 2 == 0, user="") for n in range(31)
                ]
                assert [doomed.stdout.readline() for _ in range(15)] == ["held\n"] * 15
                wait_until(lambda: survivor.running == 8)
                wait_until(lambda: gateway.plan().json["queued"] == 8)
                doomed.kill()
                release.set()
                replies = [future.result() for future in others]
                assert b"resumed on backend 'survivor'" in begun.result().data
        finally:
            doomed.kill()
            survivor.stop()
    assert {served_by(reply) for reply in replies} == {"survivor"}
    assert all(b"Done." in reply.data and b'"error"' not in reply.data for reply in replies)
