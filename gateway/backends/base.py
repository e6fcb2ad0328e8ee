"""The interface that every kind of backend offers."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gateway.chat.request import Json, Task
from gateway.config.traits import Traits
from gateway.errors import BackendError, BackendRefusedError
from gateway.fit.capabilities import Capabilities

Tracing = Mapping[str, str]  # the headers that tie a request to its upstream one
FRAME_TIMES = "times_ms"  # beside the URL of a sequence, for a backend that takes it as images


@dataclass(frozen=True)
class Model:
    id: str
    root: str = ""  # the repository or folder that it was loaded from
    max_model_len: int | None = None


@dataclass(frozen=True)
class Discovery:
    traits: Traits
    version: str | None = None
    prints_lists: bool = False  # its template shows the model some text as a Python list
    complete: bool = True  # false if a probe got no answer


@dataclass(frozen=True)
class Status:
    sequences: int = 0  # running and waiting, a few seconds ago
    progress: object = None  # changes while the model works; None if the server does not show it
    started_at: float | None = None


class Attachment:
    """Stands in a payload for a data URL that is too large to hold on the event loop."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Backend(Protocol):
    async def models(self) -> list[Model]:
        """Also the health check: raises BackendError unless it can take requests."""

    async def status(self) -> Status: ...

    async def reveal(self, model: Model, written: Traits) -> Discovery:
        """Find out what the operator has not written."""

    def chat(
        self, payload: Json, headers: Tracing, notes: list[str], *, raw: bool, task: Task = "chat"
    ) -> AsyncGenerator[list[Json], None]:
        """The reply as OpenAI chunks, batched as they arrive. Closing it stops the model.

        A backend that cannot apply part of the payload says so in `notes`. `raw` asks for the
        text as the model wrote it, before any parser. The payload of a `completion` has a prompt
        in place of messages, and its chunks have text in place of deltas.
        """

    def lesson(self, error: BackendError, believed: Capabilities) -> Traits | None:
        """What a refusal shows about the backend, if anything."""

    def says_too_long(self, error: BackendError) -> bool: ...

    async def close(self) -> None: ...


def no_completions() -> BackendRefusedError:
    refusal = BackendRefusedError("Only vLLM backends take /v1/completions. Use chat.", "model")
    refusal.anywhere = False
    return refusal
