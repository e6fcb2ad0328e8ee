"""Find the speech spans of a recording: where voice is active.

Sound is active where a frequency band rises above its own noise floor, so the level of the
recording, of a speaker or of the noise does not matter. Losing speech is worse than keeping noise.
So music and other changing sound count as speech, and so does steady sound that is loud, tonal
or brief, unless clear speech is heard over sound of that level.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gateway.core.media import SAMPLE_RATE
from gateway.media.files import read_spans
from gateway.media.types import SpeechSpan

Powers = NDArray[np.float32]  # with full scale at 1, for each hop, and perhaps each band
Flags = NDArray[np.bool_]  # for each hop

_HOP = SAMPLE_RATE // 50  # lengths below are in these hops of 20 ms
_BLOCK_HOPS = 1024
# The first band is mostly hum and rumble. It counts only as a part of the second, turned down.
_BAND_EDGES_HZ = np.array([25, 150, 400, 700, 1100, 1700, 2600, 4000, 8000])
_LOW_DB = -25
_SMOOTH_HOPS, _FLOOR_SMOOTH_HOPS = 5, 15
_FLOOR_HOPS = 200  # speech always dips within this, so sound that does not is steady
_BRIEF_HOPS = 800  # steady sound that is shorter may be a held note or a burst
_STEP_DB = 10  # by which it must then stand out
_START_DB, _CONTINUE_DB, _CLEAR_DB = 8, 5, 11  # above the floor
_CLEAR_HOPS, _CLEAR_TOTAL_HOPS = 12, 25
_QUIETEST_DB = -90  # of full scale: the rounding of 16-bit samples
_LOUD_DB = -35
_TONAL_SHARE = 0.98
# Echo and a codec's smearing are this far below the sound that causes them, and this near it.
_MASKED_DB, _MASKED_HOPS = -40, 25
_PAUSE_HOPS = 8  # shorter gaps occur inside words
_KNOCK_HOPS, _KNOCK_RISE_HOPS, _CLICK_HOPS, _ALONE_HOPS = 75, 2, 3, 25
_PITCHES_HZ, _VOICED_LIKENESS = (400, 60), 0.25
_BREATH_HOPS, _BREATH_DB, _BREATH_NEAR_HOPS = 35, -15, 75
# Speech pauses sooner than this, unless there is music under it, which is heard in its lulls.
_UNBROKEN_HOPS, _LULL_HOPS, _LULL_DB, _EVEN_DB = 750, 25, -12, 12
# Syllables change the level of the vowels' bands by about 8 dB in 0.1 s, and most music by under 4.
_VOWEL_BANDS, _SYLLABLE_HOPS, _MOST_CHANGE_DB = slice(2, 6), 5, 15
_CHANGE_HOPS, _SPEECH_CHANGE_DB, _SPEECH_PERCENTILE, _MUSIC_SHARE = 41, 5, 85, 0.45
_MUSIC_HOPS, _ONSET_HOPS = 75, 30


def find_speech(path: Path) -> tuple[SpeechSpan, ...]:
    """Return the speech spans of a file of 16-bit mono samples, in order."""
    if not (samples := path.stat().st_size // 2):
        return ()
    bands = _band_powers(path)
    power = bands[:, 1:].sum(axis=1)
    active = _active(bands)
    music = _lulls(power, active) | _without_syllables(bands, active)
    spans = [(first, end, True) for first, end in _runs(music)]
    for run in _runs(active & ~music, _PAUSE_HOPS):
        spans += _judged(path, power, active, *run)
    found = tuple(
        SpeechSpan(first * _HOP, min(end * _HOP, samples), doubtful)
        for first, end, doubtful in sorted(spans)
    )
    # So short a sound has no floor to stand out from.
    return (SpeechSpan(0, samples),) if not found and samples < SAMPLE_RATE else found


def _band_powers(path: Path) -> Powers:
    """Return each band's power in a window of two hops around each hop."""
    window = np.hanning(2 * _HOP).astype(np.float32)
    edges = _BAND_EDGES_HZ * len(window) // SAMPLE_RATE
    scale = 2 / (len(window) * float(np.square(window).sum()) * 32768**2)
    powers = np.zeros((-(-path.stat().st_size // (2 * _HOP)), len(edges) - 1), np.float32)
    with path.open("rb") as file:
        for first in range(0, len(powers), _BLOCK_HOPS):
            block, start = powers[first : first + _BLOCK_HOPS], first * _HOP - _HOP // 2
            before, length = max(0, -start), (len(block) + 1) * _HOP
            file.seek(2 * (start + before))
            samples = np.frombuffer(file.read(2 * (length - before)), "<i2").astype(np.float32)
            samples = np.pad(samples, (before, length - before - len(samples)), "reflect")
            frames = sliding_window_view(samples, len(window))[::_HOP]
            spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window)
            bins = np.square(spectra.real) + np.square(spectra.imag)
            block[:] = np.add.reduceat(bins, edges, axis=1)[:, :-1] * scale
    powers[:, 1] += powers[:, 0] * _ratio(_LOW_DB)
    return powers


def _active(bands: Powers) -> Flags:
    """Return the hops that may hold speech."""
    floors = np.empty_like(bands)
    for band, floor in zip(bands.T, floors.T, strict=True):
        floor[:] = _floor(_smoothed(band, _FLOOR_SMOOTH_HOPS), _FLOOR_HOPS)
    power, floor = bands[:, 1:].sum(axis=1), floors[:, 1:].sum(axis=1)
    smooth = _smoothed(power, _SMOOTH_HOPS)
    audible = _highest(smooth, _MASKED_HOPS) * _ratio(_MASKED_DB) + _ratio(_QUIETEST_DB)
    rise = np.zeros_like(power)  # of the band that is furthest above its floor
    for band, own_floor in zip(bands.T[1:], floors.T[1:], strict=True):
        np.maximum(rise, _smoothed(band, _SMOOTH_HOPS) / np.maximum(own_floor, audible), out=rise)
    active = np.zeros(len(power), np.bool_)
    for first, end in _runs(rise > _ratio(_CONTINUE_DB)):
        active[first:end] = rise[first:end].max() > _ratio(_START_DB)
    clear = (rise > _ratio(_CLEAR_DB)) & (smooth > floor * _ratio(1))
    steady = _may_be_speech(floors) & (floor > _background(floor, clear) * _ratio(3))
    active |= steady & (power > floor / 4)
    active &= (power > smooth / 8) & (power > audible)  # smoothing spreads a sound past its edges
    return active


def _may_be_speech(floors: Powers) -> Flags:
    """Return the hops whose steady sound is loud, brief or one tone above the pitch of hum."""
    floor = floors[:, 1:].sum(axis=1)
    brief = floor > _floor(floor, _BRIEF_HOPS) * _ratio(_STEP_DB)
    tonal = (floors[:, 1:-1] + floors[:, 2:]).max(axis=1) > floors.sum(axis=1) * _TONAL_SHARE
    return np.asarray((floor > _ratio(_LOUD_DB)) | brief | tonal)


def _background(floor: Powers, clear: Flags) -> float:
    """Return the highest noise floor over which clear speech is heard, or 0."""
    under = [floor[first:end] for first, end in _runs(clear) if end - first >= _CLEAR_HOPS]
    levels = np.sort(np.concatenate([np.zeros(_CLEAR_TOTAL_HOPS), *under]))
    return float(levels[-_CLEAR_TOTAL_HOPS])


def _judged(
    path: Path, power: Powers, active: Flags, first: int, end: int
) -> Iterator[tuple[int, int, bool]]:
    """Yield the parts of an active run that may be speech, and whether each is doubtful."""
    own = power[first:end]
    around = power[max(0, first - _BREATH_NEAR_HOPS) : end + _BREATH_NEAR_HOPS]
    is_faint = len(own) <= _BREATH_HOPS and own.max() < around.max() * _ratio(_BREATH_DB)
    is_struck = len(own) <= _KNOCK_HOPS and _is_struck(own)
    loud = first + np.flatnonzero(own > own.max() * _ratio(-10))
    is_click = is_struck and len(loud) <= _CLICK_HOPS
    doubtful = is_click or ((is_faint or is_struck) and not _is_voiced(path, loud.tolist()))
    is_alone = not (
        active[max(0, first - _ALONE_HOPS) : first].any() or active[end:][:_ALONE_HOPS].any()
    )
    if not (doubtful and is_struck and is_alone):
        yield first, end, bool(doubtful)


def _lulls(power: Powers, active: Flags) -> Flags:
    """Return the hops in which sound that never pauses is faint and even, as music under speech."""
    lulls, level = np.zeros_like(active), _smoothed(power, _SMOOTH_HOPS)
    for first, end in _runs(active, _LULL_HOPS):
        if end - first < _UNBROKEN_HOPS:
            continue
        own = level[first:end]
        faint = own < _highest(own, _UNBROKEN_HOPS) * _ratio(_LULL_DB)
        for start, stop in _runs(faint):
            if stop - start >= _LULL_HOPS:
                low, high = np.percentile(own[start:stop], (10, 90))
                lulls[first + start : first + stop] = high < low * _ratio(_EVEN_DB)
    return lulls


def _without_syllables(bands: Powers, active: Flags) -> Flags:
    """Return the hops of long sounds whose level changes far less than the recording's speech.

    That is music, such as a podcast's opening, over which the first words must not be spread.
    """
    found = np.zeros_like(active)
    if len(active) < _MUSIC_HOPS or not active.any():
        return found
    vowels = _smoothed(bands[:, _VOWEL_BANDS].sum(axis=1), 3) + _ratio(_QUIETEST_DB)
    level = np.pad(10 * np.log10(vowels), (_SYLLABLE_HOPS // 2, -(-_SYLLABLE_HOPS // 2)), "edge")
    steps = np.abs(level[_SYLLABLE_HOPS:] - level[:-_SYLLABLE_HOPS])
    change = _smoothed(np.minimum(steps, _MOST_CHANGE_DB), _CHANGE_HOPS)
    speech = float(np.percentile(change[active], _SPEECH_PERCENTILE))
    if speech < _SPEECH_CHANGE_DB:  # nothing here is clearly speech, to tell music from
        return found
    for first, end in _runs(change < min(speech * _MUSIC_SHARE, _SPEECH_CHANGE_DB)):
        if end - first >= _MUSIC_HOPS:
            found[first + _PAUSE_HOPS : end - _PAUSE_HOPS] = True
    found &= active
    for first, end in _runs(active & ~found, _PAUSE_HOPS):  # its onset and its fading do change
        beside = found[max(0, first - _PAUSE_HOPS) : end + _PAUSE_HOPS]
        if end - first <= _ONSET_HOPS and beside.any():
            found[first:end] = True
    return found


def _is_struck(power: Powers) -> bool:
    """Whether a sound peaks at once and then only dies away, as a click or a door does."""
    heard = power[np.argmax(power > power.max() * _ratio(-20)) :]
    fall = heard[heard.argmax() :]
    loud = np.count_nonzero(fall > fall[0] * _ratio(-6))
    fading = np.count_nonzero(fall > fall[0] * _ratio(-18))
    return bool(heard.argmax() <= _KNOCK_RISE_HOPS and loud <= max(_CLICK_HOPS, 0.45 * fading))


def _is_voiced(path: Path, hops: Sequence[int]) -> bool:
    """Whether the sound repeats itself at a voice's pitch around any of these hops."""
    shortest, longest = (SAMPLE_RATE // hz for hz in _PITCHES_HZ)
    for pcm in read_spans(path, [(2 * _HOP * max(0, hop - 1), 6 * _HOP) for hop in hops]):
        samples = np.frombuffer(pcm, "<i2").astype(np.float64)
        spectrum = np.abs(np.fft.rfft(samples - samples.mean(), SAMPLE_RATE // 8))  # 8 Hz a bin
        spectrum[: _BAND_EDGES_HZ[1] // 8] = 0
        # Flatter than the power spectrum, so that noise in a narrow band does not pass for a pitch.
        likeness = np.fft.irfft(spectrum**1.5)
        if likeness[shortest:longest].max() > _VOICED_LIKENESS * likeness[0]:
            return True
    return False


def _floor(power: Powers, hops: int) -> Powers:
    """Return the curve without its peaks that are shorter than `hops`. Steps stay in place."""
    hops = min(hops, len(power))
    lowest = -_sliding_max(-power, hops)
    return _sliding_max(np.pad(lowest, hops - 1), hops)


def _highest(power: Powers, within_hops: int) -> Powers:
    return _sliding_max(np.pad(power, within_hops), 2 * within_hops + 1)


def _sliding_max(values: Powers, length: int) -> Powers:
    """Return the maximum of every window of this length, in log(length) passes."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        values, covered = np.maximum(values[:-step], values[step:]), covered + step
    return values


def _smoothed(power: Powers, hops: int) -> Powers:
    weights = np.full(hops, 1 / hops, np.float32)
    return np.convolve(np.pad(power, hops // 2, "symmetric"), weights, "valid").astype(np.float32)


def _runs(flags: Flags, least_gap: int = 1) -> list[list[int]]:
    """Return the first and end hop of each run of true flags, joined across shorter gaps."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    bridged = 2 * np.flatnonzero(edges[2::2] - edges[1:-1:2] < least_gap)
    runs: list[list[int]] = np.delete(edges, [*bridged + 1, *bridged + 2]).reshape(-1, 2).tolist()
    return runs


def _ratio(decibels: float) -> float:
    return float(10 ** (decibels / 10))
