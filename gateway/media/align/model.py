"""Run a CTC speech model on the CPU. Importing this loads torch, so only a worker does."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from gateway.core.media import SAMPLE_RATE
from gateway.media.align.path import Emissions, Scores
from gateway.media.align.times import FRAME_S

_FRAME = round(FRAME_S * SAMPLE_RATE)
_FIELD = 400  # the samples that one frame is made from
# Attention costs the square of a window's length, so sound is heard in short windows.
_WINDOW_FRAMES, _CONTEXT_FRAMES = 400, 25


class CtcModel:
    """A model of wav2vec2's kind, which gives each letter a probability in every frame."""

    def __init__(self, name: str) -> None:
        torch.set_num_threads(1)  # windows run side by side, which wastes less on a busy machine
        try:
            self._load(name, local_files_only=True)  # a host that is offline waits for no hub
        except OSError:
            self._load(name, local_files_only=False)

    def _load(self, name: str, *, local_files_only: bool) -> None:
        options = {"local_files_only": local_files_only, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if getattr(config, "inputs_to_logits_ratio", None) != _FRAME:
            raise ValueError(f"it is a {config.model_type} model, and not of wav2vec2's kind")
        tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(name, **options)
        self._model = transformers.AutoModelForCTC.from_pretrained(
            name, dtype=torch.float32, **options
        )
        tokens = tokenizer.get_vocab()
        self.alphabet = {text.lower(): token for text, token in tokens.items() if len(text) == 1}
        self._blank, self._space = tokenizer.pad_token_id, tokenizer.word_delimiter_token_id

    def hear(self, samples: NDArray[np.float32], threads: int) -> Emissions:
        """Return the scores of each frame. They are the same on any number of threads."""
        frames = -(-len(samples) // _FRAME)
        margin = (_FIELD - _FRAME) // 2
        padded = np.pad(samples, (margin, frames * _FRAME - len(samples) + margin))
        cuts = np.linspace(0, frames, -(-frames // _WINDOW_FRAMES) + 1).astype(int)

        def window(limits: tuple[int, int]) -> Scores:
            first, end = limits
            start = max(0, first - _CONTEXT_FRAMES)
            sound = padded[start * _FRAME : (end + _CONTEXT_FRAMES) * _FRAME + 2 * margin]
            return self._logits(sound)[first - start : end - start]

        with ThreadPoolExecutor(threads) as pool:
            logits = np.concatenate(list(pool.map(window, pairwise(cuts))))
        return Emissions(logits - logits.max(axis=1, keepdims=True), self._blank, self._space)

    def _logits(self, samples: NDArray[np.float32]) -> Scores:
        normal = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        with torch.inference_mode():
            logits: Scores = self._model(torch.from_numpy(normal)[None]).logits[0].numpy()
        return logits
