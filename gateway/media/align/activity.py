"""Tell sound from the background in a piece, finely enough to place the edges of words.

The mel bands are librosa's, and the transform is NumPy's: librosa's own `stft` and `rms` import a
module that numba takes 25 s to compile in each new installation or container.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gateway.core.media import SAMPLE_RATE
from gateway.media.align.times import LEVEL_S

_HOP = round(LEVEL_S * SAMPLE_RATE)
_WINDOW, _BANDS = 2 * _HOP, 8
_FLOOR_PERCENTILE, _PEAK_PERCENTILE = 10, 98
_SILENT_POWER = 1e-10
_OVER_FLOOR_DB = 8
_UNDER_PEAK_DB = 35  # anything fainter is breath or echo, however quiet the room


def loud_hops(samples: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return whether each `LEVEL_S` of the samples stands out from the background.

    Each mel band has a floor of its own, so a hum or a hiss hides only the band that it is in.
    """
    from librosa.filters import mel  # here, where a failure of numba is reported as the model's

    hops = -(-len(samples) // _HOP)
    padded = np.pad(samples, (_HOP // 2, hops * _HOP - len(samples) + _HOP // 2))
    windows = sliding_window_view(padded, _WINDOW)[::_HOP] * np.hanning(_WINDOW).astype(np.float32)
    bands = mel(sr=SAMPLE_RATE, n_fft=_WINDOW, n_mels=_BANDS)
    levels = 10 * np.log10(bands @ np.abs(np.fft.rfft(windows).T) ** 2 + _SILENT_POWER)
    floors = np.percentile(levels, _FLOOR_PERCENTILE, axis=1, keepdims=True)
    peak = np.percentile(levels.max(axis=0), _PEAK_PERCENTILE)
    return np.asarray((levels > np.maximum(floors + _OVER_FLOOR_DB, peak - _UNDER_PEAK_DB)).any(0))
