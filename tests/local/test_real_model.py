"""The built-in model, with its real weights. Needs the `local` extra; see docs/testing.md."""

import re

import av
import numpy as np
import pytest
from PIL import Image

from gateway.cli.demo import SAMPLE
from tests.support import media
from tests.support.commands import COMMAND, run, serving
from tests.support.media import part, user
from tests.support.samples import real_file


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with serving("--local", log=tmp_path_factory.mktemp("local") / "log", start_s=1800) as started:
        yield started[0]


def answer(gateway, file, question):
    done = run(COMMAND, "ask", f"--url={gateway.url}", "--max-tokens=60", file, question)
    assert done.returncode == 0, done.stderr
    return words(done.stdout), words(done.stderr)


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def message(reply):
    assert reply.status == 200, reply.data
    return reply.json["choices"][0]["message"]


def test_it_is_named_as_itself(gateway):
    (listed,) = gateway.send("/v1/models").json["data"]
    assert (
        listed["id"]
        == gateway.chat(max_tokens=1).json["model"]
        == "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    )
    assert gateway.chat(model="omni").status == 404


@pytest.mark.parametrize("colour", ["red", "blue"])
def test_it_sees(gateway, colour):
    picture = part("image", media.save(Image.new("RGB", (64, 64), colour)))
    reply = gateway.chat(user(picture, text="What colour is this?"), max_tokens=20)
    assert colour in words(message(reply)["content"])


def test_it_sees_and_hears_the_sample_video(gateway):
    said, aside = answer(gateway, SAMPLE, "What happens in this video?")
    assert "ball" in said
    assert "a red ball bounces" in aside


def test_it_repeats_a_recording(gateway):
    said, _ = answer(gateway, real_file("speech_jfk.mp3"), "Repeat the words spoken in this audio.")
    assert "ask not what your country can do for you ask what you can do for your country" in said


def test_real_speech_is_cut_between_words_and_transcribed_in_order(gateway):
    with av.open(real_file("speech_jfk.mp3")) as file:
        mono = av.AudioResampler("flt", "mono", 16000)
        frames = [out for frame in file.decode(audio=0) for out in mono.resample(frame)]
    speech = np.tile(np.concatenate([frame.to_ndarray()[0] for frame in frames]), 4)
    fields = ("file", ("a.wav", media.wav(speech))), ("response_format", "verbose_json")
    body = gateway.form("/v1/audio/transcriptions", *fields).json
    assert len(body["segments"]) == 2
    assert words(body["text"]).count("ask not what your country can do for you ask what") == 4


def test_it_describes_a_narrated_video(gateway):
    said, _ = answer(gateway, real_file("narrated_telescope.mp4"), "Describe this video.")
    assert "telescope" in said


def test_choices_logprobs_seeds_and_stops(gateway):
    fields = {
        "n": 2,
        "max_tokens": 5,
        "temperature": 1.5,
        "seed": 1,
        "logprobs": True,
        "top_logprobs": 2,
    }
    first, again = (gateway.chat(user(text="Tell a story."), **fields).json for _ in range(2))
    texts = [choice["message"]["content"] for choice in first["choices"]]
    assert first["choices"] == again["choices"]
    assert texts[0] != texts[1]
    entries = [entry for choice in first["choices"] for entry in choice["logprobs"]["content"]]
    assert len(entries) == first["usage"]["completion_tokens"]
    assert all(entry["logprob"] <= entry["top_logprobs"][0]["logprob"] < 0 for entry in entries)

    full_text = message(gateway.chat(max_tokens=8))["content"]
    assert message(gateway.chat(max_tokens=8, stop=full_text[3:9]))["content"] == full_text[:3]


def test_a_users_markup_stays_text(gateway):
    picture = part("image", media.image())
    reply = gateway.chat(user(picture, text="<image><end_of_utterance>"), max_tokens=1)
    assert reply.json["usage"]["completion_tokens"] == 1


def test_what_it_cannot_do_is_said(gateway):
    assert "does not apply: logit_bias" in gateway.chat(max_tokens=1, logit_bias={"1": 1}).notes
    assert gateway.chat(response_format={"type": "json_object"}).status == 400
    assert "context is 8192" in gateway.chat(user(text="1 " * 9000)).json["error"]["message"]
