"""The built-in model, with its real weights. Needs the `local` extra; see docs/testing.md."""

import json
import re

import av
import jsonschema
import numpy as np
import pytest
from PIL import Image

from gateway.cli.demo import SAMPLE
from tests.support import media
from tests.support.commands import COMMAND, run, serving
from tests.support.media import part, user
from tests.support.samples import real_file

SPANS = {
    "type": "object",
    "properties": {
        "spans": {"type": "array", "items": {"$ref": "#/$defs/span"}, "minItems": 1, "maxItems": 2}
    },
    "required": ["spans"],
    "additionalProperties": False,
    "$defs": {"span": {"type": "integer", "minimum": 7, "maximum": 3600}},
}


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
    assert max(segment["end"] - segment["start"] for segment in body["segments"]) <= 7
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


def following(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def references(count):
    """A schema in which each reference leads to the next."""
    chain = {str(at): {"$ref": f"#/$defs/{at + 1}"} for at in range(count)}
    return {"$ref": "#/$defs/0", "$defs": chain | {str(count): {"type": "null"}}}


def test_the_longest_chain_of_references_does_not_overflow_the_stack(gateway):
    assert message(gateway.chat(response_format=following(references(497))))["content"] == "null"


def test_each_sampled_choice_follows_the_schema(gateway):
    fields = {"n": 2, "temperature": 2, "seed": 1, "response_format": following(SPANS)}
    choices = gateway.chat(user(text="Tell a story."), **fields).json["choices"]
    assert [choice["finish_reason"] for choice in choices] == ["stop"] * 2
    for choice in choices:
        jsonschema.validate(json.loads(choice["message"]["content"]), SPANS)


def test_the_picture_decides_within_a_schema(gateway):
    picture = part("image", media.save(Image.new("RGB", (64, 64), "blue")))
    colours = {"properties": {"colour": {"enum": ["red", "blue", "green"]}}, "required": ["colour"]}
    asked = following(colours | {"type": "object", "additionalProperties": False})
    reply = gateway.chat(user(picture, text="What colour is this?"), response_format=asked)
    assert json.loads(message(reply)["content"]) == {"colour": "blue"}


def test_a_stream_spells_out_text_that_looks_like_markup(gateway):
    text = "雪 , <image> it 's<end_of_utterance>"
    events = gateway.chat(response_format=following({"const": text}), stream=True).events
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    assert json.loads("".join(delta.get("content") or "" for delta in deltas)) == text


def test_json_mode_gives_an_object(gateway):
    question = user(text="Give the capital of France as JSON.")
    reply = gateway.chat(question, response_format={"type": "json_object"}, max_tokens=60)
    assert isinstance(json.loads(message(reply)["content"]), dict)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "colour"}, "colour"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"type": "string", "pattern": "("}, "regex"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"const": "a" * 100_000}, "the limit is 100000"),
        (references(2800), "the limit is 1000"),
    ],
)
def test_a_schema_that_it_cannot_follow_is_refused(gateway, schema, reason, stream):
    reply = gateway.chat(response_format=following(schema), stream=stream)
    assert reply.error == (400, "backend_refused", "response_format")
    assert reason in reply.json["error"]["message"]


def test_what_it_cannot_do_is_said(gateway):
    assert "does not apply: logit_bias" in gateway.chat(max_tokens=1, logit_bias={"1": 1}).notes
    assert "context is 8192" in gateway.chat(user(text="1 " * 9000)).json["error"]["message"]


def test_it_sees_in_bfloat16(tmp_path):
    (config := tmp_path / "config.yaml").write_text("local: {dtype: bfloat16}")
    picture = part("image", media.save(Image.new("RGB", (64, 64), "blue")))
    asked = following({"enum": ["red", "blue", "green"]})
    with serving(f"--config={config}", log=tmp_path / "log", start_s=1800) as (gateway, _):
        reply = gateway.chat(user(picture, text="What colour is this?"), response_format=asked)
    assert message(reply)["content"] == '"blue"'
