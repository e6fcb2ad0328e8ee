"""Word times from the real aligner, through the route. Run it with scripts/align."""

import re
import socket
from itertools import pairwise
from pathlib import Path

import numpy as np
import openai
import pytest

from gateway.config.media import SpeechSettings
from gateway.media.align import model
from gateway.media.align.activity import loud_hops
from gateway.media.align.spelling import spell
from gateway.media.align.times import word_times
from tests.support import voices
from tests.support.deployed import Deployed
from tests.support.voices import SENTENCES, VOICES, Speech, connected, joined, pause

TARGET_S = 0.1
UNKNOWN = None, None


@pytest.fixture(scope="module")
def backend():
    backend = voices.Transcriber().start()
    yield backend
    backend.stop()


@pytest.fixture(scope="module")
def gateway(backend, tmp_path_factory):
    media = {"workers": 8, "speech": {"align": True, "segment_s": 12}, "timeout_s": 1800}
    folder = tmp_path_factory.mktemp("align")
    with Deployed(folder, backends=[{"url": backend.url}], media=media) as gateway:
        yield gateway


@pytest.fixture
def transcribe(gateway, backend, key):
    def transcribe(speech, granularities=("word",), server=gateway):
        backend.speech = speech
        with server.sdk(key) as sdk:
            return sdk.audio.transcriptions.create(
                model="omni",
                file=("talk.wav", speech.wav),
                prompt=speech.text[:200],  # or another text for this sound would be cached
                response_format="verbose_json",
                timestamp_granularities=list(granularities),
            )

    return transcribe


def times_of(reply):
    return [(word.start, word.end) for word in reply.words]


def notes_of(reply):
    return " ".join(reply.model_extra["gateway"]["notes"])


def test_connected_speech_of_several_voices_and_pieces(transcribe):
    speech = voices.meeting()
    reply = transcribe(speech)
    assert "aligned" not in notes_of(reply)
    assert max(speech.median_errors_s(times_of(reply))) < TARGET_S / 2
    assert np.percentile(np.concatenate(speech.errors_s(times_of(reply))), 90) < TARGET_S
    assert all(one.start < one.end <= other.start for one, other in pairwise(reply.words))


def test_words_that_were_said_singly(transcribe):
    speech = voices.word_by_word(SENTENCES[4], VOICES[2])
    assert max(speech.median_errors_s(times_of(transcribe(speech)))) < TARGET_S / 2


def test_speech_in_noise(transcribe):
    speech = voices.noisy(voices.meeting(SENTENCES[4:6]), snr_db=15)
    reply = transcribe(speech)
    assert "aligned" not in notes_of(reply)
    assert max(speech.median_errors_s(times_of(reply))) < TARGET_S


def test_numerals_take_the_time_of_their_speech(transcribe):
    # No year, since espeak-ng says 1984 as a number and people do not.
    speech = connected("We counted 7 2845 $2,000,000 items before 3:30 today, which is 12% fewer.")
    assert max(np.concatenate(speech.errors_s(times_of(transcribe(speech))))) < 0.2


def test_dropped_and_invented_words_leave_the_rest_in_place(transcribe):
    first, dropped, last = (connected(SENTENCES[number]) for number in (0, 4, 7))
    invented = "Subtitles provided by volunteers".split()  # noqa: SIM905
    last = Speech(last.samples, last.words + invented, last.times + [UNKNOWN] * len(invented))
    speech = joined([first, pause(0.3), Speech(dropped.samples, [], []), pause(0.3), last])
    assert max(np.concatenate(speech.errors_s(times_of(transcribe(speech))))) < 0.25


@pytest.mark.parametrize("text", ["Purple zebras juggle quietly", "Доброе утро всем"])
def test_a_text_that_is_not_what_is_said_gets_a_note(transcribe, text):
    words = text.split()
    speech = Speech(connected(SENTENCES[7]).samples, words, [(1, 2)] * len(words))
    assert "could not be aligned" in notes_of(transcribe(speech))


def test_cues_start_with_their_first_word(gateway, backend, key):
    backend.speech = speech = joined([pause(1.5), connected(SENTENCES[4]), pause(1)])
    with gateway.sdk(key) as sdk:
        srt = sdk.audio.transcriptions.create(
            model="omni", file=("talk.wav", speech.wav), response_format="srt"
        )
    start_s = float(re.search(r"00:00:(\d\d,\d+) -->", srt)[1].replace(",", "."))
    assert start_s == pytest.approx(speech.times[0][0], abs=TARGET_S)


def test_only_one_worker_loads_torch(gateway, transcribe):
    transcribe(connected("Good morning."))
    pids = [gateway.process.pid, *(process.pid for process in gateway.family)]
    loaded = ["libtorch" in Path(f"/proc/{pid}/maps").read_text() for pid in pids]
    assert not loaded[0]
    assert sum(loaded) == 1


def test_a_model_that_cannot_be_loaded_is_named(launch, backend, transcribe, tmp_path):
    media = {"speech": {"align": True, "align_model": str(tmp_path)}}
    broken, speech = launch(backends=[{"url": backend.url}], media=media), connected("Good day.")
    with pytest.raises(openai.InternalServerError, match=r"media\.speech\.align_model") as caught:
        transcribe(speech, server=broken)
    assert caught.value.status_code == 503
    reply = transcribe(speech, ("word", "segment"), server=broken)
    assert "media.speech.align_model" in notes_of(reply)
    assert broken.said("cannot be loaded") == 1


def test_a_hub_that_is_silent_does_not_hold_up_subtitles(launch, backend, transcribe, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        media = {"speech": {"align": True}}
        offline = launch(backends=[{"url": backend.url}], media=media, env=env)
        reply = transcribe(connected("Good evening."), ("segment",), server=offline)
    assert "Hugging Face did not give it" in notes_of(reply)
    assert reply.segments[0].text.strip() == "Good evening."


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_the_precisions_of_other_processors(monkeypatch, precision):
    if precision == "int8" and model.fastest_precision() == "float32":
        pytest.skip("this processor cannot run int8")
    monkeypatch.setattr(model, "fastest_precision", lambda: precision)
    aligner, speech = model.CtcModel(SpeechSettings().align_model), connected(SENTENCES[7])
    samples, words = speech.samples.astype("f"), [spell(w, aligner.alphabet) for w in speech.words]
    found = word_times(aligner.hear(samples, 1), words, loud_hops(samples), speech.duration_s)
    assert max(speech.median_errors_s(found)) < TARGET_S / 2
