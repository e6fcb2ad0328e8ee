"""How the transcription route uses an aligner. tests/align has the real one."""

import asyncio

import numpy as np
import pytest
from openai.types.audio import TranscriptionVerbose

from gateway.core.errors import UnavailableError
from gateway.media.service import MediaService
from tests.support.schemas import check
from tests.support.serving import wait_until
from tests.support.speech import RATE, WORD_S, Listener, filmed_talk, talk, words, words_in

PATH = "/v1/audio/transcriptions"
LATE_S = 0.2  # tells the aligner's times from estimated ones


class Aligner:
    """Finds each tone in the piece that it is given, and refuses words that are not those."""

    def __init__(self):
        self.calls = 0

    async def align(self, sound, texts, workspace):
        self.calls += 1
        samples = np.fromfile(sound.file.path, "<i2", sound.samples, offset=2 * sound.first) / 32768
        if list(texts) != words_in(samples).split():
            return None
        loud = np.flatnonzero(np.abs(samples) > 0.05)
        starts = loud[np.diff(loud, prepend=-RATE) > RATE // 4] / RATE
        return [(float(start) + LATE_S, float(start) + WORD_S) for start in starts]


@pytest.fixture(scope="module")
def _served(module_start):
    backend = Listener()
    return module_start(backend, media={"speech": {"segment_s": 7}}), backend


@pytest.fixture
def gateway(_served, key):
    return _served[0].with_key(key)


@pytest.fixture
def listener(_served):
    _served[1].heard = []
    return _served[1]


@pytest.fixture
def aligner(monkeypatch):
    aligner = Aligner()
    monkeypatch.setattr(MediaService, "can_align", True)
    monkeypatch.setattr(MediaService, "align", lambda _, *args: aligner.align(*args))
    return aligner


def transcribe(gateway, data, *granularities, response_format="verbose_json"):
    fields = [("timestamp_granularities[]", name) for name in granularities]
    return gateway.form(PATH, ("file", ("a", data)), ("response_format", response_format), *fields)


async def unavailable(*_):
    raise UnavailableError("The model cannot be loaded.")


def test_the_sdk_gets_each_word_on_the_videos_clock(gateway, aligner, key):
    with gateway.sdk(key) as sdk:
        reply = sdk.audio.transcriptions.create(
            file=("a", filmed_talk(10, delay_s=3)),
            model="omni",
            response_format="verbose_json",
            timestamp_granularities=["word"],
        )
    assert " ".join(word.word for word in reply.words) == words(10)
    starts = [word.start for word in reply.words]
    assert starts == pytest.approx([3 + 2 * n + LATE_S for n in range(10)], abs=0.01)


def test_cues_take_the_aligners_times(gateway, aligner):
    reply = transcribe(gateway, talk(1), response_format="srt")
    assert reply.data.startswith(b"1\n00:00:00,200 --> 00:00:01,400\n")


def test_words_are_listed_only_when_asked_for(gateway, aligner):
    assert "words" not in transcribe(gateway, talk(1), "segment").json


def test_a_reply_with_no_times_aligns_nothing(gateway, aligner):
    reply = transcribe(gateway, talk(1), "word", response_format="json")
    assert "only verbose_json lists the words" in reply.notes
    assert aligner.calls == 0


def test_model_calls_do_not_wait_for_the_aligner(gateway, aligner, listener):
    align = aligner.align

    async def after_every_call(*args):
        while "w59" not in " ".join(listener.heard):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await align(*args)

    aligner.align = after_every_call
    assert len(transcribe(gateway, talk(60), "word").json["words"]) == 60


def test_a_streamed_piece_does_not_wait_for_the_next(gateway, listener, key, monkeypatch):
    monkeypatch.setattr(listener, "delay_s", lambda text: 0 if text.startswith("w0") else 30)
    asked = {"stream": True, "timestamp_granularities": ["segment"]}
    with (
        gateway.sdk(key) as sdk,
        sdk.audio.transcriptions.create(file=("a", talk(9)), model="omni", **asked) as events,
    ):
        assert next(events).delta.startswith("w0")
        assert len(listener.heard) == 1
    wait_until(lambda: not listener.running)


def test_a_piece_that_cannot_be_aligned_is_estimated_with_a_note(gateway, aligner):
    align = aligner.align
    aligner.align = lambda sound, texts, workspace: align(
        sound, ["other"] if "w3" in texts else texts, workspace
    )
    reply = transcribe(gateway, talk(6), "word")
    body = check(reply.json, "Transcript", TranscriptionVerbose)
    starts = [word["start"] for word in body["words"]]
    assert starts == pytest.approx([0.2, 2.2, 4.2, 6, 8, 10], abs=0.05)
    assert "6.0 to 11.4 s could not be aligned" in reply.notes


def test_without_its_model_the_times_are_estimated_with_a_note(gateway, aligner):
    aligner.align = unavailable
    reply = transcribe(gateway, talk(6), "word", "segment")
    assert reply.json["segments"][0]["start"] == 0
    assert reply.notes.count("The model cannot be loaded.") == 1


def test_without_its_model_word_alone_is_an_error(gateway, aligner):
    aligner.align = unavailable
    assert transcribe(gateway, talk(6), "word").error == (503, "unavailable", None)


def test_an_aligner_that_is_too_slow_leaves_estimates(gateway, aligner, monkeypatch):
    monkeypatch.setattr("gateway.flows.timing._TIME_SHARE", 0)
    aligner.align = lambda *_: asyncio.Event().wait()
    assert "timeouts.request_s" in transcribe(gateway, talk(6)).notes


def test_without_the_extra_word_alone_is_refused_before_any_call(gateway, listener):
    reply = transcribe(gateway, talk(1), "word")
    assert reply.error == (400, "invalid_request", "timestamp_granularities")
    assert "pip install '.[align]'" in reply.json["error"]["message"]
    assert listener.heard == []


def test_without_the_extra_segments_come_with_a_note(gateway):
    reply = transcribe(gateway, talk(1), "segment", "word")
    assert "pip install '.[align]'" in reply.notes
    assert "words" not in reply.json
