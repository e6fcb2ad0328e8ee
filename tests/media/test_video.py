"""Video, judged on what reaches the model. Each frame shows its own number."""

from fractions import Fraction

import pytest

from tests.support import media
from tests.support.media import colour_error, number_on, part, pitch, user, video
from tests.support.stand_in import StandIn

both_wire_formats = pytest.mark.parametrize("model", ["omni", "strict"], ids=["sequence", "mp4"])


def assert_true_times(seen, fps, within_s=0.001):
    shown = [float(number_on(picture) / fps) for picture in seen.pictures]
    assert seen.times == pytest.approx(shown, abs=within_s)


def test_a_sequence_is_two_frames_a_second_at_the_models_size(send):
    (seen,), notes = send(part("video", video(3, size=(1280, 720), options=(("g", "5"),))))
    assert seen.mime == "video/jpeg"
    assert seen.times == [0, 0.5, 1, 1.5, 2, 2.5]
    assert notes == ""
    assert {picture.size for picture in seen.pictures} == {(672, 384)}
    assert_true_times(seen, 10)


def test_a_server_that_refuses_kwargs_gets_a_constant_rate_mp4(send, strict):
    (seen,), notes = send(part("video", video(3)), model="strict")
    assert seen.mime == "video/mp4"
    assert seen.times == [0, 0.5, 1, 1.5, 2, 2.5]
    assert_true_times(seen, 10)
    assert "nothing was pruned" in notes


def test_an_mp4_stays_within_the_servers_frame_limit(send):
    (seen,), notes = send(part("video", video(40, fps=4)), model="strict")
    assert seen.times == [1.25 * frame for frame in range(32)]
    assert_true_times(seen, 4)
    assert "from 80 frames to 32" in notes


@pytest.mark.parametrize(
    "encoding",
    [
        {"fps": Fraction(30000, 1001), "options": (("g", "30"),)},
        {"fps": 24, "container": "matroska", "start_s": 10},
        {"fps": 25, "container": "mpegts", "start_s": 582},
        {"fps": 5},
        {"fps": 60, "codec": "libx265"},
        {"fps": 25, "options": (("x264-params", "intra-refresh=1:keyint=20:bframes=0"),)},
        {"fps": 25, "container": "h264", "options": (("bf", "0"),)},
        {"fps": 25, "container": "h264"},
        {"fps": 25, "container": "hevc", "codec": "libx265"},
        {"fps": 25, "container": "avi", "options": (("g", "40"), ("bf", "3"))},
    ],
    ids=str,
)
def test_timestamps_are_true(send, encoding):
    (seen,), notes = send(part("video", video(4, **encoding)))
    assert len(seen.times) == 8
    assert notes == ""
    assert_true_times(seen, encoding["fps"])


@both_wire_formats
def test_a_held_frame_stays_on_screen(send, model):
    clip = part("video", video(numbers=(0, 1, 2, 30, 31, 32, 33, 34)))
    (seen,), _ = send(clip, model=model, gateway={"video": {"prune": False}})
    assert seen.times == [0, 0.5, 1, 1.5, 2, 2.5, 3]
    assert [number_on(picture) for picture in seen.pictures] == [0, 2, 2, 2, 2, 2, 30]


@both_wire_formats
@pytest.mark.parametrize(
    "encoding",
    [
        {"matrix": "ITU709"},
        {"matrix": "ITU601"},
        {"matrix": "ITU709", "full_range": True},
        {"matrix": "ITU601", "full_range": True, "codec": "libvpx-vp9", "container": "webm"},
        {"matrix": "ITU601", "tagged": False},
        {"matrix": "ITU709", "tagged": False, "size": (1280, 720)},
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv444p"},
        {"rotation": 90, "size": (90, 160)},
        {"rotation": 180},
        {"rotation": 270, "size": (90, 160), "mirrored": True},
        {"mirrored": True},
        {"pixel_aspect": Fraction(2)},
    ],
    ids=str,
)
def test_frames_look_as_a_player_shows_them(send, model, encoding):
    (seen,), _ = send(part("video", video(0.2, **encoding)), model=model)
    width, height = encoding.get("size", (160, 90))
    assert seen.pictures[0].size == ((672, 384) if width > height else (384, 672))
    assert colour_error(seen.pictures[0]) < 10


@pytest.mark.parametrize(
    ("fields", "count", "note"),
    [
        ({"gateway": {"video": {"fps": 5}}}, 30, ""),
        ({"gateway": {"video": {"fps": 0.5}}}, 3, ""),
        ({"gateway": {"video": {"max_frames": 4}}}, 4, "from 12 frames to 4"),
        ({"gateway": {"video": {"fps": 1000}}}, 60, "fps was lowered"),
        ({"gateway": {"video": {"max_frames": 999}}}, 12, "max_frames was lowered"),
        ({"media_io_kwargs": {"video": {"fps": 1, "num_frames": -1}}}, 6, ""),
    ],
)
def test_a_request_sets_fps_and_frames_within_the_operators_caps(send, fields, count, note):
    (seen,), notes = send(part("video", video(6)), **fields)
    assert len(seen.times) == count
    assert note in notes if note else not notes
    assert_true_times(seen, 10)


@pytest.mark.parametrize(
    ("num_frames", "prune", "sent"),
    [(None, False, 80), (32, False, 80), (64, False, 64), (16, True, 16), (99, False, 80)],
)
def test_timed_frames_stay_within_a_num_frames_that_was_set(start, num_frames, prune, sent):
    backend = StandIn()
    gateway = start((backend, {"server_video": {"num_frames": num_frames}}))
    options = {"video": {"fps": 10, "prune": prune}}
    reply = gateway.chat(user(part("video", video(8))), gateway=options)
    assert len(backend.seen[0].times) == sent
    assert ("server_video.num_frames" in reply.notes) == (sent < 80)


def test_a_clip_keeps_the_original_clock(send):
    options = {"video": {"start_s": 2, "end_s": 5}}
    (seen, sound), _ = send(part("video", video(6, sound="tones")), gateway=options)
    assert seen.times[0] == 2
    assert len(seen.times) == 6
    assert len(sound.samples) == 48000
    assert_true_times(seen, 10)
    assert pitch(sound.samples[:15000]) == 440
    assert pitch(sound.samples[17000:32000]) == 880


def test_a_clip_past_the_end_is_refused(gateway):
    reply = gateway.chat(
        user(part("video", video(3))), model="omni", gateway={"video": {"start_s": 9}}
    )
    assert "start_s is 9, but the video lasts 3 s" in reply.json["error"]["message"]


@both_wire_formats
def test_the_soundtrack_is_an_audio_part_after_the_video(send, model):
    (_, sound), _ = send(part("video", video(sound="tones")), model=model)
    assert sound.rate == 16000
    assert sound.channels == 1
    assert len(sound.samples) == pytest.approx(48000, abs=400)
    assert pitch(sound.samples[:23500]) == 440
    assert pitch(sound.samples[24500:]) == 880


def test_a_late_soundtrack_stays_in_step_with_the_picture(send):
    clip = video(4, container="matroska", sound="tones", sound_start_s=2)
    (_, sound), _ = send(part("video", clip))
    seconds = [sound.samples[at + 1000 : at + 15000] for at in range(0, 64000, 16000)]
    assert [pitch(second) for second in seconds] == [0, 0, 440, 880]


def test_a_silent_or_unwanted_soundtrack_is_not_sent(send):
    seen, notes = send(part("video", video(sound="silence")))
    assert len(seen) == 1
    assert "it is silent" in notes
    seen, _ = send(
        part("video", video(sound="tones")), mm_processor_kwargs={"use_audio_in_video": False}
    )
    assert len(seen) == 1


def test_two_videos_each_keep_their_times(send):
    (first, second), notes = send(part("video", video(1)), part("video", video(4)))
    assert [(seen.mime, len(seen.times)) for seen in (first, second)] == [
        ("video/jpeg", 2),
        ("video/mp4", 8),
    ]
    assert_true_times(second, 10)
    assert notes.startswith("messages[0].content[1]: the video went as a constant-rate MP4")


@pytest.mark.parametrize(
    ("kwargs", "times"),
    [
        ({}, [0, 1, 2]),
        ({"fps": 4}, [0, 0.25, 0.5]),
        ({"fps": 10, "frames_indices": [0, 3, 295], "num_frames": 3}, [0, 0.3, 29.5]),
    ],
)
def test_a_clients_own_sequence_keeps_its_frames_and_times(send, kwargs, times):
    (seen,), notes = send(media.sequence(3), media_io_kwargs={"video": kwargs})
    assert seen.times == times
    assert [number_on(p) for p in seen.pictures] == [0, 1, 2]
    assert notes == ""


def test_a_clients_long_sequence_is_not_cut_at_vllms_32(send):
    (seen,), _ = send(media.sequence(41))
    assert seen.times == list(range(41))


@both_wire_formats
def test_the_plan_is_what_is_sent_and_the_same_bytes_go_every_time(send, gateway, backend, model):
    clip = part("video", video(sound="tones"))
    (first, sound), _ = send(clip, model=model)
    asked = len(backend.requests)
    plan = gateway.plan(user(clip), model=model).json
    assert len(backend.requests) == asked
    assert [(item["kind"], item["tokens"]) for item in plan["media"]] == [
        ("video", 839),
        ("audio", 40),
    ]
    assert plan["media_tokens"] == 879
    assert plan["media"][0]["timestamps_s"] == first.times
    assert [item.data for item in send(clip, model=model)[0]] == [first.data, sound.data]
