"""A recording is heard once for each API key, whichever route asks first."""

import io
from urllib.parse import urlencode

import av
import pytest

from tests.support import media
from tests.support.faults import streams
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.speech import RATE, Listener, spoken, talk, words
from tests.support.stand_in import delta

PATH = "/v1/audio/transcriptions"
ONE_SLOT = {"max_audio_s": 5, "limits": {"audio": 1}}


@pytest.fixture(scope="module")
def _served(module_start):
    backend = Listener()
    return module_start((backend, ONE_SLOT), aliases=[{"name": "quick", "model": "omni"}]), backend


@pytest.fixture
def gateway(_served, key):
    return _served[0].with_key(key)


@pytest.fixture
def listener(_served):
    backend = _served[1]
    backend.answer, backend.delay_s, backend.heard = None, lambda text: 0, []
    return backend


def transcribe(gateway, data, **fields):
    return gateway.form(PATH, ("file", ("a", data)), *fields.items())


def upload(gateway, data):
    return gateway.form("/v1/files", ("file", ("a", data))).json["id"]


def heard(listener):
    return " ".join(sorted(listener.heard))


def film(container, codec, picture_s, sound_s):
    out = io.BytesIO()
    with av.open(out, "w", container) as muxer:
        picture = muxer.add_stream("libx264", 1, width=160, height=90)
        sound = muxer.add_stream(codec, RATE, layout="mono")
        for number in range(picture_s, 10):
            frame = av.VideoFrame.from_image(media.card(160, 90, number))
            frame.pts = number
            muxer.mux(picture.encode(frame))
        muxer.mux(picture.encode())
        media.add_sound(muxer, sound, spoken(4), sound_s)
    return out.getvalue()


@pytest.mark.parametrize("chat_first", [False, True])
def test_the_second_route_hears_nothing_again(gateway, listener, chat_first):
    file_id = upload(gateway, talk(6))
    asks = [
        lambda: gateway.form(PATH, ("file_id", file_id), ("response_format", "srt")),
        lambda: gateway.chat(user(part("audio", talk(6)))),
    ]
    assert [ask().status for ask in (asks[::-1] if chat_first else asks)] == [200, 200]
    assert heard(listener) == words(6)


@pytest.mark.parametrize(
    ("container", "codec", "picture_s", "sound_s"),
    [
        ("mp4", "aac", 0, 0),
        ("matroska", "aac", 0, 0),
        ("matroska", "flac", 0, 1.37),
        ("matroska", "flac", 2, 0),
        ("matroska", "flac", 1, 0.95),
        ("mpegts", "aac", 0, 0),
    ],
)
def test_a_videos_sound_is_shared(gateway, listener, container, codec, picture_s, sound_s):
    video = film(container, codec, picture_s, sound_s)
    assert transcribe(gateway, video).json["text"] == words(4)
    assert "transcribed" in gateway.chat(user(part("video", video))).notes
    assert "transcribed" in gateway.chat(user(part("audio", video))).notes
    assert heard(listener) == words(4)


def test_routes_that_ask_at_once_share_each_call(gateway, listener, threads):
    listener.delay_s = lambda text: 0.5
    first = threads.submit(transcribe, gateway, talk(6))
    wait_until(lambda: listener.running or first.done())
    assert gateway.chat(user(part("audio", talk(6)))).status == 200
    assert first.result().json["text"] == words(6)
    assert heard(listener) == words(6)


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"model": "whisper-1", "language": "en", "temperature": "0.0"}, 1),
        ({"model": "quick", "response_format": "vtt"}, 1),
        ({"stream": "true", "prompt": ""}, 1),
        ({"language": "de"}, 2),
        ({"prompt": "Oban"}, 2),
        ({"temperature": "0.5"}, 2),
    ],
    ids=str,
)
def test_only_fields_that_change_the_text_get_another(gateway, listener, fields, calls):
    transcribe(gateway, talk(1))
    assert transcribe(gateway, talk(1), **fields).status == 200
    assert len(listener.heard) == calls


def test_keys_do_not_share(gateway, listener):
    transcribe(gateway, talk(1))
    transcribe(gateway.with_key("another"), talk(1))
    assert listener.heard == ["w0", "w0"]


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_piece_that_was_cut_off_is_heard_again(gateway, listener, reason):
    listener.answer = streams(delta(reason, content="la la"))
    assert transcribe(gateway, talk(1)).json["text"] == "la la"
    listener.answer = None
    assert transcribe(gateway, talk(1)).json["text"] == "w0"


def test_usage_and_the_keys_limit_count_only_the_calls_that_were_made(start):
    keys = [{"name": "alice", "key": "alice", "tokens_per_minute": 100_000}]
    alice = start((Listener(), ONE_SLOT), keys=keys).with_key("alice")
    first, again = (transcribe(alice, talk(6)).json["usage"] for _ in range(2))
    assert first["input_tokens"] > 6 * 1.4 * 12.5
    assert first["output_tokens"] == 6
    assert first["total_tokens"] == alice.metric("key_tokens_total", key="alice")
    counts = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    assert again == {"type": "duration", "seconds": 12} | counts


def test_a_stream_ends_with_its_usage(gateway, listener, key):
    with gateway.sdk(key) as sdk:
        *_, done = sdk.audio.transcriptions.create(file=("a", talk(6)), model="omni", stream=True)
    assert done.usage.output_tokens == 6


def test_a_file_id_may_come_as_json(gateway, listener):
    body = {"file_id": upload(gateway, talk(2)), "stream": False, "temperature": 0, "model": None}
    assert gateway.send(PATH, body).json["text"] == words(2)


def test_a_file_id_may_come_url_encoded(gateway, listener):
    body = urlencode({"file_id": upload(gateway, talk(2)), "response_format": "text"}).encode()
    kind = {"content-type": "application/x-www-form-urlencoded"}
    assert gateway.send(PATH, body, kind).data == b"w0 w1\n"


def test_another_keys_file_is_unknown(gateway):
    file_id = upload(gateway.with_key("another"), talk(1))
    assert gateway.form(PATH, ("file_id", file_id)).error == (404, "file_not_found", "file_id")


def test_an_upload_with_no_sound_is_named(gateway):
    file_id = upload(gateway, media.image())
    assert gateway.form(PATH, ("file_id", file_id)).error == (400, "invalid_media", "file_id")


def test_both_or_neither_is_refused(gateway):
    assert transcribe(gateway, talk(1), file_id="file-a").error[::2] == (400, "file_id")
    assert gateway.form(PATH, ("model", "omni")).error[::2] == (400, "file")
    assert gateway.send(PATH, {}).error[::2] == (400, "file")


def test_a_bare_recording_as_the_body_is_told_what_to_send(gateway):
    assert "curl -F file=@NAME" in gateway.send(PATH, talk(1)).json["error"]["message"]
