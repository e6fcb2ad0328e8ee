"""Run SmolVLM2 and Whisper on the CPU. Importing this loads torch, so only `--local` does."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from gateway.backends.local.grammar import Grammar, GrammarCompiler
from gateway.backends.local.options import GenerationOptions
from gateway.backends.local.prompt import Prompt
from gateway.core.errors import ConfigError
from gateway.core.media import SAMPLE_RATE
from gateway.core.request import Json

SILENT_PEAK = 0.001
_WINDOW_SAMPLES = 30 * SAMPLE_RATE
_END_OF_TURN = "<end_of_utterance>"
_CACHED_PICTURES = 128  # each holds 1 MB


@dataclass(frozen=True)
class Token:
    """One generated token. `ends` is True if it ends the turn."""

    text: str  # empty while a character is incomplete
    logprobs: Json | None
    ends: bool


class SpeechModel:
    """Whisper, for transcribing 16 kHz mono audio."""

    def __init__(self, name: str) -> None:
        _load_config(name, "whisper", "local.speech_model")
        self._processor = transformers.WhisperProcessor.from_pretrained(name)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32
        )

    def transcribe(self, samples: NDArray[np.float32], checkpoint: Callable[[], None]) -> str:
        """Return the transcript. `checkpoint` is called between windows, and may raise to stop."""
        if np.abs(samples).max() < SILENT_PEAK:  # Whisper makes words up for silence
            return ""
        long = len(samples) > _WINDOW_SAMPLES
        long_form: Json = {"truncation": False, "padding": "longest"} if long else {}
        features = self._processor(
            samples,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **long_form,
        )
        multilingual = getattr(self._model.generation_config, "is_multilingual", False)
        ids = self._model.generate(
            **features,
            task="transcribe" if multilingual else None,
            return_timestamps=long,  # how it finds where the next window starts
            monitor_progress=lambda _: checkpoint(),
        )
        return str(self._processor.batch_decode(ids, skip_special_tokens=True)[0]).strip()


class VisionModel:
    """SmolVLM2, for generating text from a prompt with pictures."""

    def __init__(self, name: str, dtype: str) -> None:
        config = _load_config(name, "smolvlm", "local.model")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype=getattr(torch, dtype)
        )
        self.context = int(config.text_config.max_position_embeddings)
        self._side = config.vision_config.image_size
        count = (self._side // config.vision_config.patch_size // config.scale_factor) ** 2
        edge = "<fake_token_around_image>"
        self._tile = self._encode_markup(f"{edge}<global-img>{'<image>' * count}{edge}")
        self._stop_ids = {*self._encode_markup(_END_OF_TURN), self._tokenizer.eos_token_id}
        self._image_id = config.image_token_id
        # Encoding a picture is most of a prompt's cost, and a follow-up has the same pictures.
        self._features = lru_cache(_CACHED_PICTURES)(self._encode_pixels)
        self.grammars = GrammarCompiler(
            self._tokenizer.backend_tokenizer.to_str(),
            config.text_config.vocab_size,
            sorted(self._stop_ids),
        )

    def encode(self, prompt: Prompt) -> list[int]:
        """Return the prompt's token ids.

        The stock processor is not used, since it needs torchvision and reads markup in users' text.
        """
        ids = self._encode_markup("<|im_start|>")
        for role, segments in prompt.turns:
            text = role.capitalize() + (":" if segments[0] is None else ": ")
            for segment in segments:
                if segment is None:
                    ids, text = ids + self._encode_text(text) + self._tile, ""
                else:
                    text += segment
            ids += self._encode_text(text) + self._encode_markup(f"{_END_OF_TURN}\n")
        return ids + self._encode_markup("Assistant:")

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def embed(
        self, ids: list[int], pictures: list[Image.Image], checkpoint: Callable[[], None]
    ) -> Any:
        """Return the prompt's embeddings. `checkpoint`, called for each picture, may raise."""
        tokens = torch.tensor([ids])
        embeddings = self._model.get_input_embeddings()(tokens)
        features = []
        for picture in pictures:
            checkpoint()
            square = picture.convert("RGB").resize((self._side,) * 2, Image.Resampling.LANCZOS)
            features.append(self._features(square.tobytes()))
        if features:
            embeddings[tokens == self._image_id] = torch.cat(features)
        return embeddings

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def generate(
        self, embeddings: Any, options: GenerationOptions, grammar: Grammar | None, choice: int
    ) -> Iterator[Token]:
        """Yield tokens without end. The caller decides when to stop."""
        rng = torch.Generator()
        rng.manual_seed(rng.seed() if options.seed is None else options.seed + choice)
        grammar = grammar and grammar.copy()
        inputs = {"inputs_embeds": embeddings}
        generated: list[int] = []
        emitted = ""
        while True:
            output = self._model(**inputs, use_cache=True, logits_to_keep=1)
            scores = logits = output.logits[0, -1].float()
            if grammar:
                scores = logits.where(torch.from_numpy(grammar.allowed()), -torch.inf)
            generated.append(_sample_token(scores, generated, options, rng))
            text = self._decode(generated).lstrip().rstrip("\ufffd")
            logprobs = self._logprobs(logits, generated[-1], options) if options.logprobs else None
            yield Token(text[len(emitted) :], logprobs, generated[-1] in self._stop_ids)
            emitted = text
            if grammar:
                grammar.consume(generated[-1])
            inputs = {
                "input_ids": torch.tensor([generated[-1:]]),
                "cache": output.cache,
            }

    def _encode_pixels(self, rgb: bytes) -> Any:
        square = torch.frombuffer(bytearray(rgb), dtype=torch.uint8).view(self._side, self._side, 3)
        pixels = square.permute(2, 0, 1) / 127.5 - 1
        return self._model.get_image_features(pixels[None, None]).pooler_output[0]

    def _logprobs(self, logits: Any, chosen: int, options: GenerationOptions) -> Json:
        logprobs = logits.log_softmax(-1)

        def entry(token: int) -> Json:
            text = self._tokenizer.decode([token])
            return {"token": text, "logprob": float(logprobs[token]), "bytes": list(text.encode())}

        best = logprobs.topk(options.top_logprobs).indices.tolist()
        return entry(chosen) | {"top_logprobs": [entry(token) for token in best]}

    def _encode_markup(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _encode_text(self, text: str) -> list[int]:
        return list(
            self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))


def _sample_token(logits: Any, generated: list[int], options: GenerationOptions, rng: Any) -> int:
    """Choose the next token, after penalties, temperature, top-k and top-p."""
    counts = torch.bincount(torch.tensor(generated, dtype=torch.long), minlength=len(logits))
    scores = (
        logits - options.frequency_penalty * counts - options.presence_penalty * (counts > 0)
    )[None]
    if options.temperature < 0.01:
        return int(scores.argmax())
    scores = scores / options.temperature
    if options.top_k > 0:
        scores = transformers.TopKLogitsWarper(options.top_k)(None, scores)
    scores = transformers.TopPLogitsWarper(options.top_p)(None, scores)
    return int(torch.multinomial(scores.softmax(-1), 1, generator=rng))


def show_only_downloads() -> None:
    """Silence transformers' warnings and progress bars, except those for downloads."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.enable_progress_bars()
    if not sys.stderr.isatty():
        # The hub's own switch for showing progress in a log.
        os.environ.setdefault("TQDM_POSITION", "-1")


def _load_config(name: str, expected: str, key: str) -> Any:
    """Return the model's config, or raise `ConfigError` if it is of another type."""
    config = transformers.AutoConfig.from_pretrained(name)
    if config.model_type != expected:
        raise ConfigError(f"{key}: {name} is a {config.model_type} model; name a {expected} one")
    return config
