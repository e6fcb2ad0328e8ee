"""The Batch API, through the official SDK."""

import random

import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.support import media
from tests.support.batches import (
    CHAT,
    completed,
    ended,
    ids_in,
    ids_of,
    jsonl,
    line,
    lines,
    rows,
    submit,
)
from tests.support.faults import QUICK, fails
from tests.support.serving import wait_until


def by_id(sdk, file_id):
    return {row["custom_id"]: row for row in rows(sdk, file_id)}


def test_a_batch_answers_every_line_in_order_and_adds_up_their_usage(sdk):
    requests = lines(150)

    created = submit(sdk, requests, metadata={"night": "1"})
    batch = ended(sdk, created)

    assert created.status == "validating"
    assert batch.status == "completed"
    assert batch.metadata == {"night": "1"}
    assert batch.request_counts.model_dump() == {"total": 150, "completed": 150, "failed": 0}
    assert batch.error_file_id is None
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    results = rows(sdk, batch.output_file_id)
    assert [row["custom_id"] for row in results] == [each["custom_id"] for each in requests]
    replies = [ChatCompletion.model_validate(row["response"]["body"]) for row in results]
    assert {reply.choices[0].message.content for reply in replies} == {"Hello."}
    assert batch.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies)
    assert [file.id for file in sdk.files.list(purpose="batch_output")] == [batch.output_file_id]


def test_a_batch_of_responses_stores_each_one(sdk):
    url = "/v1/responses"
    batch = ended(
        sdk, submit(sdk, [line("a", url=url, body={"model": "omni", "input": "Hi"})], url)
    )

    response = Response.model_validate(rows(sdk, batch.output_file_id)[0]["response"]["body"])
    assert sdk.responses.retrieve(response.id).output_text == "Hello."
    assert batch.usage.output_tokens == response.usage.output_tokens > 0
    assert batch.model == "omni"


def test_a_batch_of_completions(sdk):
    url = "/v1/completions"
    batch = ended(
        sdk, submit(sdk, [line("a", url=url, body={"model": "omni", "prompt": "ab"})], url)
    )

    assert rows(sdk, batch.output_file_id)[0]["response"]["body"]["choices"][0]["text"] == "AB"


def test_media_goes_by_file_id_and_inline_and_a_large_line_is_read_whole(sdk, backend):
    upload = sdk.files.create(file=("a.jpg", media.image(number=5)), purpose="vision")
    large = media.image(number=6) + random.Random(0).randbytes(600_000)
    requests = [
        line("by-id", {"type": "file", "file": {"file_id": upload.id}}),
        line("inline", media.part("image", large)),
    ]
    backend.requests.clear()

    batch = ended(sdk, submit(sdk, requests))

    assert ids_in(sdk, batch.output_file_id) == ["by-id", "inline"]
    sent = [body for body in backend.requests if "user" in body]
    assert [body["messages"][0]["content"][0]["type"] for body in sent] == ["image_url"] * 2


def test_lines_that_share_media_prepare_it_once(jobs, serve):
    sdk, _ = serve()
    clips = [media.part("video", media.video(seconds=n)) for n in (1, 2)]
    requests = [line(f"{n % 2}-{n}", clips[n % 2]) for n in range(8)]

    batch = ended(sdk, submit(sdk, requests))

    assert batch.request_counts.completed == 8
    assert jobs.count("analyse_video") == 2


def test_a_bad_line_goes_to_the_error_file_and_the_rest_go_on(sdk):
    bad = {
        "no-messages": (line("no-messages", body={"model": "omni"}), 400),
        "no-model": (line("no-model", model="gpt"), 404),
        "no-file": (line("no-file", {"type": "file", "file": {"file_id": "file-x"}}), 404),
        "damaged": (line("damaged", media.part("image", b"not a picture")), 400),
        "streams": (line("streams", stream=True), 400),
        "refused": (line("refused", temperature=-1), 400),
    }

    batch = ended(sdk, submit(sdk, [*(each for each, _ in bad.values()), line("good")]))

    assert batch.status == "completed"
    assert batch.request_counts.model_dump() == {"total": 7, "completed": 1, "failed": 6}
    assert ids_in(sdk, batch.output_file_id) == ["good"]
    errors = by_id(sdk, batch.error_file_id)
    statuses = {name: row["response"]["status_code"] for name, row in errors.items()}
    assert statuses == {name: status for name, (_, status) in bad.items()}
    assert errors["no-model"]["error"]["code"] == "model_not_found"
    assert errors["streams"]["response"]["body"]["error"]["param"] == "stream"


def test_a_line_may_not_be_a_background_response(sdk):
    url, body = "/v1/responses", {"model": "omni", "input": "Hi", "background": True}

    batch = ended(sdk, submit(sdk, [line("a", url=url, body=body)], url))

    assert rows(sdk, batch.error_file_id)[0]["response"]["body"]["error"]["param"] == "background"


def test_an_invalid_file_fails_with_line_numbers_and_runs_nothing(sdk, backend):
    backend.requests.clear()

    batch = ended(sdk, submit(sdk, jsonl([line("a")]) + b"\n{oops\n" + jsonl([line("a")])))

    assert batch.status == "failed"
    errors = [(error.line, error.code) for error in batch.errors.data]
    assert errors == [(3, "invalid_json_line"), (4, "duplicate_custom_id")]
    assert not [body for body in backend.requests if "user" in body]


def test_a_reply_stays_on_one_line_whatever_breaks_its_text_has(sdk):
    text = "a\u2028b\x85c\u2029d\ne"
    request = line("x\u2028", enable_thinking=False, vllm_xargs={"reply": text})

    [row] = rows(sdk, ended(sdk, submit(sdk, [request])).output_file_id)

    assert row["custom_id"] == "x\u2028"
    assert row["response"]["body"]["choices"][0]["message"]["content"] == text


@pytest.mark.parametrize(
    ("changes", "status", "param"),
    [
        ({"input_file_id": "file-none"}, 404, "input_file_id"),
        ({"input_file_id": None}, 400, "input_file_id"),
        ({"endpoint": "/v1/embeddings"}, 400, "endpoint"),
        ({"completion_window": "1h"}, 400, "completion_window"),
        ({"metadata": {"a": 1}}, 400, "metadata"),
        ({"metadata": {str(n): "" for n in range(17)}}, 400, "metadata"),
        ({"output_expires_after": {"seconds": 10**9}}, 400, "output_expires_after.seconds"),
        ({"output_expires_after": {"anchor": "x"}}, 400, "output_expires_after.anchor"),
        ({"priority": 1}, 400, "priority"),
    ],
)
def test_a_bad_request_to_create_is_refused_at_once(gateway, sdk, key, changes, status, param):
    file = sdk.files.create(file=("a", jsonl(lines(1))), purpose="batch")
    body = {"input_file_id": file.id, "endpoint": CHAT, "completion_window": "24h"} | changes

    refused, _, named = gateway.with_key(key).send("/v1/batches", body).error

    assert (refused, named) == (status, param)


def test_the_input_needs_the_purpose_batch(sdk):
    file = sdk.files.create(file=("a", jsonl(lines(1))), purpose="user_data")

    with pytest.raises(openai.BadRequestError, match="with the purpose batch"):
        sdk.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")


def test_output_expires_after_sets_the_lifetime_of_the_files(sdk):
    expiry = {"anchor": "created_at", "seconds": 3600}

    batch = ended(sdk, submit(sdk, lines(1), output_expires_after=expiry))

    file = sdk.files.retrieve(batch.output_file_id)
    assert file.expires_at - file.created_at == 3600


def test_a_batch_does_not_exist_for_another_key(gateway, sdk):
    batch = submit(sdk, lines(1))

    with gateway.sdk("other") as other:
        assert not other.batches.list().data
        for call in other.batches.retrieve, other.batches.cancel:
            with pytest.raises(openai.NotFoundError):
                call(batch.id)
    assert ended(sdk, batch).status == "completed"


def test_a_list_pages_through_ended_and_running_batches_newest_first(serve):
    sdk, _ = serve(allowed=0)
    made = [submit(sdk, b"\n" if n % 2 else lines(1)) for n in range(5)]
    ended(sdk, made[1]), ended(sdk, made[3])
    sdk.responses.create(input="Hi", background=True)

    assert [batch.id for batch in sdk.batches.list(limit=2)] == [b.id for b in reversed(made)]


def test_a_cancelled_batch_keeps_what_it_finished_and_frees_its_slots(serve):
    sdk, answers = serve(allowed=70)
    requests = lines(300)
    created = submit(sdk, requests)
    wait_until(lambda: completed(sdk, created) == 70)

    assert sdk.batches.cancel(created.id).status in ("cancelling", "cancelled")
    batch = ended(sdk, created)

    assert batch.status == "cancelled"
    assert batch.request_counts.model_dump() == {"total": 300, "completed": 70, "failed": 230}
    done, errors = ids_in(sdk, batch.output_file_id), by_id(sdk, batch.error_file_id)
    assert done == sorted(answers.answered)
    assert sorted([*done, *errors]) == ids_of(requests)
    assert {row["error"]["code"] for row in errors.values()} == {"batch_cancelled"}
    assert wait_until(lambda: not answers.running)
    assert sdk.batches.cancel(created.id) == batch


def test_a_completed_batch_cannot_be_cancelled(sdk):
    batch = ended(sdk, submit(sdk, lines(1)))

    with pytest.raises(openai.BadRequestError, match="is completed"):
        sdk.batches.cancel(batch.id)


def test_an_expired_batch_keeps_what_it_finished(serve):
    sdk, answers = serve(allowed=3, jobs={"completion_windows": ["3s"]})

    batch = ended(sdk, submit(sdk, lines(9), completion_window="3s"))

    assert batch.status == "expired"
    done, errors = ids_in(sdk, batch.output_file_id), by_id(sdk, batch.error_file_id)
    assert set(done) <= set(answers.answered)
    assert sorted([*done, *errors]) == ids_of(lines(9))
    assert {row["error"]["code"] for row in errors.values()} == {"batch_expired"}


def test_a_batch_goes_on_when_its_input_file_is_deleted(serve):
    sdk, answers = serve(allowed=0, jobs={"lookahead": 1})
    created = submit(sdk, lines(9))

    sdk.files.delete(created.input_file_id)
    answers.allow()

    assert ended(sdk, created).request_counts.completed == 9


def test_a_batch_that_fills_the_quota_fails_and_keeps_what_it_finished(serve):
    sdk, _ = serve(store={"max_key_bytes": 200_000}, jobs={"lookahead": 2})

    batch = ended(sdk, submit(sdk, lines(100)))

    assert batch.status == "failed"
    assert batch.errors.data[0].code == "storage_quota_exceeded"
    done = ids_in(sdk, batch.output_file_id)
    assert 0 < len(done) < 100
    assert sorted(done + ids_in(sdk, batch.error_file_id)) == ids_of(lines(100))


def test_an_ended_batch_leaves_only_its_record_and_its_files(serve, tmp_path):
    sdk, _ = serve()

    ended(sdk, submit(sdk, lines(5)))

    assert wait_until(lambda: not list(tmp_path.glob("store/*/jobs/*")))
    assert wait_until(lambda: not list(tmp_path.glob("store/work/*")))


def test_the_limits_on_batches_name_their_settings(serve):
    jobs = {"max_batches": 1, "max_batch_lines": 2, "max_batch_bytes": 2000}
    sdk, _ = serve(allowed=0, jobs=jobs)

    assert "jobs.max_batch_lines" in ended(sdk, submit(sdk, lines(3))).errors.data[0].message
    with pytest.raises(openai.BadRequestError, match=r"jobs\.max_batch_bytes"):
        submit(sdk, lines(30))
    submit(sdk, lines(1))
    with pytest.raises(openai.RateLimitError, match=r"jobs\.max_batches"):
        submit(sdk, lines(1))


def test_a_batch_fills_the_slots_and_a_live_request_takes_the_next(serve, threads):
    sdk, answers = serve(allowed=0, slots=3)
    batch = submit(sdk, lines(60))
    wait_until(lambda: answers.running == 3)
    live = threads.submit(sdk.gateway.chat, user="live")
    wait_until(lambda: sdk.gateway.metric("queue_depth", queue="backend") == 1)

    answers.allow(1)
    wait_until(lambda: len(answers.asked) == 4)
    answers.allow()

    assert answers.asked[3] == "live"
    assert live.result().status == 200
    assert ended(sdk, batch).request_counts.completed == 60
    assert answers.most == 3


def test_a_small_batch_does_not_wait_for_a_large_one(serve):
    sdk, answers = serve(allowed=0, jobs={"lookahead": 4})
    large = submit(sdk, lines(500))
    wait_until(lambda: sdk.gateway.metric("job_calls_waiting") == 4)
    small = submit(sdk, lines(2, "small-"))
    wait_until(lambda: sdk.gateway.metric("job_calls_waiting") == 6)

    wait_until(lambda: answers.allow(1) or completed(sdk, small) == 2)

    assert completed(sdk, large) < 400


def test_a_batch_leaves_its_key_a_slot_and_can_be_polled_at_any_rate(serve):
    key = {"name": "a", "key": "k", "max_concurrent": 3, "requests_per_minute": 100}
    sdk, answers = serve(allowed=0, slots=9, key="k", keys=[key])
    batch = submit(sdk, lines(20))
    wait_until(lambda: answers.running == 2)

    for _ in range(120):
        sdk.batches.retrieve(batch.id)
    assert sdk.files.list().data
    answers.allow()

    assert ended(sdk, batch).request_counts.completed == 20
    assert answers.most == 2
    [usage] = sdk.gateway.with_key("k").send("/v1/gateway/usage").json["data"]
    assert (usage["requests"], usage["output_tokens"]) == (20, 60)


def test_a_batch_waits_for_its_keys_rate_and_leaves_some_of_it(serve):
    key = {"name": "a", "key": "k", "requests_per_minute": 20}
    sdk, _ = serve(key="k", keys=[key])
    batch = submit(sdk, lines(200))

    wait_until(lambda: completed(sdk, batch) >= 16)

    assert sdk.gateway.with_key("k").chat().status == 200
    assert sdk.batches.retrieve(batch.id).request_counts.failed == 0
    assert sdk.batches.retrieve(batch.id).status == "in_progress"


def test_a_line_keeps_to_its_keys_models_and_to_a_prompt_that_can_fit_its_tokens(serve):
    key = {"name": "a", "key": "k", "tokens_per_minute": 500, "models": ["omni"]}
    sdk, _ = serve(key="k", keys=[key])
    long = line("long", {"type": "text", "text": "word " * 2000})

    batch = ended(sdk, submit(sdk, [long, line("other", model="other"), line("fits")]))

    codes = {name: row["error"]["code"] for name, row in by_id(sdk, batch.error_file_id).items()}
    assert codes == {"long": "rate_limit_exceeded", "other": "model_not_allowed"}
    assert ids_in(sdk, batch.output_file_id) == ["fits"]


@pytest.mark.parametrize("fault", ["stops", "fails", "busy"])
def test_a_batch_waits_out_a_backend_outage(serve, monkeypatch, fault):
    monkeypatch.setattr("gateway.jobs.retries.MAX_PAUSE_S", 0.2)
    config = {"routing": {"queue_s": 0.05}, "jobs": {"lookahead": 4}}
    sdk, answers = serve(allowed=5, timeouts=QUICK, breaker={"cooldown_s": 0.1}, **config)
    batch = submit(sdk, lines(80))
    wait_until(lambda: completed(sdk, batch) == 5)

    if fault == "stops":
        sdk.backend.stop()
    else:
        sdk.backend.answer = fails(500 if fault == "fails" else 503)
        answers.allow()
    wait_until(lambda: sdk.gateway.metric("requests_total", route="batch") > 45)  # 5 tries a line
    sdk.backend.answer = answers
    answers.allow()
    if fault == "stops":
        sdk.backend.start()

    assert ids_in(sdk, ended(sdk, batch).output_file_id) == ids_of(lines(80))


def test_a_line_that_always_fails_is_tried_four_times(serve, monkeypatch):
    monkeypatch.setattr("gateway.jobs.retries.FIRST_PAUSE_S", 0.01)
    sdk, answers = serve(breaker={"failures": 100})
    tries = []

    async def answer(request):
        if (await request.json()).get("user") != "1":
            return await answers(request)
        tries.append(1)
        return await fails(502)(request)

    sdk.backend.answer = answer
    batch = ended(sdk, submit(sdk, lines(3)))

    assert ids_in(sdk, batch.error_file_id) == ["1"]
    assert len(tries) == 4
