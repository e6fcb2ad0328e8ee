"""Every voice reaches the model unclipped, whatever channel or track it is on."""

import io

import numpy as np
import pytest
import soundfile

from tests.support import media
from tests.support.media import part, pitch, video
from tests.support.tracks import RATE, distortion, level_at, muxed, recording, tone

SILENCE = np.zeros(RATE)


@pytest.fixture
def hear(send):
    def hear(data, **fields):
        (seen,), notes = send(part("audio", data), **fields)
        return seen.samples, notes

    return hear


def plain_wav(channels, subtype="PCM_16"):
    """With no speaker layout."""
    out = io.BytesIO()
    soundfile.write(out, np.transpose(channels), RATE, subtype, format="WAV")
    return out.getvalue()


@pytest.mark.parametrize(
    ("layout", "count", "container", "codec"),
    [
        ("5.1(side)", 6, "eac3", "eac3"),
        ("5.1", 6, "ipod", "aac"),
        ("7.1", 8, "flac", "flac"),
        ("quad", 4, "wav", "pcm_s16le"),
        ("7.1.4", 12, "wav", "pcm_s24le"),
    ],
)
def test_loud_surround_is_not_clipped(hear, layout, count, container, codec):
    channels = [tone(300, 0.9, rate=48000)] * count
    samples, _ = hear(recording(channels, layout, container, codec, 48000))
    assert distortion(samples, 300) < 0.02
    assert level_at(samples, 300) > 0.5


@pytest.mark.parametrize("subtype", ["FLOAT", "DOUBLE"])
@pytest.mark.parametrize("level", [2, 30, 32768])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_floats_over_full_scale_are_turned_down(hear, subtype, level, count):
    samples, notes = hear(plain_wav([tone(440, level)] * count, subtype))
    assert distortion(samples, 440) < 0.001
    assert level_at(samples, 440) == pytest.approx(1, abs=0.01)
    assert "was turned down" in notes


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("ogg", "libopus")])
def test_a_lossy_file_over_full_scale_is_not_clipped(hear, container, codec):
    samples, _ = hear(recording([tone(440, 1.6, rate=48000)], "mono", container, codec, 48000))
    assert distortion(samples, 440) < 0.05  # clipping gives 0.17


def test_turning_down_keeps_soft_passages_soft(hear):
    samples, _ = hear(plain_wav([np.concatenate([tone(440, 0.2, 5), tone(440, 2)])], "FLOAT"))
    assert level_at(samples[:RATE], 440) == pytest.approx(0.1, abs=0.002)
    assert level_at(samples[-RATE:], 440) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("damage", [1e6, 1e38, np.inf, np.nan])
def test_one_wild_sample_does_not_silence_the_rest(hear, damage):
    sound = tone(440, seconds=6)
    sound[4 * RATE] = damage
    samples, _ = hear(plain_wav([sound, sound], "FLOAT"))
    assert level_at(samples[:RATE], 440) > 0.07
    assert level_at(samples[-RATE:], 440) > 0.07


@pytest.mark.parametrize("count", [3, 4, 6, 8, 9, 16, 24, 64, 65, 128])
def test_a_voice_on_one_of_many_channels_keeps_its_level(hear, count):
    channels = np.zeros((count, RATE))
    channels[min(3, count - 1)], channels[-2] = tone(400, 0.1), tone(700, 0.1)
    samples, notes = hear(plain_wav(channels))
    assert level_at(samples, 400) == pytest.approx(0.1, abs=0.005)
    assert level_at(samples, 700) == pytest.approx(0.1, abs=0.005)
    assert notes == ""


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "DOUBLE"])
def test_many_channels_are_read_in_any_sample_format(hear, subtype):
    samples, _ = hear(plain_wav([SILENCE, SILENCE, tone(400)], subtype))
    assert samples == pytest.approx(tone(400), abs=0.03)


@pytest.mark.parametrize(
    ("layout", "count", "container", "codec"),
    [
        ("5.1", 6, "flac", "flac"),
        ("5.1", 6, "wav", "pcm_s16le"),
        ("7.1", 8, "caf", "pcm_s16le"),
        ("22.2", 24, "mov", "pcm_s16le"),
    ],
)
def test_microphones_labelled_as_speakers_are_all_heard(hear, layout, count, container, codec):
    pitches = range(300, 300 + 100 * count, 100)
    samples, _ = hear(recording([tone(hz, 0.1) for hz in pitches], layout, container, codec))
    assert min(level_at(samples, hz) for hz in pitches) > 0.03


def test_a_real_bass_channel_is_left_out(hear):
    channels = [SILENCE, SILENCE, tone(400), tone(60), SILENCE, SILENCE]
    samples, _ = hear(recording(channels, "5.1"))
    assert level_at(samples, 60) < 0.001
    assert level_at(samples, 400) == pytest.approx(0.3 * 0.707, abs=0.001)


def test_two_of_many_channels_in_opposite_phase_do_not_cancel(hear):
    samples, _ = hear(plain_wav([tone(700), tone(400, 0.1), SILENCE, -tone(400, 0.1)]))
    assert level_at(samples, 400) == pytest.approx(0.2, abs=0.005)


def track(samples):
    return recording([samples], "mono", "ipod", "alac")


@pytest.mark.parametrize("container", ["matroska", "mp4"])
@pytest.mark.parametrize("first", [SILENCE, tone(50, 0.004)], ids=["silent", "hum"])
def test_the_voice_is_found_on_a_later_track(hear, container, first):
    data = muxed(container, *map(track, (first, SILENCE, tone(660), tone(900))), default=0)
    samples, notes = hear(data)
    assert pitch(samples) == 660
    assert len(samples) == RATE
    assert "audio track 3 of 4 was used" in notes


def test_a_soundtrack_is_found_before_a_silent_default_track(send):
    data = muxed("matroska", video(1), track(tone(660)), track(SILENCE), default=2)
    (_, sound), notes = send(part("video", data))
    assert pitch(sound.samples) == 660
    assert "audio track 1 of 2 was used" in notes


@pytest.mark.parametrize("levels", [(0.05, 0.9), (0.005, 0.006), (0.005, 0)])
def test_a_default_track_with_sound_is_kept(hear, levels):
    tracks = (track(tone(hz, level)) for hz, level in zip((440, 660), levels, strict=True))
    samples, notes = hear(muxed("matroska", *tracks, default=0))
    assert pitch(samples) == 440
    assert "only the default of its 2 audio tracks" in notes


def test_a_file_of_silent_tracks_is_silent(hear):
    samples, notes = hear(muxed("matroska", track(SILENCE), track(SILENCE[:100])))
    assert len(samples) == RATE
    assert "the audio is silent" in notes


def test_stereo_within_full_scale_is_averaged(hear):
    samples, _ = hear(media.wav(tone(400, 1), tone(700, 1)))
    assert samples == pytest.approx(tone(400, 0.5) + tone(700, 0.5), abs=0.001)
