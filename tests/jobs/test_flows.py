"""A job's request may be a flow of several model calls."""

from tests.support.batches import ended, line, rows, settled, submit
from tests.support.searching import SEARCH, Searcher, long_video
from tests.support.serving import wait_until


def test_a_line_of_two_calls_ends_before_later_lines_begin(serve):
    sdk, answers = serve(allowed=0, slots=1)
    tools = [{"type": "function", "function": {"name": "look"}}]
    fields = {"tools": tools, "response_format": {"type": "json_object"}}
    submit(sdk, [line("a", **fields)])
    wait_until(lambda: answers.running)
    batch = submit(sdk, [line(name, **fields) for name in "bcde"])
    wait_until(lambda: sdk.gateway.metric("job_calls_waiting") == 4)

    answers.allow(1)
    wait_until(lambda: len(answers.asked) == 2 and sdk.gateway.metric("job_calls_waiting") == 4)
    answers.allow()
    ended(sdk, batch)

    assert answers.asked[:3] == ["a", "b", "a"]


def test_a_video_is_searched_in_a_batch_and_in_the_background(start):
    backend = Searcher()
    config = {"search": {"overview_frames": 2}}
    options = {"video": SEARCH["video"] | {"fps": 0.2, "scan": "sparse"}}
    with start((backend, {"max_in_flight": 1}), media=config).sdk() as sdk:
        backend.reset()
        video = sdk.files.create(file=("a.mp4", long_video()), purpose="user_data").id
        request = line("a", {"type": "file", "file": {"file_id": video}}, gateway=options)
        asked = [{"type": "input_file", "file_id": video}, {"type": "input_text", "text": "When?"}]

        batch = ended(sdk, submit(sdk, [request]))
        calls = list(backend.calls)
        queued = sdk.responses.create(
            input=[{"role": "user", "content": asked}],
            background=True,
            extra_body={"gateway": options},
        )

        assert [call.step for call in calls] == ["spans", "window", "answer"]
        assert batch.usage.input_tokens == sum(call.prompt_tokens for call in calls)
        [row] = rows(sdk, batch.output_file_id)
        assert row["response"]["body"]["gateway"]["search"]["spans"][0]["start_s"] == 98
        assert settled(sdk, queued).gateway["search"]["spans"][0]["start_s"] == 98
