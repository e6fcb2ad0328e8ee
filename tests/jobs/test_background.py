"""Background responses, through the official SDK."""

import random

import openai
import pytest

from tests.support import media
from tests.support.batches import settled
from tests.support.serving import wait_until


def background(sdk, given="Hi", **fields):
    return sdk.responses.create(**{"model": "omni", "input": given, "background": True} | fields)


def with_picture(content):
    url = f"data:image/jpeg;base64,{media.b64(content)}"
    return [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]


def test_it_is_queued_and_then_is_an_ordinary_stored_response(sdk, backend):
    large = media.image() + random.Random(0).randbytes(600_000)

    queued = background(sdk, with_picture(large), metadata={"a": "b"})
    response = settled(sdk, queued)
    sdk.responses.create(model="omni", input="And?", previous_response_id=queued.id)

    assert (queued.status, queued.background, queued.output) == ("queued", True, [])
    assert (response.status, response.output_text) == ("completed", "Hello.")
    assert (response.id, response.created_at) == (queued.id, queued.created_at)
    assert response.metadata == {"a": "b"}
    assert [item.kind for item in backend.seen] == ["image"]


def test_it_continues_an_earlier_response(sdk, backend):
    first = sdk.responses.create(model="omni", input="One")

    settled(sdk, background(sdk, "Two", previous_response_id=first.id))

    assert [m["role"] for m in backend.requests[-1]["messages"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"store": False}, 400, "store"),
        ({"stream": True}, 400, "stream"),
        ({"background": "yes"}, 400, "background"),
        ({"model": "gpt"}, 404, "model"),
        ({"previous_response_id": "resp_1"}, 400, "previous_response_id"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]},
            404,
            "input[0].content[0]",
        ),
    ],
)
def test_what_is_plainly_wrong_is_refused_at_once(gateway, fields, status, param):
    body = {"model": "omni", "input": "Hi", "background": True} | fields

    refused, _, named = gateway.send("/v1/responses", body).error

    assert (refused, named) == (status, param)


def test_damaged_media_makes_a_failed_response_that_says_why(sdk):
    response = settled(sdk, background(sdk, with_picture(b"not a picture")))

    assert response.status == "failed"
    assert response.error.message.startswith("input[0].content[0]")
    with pytest.raises(openai.BadRequestError, match="is failed, so it cannot be continued"):
        sdk.responses.create(model="omni", input="And?", previous_response_id=response.id)


def test_cancelling_frees_its_slot_and_stays_cancelled(serve):
    sdk, answers = serve(allowed=0)
    queued = background(sdk)
    wait_until(lambda: answers.running)
    assert sdk.responses.retrieve(queued.id).status == "in_progress"
    with pytest.raises(openai.BadRequestError, match="is in_progress"):
        sdk.responses.create(input="And?", previous_response_id=queued.id)
    items = sdk.responses.input_items.list(queued.id).data

    cancelled = sdk.responses.cancel(queued.id)

    assert cancelled.status == "cancelled"
    assert wait_until(lambda: not answers.running)
    assert sdk.responses.cancel(queued.id) == cancelled == sdk.responses.retrieve(queued.id)
    assert sdk.responses.input_items.list(queued.id).data == items
    assert items[0].content[0].text == "Hi"


@pytest.mark.parametrize(("in_background", "why"), [(True, "is completed"), (False, "not made")])
def test_a_response_that_has_ended_cannot_be_cancelled(sdk, in_background, why):
    response = settled(sdk, background(sdk, background=in_background))

    with pytest.raises(openai.BadRequestError, match=why):
        sdk.responses.cancel(response.id)


def test_deleting_stops_it_for_good(serve):
    sdk, answers = serve(allowed=0)
    queued = background(sdk)
    wait_until(lambda: answers.running)

    sdk.responses.delete(queued.id)
    answers.allow()
    settled(sdk, background(sdk))

    with pytest.raises(openai.NotFoundError):
        sdk.responses.retrieve(queued.id)


def test_it_does_not_exist_for_another_key(serve):
    sdk, _ = serve(allowed=0)
    queued = background(sdk)

    with sdk.gateway.sdk("other") as other:
        for call in other.responses.retrieve, other.responses.cancel, other.responses.delete:
            with pytest.raises(openai.NotFoundError):
                call(queued.id)


def test_many_wait_where_live_requests_would_be_refused(serve):
    key = {"name": "a", "key": "k", "max_concurrent": 3}
    sdk, answers = serve(allowed=0, slots=1, key="k", keys=[key], routing={"max_queue": 0})
    queued = [background(sdk) for _ in range(40)]

    answers.allow()

    assert {settled(sdk, each).status for each in queued} == {"completed"}
    assert answers.answered.total() == 40
    assert sdk.gateway.with_key("k").send("/v1/gateway/usage").json["data"][0]["requests"] == 40


def test_their_number_and_their_time_are_bounded(serve):
    sdk, _ = serve(allowed=0, jobs={"max_background": 1, "background_s": 3})
    queued = background(sdk)

    with pytest.raises(openai.RateLimitError, match=r"jobs\.max_background"):
        background(sdk)
    assert "jobs.background_s" in settled(sdk, queued).error.message


def test_an_answer_is_kept_when_the_quota_has_filled_meanwhile(serve):
    sdk, answers = serve(allowed=0, store={"max_key_bytes": 60_000})
    queued = background(sdk)
    sdk.files.create(file=("a", bytes(36_000)), purpose="batch")

    answers.allow()
    response = settled(sdk, queued)

    assert response.output_text.startswith("Answer")
    assert "cannot be continued" in response.gateway["notes"][-1]
