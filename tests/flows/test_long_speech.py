"""Chat about speech that fits no backend."""

import re

import pytest

from tests.support.faults import states
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.speech import Listener, filmed_talk, talk, words
from tests.support.stand_in import StandIn

ONE_SLOT = {"max_audio_s": 10, "limits": {"audio": 1}}
ANSWER = {"role": "assistant", "content": "A talk."}
NO_DISK = {"cache": {"disk_bytes": 0}}


@pytest.fixture(scope="module")
def spark(module_start):
    backend = Listener()
    return module_start((backend, ONE_SLOT), media=NO_DISK), backend


def transcript(backend):
    """Its lines as start, end and words."""
    parts = backend.requests[-1]["messages"][0]["content"]
    text = "".join(each.get("text", "") for each in parts)
    return [(int(a), int(b), said) for a, b, said in re.findall(r"\[(\d+)-(\d+) s\] (.*)", text)]


def said(backend):
    return " ".join(line for *_, line in transcript(backend))


def test_a_podcast_too_long_for_the_context_goes_as_text_and_a_follow_up_hears_nothing_again(start):
    backend = Listener(max_model_len=2048)
    gateway, podcast = start(backend, media=NO_DISK), user(part("audio", talk(100)))
    assert "audio (200.0 s), so it was transcribed" in gateway.chat(podcast).notes
    assert said(backend) == words(100)
    assert backend.seen == []
    first, pieces = backend.requests[-1]["messages"], len(backend.heard)
    assert gateway.chat(podcast, ANSWER, user(text="More?")).status == 200
    assert backend.requests[-1]["messages"][:1] == first
    assert len(backend.heard) == pieces


def test_speech_is_transcribed_when_only_a_refusal_shows_the_audio_limit(start):
    backend = Listener(limits={"audio": 1})
    gateway = start((backend, {"max_audio_s": 10}), media=NO_DISK)
    assert gateway.chat(user(part("audio", talk(15)))).status == 200
    assert said(backend) == words(15)


def test_a_long_video_keeps_its_frames_beside_the_transcript_on_one_clock(spark):
    gateway, backend = spark
    reply = gateway.chat(user(part("video", filmed_talk(20))), gateway={"video": {"start_s": 10}})
    assert "soundtrack (30.0 s), so it was transcribed" in reply.notes
    assert [item.kind for item in backend.seen] == ["video"]
    assert said(backend) == words(15, first=5)
    assert transcript(backend)[0][0] == backend.seen[0].times[0] == 10
    assert transcript(backend)[-1][1] == 39


def test_a_spoken_question_keeps_the_slot_and_the_soundtrack_goes_as_text(spark):
    gateway, backend = spark
    gateway.chat(user(part("video", filmed_talk(2, first=30)), part("audio", talk(3))))
    assert said(backend) == words(2, first=30)
    assert backend.seen[1].data == talk(3)


def test_a_plan_foresees_it_and_runs_no_model(spark):
    gateway, backend = spark
    before = len(backend.requests)
    plan = gateway.plan(user(part("audio", talk(30, first=40))))
    assert "will be transcribed" in plan.notes
    assert plan.json["media"] == []
    assert len(plan.json["text"]) == 1
    assert len(backend.requests) == before


def test_a_backend_that_takes_all_the_audio_gets_it_until_it_is_down(start):
    small, large = Listener(), Listener()
    gateway = start((small, ONE_SLOT), large, media=NO_DISK, timeouts={"health_interval_s": 0.02})
    message = user(part("audio", talk(20)))
    assert gateway.chat(message).notes == ""
    assert large.seen[0].data == talk(20)
    large.stop()
    wait_until(lambda: states(gateway)["b"] == "down")
    assert "transcribed" in gateway.chat(message).notes
    assert said(small) == words(20)


def test_the_operator_can_turn_it_off(start):
    gateway = start((StandIn(), ONE_SLOT), media={"speech": {"transcribe": False}})
    assert "the limit is 10 s" in gateway.refusal(user(part("audio", talk(20))))


def test_nothing_is_transcribed_for_a_request_that_could_never_fit(start):
    backend = Listener(max_model_len=2048)
    message = user(part("audio", talk(100)), text="word " * 9000)
    assert start(backend, media=NO_DISK).chat(message).status == 400
    assert backend.heard == []
