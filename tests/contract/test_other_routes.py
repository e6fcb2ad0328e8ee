"""Completions, responses, transcription and batches, against real vLLM."""

import pytest
from openai.types import Completion
from openai.types.audio import TranscriptionVerbose

from tests.support import batches, media
from tests.support.media import part, user
from tests.support.schemas import check, check_response_events
from tests.support.serving import running_gateway
from tests.support.speech import filmed_talk, talk

pytestmark = pytest.mark.launch("bare", "parsers")


@pytest.mark.parametrize("prompt", ["Once", ["One", "Two"], [10, 11], [[10], [11, 12]]], ids=str)
def test_a_completion_is_what_vllm_itself_gives(gateway, vllm, prompt):
    body = {"model": "omni", "prompt": prompt, "n": 2, "logprobs": 1, "max_tokens": 30}
    body["vllm_xargs"] = {"reply": " upon a</think> time"}
    direct, non_streaming = (
        server.send("/v1/completions", body).json for server in (vllm, gateway)
    )
    check(non_streaming, "Completion", Completion)
    assert non_streaming["choices"] == direct["choices"]
    assert non_streaming["usage"] == direct["usage"]
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = gateway.send("/v1/completions", streamed).events
    for choice in non_streaming["choices"]:
        own = [c for chunk in chunks for c in chunk["choices"] if c["index"] == choice["index"]]
        assert "".join(c["text"] for c in own) == choice["text"]
    assert last["usage"]["total_tokens"] == non_streaming["usage"]["total_tokens"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_about_a_video_has_the_logprobs_of_its_answer_alone(gateway, stream):
    clip = {"type": "input_file", "file_data": media.b64(media.video(sound="tones"))}
    body = {"input": [{"role": "user", "content": [clip]}], "stream": stream, "top_logprobs": 2}
    reply = gateway.send(
        "/v1/responses", body | {"vllm_xargs": {"reply": "Hm.</think>A red card."}}
    )
    response = check_response_events(reply.named_events) if stream else reply.json
    reasoning, (answer,) = (item["content"] for item in response["output"])
    assert reasoning[0]["text"] == "Hm."
    assert answer["text"] == "A red card."
    tokens = "".join(entry["token"] for entry in answer["logprobs"])
    assert tokens.removesuffix("<|im_end|>") == answer["text"]
    assert 0 < response["usage"]["input_tokens"] - response["gateway"]["media_tokens"] < 40


def test_each_piece_of_a_transcription_is_accepted_and_counted(gateway, script, key):
    script(reply="Some words.")
    fields = (
        ("file", ("a.wav", talk(50))),
        ("response_format", "verbose_json"),
        ("prompt", "<so_start>"),
    )
    body = gateway.with_key(key).form("/v1/audio/transcriptions", *fields).json
    check(body, "Transcript", TranscriptionVerbose)
    assert " ".join(segment["text"] for segment in body["segments"]) == body["text"]
    assert body["text"] == " ".join(["Some words."] * 4)
    assert 1240 <= body["gateway"]["media_tokens"] < 1270
    assert 0 < body["usage"]["input_tokens"] - body["gateway"]["media_tokens"] < 4 * 80


@pytest.mark.launch("bare")
@pytest.mark.newest
def test_half_an_hour_of_speech_is_answered_on_a_16k_context(gateway, script):
    script(reply="Words. " * 40, step=1000)
    podcast = media.wav(media.tones(1800, 8000), rate=8000)
    reply = gateway.form(
        "/v1/chat/completions", ("file", ("a.wav", podcast)), ("prompt", "Sum up.")
    )
    assert "(1800.0 s), so it was transcribed" in reply.notes
    # Usage is over every call. With the transcript cached, the answer is the only one.
    again = gateway.form("/v1/chat/completions", ("file", ("a.wav", podcast)), ("prompt", "Why?"))
    assert 60 * 80 < again.json["usage"]["prompt_tokens"] < 16384
    assert reply.json["usage"]["prompt_tokens"] > again.json["usage"]["prompt_tokens"] + 1800 * 12
    transcript = gateway.form("/v1/audio/transcriptions", ("file", ("a.wav", podcast))).json
    assert transcript["usage"]["total_tokens"] == 0


def test_a_transcript_sits_beside_a_videos_frames(vllm, script):
    script(reply="Some words.")
    entry = vllm.entry | {"max_audio_s": 10, "limits": {"audio": 1}}
    with running_gateway(backends=[entry]) as spark:
        reply = spark.chat(user(part("video", filmed_talk(8))), return_token_ids=True)
    ids = reply.json["prompt_token_ids"]
    prompt = vllm.send("/detokenize", {"model": "omni", "tokens": ids}).json["prompt"]
    assert all(text in prompt for text in ("Frame 1 sampled at 0.00", "-15 s] Some words."))
    assert "<so_embedding>" not in prompt


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.newest
def test_a_key_is_charged_what_vllm_counts(vllm, stream):
    keys = [{"name": "alice", "key": "alice", "tokens_per_minute": 100_000}]
    parts = part("video", media.video(sound="tones")), part("image", media.image())
    body = {"messages": [user(*parts)], "vllm_xargs": {"reply": "Hm.</think>A red card."}}
    body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    with running_gateway(backends=[vllm.entry], keys=keys) as gateway:
        alice = gateway.with_key("alice")
        reply = alice.send("/v1/chat/completions", body, trace)
        last = reply.events[-1] if stream else reply.json
        assert alice.metric("key_tokens_total", key="alice") == last["usage"]["total_tokens"]
        media_tokens = (
            alice.metric("tokens_total", modality=m) for m in ("video", "audio", "image")
        )
        assert sum(media_tokens) == last["gateway"]["media_tokens"]


def test_a_batch_gives_what_live_requests_do(gateway, key):
    clip = part("video", media.video(sound="tones"))
    good = batches.line("good", clip, vllm_xargs={"reply": "Hm.</think>A red card."})
    refused = batches.line("refused", temperature=-1)
    with gateway.sdk(key) as sdk:
        batch = batches.ended(sdk, batches.submit(sdk, [good, refused]))
        [answer], [error] = (
            batches.rows(sdk, f) for f in (batch.output_file_id, batch.error_file_id)
        )
        check(gateway.with_key(key).send(f"/v1/batches/{batch.id}").json, "Batch")
    live, live_error = (gateway.send(batches.CHAT, each["body"]).json for each in (good, refused))
    assert answer["response"]["body"]["choices"] == live["choices"]
    assert batch.usage.total_tokens == live["usage"]["total_tokens"]
    assert error["response"]["body"] == live_error
