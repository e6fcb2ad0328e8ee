"""Align the words of one piece with its sound. This is the worker's side."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from gateway.core.errors import UnavailableError
from gateway.core.media import SAMPLE_RATE, StoredFile
from gateway.media.align.spelling import spell
from gateway.media.align.times import LEVEL_S, Times, is_foreign, word_times

if TYPE_CHECKING:
    from gateway.media.align.model import CtcModel


@cache
def load_model(name: str) -> "CtcModel":
    """Return the model, which stays in this process. It is downloaded if it must be."""
    try:
        from gateway.media.align.model import CtcModel

        return CtcModel(name)
    except Exception as error:  # the hub, torch and the file formats share no class of error
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UnavailableError(
            f"The model {name} (media.speech.align_model) cannot be loaded: {reason}"
        ) from None


def align_words(
    file: StoredFile, first: int, count: int, words: Sequence[str], name: str, threads: int
) -> Times | None:
    """Return the times of the words in `count` samples of the file, from sample `first`."""
    model = load_model(name)
    spellings = [spell(word, model.alphabet) for word in words]
    pcm = np.fromfile(file.path, "<i2", count, offset=2 * first)
    if is_foreign(spellings) or not pcm.any():
        return None
    samples = pcm.astype(np.float32) / np.float32(2**15)
    hop = round(LEVEL_S * SAMPLE_RATE)
    level = np.pad(samples, (0, -len(samples) % hop)).reshape(-1, hop).std(axis=1)
    loud = level > max(2 * np.percentile(level, 5), 0.02 * np.percentile(level, 95))
    return word_times(model.hear(samples, threads), spellings, loud, len(samples) / SAMPLE_RATE)
