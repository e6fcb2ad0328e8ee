"""Audio that is longer than the backend's limit for one item."""

import numpy as np
import pytest

from tests.support import media
from tests.support.media import part, user
from tests.support.stand_in import StandIn

PAUSES_S = (3, 7.5, 12, 16, 22)


def talk(seconds=25):
    """A tone over faint noise, with a pause of 0.6 s at each of PAUSES_S."""
    samples = media.tones(seconds, 16000)
    for start_s in PAUSES_S:
        samples[round(start_s * 16000) : round((start_s + 0.6) * 16000)] = 0
    return media.wav(samples + np.random.default_rng(0).normal(0, 0.003, len(samples)))


@pytest.fixture(scope="module")
def short_items(module_start):
    backend = StandIn()
    return module_start((backend, {"max_audio_s": 10, "limits": {"audio": 4}})), backend


def test_long_audio_is_split_at_pauses_and_loses_no_sample(short_items):
    gateway, backend = short_items
    assert "split into" in gateway.chat(user(part("audio", talk()))).notes
    assert b"".join(item.data[44:] for item in backend.seen) == talk()[44:]
    lengths_s = [len(item.samples) / 16000 for item in backend.seen]
    assert max(lengths_s) <= 10
    for cut_s in np.cumsum(lengths_s[:-1]):
        assert any(start_s + 0.1 < cut_s < start_s + 0.5 for start_s in PAUSES_S)


def test_a_soundtrack_is_split_too(short_items):
    gateway, backend = short_items
    gateway.chat(user(part("video", media.video(15, fps=2, sound="tones"))))
    assert [item.kind for item in backend.seen] == ["video", "audio", "audio"]


@pytest.mark.parametrize(
    ("kind", "make"),
    [("audio", lambda: talk(41)), ("video", lambda: media.video(41, fps=2, sound="tones"))],
)
def test_with_overflow_reject_what_does_not_fit_is_refused_with_a_way_out(short_items, kind, make):
    gateway, message = short_items[0], user(part(kind, make()))
    assert f"gateway.{kind}.start_s and end_s" in gateway.refusal(
        message, gateway={"overflow": "reject"}
    )
    clip = gateway.chat(message, gateway={kind: {"start_s": 1, "end_s": 41}})
    assert "transcribed" not in clip.notes


def test_a_long_silent_track_is_no_obstacle(short_items):
    clip = media.video(41, fps=2, sound="silence")
    assert "it is silent" in short_items[0].chat(user(part("video", clip))).notes
