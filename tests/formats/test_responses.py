"""The Responses API."""

import asyncio
import json
import threading

import openai
import pytest
from openai.types.responses import Response, ResponseItemList
from pydantic import BaseModel

from gateway.formats.past_reasoning import NO_TEXT_NOTE
from tests.support import media
from tests.support.faults import ROLE, fails, streams
from tests.support.schemas import check, check_response_events
from tests.support.stand_in import StandIn, delta, error_response

PATH = "/v1/responses"
ENCRYPTED = {"store": False, "include": ["reasoning.encrypted_content"]}
ENCRYPTED_PARAM = "input[0].encrypted_content"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
CALL = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nOban\n</parameter>\n"
    "</function>\n</tool_call>"
)


def says(text):
    return {"vllm_xargs": {"reply": text}}


def url(data):
    return f"data:application/octet-stream;base64,{media.b64(data)}"


def asking(*parts):
    return [{"role": "user", "content": [*parts, {"type": "input_text", "text": "What?"}]}]


def respond(gateway, *, stream, **fields):
    reply = gateway.send(PATH, {"model": "omni", "input": "Hi", "stream": stream} | fields)
    assert reply.status == 200, reply.data
    return (
        check_response_events(reply.named_events)
        if stream
        else check(reply.json, "Response", Response)
    )


def outline(response):
    def said(item):
        parts = item.get("content") or item.get("summary") or [{"text": item.get("arguments")}]
        return parts[0]["text"]

    return [(item["type"], item["status"], said(item)) for item in response["output"]]


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["non-streaming", "streaming"])


@both_ways
@pytest.mark.parametrize("model", ["omni", "strict"])
def test_reasoning_text_and_calls_are_items_in_order(gateway, stream, model):
    fields = says(f"Hm.</think>One moment.\n{CALL}\n{CALL}") | {"tools": [WEATHER], "model": model}
    response = respond(gateway, stream=stream, **fields)
    assert outline(response) == [
        ("reasoning", "completed", "Hm."),
        ("message", "completed", "One moment."),
        *[("function_call", "completed", '{"city": "Oban"}')] * 2,
    ]
    assert response["status"] == "completed"
    assert response["model"] == model
    assert response["usage"]["total_tokens"] > response["usage"]["output_tokens"] > 0
    assert gateway.send(f"{PATH}/{response['id']}").json == response


@both_ways
def test_a_reply_cut_by_the_limit_is_incomplete(gateway, stream):
    response = respond(
        gateway, stream=stream, max_output_tokens=5, **says("Hm.</think>" + "word " * 9)
    )
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response["status"] == "incomplete"
    assert outline(response)[-1][1] == "incomplete"


@both_ways
def test_a_client_that_asks_for_a_summary_finds_the_reasoning_there(gateway, stream):
    response = respond(gateway, stream=stream, reasoning={"effort": "high", "summary": "auto"})
    assert response["output"][0]["summary"] == [{"type": "summary_text", "text": "Let me see."}]
    assert response["gateway"]["notes"] == []


def test_settings_reach_the_backend_as_chat_spells_them(gateway, backend):
    fields = {
        "instructions": "Be brief.",
        "reasoning": {"effort": "none"},
        "temperature": 0.3,
        "top_k": 5,
    }
    fields |= {"tools": [WEATHER, WEATHER | {"name": "other"}], "metadata": {"a": "b"}}
    allowed = {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "weather"}],
    }
    response = respond(gateway, stream=False, max_output_tokens=99, tool_choice=allowed, **fields)
    sent = backend.requests[-1]
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
    ]
    assert sent["max_tokens"] == 99
    assert sent["temperature"] == 0.3
    assert sent["top_k"] == 5
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    function = {"name": "weather", "description": "", "parameters": CITY}
    assert sent["tools"] == [{"type": "function", "function": function}]
    assert response["metadata"] == {"a": "b"}
    assert response["tool_choice"] == allowed


@both_ways
@pytest.mark.parametrize("words", [3, 4_000], ids=["short", "decoded in a worker"])
def test_reasoning_comes_back_through_its_encrypted_content(gateway, backend, stream, words):
    reasoning = " ".join(f"é{number} {'long' * 15}" for number in range(words))
    first = respond(gateway, stream=stream, **ENCRYPTED, **says(f"{reasoning}</think>Hi."))
    item, answer = first["output"]
    summary = [{"type": "summary_text", "text": "Shorter."}]
    kept = {"type": "reasoning", "summary": summary, "encrypted_content": item["encrypted_content"]}
    gateway.send(PATH, {"model": "omni", "input": [*asking(), kept, answer]} | ENCRYPTED)
    assert backend.requests[-1]["messages"][1]["reasoning"] == reasoning


@pytest.mark.parametrize(
    ("fields", "context"),
    [
        ({}, "current_turn"),
        (ENCRYPTED, "all_turns"),
        ({"reasoning": {"context": "all_turns"}}, "all_turns"),
        (ENCRYPTED | {"reasoning": {"context": "current_turn"}}, "current_turn"),
    ],
)
def test_the_context_decides_which_past_reasoning_is_read(gateway, backend, fields, context):
    response = respond(gateway, stream=False, **fields)
    kept = "truncate_history_thinking" in backend.requests[-1]["chat_template_kwargs"]
    assert kept == (context == "all_turns")
    assert response["reasoning"]["context"] == context
    assert response["gateway"]["notes"] == []


def test_another_agents_message_is_user_text(gateway, backend):
    parts = [{"type": "input_text", "text": "Task:"}]
    parts += [{"type": "encrypted_content", "encrypted_content": "Count."}]
    respond(gateway, stream=False, input=[{"type": "agent_message", "content": parts}])
    (message,) = backend.requests[-1]["messages"]
    assert message["role"] == "user"
    assert [part["text"] for part in message["content"]] == ["Task:", "Count."]


def test_reasoning_is_encrypted_only_on_request(gateway):
    assert "encrypted_content" not in respond(gateway, stream=False)["output"][0]


def test_reasoning_that_another_server_encrypted_is_left_out_with_a_note(gateway):
    item = {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAABn"}
    response = respond(gateway, stream=False, input=[item, *asking()])
    assert response["gateway"]["notes"] == [NO_TEXT_NOTE]


def test_client_metadata_is_neither_sent_on_nor_stored(gateway, backend):
    response = respond(gateway, stream=False, client_metadata={"installation": "f00d"})
    assert "client_metadata" not in backend.requests[-1]
    assert b"installation" not in gateway.send(f"{PATH}/{response['id']}").data


@both_ways
def test_a_response_reports_the_sampling_that_the_backend_got(gateway, backend, stream):
    response = respond(gateway, stream=stream, frequency_penalty=0.5)
    assert response["temperature"] == backend.requests[-1]["temperature"]
    assert response["top_p"] == backend.requests[-1]["top_p"]
    assert response["frequency_penalty"] == 0.5
    assert response["presence_penalty"] == 0


def test_a_response_has_the_keys_that_open_responses_requires(gateway):
    response = respond(gateway, stream=False, tools=[WEATHER])
    assert response["service_tier"] == "default"
    assert response["max_tool_calls"] is None
    assert response["tools"] == [WEATHER | {"description": None, "strict": None}]


def test_a_stream_that_has_begun_still_names_a_context_overflow(start):
    async def refuses_late(request):
        await asyncio.to_thread(began.wait)
        return error_response(400, "This model's maximum context length is 131072 tokens.")

    backend, began = StandIn(), threading.Event()
    gateway = start(backend, keep_alive="delta", timeouts={"keep_alive_s": 0.02})
    backend.answer = refuses_late
    request = {"model": "omni", "input": "Hi", "stream": True}
    with gateway.sdk() as sdk, sdk.responses.with_streaming_response.create(**request) as reply:
        began.set()
        last = list(filter(None, reply.iter_lines()))[-1]
    failed = json.loads(last.removeprefix("data: "))["response"]
    assert failed["error"]["code"] == "context_length_exceeded"


def test_what_is_not_applied_is_said(gateway):
    fields = {"truncation": "auto", "max_tool_calls": 1, "text": {"verbosity": "low"}}
    (note,) = respond(gateway, stream=False, **fields)["gateway"]["notes"]
    assert all(name in note for name in ("truncation", "max_tool_calls", "text.verbosity"))


MEDIA = {
    "image": ("image", {"type": "input_image", "image_url": url(media.image()), "detail": "low"}),
    "large image": (
        "image",
        {"type": "input_image", "image_url": url(media.image() + bytes(10**6))},
    ),
    "file": ("video", {"type": "input_file", "file_data": url(media.video()), "filename": "a.mp4"}),
    "bare base64": ("image", {"type": "input_file", "file_data": media.b64(media.image())}),
    "file url": ("audio", {"type": "input_file", "file_url": url(media.audio())}),
    "audio url": ("audio", {"type": "input_audio", "audio_url": url(media.audio())}),
    "audio data": (
        "audio",
        {"type": "input_audio", "input_audio": {"data": media.b64(media.audio())}},
    ),
    "video": ("video", {"type": "input_video", "video_url": url(media.video())}),
    "chat's video": ("video", media.part("video", media.video())),
}


@pytest.mark.parametrize("name", MEDIA)
def test_media_reaches_the_model_on_this_turn_and_the_next(gateway, backend, name):
    kind, part = MEDIA[name]
    first = respond(gateway, stream=False, input=asking(part))
    (seen,) = backend.seen
    respond(gateway, stream=False, previous_response_id=first["id"])
    assert [(item.kind, item.data) for item in backend.seen] == [(kind, seen.data)]
    check(gateway.send(f"{PATH}/{first['id']}/input_items").json, "Page", ResponseItemList)


@pytest.mark.parametrize("kind", ["input_file", "input_video_reference"])
def test_an_upload_is_used_by_id_and_deleting_it_really_deletes_it(sdk, backend, kind):
    file = sdk.files.create(file=("a.mp4", media.video()), purpose="user_data")
    first = sdk.responses.create(model="omni", input=asking({"type": kind, "file_id": file.id}))
    assert [item.kind for item in backend.seen] == ["video"]
    sdk.files.delete(file.id)
    with pytest.raises(openai.NotFoundError, match=file.id):
        sdk.responses.create(model="omni", input="And?", previous_response_id=first.id)


def test_a_follow_up_is_about_the_same_clip(gateway, backend):
    options = {"video": {"start_s": 1, "end_s": 2}}
    first = gateway.send(
        PATH, {"model": "omni", "input": asking(MEDIA["video"][1]), "gateway": options}
    )
    times = backend.seen[0].times
    respond(gateway, stream=False, previous_response_id=first.json["id"])
    assert backend.seen[0].times == times
    assert 1 <= min(times) <= max(times) < 2


@pytest.mark.parametrize("way", ["previous_response_id", "items", "references"])
def test_a_tool_loop_gives_one_conversation_however_it_is_carried(sdk, backend, way):
    common = {"model": "omni", "tools": [WEATHER]}
    question = [{"role": "user", "content": "Weather?"}]
    script = says(f"Hm.</think>Wait.\n{CALL}")
    first = sdk.responses.create(input=question, instructions="Old.", extra_body=script, **common)
    call = first.output[-1]
    result = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    carried = {
        "previous_response_id": {"input": result, "previous_response_id": first.id},
        "items": {"input": question + first.output + result},
        "references": {"input": question + references + result},
    }
    sdk.responses.create(**carried[way], **common)
    function = {"name": "weather", "arguments": '{"city": "Oban"}'}
    answer = {
        "role": "assistant",
        "content": "Wait.",
        "reasoning": "Hm.",
        "reasoning_content": "Hm.",
    }
    assert backend.requests[-1]["messages"] == [
        *question,
        answer | {"tool_calls": [{"id": call.call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call.call_id, "content": "Rain"},
    ]


def test_a_function_may_return_a_picture(gateway, backend):
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": [MEDIA["image"][1]]}
    response = respond(gateway, stream=False, input=[*asking(), call, output])
    assert [item.kind for item in backend.seen] == ["image"]
    assert response["gateway"]["notes"][0].startswith("input[2].output[0]: ")


def test_a_long_conversation_outlasts_its_first_response(sdk, backend):
    first = sdk.responses.create(model="omni", input="long " * 60_000)
    second = sdk.responses.create(model="omni", input="Two", previous_response_id=first.id)
    sdk.responses.delete(first.id)
    third = sdk.responses.create(model="omni", input="Three", previous_response_id=second.id)
    said = [message["content"][:5] for message in backend.requests[-1]["messages"]]
    assert said == ["long ", "Hello", "Two", "Hello", "Three"]
    kinds = [item.type for item in sdk.responses.input_items.list(third.id, limit=2, order="asc")]
    assert kinds == ["message", "reasoning", "message"] * 2 + ["message"]


def test_references_cannot_multiply_a_conversation_past_its_limits(gateway):
    first = respond(gateway, stream=False, **says("Hm.</think>" + "word " * 20_000))
    reference = {"id": first["output"][1]["id"]}
    for count, status in ((200, 413), (20_000, 400)):
        reply = gateway.send(PATH, {"model": "omni", "input": [reference] * count})
        assert reply.status == status
        assert reply.json["error"]["param"] == "input"


def test_what_is_unstored_deleted_or_anothers_cannot_be_reached(gateway, sdk):
    unstored, deleted = (
        sdk.responses.create(model="omni", input="Hi", store=s) for s in (False, True)
    )
    sdk.responses.delete(deleted.id)
    anothers = Response.model_validate(respond(gateway, stream=False))
    for response in (unstored, deleted, anothers):
        for use in (sdk.responses.retrieve, sdk.responses.delete, sdk.responses.input_items.list):
            with pytest.raises(openai.NotFoundError):
                use(response.id)
        with pytest.raises(openai.BadRequestError, match="no response") as refusal:
            sdk.responses.create(model="omni", input="Hi", previous_response_id=response.id)
        assert refusal.value.code == "previous_response_not_found"
        with pytest.raises(openai.BadRequestError, match="no output item"):
            sdk.responses.create(model="omni", input=[{"id": response.output[0].id}])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(
            ({"tools": [{"type": kind}]}, "tools[0].type")
            for kind in ("shell", "computer", "web_serch")
        ),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice"),
        ({"background": "yes"}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"n": 2}, "n"),
        ({"client_metadata": "a"}, "client_metadata"),
        ({"include": "a"}, "include"),
        ({"reasoning": {"context": "some"}}, "reasoning.context"),
        *(
            ({"input": [{"type": "reasoning", "encrypted_content": given}]}, ENCRYPTED_PARAM)
            for given in (1, "omni1.?", "omni1./w==", "omni1.é")
        ),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        *(({"input": given}, "input") for given in (None, 1, [])),
        ({"input": [1]}, "input[0]"),
        ({"input": [{"type": "web_search_call"}]}, "input[0].type"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [{"type": "function_call", "name": "a"}]}, "input[0].call_id"),
        ({"input": [{"role": "system", "content": [MEDIA["image"][1]]}]}, "input[0].content[0]"),
        ({"input": asking({"type": "input_image"})}, "input[0].content[0].image_url"),
        ({"input": asking({"type": "input_smell"})}, "input[0].content[0]"),
        ({"input": asking(media.sequence(2))}, "input[0].content[0]"),
        (
            {
                "input": asking({"type": "input_image", "image_url": url(b"\0\1")}),
                "instructions": "a",
            },
            "input[0].content[0]",
        ),
    ],
)
def test_a_bad_request_is_a_400_that_names_its_field(gateway, fields, param):
    reply = gateway.send(PATH, {"model": "omni", "input": "Hi", "stream": True} | fields)
    assert reply.status == 400
    assert reply.json["error"]["param"] == param


def test_a_broken_stream_fails_and_is_not_stored(gateway, backend, sdk):
    backend.answer = streams(ROLE, delta(content="Hm.</think>Half"), "drop")
    events = gateway.send(PATH, {"model": "omni", "input": "Hi", "stream": True}).named_events
    response = check_response_events(events)
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert gateway.send(f"{PATH}/{response['id']}").status == 404
    with pytest.raises(openai.APIError, match="broke"):
        list(sdk.responses.create(model="omni", input="Hi", stream=True))


@pytest.mark.parametrize("keep_alive", ["comment", "delta"])
def test_heartbeats_leave_the_sequence_unbroken_and_failover_open(start, keep_alive):
    slow, sound = StandIn(), StandIn()
    gateway = start(
        slow, (sound, {"priority": 1}), keep_alive=keep_alive, timeouts={"keep_alive_s": 0.02}
    )
    slow.answer = streams(ROLE, 0.2, "drop")
    assert respond(gateway, stream=True)["gateway"]["backend"] == "b"
    sound.answer = fails(500)
    assert respond(gateway, stream=True)["status"] == "failed"


def test_a_count_includes_media_and_what_the_request_continues(sdk, backend):
    first = sdk.responses.create(model="omni", input=asking(MEDIA["video"][1]))
    follow_up = {"model": "omni", "input": "And?", "tools": [WEATHER]}
    alone = sdk.responses.input_tokens.count(**follow_up)
    continued = sdk.responses.input_tokens.count(**follow_up, previous_response_id=first.id)
    assert continued.input_tokens > alone.input_tokens + first.gateway["media_tokens"]
    assert continued.gateway["media_tokens"] == first.gateway["media_tokens"]


def test_a_count_runs_no_model_and_may_exceed_the_context(gateway, backend):
    backend.answer = fails(500)
    reply = gateway.send(f"{PATH}/input_tokens", {"model": "omni", "input": "7" * 200_000})
    assert check(reply.json, "InputTokens")["input_tokens"] > backend.max_model_len


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"input": [{"role": "user"}]}, "invalid_request", "input[0].content"),
        ({"previous_response_id": "resp_1"}, "previous_response_not_found", "previous_response_id"),
    ],
)
def test_a_bad_count_names_its_field(gateway, fields, code, param):
    reply = gateway.send(f"{PATH}/input_tokens", {"model": "omni"} | fields)
    assert reply.error == (400, code, param)


class Place(BaseModel):
    city: str


def test_the_sdks_helpers_stream_and_parse(sdk, strict):
    script = says('Hm.</think>{"city": "Oban"}')
    fields = {"model": "strict", "input": "Where?", "text_format": Place, "extra_body": script}
    assert sdk.responses.parse(**fields).output_parsed == Place(city="Oban")
    form = strict.requests[-1]["response_format"]["json_schema"]
    assert form["name"] == "Place"
    assert form["strict"] is True
    assert form["schema"]["required"] == ["city"]
    with sdk.responses.stream(**fields) as stream:
        snapshots = [
            event.snapshot for event in stream if event.type == "response.output_text.delta"
        ]
        assert stream.get_final_response().output_parsed == Place(**json.loads(snapshots[-1]))


async def test_the_async_sdk_streams_a_parsed_call(gateway):
    tool = openai.pydantic_function_tool(Place, name="weather")
    fields = {
        "model": "omni",
        "input": "Hi",
        "tools": [tool],
        "extra_body": says(f"Hm.</think>{CALL}"),
    }
    async with (
        gateway.sdk(kind=openai.AsyncOpenAI) as sdk,
        sdk.responses.stream(**fields) as stream,
    ):
        response = await stream.get_final_response()
    assert response.output[-1].parsed_arguments == Place(city="Oban")
