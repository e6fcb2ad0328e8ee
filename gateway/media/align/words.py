"""Align the words of one piece with its sound. This is the worker's side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from gateway.core.errors import UnavailableError
from gateway.core.media import SAMPLE_RATE, StoredFile
from gateway.media.align.activity import loud_hops
from gateway.media.align.spelling import is_foreign, spell
from gateway.media.align.times import Times, word_times

if TYPE_CHECKING:
    from gateway.media.align.model import CtcModel

# Signs in an error's message, and what the operator can do about each.
_REMEDIES = {
    "no locator available": "Set NUMBA_CACHE_DIR to a folder that the gateway may write.",
    "allocate": "Raise media.max_worker_bytes.",
    "failed to map segment": "Raise media.max_worker_bytes.",
    "start new thread": "Raise media.max_worker_bytes.",
}


@cache
def load_model(name: str) -> "CtcModel":
    """Return the model, which stays in this process. It is downloaded if it must be."""
    with _unavailable(name, "cannot be loaded"):
        from gateway.media.align.model import CtcModel

        model = CtcModel(name)
        loud_hops(np.zeros(SAMPLE_RATE, np.float32))  # imports librosa
        return model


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
    with _unavailable(name, "failed"):
        emissions = model.hear(samples, threads)
    return word_times(emissions, spellings, loud_hops(samples), len(samples) / SAMPLE_RATE)


@contextmanager
def _unavailable(name: str, what: str) -> Iterator[None]:
    """Turn a library's error into one that names the model's setting."""
    try:
        yield
    except MemoryError:  # the pool replaces this worker, and names its limit
        raise
    except Exception as error:  # the hub, torch and the file formats share no class of error
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        remedy = next((text for sign, text in _REMEDIES.items() if sign in reason), "")
        message = f"The model {name} (media.speech.align_model) {what}: {reason}. {remedy}"
        raise UnavailableError(message.rstrip()) from None
