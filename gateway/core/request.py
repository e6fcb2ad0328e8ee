"""The request that every wire format decodes into, with its messages and their parts.

What the gateway acts on is typed. Everything else travels in an `extra`, under the name that
vLLM's chat API gives it, and reaches the backend as it came.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct, structs

from gateway.core.media import MediaKind, StoredFile
from gateway.core.options import NO_GATEWAY_OPTIONS, NO_PART_OPTIONS, GatewayOptions, PartOptions

Json = dict[str, Any]
Task = Literal["chat", "completion", "transcription"]
NO_THINKING_LIMIT = -1
NO_EXTRA: Json = {}  # never changed; sharing it spares a long conversation two dicts a message


# A conversation from a worker unpickles far faster as structs. They form no cycles, so with
# gc=False a long one does not lengthen every garbage collection.
class Text(Struct, frozen=True, gc=False):
    text: str
    quoted: bool = False  # it is from a file or a form field, so a /think in it is no switch
    extra: Json = msgspec.field(default_factory=lambda: NO_EXTRA)


@dataclass(frozen=True)
class Media:
    """An image, a video, a recording or a file, with the options that apply to it alone."""

    param: str  # its path in the client's request, which identifies it in errors and notes
    source: str | StoredFile  # a URL, until its bytes are stored
    declared: MediaKind | None = None  # only a hint: the content decides what it is
    options: PartOptions = NO_PART_OPTIONS
    name: str = ""  # the file name and type that the client gave, if any
    mime: str = ""
    file_id: str = ""  # of an upload, which then supplies `source`
    extra: Json = field(default_factory=dict)  # keys beside the URL, such as `detail`
    # `Request.media` fills in these two.
    message: int = 0
    old: bool = False  # it comes before the last assistant message

    @property
    def stored(self) -> StoredFile:
        assert isinstance(self.source, StoredFile), "probing stores every part"
        return self.source

    @property
    def unreadable_text(self) -> str:
        """What the model reads in the part's place, if an earlier turn's file cannot be read."""
        return f"[An earlier {self.declared or 'file'} could not be read, and was omitted here.]\n"


class Reasoning(Struct, frozen=True, gc=False):
    text: str


class ToolCall(Struct, frozen=True, gc=False):
    """A call that the model made in an earlier turn."""

    id: str | None
    name: str | None
    arguments: str
    extra: Json = {}
    function_extra: Json = {}


Content = Text | Media


class ToolResult(Struct, frozen=True, gc=False):
    """The one part of a tool message."""

    call_id: str | None
    content: tuple[Content, ...]


Part = Text | Media | Reasoning | ToolCall | ToolResult


class Message(Struct, frozen=True, gc=False):
    role: str
    parts: tuple[Part, ...]
    listed: bool = False  # the content is a list, which templates print otherwise than a string
    extra: Json = msgspec.field(default_factory=lambda: NO_EXTRA)

    @property
    def content(self) -> list[Content]:
        """The text and media, with those of a tool result."""
        found: list[Content] = []
        for part in self.parts:
            if type(part) is Text or type(part) is Media:
                found.append(part)
            elif type(part) is ToolResult:
                found += part.content
        return found

    def with_content(self, content: Iterable[Content]) -> "Message":
        """Return a copy with other text and media, and the same reasoning and calls."""
        if self.parts and isinstance(result := self.parts[0], ToolResult):
            return structs.replace(self, parts=(ToolResult(result.call_id, tuple(content)),))
        others = [part for part in self.parts if type(part) in (Reasoning, ToolCall)]
        return structs.replace(self, parts=(*content, *others))


class Tool(Struct, frozen=True, gc=False):
    name: str
    parameters: Json | None  # a JSON Schema
    extra: Json = {}
    function_extra: Json = {}  # such as `description` and `strict`


@dataclass(frozen=True)
class Tools:
    offered: tuple[Tool, ...]
    choice: Literal["auto", "none", "required", "named"] = "auto"
    parallel: bool = True
    name: str = ""  # of the tool that a named choice demands
    restricted: bool = False  # the client forbade its other tools, so only these may be called

    @cached_property
    def schemas(self) -> dict[str, Json]:
        return {tool.name: tool.parameters or {} for tool in self.offered}

    @property
    def must_call(self) -> bool:
        return self.choice in ("required", "named")


@dataclass(frozen=True)
class ThinkingOptions:
    switch: bool | None = None
    budget: int | None = None
    grace: int | None = None  # tokens past the budget in which to end the reasoning
    effort: str | None = None  # such as "low", which only providers read
    hidden: bool = False
    as_answer: bool = False  # copy the reasoning to the content if no answer follows
    default: bool | None = None  # the wire format's, in place of the backend's, with no switch
    keep_history: bool = False  # show the model the reasoning of all earlier turns


@dataclass(frozen=True)
class SequenceClock:
    """How the client timed its own JPEG sequences: frame i is at indices[i] / fps seconds."""

    fps: float = 1.0
    indices: tuple[int, ...] | None = None


@dataclass(frozen=True)
class TranscriptionOptions:
    language: str = ""
    hints: str = ""  # names and terms, for their spelling
    temperature: float = 0
    timed: bool = False  # the reply needs cues
    granularities: frozenset[str] = frozenset()  # of "segment" and "word", those asked for


class Outline(Struct, frozen=True):
    """What planning asks of a conversation, found once, where the request is decoded.

    The event loop could not afford a pass over a very long one for each question.
    """

    messages: Sequence[Message]
    media: list[Media]  # each with its place in the conversation
    indexes: list[int]  # of each of those, in its message's content
    turns: int  # the messages of the user, the assistant and tools
    has_answers: bool
    has_results: bool
    switches: dict[str, bool | None]  # what `switch_in_text` has found, by pattern

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Outline":
        found: list[tuple[int, int, Media]] = []
        last_answer, turns, has_results = -1, 0, False
        for at, message in enumerate(messages):
            role, parts = message.role, message.parts
            turns += role in ("user", "assistant", "tool")
            has_results = has_results or role == "tool"
            if role == "assistant":
                last_answer = at
            elif len(parts) != 1 or type(parts[0]) is not Text:
                found += [(at, n, p) for n, p in enumerate(message.content) if type(p) is Media]
        media = [replace(part, message=at, old=at < last_answer) for at, _, part in found]
        indexes = [index for _, index, _ in found]
        return cls(messages, media, indexes, turns, last_answer >= 0, has_results, {})

    def with_media(self, new: Mapping[str, Media]) -> "Outline":
        """Return the outline of a copy of the messages, with these parts, by their `param`."""
        media = [
            replace(new.get(part.param, part), message=part.message, old=part.old)
            for part in self.media
        ]
        messages = list(self.messages)
        contents = {at: messages[at].content for at in {part.message for part in media}}
        for part, index in zip(media, self.indexes, strict=True):
            contents[part.message][index] = part
        for at, content in contents.items():
            messages[at] = messages[at].with_content(content)
        return structs.replace(self, messages=messages, media=media)


_NO_OUTLINE = Outline.of(())
DEFAULT_THINKING, DEFAULT_CLOCK = ThinkingOptions(), SequenceClock()


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    text_tokens: int  # estimated, with the tools; of a completion's prompts, the longest
    model: str | None = None
    task: Task = "chat"  # a completion's prompt is in `extra`, and gets no template
    stream: bool = False
    n: int = 1  # choices, over all of a completion's prompts
    max_tokens: int | None = None
    thinking: ThinkingOptions = DEFAULT_THINKING
    stops: tuple[str, ...] = ()
    structured: bool = False  # `extra` asks for output in a grammar
    tools: Tools | None = None
    options: GatewayOptions = NO_GATEWAY_OPTIONS  # the defaults for every media part
    clock: SequenceClock = DEFAULT_CLOCK
    transcription: TranscriptionOptions | None = None  # set to transcribe a whole recording
    other_prompt_tokens: int = 0  # of a completion's prompts but the longest
    extra: Json = field(default_factory=dict)  # such as `temperature`
    media_kwargs: Json = field(default_factory=dict)  # fields that only some servers accept
    notes: tuple[str, ...] = ()  # on what decoding changed
    repairs: tuple[str, ...] = ()  # the kinds of those changes, for metrics
    text_bytes: int = 0  # of its JSON without the media, by which work on it is offloaded
    outline: Outline = field(default=_NO_OUTLINE, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.outline.messages is not self.messages:
            object.__setattr__(self, "outline", Outline.of(self.messages))

    @property
    def media(self) -> list[Media]:
        """Every media part in order, each with its place in the conversation."""
        return self.outline.media

    def with_media(self, media: Iterable[Media]) -> Self:
        """Return a copy in which these parts replace those with the same `param`."""
        outline = self.outline.with_media({part.param: part for part in media})
        return replace(self, messages=outline.messages, outline=outline)

    @property
    def must_call(self) -> bool:
        return self.tools is not None and self.tools.must_call

    @property
    def prefilled(self) -> bool:
        return bool(self.extra.get("continue_final_message"))

    @property
    def ignore_eos(self) -> bool:
        """Whether the reply must run to `max_tokens`, as in a load test."""
        return bool(self.extra.get("ignore_eos"))
