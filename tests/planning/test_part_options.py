"""A media part's own options, and the request's defaults for them."""

import pytest

from tests.support import documents, media
from tests.support.media import part, user
from tests.support.serving import refusal

ANSWER = {"role": "assistant", "content": "I see."}
UNPRUNED = {"video": {"prune": False}}


def with_options(given, **options):
    return given | {given["type"]: given[given["type"]] | options}


def video(seconds=12, **options):
    return with_options(part("video", media.video(seconds, sound="tones")), **options)


def planned(gateway, *messages, **defaults):
    reply = gateway.plan(*messages, model="omni", gateway=defaults)
    assert reply.status == 200, reply.data
    return reply.json


def times(plan):
    return [entry["timestamps_s"] for entry in plan["media"] if entry["kind"] == "video"]


def test_two_clips_of_one_video_each_get_their_own_frames_and_sound(send):
    early, late = video(end_s=2, fps=1), video(start_s=8, end_s=11, fps=2)
    seen, notes = send(early, late, gateway=UNPRUNED)
    first, second = (item for item in seen if item.kind == "video")
    assert first.times == [0, 1]
    assert len(second.pictures) == 6
    assert media.number_on(second.pictures[0]) > media.number_on(first.pictures[-1])
    assert "The model's 0 s is 8 s in the original" in notes
    assert [len(item.samples) for item in seen if item.kind == "audio"] == [32_000, 48_000]


def test_the_request_gives_each_default_that_a_part_leaves_out(gateway):
    defaults = {"start_s": 4, "end_s": 8, "fps": 1, "prune": False}
    assert times(planned(gateway, user(video(start_s=6)), video=defaults)) == [[6, 7]]
    assert times(planned(gateway, user(video(start_s=None)), video=defaults)) == [[4, 5, 6, 7]]
    assert times(planned(gateway, user(video(start_s=0, end_s=2)), video=defaults)) == [[0, 1]]


def test_max_frames_and_soundtrack_apply_to_their_part_alone(gateway):
    plan = planned(gateway, user(video(max_frames=4, soundtrack=False), video(3)), **UNPRUNED)
    assert [len(each) for each in times(plan)] == [4, 6]
    assert [e["part"] for e in plan["media"] if e["kind"] == "audio"] == ["messages[0].content[1]"]


def test_a_recording_and_a_document_take_their_own_options(send):
    recording = with_options(part("audio", media.wav(media.tones(4, 16000))), start_s=1, end_s=2)
    paper = with_options(media.file(documents.report(3), "a.pdf"), pages="2-3")
    seen, _ = send(recording, paper)
    assert len(seen[0].samples) == 16_000
    assert [item.kind for item in seen[1:]] == ["image", "image"]


def test_options_beside_a_file_id_or_on_the_part_itself_count_too(gateway, key):
    client = gateway.with_key(key)
    uploaded = client.form("/v1/files", ("file", ("a.mp4", media.video(12)))).json["id"]
    by_id = {"type": "file", "file": {"file_id": uploaded, "start_s": 10, "fps": 1}}
    outside = video() | {"start_s": 10, "fps": 1}
    assert times(planned(client, user(by_id), **UNPRUNED)) == [[10, 11]]
    assert times(planned(client, user(outside), **UNPRUNED)) == [[10, 11]]


def test_options_do_not_reach_the_backend_but_other_keys_do(send, backend):
    send(with_options(part("image", media.image()), detail="low", fps=3))
    assert backend.requests[-1]["messages"][0]["content"][0]["image_url"].keys() == {
        "url",
        "detail",
    }


@pytest.mark.parametrize(
    ("given", "note"),
    [
        (lambda: with_options(part("image", media.image()), start_s=1), "start_s not applied"),
        (lambda: video(3, pages=1), "pages not applied"),
        (lambda: with_options(part("image", media.image()), scan="full"), "scan not applied"),
    ],
)
def test_an_option_that_cannot_apply_gets_a_note(send, given, note):
    assert f"messages[0].content[0]: {note}" in send(given())[1]


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"start_s": -1}, ".start_s"),
        ({"fps": "fast"}, ".fps"),
        ({"max_frames": True}, ".max_frames"),
        ({"pages": "two"}, ".pages"),
        ({"start_s": 3, "end_s": 2}, ""),
    ],
)
def test_a_bad_option_is_refused_by_its_path(gateway, options, key):
    reply = gateway.chat(user(video(3, **options)), model="omni")
    assert reply.error == (400, "invalid_request", f"messages[0].content[0].video_url{key}")


def test_an_option_that_is_given_twice_must_agree(gateway):
    assert "fps is given twice" in gateway.refusal(user(video(3, fps=1) | {"fps": 2}), model="omni")


def test_a_new_parts_impossible_clip_is_refused(gateway):
    assert "the video lasts 3" in gateway.refusal(user(video(3, start_s=20)), model="omni")
    crossed = gateway.chat(user(video(start_s=8)), model="omni", gateway={"video": {"end_s": 5}})
    assert "Set both on the part" in refusal(crossed)


def test_a_clip_that_is_impossible_for_an_earlier_video_leaves_it_unclipped(gateway):
    turns = user(video(3)), ANSWER, user(video(24))
    plan = planned(gateway, *turns, video={"start_s": 20, "fps": 1, "prune": False})
    assert times(plan) == [[0, 1, 2], [0, 1, 2, 3]]  # the second is an MP4, on a clock of its own
    notes = " ".join(plan["notes"])
    assert "messages[0].content[0]: the clip selects nothing of this earlier video, so all" in notes
    assert "The model's 0 s is 20 s in the original" in notes


@pytest.mark.parametrize(
    ("earlier", "defaults"),
    [
        (lambda: part("audio", media.audio(2)), {"audio": {"start_s": 20}}),
        (lambda: media.sequence(3), {"video": {"start_s": 20}}),
        (lambda: media.file(documents.report(1), "a.pdf"), {"document": {"pages": 5}}),
    ],
    ids=["audio", "sequence", "document"],
)
def test_an_impossible_clip_leaves_earlier_media_of_any_kind_unclipped(gateway, earlier, defaults):
    plan = planned(gateway, user(earlier()), ANSWER, user(), **defaults)
    assert plan["media"] == planned(gateway, user(earlier()))["media"]
    assert "so all of it was used" in " ".join(plan["notes"])


def test_an_earlier_parts_own_clip_outlasts_a_default_that_crosses_it(gateway):
    turns = user(video(end_s=2)), ANSWER, user()
    plan = planned(gateway, *turns, video={"start_s": 5, "fps": 1, "prune": False})
    assert times(plan) == [[0, 1]]
    assert "only the part's own options were applied" in " ".join(plan["notes"])


@pytest.mark.parametrize("padding", [0, 300_000], ids=["inline", "in a worker"])
def test_a_stored_response_keeps_its_parts_options(gateway, backend, key, padding):
    client, url = gateway.with_key(key), video()["video_url"]["url"]
    clip = {"type": "input_video", "video_url": url, "start_s": 10, "fps": 1, "prune": False}
    paper = media.file(documents.report(3), "a.pdf")["file"] | {"pages": "3-"}
    content = [clip, {"type": "input_file", **paper}, {"type": "input_text", "text": " " * padding}]
    body = {"model": "omni", "input": [{"role": "user", "content": content}]}
    first = client.send("/v1/responses", body).json
    follow_up = {"model": "omni", "input": "And then?", "previous_response_id": first["id"]}
    assert client.send("/v1/responses", follow_up).status == 200
    assert backend.seen[0].times == [10, 11]
    assert [item.kind for item in backend.seen] == ["video", "audio", "image"]
