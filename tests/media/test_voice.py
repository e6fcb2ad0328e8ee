"""Speech spans, on sound whose times are known by construction."""

import numpy as np
import pytest

from gateway.media.voice import find_speech

RATE = 16000
SAID = [(2, 4.5), (5.2, 5.6), (15, 21), (22, 23), (36, 38)]
LENGTH_S = 42


def clock(seconds):
    return np.arange(round(seconds * RATE)) / RATE


def at_level(sound, decibels):
    return sound / sound.std() * 10 ** (decibels / 20)


def voice(seconds, decibels=-20):
    """Harmonics of a gliding pitch, in four syllables a second."""
    time = clock(seconds)
    phase = 2 * np.pi * np.cumsum(140 + 25 * np.sin(5 * time)) / RATE
    syllables = 0.1 + np.sin(4 * np.pi * time) ** 2
    return at_level(sum(np.sin(n * phase) / n for n in range(1, 16)) * syllables, decibels)


def tone(seconds, decibels=-14):
    return at_level(np.sin(2 * np.pi * 440 * clock(seconds)), decibels)


def noise(seconds, decibels=-20, slope=0.0):
    spectrum = np.fft.rfft(np.random.default_rng(1).normal(size=round(seconds * RATE)))
    hertz = np.maximum(np.arange(len(spectrum)) / seconds, 20)
    return at_level(np.fft.irfft(spectrum / hertz**slope), decibels)


def hum(seconds, decibels):
    return at_level(
        sum(np.sin(2 * np.pi * 60 * n * clock(seconds)) / n for n in (1, 2, 3, 5)), decibels
    )


def meeting(make=voice, gains=(1,)):
    sound = np.zeros(LENGTH_S * RATE)
    for number, (start_s, end_s) in enumerate(SAID):
        add(sound, start_s, make(end_s - start_s) * gains[number % len(gains)])
    return sound


def add(sound, start_s, other):
    sound[round(start_s * RATE) :][: len(other)] += other
    return sound


@pytest.fixture
def spans(tmp_path):
    def spans(sound, doubtful=False):
        (tmp_path / "pcm").write_bytes((sound * 32767).round().astype("<i2").tobytes())
        found = (span for span in find_speech(tmp_path / "pcm") if span.doubtful == doubtful)
        return np.array([(span.first, span.end) for span in found]).reshape(-1, 2) / RATE

    return spans


def near(times, within_s=0.2):
    return pytest.approx(np.array(times, float), abs=within_s)


@pytest.mark.parametrize("make", [voice, tone, noise])
@pytest.mark.parametrize(
    "background",
    [
        lambda: 0,
        lambda: noise(LENGTH_S, -70),
        lambda: noise(LENGTH_S, -33),
        lambda: noise(LENGTH_S, -30, slope=1),
        lambda: hum(LENGTH_S, -22),
        lambda: noise(LENGTH_S, -60, slope=0.5) * np.where(clock(LENGTH_S) % 26 < 10, 1, 12),
    ],
    ids=["silence", "hiss", "loud hiss", "rumble", "hum", "a fan that starts and stops"],
)
def test_speech_and_what_stands_in_for_it_are_found_over_noise(spans, make, background):
    assert spans(meeting(make) + background()) == near(SAID)


def test_a_tone_as_low_as_hum_is_found_if_it_comes_and_goes(spans):
    assert spans(meeting(lambda seconds: 0.3 * np.sin(2 * np.pi * 100 * clock(seconds)))) == near(
        SAID
    )


def test_a_very_quiet_recording_has_the_same_spans(spans):
    assert spans((meeting() + noise(LENGTH_S, -42)) / 100) == near(SAID)


def test_a_quiet_speaker_is_found_beside_a_loud_one(spans):
    assert spans(meeting(gains=(2, 0.04)) + noise(LENGTH_S, -68)) == near(SAID)


@pytest.mark.parametrize("decay_s", [0.002, 0.03, 0.1])
def test_a_click_or_a_door_in_a_silence_is_not_speech(spans, decay_s):
    knock = noise(1, -15, slope=0.5) * np.exp(-clock(1) / decay_s)
    assert spans(add(meeting(), 29, knock) + noise(LENGTH_S, -60)) == near(SAID)


def test_a_breath_is_doubtful(spans):
    assert spans(add(meeting(), 14.3, noise(0.4, -45)), doubtful=True) == near([(14.3, 14.7)])


@pytest.mark.parametrize(
    "make",
    [voice, tone, noise, lambda seconds: tone(seconds, -60)],
    ids=["voice", "tone", "loud noise", "faint tone"],
)
@pytest.mark.parametrize("seconds", [0.005, 0.1, 2, 40])
def test_sound_with_no_pause_is_one_span(spans, make, seconds):
    assert spans(make(seconds)) == near([(0, seconds)])


@pytest.mark.parametrize("make", [tone, noise, lambda seconds: noise(seconds, -45)])
def test_long_steady_bursts_are_kept(spans, make):
    sound = add(add(np.zeros(40 * RATE), 2, make(12)), 20, make(9))
    assert spans(sound + noise(40, -70)) == near([(2, 14), (20, 29)])


def test_speech_that_loud_noise_hides_is_kept(spans):
    assert spans(meeting() / 4 + noise(LENGTH_S, -20, slope=0.5)) == near([(0, LENGTH_S)])


@pytest.mark.parametrize(
    "make", [lambda: noise(60, -45), lambda: noise(60, -40, 1), lambda: hum(60, -35)]
)
def test_an_empty_room_has_no_speech(spans, make):
    assert len(spans(make())) == 0


def melody(seconds, decibels, lowest_hz):
    time = clock(seconds)
    return at_level(np.sin(2 * np.pi * lowest_hz * 2 ** (time // 0.5 % 7 / 4) * time), decibels)


def test_music_under_speech_is_doubtful_between_it(spans):
    found = spans(meeting() + melody(LENGTH_S, -36, 300), doubtful=True)
    assert found[-2:] == near([(23, 36), (38, LENGTH_S)])


@pytest.mark.parametrize("decibels", [-14, -20, -30])
def test_music_as_loud_as_the_speech_is_doubtful(spans, decibels):
    sound = add(meeting(), 6.5, melody(8, decibels, 440)) + noise(LENGTH_S, -60)
    assert spans(sound, doubtful=True) == near([(6.5, 14.5)])
    assert spans(sound) == near(SAID)
