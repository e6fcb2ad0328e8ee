"""The events that a generator yields, and that every wire format encodes.

They come in chunks, each made from one chunk of the backend's reply. Fields that the gateway does
not act on ride beside them, and come back to the client as they were sent.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct  # made for every token, in a fraction of a dataclass's time


class ReasoningDelta(Struct):
    text: str


class TextDelta(Struct):
    text: str


TextEvent = ReasoningDelta | TextDelta


class ToolCallDelta(Struct):
    """One complete call: `arguments` is a JSON object."""

    index: int
    id: str
    name: str
    arguments: str


class Word(Struct, frozen=True, gc=False):
    text: str  # with its punctuation
    spaced: bool = True  # a space comes before it
    start_s: float = 0
    end_s: float = 0


class Cue(Struct, frozen=True):
    """One subtitle."""

    start_s: float
    end_s: float
    text: str
    lines: tuple[str, ...]  # the text as it is shown


class Segment(Struct):
    """A timed stretch of a transcript. It has words and cues only if they were asked for."""

    start_s: float
    end_s: float
    text: str
    words: Sequence[Word] = ()
    cues: Sequence[Cue] = ()


class Finish(Struct):
    reason: str
    context_full: bool = False  # the reason is "length", and the context allowed under `max_tokens`


Event = TextEvent | ToolCallDelta | Segment | Finish


class Note(Struct):
    """A backend's word, in mid-reply, that it changed or left out something."""

    text: str


class Usage(Struct, frozen=True):
    """What one or more model calls used. A count that no backend gave is 0."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    audio_s: float = 0  # the length of a transcribed recording
    reported: dict[str, Any] = {}  # the backends' own objects, so that unknown counts pass through

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.audio_s + other.audio_s,
            _summed(self.reported, other.reported),
        )


def usage_of(prompt_tokens: int, completion_tokens: int) -> dict[str, int]:
    """Return OpenAI's `usage` object for these counts."""
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def _summed(first: Any, second: Any) -> Any:
    """Add two JSON values key by key. Of values that are not counts, the second wins."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _summed(first.get(key), value) for key, value in second.items()}
    if type(first) in (int, float) and type(second) in (int, float):
        return first + second
    return first if second is None else second


class ChoiceDelta(Struct):
    """What one choice gained from one chunk."""

    index: int
    events: list[Event]
    extra: dict[str, Any] = {}  # the choice's other fields, such as logprobs
    message_extra: dict[str, Any] = {}  # such as refusal


class Chunk(Struct):
    choices: list[ChoiceDelta]
    extra: dict[str, Any] = {}  # such as id and model
    usage: Usage | None = None  # so far, if the backend says
    last: bool = False  # it holds every choice's Finish, and the whole request's usage


class ChunkSink(Protocol):
    """Takes a stream's chunks at once, in place of their being yielded."""

    def is_ready(self) -> bool: ...

    def put(self, chunks: list[Chunk]) -> None: ...

    def put_text(self, event: TextEvent) -> None:
        """Take a chunk that differs from the one before only in the text of its one event."""


# Chunks that arrived together come together. Its reader may send it a sink, to use until it next
# yields. A flow that reads it with `async for` sends none, and so sees every chunk.
ChunkStream = AsyncGenerator[list[Chunk], ChunkSink | None]


def events_in(chunks: Iterable[Chunk]) -> Iterator[Event]:
    return (event for chunk in chunks for choice in chunk.choices for event in choice.events)


def text_of(events: Iterable[Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, TextDelta))


def finish_reason(events: Iterable[Event]) -> str | None:
    return next((event.reason for event in events if isinstance(event, Finish)), None)
