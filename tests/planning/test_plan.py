"""Fitting a request to one backend."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import ContextError, MediaLimitError
from gateway.planning.video import choose_frames
from tests.support.plans import ANSWER, audio, backend, image, plan, video


def test_a_request_that_fits_has_no_notes():
    made = plan([image(), video(8, audio(4))], {"max_model_len": 16384}, max_tokens=100)
    assert [(planned.kind, planned.tokens) for planned in made.parts] == [
        ("image", 302),
        ("video", 1119),
        ("audio", 52),
    ]
    assert made.notes == []
    assert made.loss == 0
    assert made.max_tokens == 100


def test_the_oldest_media_is_omitted_for_new():
    made = plan([image(), image(), ANSWER, image()], {"limits": {"image": 2}})
    assert [entry.part.message for entry in made.omitted] == [0]
    assert made.notes == [
        "messages[0].content[0]: this earlier image was omitted to fit the limit of 2 a prompt."
    ]


def test_overflow_reject_counts_every_turn():
    with pytest.raises(MediaLimitError, match="3 images, and the limit is 2") as caught:
        plan(
            [image(), image(), ANSWER, image()],
            {"limits": {"image": 2}},
            gateway={"overflow": "reject"},
        )
    assert caught.value.param == "messages[3].content[0]"


def test_overflow_reject_does_not_thin_to_fit_the_context():
    with pytest.raises(ContextError, match="16384"):
        plan([video(120)], {"max_model_len": 16384}, gateway={"overflow": "reject"})


def test_a_minute_of_video_is_thinned_to_a_16k_context_and_keeps_its_length():
    made = plan([video(120)], {"max_model_len": 16384})
    times = made.parts[0].spec.frames.times_ms
    assert 8000 < made.media_tokens <= 16384 - 4096
    assert times[0] == 0
    assert times[-1] == 59_500
    assert "to fit the context" in made.notes[0]


def test_a_follow_up_keeps_the_only_video_by_thinning_it():
    first = plan([video(120)], {"max_model_len": 16384})
    second = plan([video(120), ANSWER], {"max_model_len": 16384})
    assert [planned.spec for planned in second.parts] == [planned.spec for planned in first.parts]


def test_an_old_video_is_omitted_for_a_new_one():
    made = plan([video(60), ANSWER, video(60)], {"max_model_len": 16384})
    assert [(p.part.message, len(p.spec.frames.picks)) for p in made.parts] == [(2, 60)]


def test_images_are_shrunk_here_with_a_note_and_not_silently_by_the_server():
    made = plan([image(2048, 2048)] * 6, {"max_model_len": 16384})
    assert made.media_tokens <= 16384 - 4096
    assert sum("shrunk" in note for note in made.notes) == 6


def test_speech_is_never_cut():
    with pytest.raises(ContextError, match="start_s"):
        plan([audio(600)], {"max_model_len": 4096})
    with pytest.raises(MediaLimitError, match=r"601\.0 s, and the limit is 600 s"):
        plan([audio(601)], {"limits": {"audio": 1}})


def test_the_newest_soundtrack_gets_the_last_audio_slot():
    made = plan([video(2, audio(1)), video(2, audio(1))], {"limits": {"audio": 1}})
    assert [(p.part.message, p.kind) for p in made.parts] == [
        (0, "video"),
        (1, "video"),
        (1, "audio"),
    ]
    assert "messages[0].content[0]: the soundtrack was not sent" in made.notes[0]


@given(
    st.integers(1, 256),
    st.sampled_from([33, 100, 333, 500, 2345]),
    st.sampled_from([None, 0.7, 1, 2, 3, 10]),
    st.integers(1, 256),
)
def test_an_mp4_is_one_that_the_server_does_not_thin(count, interval_ms, fps, num_frames):
    info, _ = video(count, interval_ms=interval_ms)
    server = backend(server_video={"fps": fps, "num_frames": num_frames})
    frames = choose_frames(info, server, num_frames, 1, mp4=True)
    sent = len(frames.picks)
    assert sent <= num_frames
    assert fps is None or int(sent / (1000 / frames.period_ms) * fps) >= sent
    for pick, label_ms in zip(frames.picks, frames.times_ms, strict=True):
        assert abs(info.times_ms[pick] - label_ms) <= frames.period_ms / 2
