"""What Ollama says of itself and its models, and what follows from its version. No I/O."""

import re
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from gateway.parsing.literals import parse_json

Release = tuple[int, ...]

OLDEST = (0, 12, 6)  # earlier ones cannot be told not to cut a prompt
_LOGPROBS = (0, 12, 11)
_RENDERERS_PLACE_IMAGES = (0, 23, 4)
_LLAMA_SERVER = (0, 30, 0)  # from here on it runs GGUF models in llama.cpp's server
_FORMAT_WITHOUT_THINKING = (0, 31, 2)
_FROM_SOURCE = (0, 0, 0)
_NEWEST = (9999,)
_LEAST_VISION_CONTEXT = 2048  # it raises a smaller one
_PARAMETER = re.compile(r"^(\w+) +(.+)$", re.MULTILINE)


class Version(Struct, frozen=True):
    version: str

    @property
    def release(self) -> Release:
        numbers = tuple(map(int, re.findall(r"\d{1,6}", self.version)[:3]))
        return _NEWEST if numbers in (_FROM_SOURCE, ()) else numbers


class Entry(Struct, frozen=True):
    """A model in /api/tags, or a loaded one in /api/ps."""

    name: str
    digest: str = ""
    remote_host: str = ""  # of a cloud model
    context_length: int = 0


class ModelEntries(Struct, frozen=True):
    models: tuple[Entry, ...] | None


class Shown(Struct, frozen=True):
    """The reply of /api/show."""

    capabilities: tuple[str, ...] = ()
    modelfile: str = ""
    parameters: str = ""
    model_info: dict[str, Any] | None = None


@dataclass(frozen=True)
class ModelInfo:
    """What one model can do on one release of Ollama."""

    capabilities: frozenset[str] = frozenset()
    architecture: str = ""
    trained_context: int | None = None
    num_ctx: int | None = None  # from its Modelfile
    stops: tuple[str, ...] = ()  # likewise
    places_media: bool = False  # `[img]` in a message stands for its next image
    formats_without_thinking: bool = True  # /api/chat applies `format` when thinking is off
    applies_penalties: bool = True
    has_logprobs: bool = True

    @property
    def thinks(self) -> bool:
        return "thinking" in self.capabilities

    @property
    def takes_media(self) -> bool:
        return not self.capabilities.isdisjoint(("vision", "audio"))

    def context_for(self, num_ctx: int | None) -> int | None:
        """Return the context that Ollama gives this model when asked for `num_ctx`."""
        if not num_ctx:
            return None
        least = _LEAST_VISION_CONTEXT if "vision" in self.capabilities else 0
        return min(max(num_ctx, least), self.trained_context or num_ctx)


def describe(shown: Shown, release: Release) -> ModelInfo:
    """Return what a model's /api/show means on this release."""
    facts = shown.model_info or {}
    architecture = str(facts.get("general.architecture") or "")
    parameters = [(name, parse_json(value)) for name, value in _PARAMETER.findall(shown.parameters)]
    renderer, parser = (f"\n{word} " in shown.modelfile for word in ("RENDERER", "PARSER"))
    if release >= _LLAMA_SERVER:  # any other model may use the template in its GGUF
        places_media = renderer or parser
    else:
        places_media = not renderer or release >= _RENDERERS_PLACE_IMAGES
    return ModelInfo(
        capabilities=frozenset(shown.capabilities),
        architecture=architecture,
        trained_context=_positive(facts.get(f"{architecture}.context_length")),
        num_ctx=_positive(dict(parameters).get("num_ctx")),
        stops=tuple(v for name, v in parameters if name == "stop" and isinstance(v, str)),
        places_media=places_media,
        formats_without_thinking=release >= _FORMAT_WITHOUT_THINKING
        or not (parser and "thinking" in shown.capabilities),
        applies_penalties=release >= _LLAMA_SERVER,
        has_logprobs=release >= _LOGPROBS,
    )


def _positive(value: object) -> int | None:
    # Go prints a million as 1e+06.
    return int(value) if isinstance(value, int | float) and 1 <= value < 2**31 else None
