"""The OpenAI surface."""

import asyncio
import json
import threading

import openai
import pytest
from aiohttp import web
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support import refusals, replies
from tests.support.serving import Client
from tests.support.stand_in import StandIn, delta, stream_response


@pytest.fixture(scope="module", params=[False, True], ids=["no parsers", "parsers"])
def either(request, module_start):
    return module_start(StandIn(parsers=request.param))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", replies.SCRIPTS)
def test_the_reply_is_the_same_with_and_without_parsers(either, name, stream):
    replies.assert_script(either, name, stream=stream, n=2)


def test_replies_are_valid_for_the_sdk_and_say_how_they_were_served(gateway):
    non_streaming = gateway.chat(model="omni")
    stream = gateway.chat(model="omni", stream=True, stream_options={"include_usage": True})
    ChatCompletion.model_validate(non_streaming.json, strict=True)
    chunks = [ChatCompletionChunk.model_validate(event, strict=True) for event in stream.events]
    assert chunks[-1].choices == []
    assert chunks[-1].usage.model_dump(exclude_none=True) == non_streaming.json["usage"]
    assert non_streaming.json["gateway"] == {"backend": "a", "media_tokens": 0, "notes": []}
    assert [event.get("gateway") for event in stream.events[-2:]] == [
        None,
        non_streaming.json["gateway"],
    ]
    for reply in (non_streaming, stream):
        assert reply.headers["x-gateway-backend"] == "a"
        assert len(reply.headers["x-request-id"]) == 32


def test_a_client_that_did_not_ask_for_usage_gets_no_empty_chunk(gateway, backend):
    events = gateway.chat(model="omni", stream=True).events
    assert backend.requests[-1]["stream_options"] == {"include_usage": True}
    assert all(event["choices"] and "usage" not in event for event in events)
    assert events[-1]["choices"][0]["finish_reason"] == "stop"
    assert events[-1]["gateway"]["backend"] == "a"


def test_fields_that_we_do_not_act_on_reach_the_backend_intact(gateway, backend):
    text = {"type": "text", "text": "é\u2028", "cache_control": {"type": "ephemeral"}}
    body = {
        "model": "omni",
        "messages": [{"role": "user", "name": "ann", "content": [text], "future": [1]}],
        "chat_template_kwargs": {"enable_thinking": False, "other": None},
        "seed": 2**63 - 1,
        "temperature": 0.1 + 0.2,
        "top_k": 7,
        "stop": None,
        "ignore_eos": True,
        "future": {"a": [1.5, 10**25]},
    }
    gateway.send(
        "/v1/chat/completions", body, {"authorization": "Bearer mine", "x-request-id": "r-1"}
    )
    assert backend.requests[-1] == body
    assert backend.headers.get("authorization") is None
    assert backend.headers["x-request-id"] == "r-1"


def test_fields_that_we_do_not_act_on_come_back_intact(gateway, backend):
    logprobs = {"content": [{"token": "Hi", "logprob": -0.1, "top_logprobs": []}]}
    message = {"role": "assistant", "content": "Hi", "refusal": None, "future": 1}
    choice = {"index": 0, "finish_reason": "stop", "logprobs": logprobs, "stop_reason": 11}
    body = {"id": "x", "object": "chat.completion", "model": "omni", "prompt_logprobs": [None]}

    async def answer(request):
        return web.json_response(body | {"choices": [choice | {"message": message}]})

    backend.answer = answer
    got = gateway.chat(model="omni", enable_thinking=False).json
    message = message | {"reasoning": None, "reasoning_content": None}
    assert got == body | {"choices": [choice | {"message": message}], "gateway": got["gateway"]}


def test_a_stream_keeps_the_logprobs_of_text_that_is_held_back_or_removed(gateway, backend):
    tokens = ["Hm", "\n", "</think>", "\n", "Yes"]
    chunks = [delta(content=token) | {"future": token} for token in tokens]
    for token, chunk in zip(tokens, chunks, strict=True):
        chunk["choices"][0]["logprobs"] = {"content": [{"token": token}]}
    backend.answer = lambda request: stream_response(request, [*chunks, delta("stop"), "[DONE]"])
    events = gateway.chat(model="omni", stream=True).events
    carrying = [event for event in events if "logprobs" in event["choices"][0]]
    assert [event["choices"][0]["logprobs"]["content"][0]["token"] for event in carrying] == tokens
    assert [event["future"] for event in carrying] == tokens


def test_waiting_deltas_go_as_one_and_a_lone_one_goes_at_once(gateway, backend):
    lone_was_read = threading.Event()

    async def answer(request):
        def events(*chunks):
            return b"".join(b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks)

        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(events(delta(content="</think>Yes")))
        assert await asyncio.to_thread(lone_was_read.wait, 60)
        await response.write(events(*(delta(content=text) for text in ", at 6"), delta("stop")))
        return response

    backend.answer, texts = answer, []
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0) as client:
        messages = [{"role": "user", "content": "Is it high tide?"}]
        for chunk in client.chat.completions.create(model="omni", messages=messages, stream=True):
            if text := chunk.choices[0].delta.content:
                texts.append(text)
                lone_was_read.set()
    assert texts == ["Yes", ", at 6"]


def test_past_reasoning_goes_upstream_under_the_name_that_vllm_reads(gateway, backend):
    gateway.chat({"role": "assistant", "content": "4", "reasoning_content": "2+2"}, model="omni")
    assert backend.requests[-1]["messages"][0]["reasoning"] == "2+2"


def test_reasoning_can_go_out_under_one_name(start):
    message = start(StandIn(), reasoning_field="reasoning").chat().json["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "Hello.", "reasoning": "Let me see."}


def test_models_lists_pools_and_the_backends_own_ids(start):
    small, large = StandIn(model="org/omni-fp8", max_model_len=100), StandIn(model="org/omni-bf16")
    gateway = start((small, {"serves": "pool"}), (large, {"serves": "pool"}))
    with gateway.sdk() as sdk:
        listed = {model.id: model.max_model_len for model in sdk.models.list()}
    assert listed == {"pool": 131072, "org/omni-fp8": 100, "org/omni-bf16": 131072}
    assert gateway.chat(model="org/omni-bf16").json["gateway"]["backend"] == "b"
    assert gateway.chat(model="pool").json["model"] == "pool"
    assert small.requests[-1]["model"] == "org/omni-fp8"


def test_an_unknown_model_is_a_404_that_lists_the_known(gateway):
    with gateway.sdk() as sdk, pytest.raises(openai.NotFoundError, match="omni, strict"):
        sdk.chat.completions.create(model="gpt", messages=[{"role": "user", "content": "Hi"}])
    assert gateway.chat().json["error"]["param"] == "model"


@pytest.mark.parametrize("stream", [False, True])
def test_the_backends_own_400_reaches_the_client(gateway, stream):
    reply = gateway.chat(model="omni", temperature=-1, stream=stream)
    assert reply.status == 400
    assert reply.json["error"]["param"] == "temperature"


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/chat/completions", b"{", 400),
        ("/v1/chat/completions", None, 405),
        ("/tokenize", {}, 404),
    ],
)
def test_every_error_has_openais_shape_and_a_request_id(gateway, path, body, status):
    reply = gateway.send(path, body, {"x-request-id": "not plain!"})
    assert reply.status == status
    assert set(reply.json["error"]) == {"message", "type", "param", "code"}
    assert reply.headers["x-request-id"].isalnum()


def test_a_users_words_cannot_break_the_notes_header(gateway):
    reply = gateway.chat(model="omni", media_io_kwargs={"video": {"a\r\nx-b: é\x7f": 1}})
    assert json.loads(reply.headers["x-gateway-notes"]) == reply.json["gateway"]["notes"] != []


@pytest.fixture(scope="module")
def bare():
    backend = StandIn(limits=refusals.LIMITS, max_model_len=refusals.CONTEXT).start()
    yield Client(backend.url)
    backend.stop()


@pytest.mark.parametrize("name", refusals.REFUSALS)
def test_the_stand_in_refuses_what_real_vllm_refuses(bare, name):
    refusals.assert_refuses(bare, name)
