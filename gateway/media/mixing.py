"""Mix any number of channels to mono, and bring a loud mix within full scale. No I/O.

A mix starts from weights that suit the layout. Mixing also measures the channels, and where that
shows that a voice was lost, the caller decodes again with better weights.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # mono, or channels x time
Layout = tuple[str, ...]  # FFmpeg's name for each channel
Weights = NDArray[np.float32]

SILENT_PEAK = 0.001  # -60 dBFS
_MAX_SAMPLE = 2.0**31  # some writers store 32-bit integers' values as floats
# A downmix by ITU-R BS.775, with left and right then averaged.
_SPEAKERS = {"FC": 0.5**0.5, "FL": 0.5, "FR": 0.5, "FLC": 0.5, "FRC": 0.5, "BC": 0.5}
_OTHER_SPEAKER = 0.5**1.5
_BASS_SPEAKERS = ("LFE", "LFE2")
_BASS_HZ = 150  # a bass channel stops at 120 Hz
_CANCELLED = 0.1  # of the energy
_HEADROOM = 4  # 12 dB


class ChannelMixer:
    """Mixes blocks to mono, and measures the channels of each layout that it meets."""

    def __init__(self, weights: Mapping[Layout, Weights]) -> None:
        self._weights = dict(weights)
        self._products: dict[Layout, NDArray[np.float64]] = {}  # of each pair of channels
        self._not_bass: dict[Layout, set[int]] = {}

    def mix(self, block: Samples, layout: Layout, rate: int) -> Samples:
        """Return the block as mono. It may exceed full scale."""
        if not np.abs(block).max() <= _MAX_SAMPLE:
            block = np.nan_to_num(block, posinf=1, neginf=-1).clip(-_MAX_SAMPLE, _MAX_SAMPLE)
        if len(layout) == 1:
            return np.asarray(block[0])
        if layout not in self._weights:
            self._weights[layout] = layout_weights(layout)
        self._products[layout] = self._products.get(layout, 0) + (block @ block.T).astype(float)
        self._not_bass.setdefault(layout, set()).update(
            channel
            for channel, name in enumerate(layout)
            if name in _BASS_SPEAKERS and _is_above_bass(block[channel], rate)
        )
        return self._weights[layout] @ block

    def better_weights(self) -> dict[Layout, Weights]:
        """Return new weights for each layout whose mix lost sound."""
        better = {}
        for layout, products in self._products.items():
            weights = self._weights[layout].copy()
            # Encoders call any six channels 5.1, so a microphone may be on the bass channel.
            weights[list(self._not_bass[layout])] = _OTHER_SPEAKER
            weights = _in_phase(weights, products)
            if not np.array_equal(weights, self._weights[layout]):
                better[layout] = weights
        return better


def layout_weights(layout: Layout) -> Weights:
    """Return each channel's share of the mix."""
    if len(layout) == 2:
        weights = [0.5, 0.5]
    elif layout[0] == "AMBI0":  # it hears every direction, and adding the others would mute one
        weights = [float(name == "AMBI0" or not name.startswith("AMBI")) for name in layout]
    elif "NONE" in layout:
        # A microphone to a channel. An average would bury the one that is in use.
        weights = [1.0] * len(layout)
    else:
        weights = [
            0 if name in _BASS_SPEAKERS else _SPEAKERS.get(name, _OTHER_SPEAKER) for name in layout
        ]
    return np.array(weights, np.float32)


def _is_above_bass(samples: Samples, rate: int) -> bool:
    """Return True for sound whose mean frequency, judged by its slope, is too high for bass."""
    slope = np.diff(samples)
    if np.abs(samples).max() < SILENT_PEAK:
        return False
    return bool(slope @ slope > (2 * np.pi * _BASS_HZ / rate) ** 2 * (samples @ samples))


def _in_phase(weights: Weights, products: NDArray[np.float64]) -> Weights:
    """Invert each channel that would cancel an earlier one, as a miswired cable's does."""
    weights, energies = weights.copy(), products.diagonal()
    for channel in range(1, len(weights)):
        earlier, own = weights[:channel], weights[channel]
        apart = earlier**2 * energies[:channel] + own**2 * energies[channel]
        shared = 2 * earlier * own * products[channel, :channel]
        if (apart + shared < _CANCELLED * (apart - shared)).any():
            weights[channel] = -own
    return weights


def gains_within_full_scale(peaks: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the gain at each edge of some short stretches, given the peak of each stretch.

    One gain serves the whole sound, unless a bang or a damaged sample is far above the rest.
    Only its own moment is turned down further, or speech would be lost.
    """
    usual = min(peaks.max(), _HEADROOM * max(1, float(np.quantile(peaks, 0.9))))
    padded = np.pad(peaks, 1)
    return np.asarray(1 / np.maximum(padded[:-1], padded[1:]).clip(max(1, usual)), np.float32)
