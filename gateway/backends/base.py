"""The interface that every kind of backend implements, and the types that cross it."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from gateway.backends.errors import own_refusal
from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import BackendError, BackendRefusedError
from gateway.core.events import Note
from gateway.core.plain import RawBatch
from gateway.core.request import Json, Task
from gateway.planning.capabilities import Capabilities

TraceHeaders = Mapping[str, str]  # the headers that tie a request to its upstream one
FRAME_TIMES = "times_ms"  # beside the URL of a sequence, for a backend that takes it as images

# OpenAI's chunks, batched as they arrive, and notes on what the backend left out of them.
RawReply = AsyncGenerator[RawBatch | Note, None]


@dataclass(frozen=True)
class Model:
    """A model that a backend lists."""

    id: str
    root: str = ""  # the repository or folder that it was loaded from
    max_model_len: int | None = None
    aliases: tuple[str, ...] = ()  # other names that the server takes for it
    on_demand: bool = False  # loaded when it is asked for, and with capabilities of its own

    @property
    def names(self) -> tuple[str, ...]:
        return self.id, *self.aliases


@dataclass(frozen=True)
class Discovery:
    """What probing a backend found."""

    capabilities: PartialCapabilities
    version: str | None = None
    complete: bool = True  # false if a probe got no answer


@dataclass(frozen=True)
class Status:
    """A backend's load and progress, as it reports them."""

    sequences: int = 0  # running and waiting, a few seconds ago
    progress: object = None  # changes while the model works; None if the server does not show it
    started_at: float | None = None
    waiting: int = 0  # of `sequences`


class Attachment:
    """A payload's placeholder for a data URL on disk, too large to hold on the event loop."""

    def __init__(
        self, path: Path, digest: str = "", span: range | None = None, prefix: str = ""
    ) -> None:
        self.path = path
        self.digest = digest  # of its content, where a backend may need to recognize it
        self.span = span  # the bytes to send, if not the whole file
        self.prefix = prefix  # what goes before them


class Backend(Protocol):
    """A server, provider or in-process model that answers chat payloads."""

    async def models(self) -> list[Model]:
        """List the models. As the health check, raises `BackendError` unless it is ready."""

    async def status(self) -> Status:
        """Return the backend's load and progress, or the defaults if it reports none."""

    async def discover(self, model: Model, configured: PartialCapabilities) -> Discovery:
        """Probe for the capabilities that the operator has not configured."""

    def notes_on(self, payload: Json, task: Task) -> list[str]:
        """Return a note on each part of the payload that this backend will not apply."""

    def chat(
        self, payload: Json, headers: TraceHeaders, *, raw: bool, task: Task = "chat"
    ) -> RawReply:
        """Send the payload, and yield the reply. Closing the generator stops the model.

        `raw` asks for the text as the model wrote it, before any parser. The payload of a
        `completion` has a prompt in place of messages, and its chunks have text in place of deltas.
        """

    def capabilities_from_error(
        self, error: BackendError, assumed: Capabilities
    ) -> PartialCapabilities | None:
        """Return the capabilities that an error shows, given those that the plan assumed."""

    def says_too_long(self, error: BackendError) -> bool:
        """Return True if the error says that the prompt exceeds the context."""

    async def close(self) -> None: ...


@runtime_checkable
class TokenCounter(Protocol):
    """A backend that can count a prompt's tokens with the model's own template and tokenizer."""

    async def count_text(self, payload: Json) -> int | None:
        """Return the tokens of the payload's prompt without its media, or None if that fails."""


@runtime_checkable
class ModelLoader(Protocol):
    """A backend that tells a model's context only once it has loaded the model."""

    async def load(self, model: Model) -> Model:
        """Have the server load the model, and return it as `models` would now list it."""


def no_completions() -> BackendRefusedError:
    """Return the refusal of a backend that has no /v1/completions."""
    return own_refusal("This backend does not take /v1/completions. Use chat.", "model")
