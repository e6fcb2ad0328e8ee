"""The request type that every wire format decodes into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gateway.chat.wishes import Wishes
from gateway.models.base import Kind

Json = dict[str, Any]
Task = Literal["chat", "completion", "transcription"]
QUOTED = "\0quoted"  # a key that marks a part as a file's text, in which no switch is meant


@dataclass(frozen=True)
class Stored:
    """Media on disk. A client's own JPEG sequence is stored as its frames, end to end."""

    path: Path
    digest: str  # of the content, which is what the cache knows it by
    frame_bytes: tuple[int, ...] = ()


@dataclass
class MediaPart:
    message: int
    index: int
    declared: Kind | None  # only a hint: the content decides what it is
    source: str | Stored  # a URL, until its bytes are stored
    old: bool  # it comes before the last assistant message
    extra: Json = field(default_factory=dict)  # keys beside the URL, such as `detail`
    name: str = ""  # the file name and type that the client gave, if any
    mime: str = ""
    file_id: str = ""  # of an upload, which then supplies `source`
    label: str = ""  # its path in a request that was not written as messages

    @property
    def stored(self) -> Stored:
        assert isinstance(self.source, Stored), "probing stores every part"
        return self.source

    @property
    def param(self) -> str:
        return self.label or f"messages[{self.message}].content[{self.index}]"


@dataclass(frozen=True)
class SequenceClock:
    """How the client timed its own JPEG sequences: frame i is at indices[i] / fps seconds."""

    fps: float = 1.0
    indices: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Tools:
    schemas: dict[str, Json]  # name -> JSON Schema of the parameters
    choice: str  # auto, none, required or named
    parallel: bool
    name: str = ""  # of the tool that a named choice demands

    @property
    def must_call(self) -> bool:
        return self.choice in ("required", "named")


@dataclass(frozen=True)
class Thinking:
    switch: bool | None = None
    budget: int | None = None
    hidden: bool = False
    as_answer: bool = False  # copy the thought to the content if no answer follows


@dataclass
class ChatRequest:
    model: str | None
    messages: list[Json]  # media parts are emptied here, and live in `media`
    media: list[MediaPart]
    fields: Json  # everything else that goes upstream
    media_kwargs: Json  # fields that only some servers accept
    stream: bool
    include_usage: bool
    n: int
    max_tokens: int | None
    thinking: Thinking
    stops: tuple[str, ...]
    structured: bool
    tools: Tools | None
    wishes: Wishes
    clock: SequenceClock
    text_tokens: int  # estimated, with the tools
    notes: list[str]
    repairs: list[str] = field(default_factory=list)  # their kinds, for metrics
    task: Task = "chat"  # a completion's prompt is in `fields`, and gets no template

    @property
    def must_call(self) -> bool:
        return self.tools is not None and self.tools.must_call

    @property
    def prefilled(self) -> bool:
        return bool(self.fields.get("continue_final_message"))
