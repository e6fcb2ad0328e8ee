"""A question that names a time gets frames around it, through a whole gateway."""

from functools import cache

import pytest

from gateway.core.errors import MediaError
from gateway.media.videos import VideoAnalyser
from tests.support import media, scenes
from tests.support.agents import call, result
from tests.support.media import part, user
from tests.support.stand_in import StandIn

ANSWER = {"role": "assistant", "content": "I see."}


@pytest.fixture(scope="module")
def backend():
    return StandIn()


@pytest.fixture(scope="module")
def strict():
    return StandIn(model="strict", media_kwargs=False)


@pytest.fixture(scope="module")
def small():
    return StandIn(model="small", max_model_len=6000)


@pytest.fixture(scope="module")
def gateway(module_start, backend, strict, small):
    return module_start(backend, strict, small, media={"video": {"max_frames": 32}})


@cache
def long_video():
    """Eight minutes at 2 frames a second. Each frame shows its own number."""
    return part("video", media.video(480, fps=2))


def asks(text):
    return {"role": "user", "content": text}


def planned(gateway, *messages, model="omni", **options):
    reply = gateway.plan(*messages, model=model, gateway={"video": options})
    assert reply.status == 200, reply.data
    return reply.json


def focus_of(plan):
    videos = [entry for entry in plan["media"] if entry["kind"] == "video"]
    return [[(f["start_s"], f["end_s"]) for f in entry.get("focus", ())] for entry in videos]


def shown(gateway, backend, text, model="omni", given=None, **options):
    """Return the true time of each frame that the model got, and the reply."""
    message = user(given or long_video(), text=text)
    reply = gateway.chat(message, model=model, gateway={"video": options})
    assert reply.status == 200, reply.data
    return [media.number_on(picture) / 2 for picture in backend.seen[0].pictures], reply


def near(times, seconds):
    return sum(abs(time - seconds) <= 5 for time in times)


@pytest.mark.parametrize(
    ("text", "seconds", "options"),
    [
        ("What is on screen at 4:07?", 247, {}),
        ("What is on screen at 4:07?", 247, {"prune": False}),
        ("What is on screen at 4:07?", 247, {"fps": 0.05}),
        ("What is on screen at 4:07?", 247, {"start_s": 200, "end_s": 247}),
        ("What is on screen at 0:00?", 0, {}),
        ("What is on screen at 8:00?", 480, {}),
    ],
)
def test_the_model_gets_frames_near_the_time_with_their_true_times(
    gateway, backend, text, seconds, options
):
    times, reply = shown(gateway, backend, text, **options)
    assert backend.seen[0].times == pytest.approx(times, abs=0.499)
    assert 8 <= near(times, seconds) <= len(times) - 8
    assert options.get("start_s", 0) <= times[0]
    assert times[-1] < options.get("end_s", 480)
    assert f"within 5 s of {text[-5:-1]}" in reply.notes


def test_a_small_context_keeps_the_focus(gateway, small):
    times, reply = shown(gateway, small, "At 4:07?", model="small")
    assert "to fit the context" in reply.notes
    assert 8 <= near(times, 247) < len(times)


def test_an_mp4_comes_with_the_true_time_of_each_frame(gateway, strict):
    times, _ = shown(gateway, strict, "At 4:07?", model="strict")
    text = strict.requests[-1]["messages"][0]["content"][-1]["text"]
    assert near(times, 247) == 16
    assert ", ".join(f"{n} at {time:g}" for n, time in enumerate(times, 1)) in text
    (entry,) = planned(gateway, user(long_video(), text="At 4:07?"), model="strict")["media"]
    assert entry["source_times_s"] == times
    assert entry["timestamps_s"] == strict.seen[0].times


def test_a_range_gets_frames_across_it(gateway, backend):
    times, _ = shown(gateway, backend, "What happens from 2:00 to 2:30?")
    assert all(near(times, seconds) >= 2 for seconds in range(120, 151))
    assert times[0] == 0
    assert times[-1] > 450


def test_a_follow_up_decodes_only_its_own_time(gateway, jobs):
    first = user(long_video(), text="At 1:11?")
    planned(gateway, first)
    jobs.clear()
    assert focus_of(planned(gateway, first, ANSWER, asks("And at 2:22?"))) == [[(142, 142)]]
    assert jobs.count("analyse_video") == 1


def test_a_time_that_cannot_be_decoded_costs_only_a_note(gateway, monkeypatch):
    planned(gateway, user(long_video()))

    async def damaged(*_, **__):
        raise MediaError("None of the video's frames can be decoded.")

    monkeypatch.setattr(VideoAnalyser, "_sparse", damaged)
    plan = planned(gateway, user(long_video(), text="At 3:33?"))
    assert "in the question could not be read. None of the video's" in plan["notes"][0]


def test_a_follow_up_with_no_time_gets_the_same_video(gateway):
    first = user(long_video(), text="At 4:07?")
    later = planned(gateway, first, ANSWER, asks("What colour is it, at 16:9?"))
    assert later["media"] == planned(gateway, first)["media"]


def test_routing_takes_a_video_with_another_focus_for_another_video(gateway):
    def warm_tokens(text):
        return planned(gateway, user(long_video(), text=text))["candidates"][0]["warm_tokens"]

    assert gateway.chat(user(long_video(), text="Who is at 5:11?"), model="omni").status == 200
    assert warm_tokens("And what is at 5:11?") > 0
    assert warm_tokens("Who is at 5:21?") == 0


def test_halfway_is_the_middle_of_the_clip(gateway):
    question = user(long_video(), text="What happens halfway through?")
    assert focus_of(planned(gateway, question, start_s=100, end_s=400)) == [[(250, 250)]]


def test_a_new_video_does_not_inherit_an_earlier_time(gateway):
    turns = asks("I met her at 4:07."), ANSWER, user(long_video())
    assert focus_of(planned(gateway, *turns)) == [[]]


def test_a_tool_loop_keeps_its_question_and_ignores_its_results(gateway):
    turns = asks("At 4:07?"), call("At 1:00", "a"), result("a", long_video())
    assert focus_of(planned(gateway, *turns)) == [[(247, 247)]]


def test_a_time_applies_to_each_video_that_is_long_enough(gateway):
    both = user(part("video", media.video(12)), long_video(), text="At 0:05 and 4:07?")
    assert focus_of(planned(gateway, both)) == [[(5, 5)], [(5, 5), (247, 247)]]


@pytest.mark.parametrize(
    ("text", "earlier"), [("At 0:05?", []), ("As at 0:05 in the earlier video?", [(5, 5)])]
)
def test_a_question_that_brings_a_video_is_about_that_one(gateway, text, earlier):
    turns = user(long_video()), ANSWER, user(part("video", media.video(12)), text=text)
    assert focus_of(planned(gateway, *turns)) == [earlier, [(5, 5)]]


def test_the_first_and_last_seconds_are_those_of_the_clip(gateway):
    message = user(long_video(), text="Compare the first 10 seconds with the last 20 seconds.")
    assert focus_of(planned(gateway, message, start_s=100, end_s=300)) == [[(100, 110), (280, 300)]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("At 41:07?", {}),
        ("At 3:45 pm, in 16:9, every 5 minutes?", {}),
        ("In the first 10 minutes?", {}),
        ("At 0:10?", {"start_s": 200, "end_s": 247}),
    ],
)
def test_what_is_no_time_in_this_video_changes_nothing(gateway, text, options):
    plain, asked = (planned(gateway, user(long_video(), text=t), **options) for t in ("?", text))
    assert (asked["media"], asked["notes"]) == (plain["media"], plain["notes"])


def test_a_files_text_names_no_time(gateway):
    assert focus_of(planned(gateway, user(long_video(), media.file(b"At 4:07?")))) == [[]]


def test_a_question_after_a_long_paste_is_read_in_a_worker(gateway, jobs):
    message = user(long_video(), text="Some words. " * 30_000 + "At 4:07?")
    assert focus_of(planned(gateway, message)) == [[(247, 247)]]
    assert "read_questions" in jobs


def test_times_past_the_limit_get_a_note(gateway):
    text = " ".join(f"0:{seconds:02}" for seconds in range(1, 12))
    plan = planned(gateway, user(part("video", media.video(12)), text=text))
    assert [start for start, _ in focus_of(plan)[0]] == [1, 2, 3, 4, 8, 9, 10, 11]
    assert "names more than 8 times" in plan["notes"][0]


@pytest.mark.parametrize("model", ["omni", "strict"])
def test_a_short_video_that_is_sent_whole_needs_nothing_more(gateway, jobs, model):
    given = part("video", media.video(12))
    plain = planned(gateway, user(given), model=model, prune=False)
    jobs.clear()
    asked = planned(gateway, user(given, text="At 0:07?"), model=model, prune=False)
    assert asked["media"][0].pop("focus") == [{"start_s": 7, "end_s": 7, "frames": 20}]
    assert (asked["media"], asked["notes"]) == (plain["media"], plain["notes"])
    assert "analyse_video" not in jobs


def test_pruned_frames_are_reused(gateway, jobs):
    still = part(
        "video", scenes.screen(scenes.DARK, (41,), 15, size=(320, 180), key_every_s=15, crf=10)[0]
    )
    assert near(planned(gateway, user(still))["media"][0]["timestamps_s"], 7) < 8
    jobs.clear()
    assert near(planned(gateway, user(still, text="At 7 s?"))["media"][0]["timestamps_s"], 7) == 16
    assert "analyse_video" not in jobs


def test_a_very_short_video_is_sampled_faster(gateway):
    plan = planned(gateway, user(part("video", media.video(2)), text="At 0:01?"))
    assert plan["media"][0]["focus"][0]["frames"] >= 8


def test_a_clients_own_sequence_gives_the_frames_that_it_has(gateway, backend):
    times, _ = shown(gateway, backend, "At 1:00?", given=media.sequence(80))
    assert set(range(56, 66)) <= {2 * time for time in times}


def test_the_filmstrip_shows_the_focus_in_its_place(gateway):
    body = {"model": "omni", "messages": [user(long_video(), text="At 4:07?")]}
    reply = gateway.send("/v1/gateway/plan?filmstrip=true", body)
    (entry,) = reply.json["media"]
    kept = [frame["time_s"] for frame in entry["filmstrip"] if frame["fate"] == "kept"]
    assert kept == entry["timestamps_s"]


def test_frames_from_after_a_change_of_shape_get_the_videos_size(gateway, backend):
    joined = media.video(60, fps=2) + media.video(60, fps=2, size=(90, 160))
    shown(gateway, backend, "At 1:30?", given=part("video", joined))
    assert near(backend.seen[0].times, 90) >= 8
    assert len({picture.size for picture in backend.seen[0].pictures}) == 1


def test_a_time_lapse_repeats_the_frame_that_is_on_screen(gateway, backend):
    every_ten_seconds = part("video", media.video(fps=1, numbers=range(0, 120, 10)))
    shown(gateway, backend, "At 1:03?", given=every_ten_seconds)
    (seen,) = backend.seen
    assert near(seen.times, 63) >= 8
    assert media.number_on(seen.pictures[seen.times.index(63)]) == 60
