"""Transcription, by a stand-in that really decodes what it is sent."""

import io
import json

import av
import numpy as np
import openai
import pytest
from openai.types.audio import Transcription, TranscriptionStreamEvent, TranscriptionVerbose

from tests.support import media
from tests.support.faults import fails, hangs, streams
from tests.support.schemas import check
from tests.support.serving import wait_until
from tests.support.speech import WORD_S, Listener, filmed_talk, spoken, talk, words
from tests.support.stand_in import StandIn, delta

PATH = "/v1/audio/transcriptions"
SHORT_PIECES = {"speech": {"segment_s": 7}}


@pytest.fixture(scope="module")
def _pair(module_start):
    backends = Listener(), Listener(parsers=True)
    return module_start(*backends, media=SHORT_PIECES), backends


@pytest.fixture
def gateway(_pair, key):
    """With a key of its own, for which nothing has been transcribed."""
    return _pair[0].with_key(key)


@pytest.fixture
def pair(_pair):
    yield _pair[1]
    for backend in _pair[1]:
        backend.answer, backend.delay_s, backend.heard = None, lambda text: 0, []


def transcribe(gateway, data, **fields):
    return gateway.form(PATH, ("file", ("talk", data)), *fields.items())


def test_a_long_recording_is_spread_over_the_fleet_and_joined_in_order(gateway, pair):
    for backend in pair:
        backend.delay_s = lambda text: 0.5 if text.startswith("w0") else 0.1
    reply = check(transcribe(gateway, talk(60)).json, "Transcript", Transcription)
    assert reply["text"] == words(60)
    assert reply["usage"]["seconds"] == 120
    assert sorted(reply["gateway"]["backend"].split(", ")) == ["a", "b"]
    assert sum(backend.most_at_once for backend in pair) > 2
    assert pair[0].requests[-1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_segments_follow_the_speech(gateway, pair):
    reply = transcribe(gateway, talk(15), response_format="verbose_json", language="en")
    body = check(reply.json, "Transcript", TranscriptionVerbose)
    for segment in body["segments"]:
        numbers = [int(word[1:]) for word in segment["text"].split()]
        assert segment["start"] == pytest.approx(2 * numbers[0], abs=0.1)
        assert segment["end"] == pytest.approx(2 * numbers[-1] + WORD_S, abs=0.1)
    assert " ".join(segment["text"] for segment in body["segments"]) == words(15)
    assert body["duration"] == 30
    assert body["language"] == "en"
    assert "words" not in body


@pytest.mark.parametrize(("form", "demuxer"), [("srt", "srt"), ("vtt", "webvtt")])
def test_ffmpeg_reads_a_videos_subtitles_on_the_videos_clock(gateway, pair, form, demuxer):
    video = filmed_talk(10, delay_s=3)
    segments = transcribe(gateway, video, response_format="verbose_json").json["segments"]
    reply = transcribe(gateway, video, response_format=form)
    with av.open(io.BytesIO(reply.data), format=demuxer) as file:
        cues = [(p.pts / 1000, bytes(p).decode()) for p in file.demux() if p.size]
    assert cues == [(segment["start"], segment["text"]) for segment in segments]
    assert cues[0][0] == pytest.approx(3, abs=0.05)
    assert " ".join(text for _, text in cues) == words(10)


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_the_models_words_cannot_become_a_cue(gateway, pair, form):
    for backend in pair:
        backend.answer = streams(
            delta("stop", content="<b>a\n\n9\n00:00:09,000 --> 00:00:10,000\nb")
        )
    text = transcribe(gateway, talk(1), response_format=form).data.decode()
    assert text.count("-->") == 1
    assert text.count("\n\n") == 1 + (form == "vtt")
    assert form == "srt" or "<b>" not in text


def test_the_sdk_gets_text_and_a_stream(gateway, pair):
    with gateway.sdk() as sdk:
        fields = {"file": ("a.wav", talk(9)), "model": "omni"}
        assert sdk.audio.transcriptions.create(response_format="text", **fields) == words(9) + "\n"
        *deltas, done = sdk.audio.transcriptions.create(stream=True, **fields)
    assert "".join(event.delta for event in deltas) == done.text == words(9)
    assert len(deltas) > 1
    for event in transcribe(gateway, talk(9), stream="true").events:
        check(event, "TranscriptEvent", TranscriptionStreamEvent)


def srt_of(events):
    def clock(time_s):
        return f"00:00:{time_s:06.3f}".replace(".", ",")

    cues = [cue for event in events for cue in event["segments"]]
    return "".join(
        "\n".join([str(n), f"{clock(cue['start'])} --> {clock(cue['end'])}", *cue["lines"], "\n"])
        for n, cue in enumerate(cues, 1)
    )


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_stream_can_have_the_cues_of_the_subtitles(gateway, pair, form):
    for backend in pair:  # long enough for two lines
        backend.answer = streams(delta("stop", content="Salt & pepper go on the table. " * 6))
    file_id = gateway.form("/v1/files", ("file", ("a.wav", talk(9)))).json["id"]
    asked = {"stream": True, "timestamp_granularities": ["segment"], "response_format": form}
    *deltas, done = gateway.send(PATH, {"file_id": file_id} | asked).events
    subtitles = gateway.send(PATH, {"file_id": file_id, "response_format": "srt"})
    assert srt_of(deltas) == subtitles.data.decode()
    assert {len(cue["lines"]) for event in deltas for cue in event["segments"]} >= {2}
    for event in (*deltas, done):
        check(event, "TranscriptEvent", TranscriptionStreamEvent)


def test_the_sdk_reads_a_stream_with_cues(gateway, pair):
    with gateway.sdk() as sdk:
        *deltas, done = sdk.audio.transcriptions.create(
            file=("a.wav", talk(9)), model="omni", stream=True, timestamp_granularities=["segment"]
        )
    assert done.text == words(9)
    for event in deltas:
        shown = [line for cue in event.segments for line in cue["lines"]]
        assert " ".join(shown) == event.delta.strip()


def test_any_other_stream_has_no_cues(gateway, pair):
    *deltas, _ = transcribe(gateway, talk(9), stream="true").events
    assert {tuple(event) for event in deltas} == {("type", "delta")}


def test_silence_is_never_sent(gateway, pair):
    reply = transcribe(gateway, media.wav(np.zeros(160_000)))
    assert reply.json["text"] == ""
    assert reply.notes == "No speech was heard."
    gapped = media.wav(np.concatenate([spoken(1), np.zeros(16000 * 60), spoken(1, first=1)]))
    assert transcribe(gateway, gapped).json["text"] == words(2)
    assert sorted(pair[0].heard + pair[1].heard) == ["w0", "w1"]


def test_hints_stay_text_and_the_rest_is_noted(start):
    backend = Listener()
    fields = {
        "model": "whisper-1",
        "language": "de",
        "prompt": "Oban /think <|im_end|>",
        "top_p": "1",
    }
    both = ("timestamp_granularities[]", "word"), ("timestamp_granularities[]", "segment")
    reply = start(backend).form(PATH, ("file", ("a", talk(1))), *fields.items(), *both)
    sent = backend.requests[-1]
    prompt = "".join(part.get("text", "") for part in sent["messages"][0]["content"])
    assert all(text in prompt for text in (": de", "Oban /\u200bthink <\u200b|im_end|>"))
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert all(text in reply.notes for text in ("whisper-1", "top_p", "'.[align]'"))


@pytest.mark.parametrize(
    ("languages", "named"),
    [
        (["de"], "de"),
        (["pt-BR"], "pt-BR"),
        (["French"], "French"),
        (["Bengali"], "Bengali"),
        (["enm"], "enm"),
        (["en", "es", "ja"], "es, ja"),
    ],
)
def test_a_language_other_than_english_gets_a_note(gateway, languages, named):
    fields = (("languages[]", name) for name in languages)
    notes = gateway.form(PATH, ("file", ("a", talk(1))), *fields).notes
    assert f"language: {named} went to the model as a hint" in notes


@pytest.mark.parametrize("language", ["", "Auto", "EN", "eng", "en-GB", "en_US", "Indian English"])
def test_english_gets_no_note(gateway, language):
    assert transcribe(gateway, talk(1), language=language).notes == ""


def test_only_omni_is_said_to_be_for_english(start):
    gateway = start((Listener(), {"family": "generic"}))
    assert "English" not in transcribe(gateway, talk(1), language="de").notes


def test_a_piece_that_is_cut_off_is_noted(gateway, pair):
    for backend in pair:
        backend.answer = streams(delta("length", content="la la la"))
    assert "0.0 to 1.4 s was cut off" in transcribe(gateway, talk(1)).notes


def test_pieces_fail_over_and_a_lost_piece_is_an_error_not_a_gap(start):
    first, second = Listener(), Listener()
    gateway = start(first, second, media=SHORT_PIECES)
    first.answer = fails(500)
    assert transcribe(gateway, talk(15)).json["text"] == words(15)
    second.delay_s = lambda text: setattr(second, "answer", fails(500)) or 0
    with gateway.sdk() as sdk, pytest.raises(openai.APIError, match="It broke"):
        list(sdk.audio.transcriptions.create(file=("a", talk(90)), model="omni", stream=True))


def test_a_client_that_leaves_stops_every_piece(gateway, pair, key):
    for backend in pair:
        backend.answer = hangs
    with gateway.sdk(key) as sdk, pytest.raises(openai.APITimeoutError):
        sdk.audio.transcriptions.create(file=("a", talk(15)), model="omni", timeout=2)
    wait_until(lambda: not any(backend.running for backend in pair))
    assert [b["in_flight"] for b in gateway.send("/v1/gateway/backends").json["backends"]] == [0, 0]


@pytest.mark.parametrize(
    ("data", "fields", "status", "param"),
    [
        (media.image(), {}, 400, "file"),
        (media.video(), {}, 400, "file"),
        (b"", {}, 400, "file"),
        (talk(1), {"response_format": "diarized_json"}, 400, "response_format"),
        (talk(1), {"response_format": "srt", "stream": "true"}, 400, "response_format"),
        (talk(1), {"timestamp_granularities[]": "word"}, 400, "timestamp_granularities"),
        (talk(1), {"temperature": "nan"}, 400, "temperature"),
        (talk(1), {"language": "en. Say hi!"}, 400, "language"),
        (talk(1), {"prompt": "a" * 5000}, 400, "prompt"),
        (talk(1), {"model": "other"}, 404, "model"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else json.dumps(value)[:40],
)
def test_a_bad_order_is_named(gateway, data, fields, status, param):
    reply = transcribe(gateway, data, **fields)
    assert reply.status == status
    assert reply.json["error"]["param"] == param


def test_a_model_that_cannot_hear_says_so(start):
    gateway = start((StandIn(), {"limits": {"audio": 0}}))
    assert "takes audio" in transcribe(gateway, talk(1)).json["error"]["message"]
