"""Run a CTC speech model on the CPU. Importing this loads torch, so only a worker does."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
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
_WINDOW_FRAMES, _CONTEXT_FRAMES = 400, 20
_QUANTISED = ("q_proj", "k_proj", "v_proj", "out_proj", "intermediate_dense")
_HUB_TIMEOUT_S = 10


class CtcModel:
    """A model of wav2vec2's kind, which gives each letter a probability in every frame."""

    def __init__(self, name: str) -> None:
        if name.startswith(("/", ".")) and not Path(name).is_dir():
            raise ValueError("there is no such folder")
        torch.set_num_threads(1)  # windows run side by side, which wastes less on a busy machine
        try:
            self._load(name, local_files_only=True)  # a host that is offline waits for no hub
        except Exception:  # a download that was cut short leaves any of several errors
            if Path(name).is_dir():
                raise
            _check_hub(name)
            self._load(name, local_files_only=False)

    def _load(self, name: str, *, local_files_only: bool) -> None:
        options = {"local_files_only": local_files_only, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if getattr(config, "inputs_to_logits_ratio", None) != _FRAME:
            raise ValueError(f"it is a {config.model_type} model, and not of wav2vec2's kind")
        tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(name, **options)
        precision = fastest_precision()
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        self._model = transformers.AutoModelForCTC.from_pretrained(name, dtype=dtype, **options)
        if precision == "int8":
            _quantise(self._model.base_model.encoder)
        tokens = tokenizer.get_vocab()
        self.alphabet = {text.lower(): token for text, token in tokens.items() if len(text) == 1}
        self._blank, self._space = tokenizer.pad_token_id, tokenizer.word_delimiter_token_id

    def hear(self, samples: NDArray[np.float32], threads: int) -> Emissions:
        """Return the scores of each frame. They are the same on any number of threads."""
        frames = -(-len(samples) // _FRAME)
        # Silence is the context at both ends: a word at the very edge is often misheard.
        margin = _CONTEXT_FRAMES * _FRAME + (_FIELD - _FRAME) // 2
        padded = np.pad(samples, (margin, frames * _FRAME - len(samples) + margin))
        windows = 1 if frames <= _WINDOW_FRAMES else 2 * -(-frames // (2 * _WINDOW_FRAMES))
        cuts = np.linspace(0, frames, windows + 1).astype(int)  # an even number fills two cores

        def window(limits: tuple[int, int]) -> Scores:
            first, end = limits
            sound = padded[first * _FRAME : end * _FRAME + 2 * margin]
            return self._logits(sound)[_CONTEXT_FRAMES:-_CONTEXT_FRAMES]

        with ThreadPoolExecutor(threads) as pool:
            logits = np.concatenate(list(pool.map(window, pairwise(cuts))))
        return Emissions(logits - logits.max(axis=1, keepdims=True), self._blank, self._space)

    def _logits(self, samples: NDArray[np.float32]) -> Scores:
        normal = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        with torch.inference_mode():
            inputs = torch.from_numpy(normal)[None].to(self._model.dtype)
            logits: Scores = self._model(inputs).logits[0].float().numpy()
        return logits


def _check_hub(name: str) -> None:
    """Raise unless the hub offers the model. A download would try a silent hub for minutes."""
    try:
        url = huggingface_hub.hf_hub_url(name, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_S)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise OSError(
            f"it is not on this host, and Hugging Face did not give it ({reason}). "
            "With no network, name a folder that holds it"
        ) from None


def fastest_precision() -> Literal["bfloat16", "int8", "float32"]:
    """Return the type of number in which this processor runs the model soonest."""
    if torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    # torch means to move its quantisation to another package.
    can_quantise = torch.cpu._is_avx2_supported() and hasattr(torch.ao, "quantization")
    return "int8" if can_quantise else "float32"


def _quantise(encoder: Any) -> None:
    """Turn linear layers to int8, except those whose inputs have outliers that int8 ruins."""
    layers = {
        name: torch.ao.quantization.per_channel_dynamic_qconfig
        for name, layer in encoder.named_modules()
        if isinstance(layer, torch.nn.Linear) and name.endswith(_QUANTISED)
    }
    with warnings.catch_warnings(action="ignore"):
        torch.ao.quantization.quantize_dynamic(encoder, layers, inplace=True)
