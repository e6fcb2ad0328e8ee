"""Hold a reply that was written without its format, and decide which of its choices stand. No I/O.

No text reaches the client unless it is known to obey the format, because clients parse the text
beside a tool call too. Only `json_object` is checked here. The model was never shown a schema, and
a server's grammar is stricter than a validator, so an answer to one is always asked for again.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import msgspec
from msgspec import structs

from gateway.core.errors import BackendError
from gateway.core.events import (
    ChoiceDelta,
    Chunk,
    Event,
    TextDelta,
    TextEvent,
    ToolCallDelta,
    events_in,
    finish_reason,
    text_of,
)
from gateway.core.request import Request
from gateway.parsing.buffers import MAX_HELD_CHARS

_FORMAT_FIELDS = ("response_format", "structured_outputs")
_CONSTRAINTS = ("json", "json_object", "regex", "choice", "grammar", "structural_tag")
_CHUNK_COST = 32  # in characters, so that a flood of empty chunks meets the limit too


def answer_format(request: Request) -> str | None:
    """Return the kind of format that the answer must obey, by its key in `structured_outputs`.

    None is for a request to leave as it is: the backend refuses a malformed format at once, and a
    structural tag is the client's own grammar for its calls.
    """
    asked, outputs = (request.extra.get(name) or {} for name in _FORMAT_FIELDS)
    if not isinstance(outputs, dict):
        return None
    kinds = {kind for kind in _CONSTRAINTS if outputs.get(kind) is not None}
    match asked:
        case {"type": "json_object"}:
            kinds.add("json_object")
        case {"type": "json_schema", "json_schema": {"schema": dict()}}:
            kinds.add("json")
        case {"type": kind} if kind != "text":
            return None
    return kinds.pop() if len(kinds) == 1 and "structural_tag" not in kinds else None


def without_format(request: Request) -> Request:
    extra = {key: value for key, value in request.extra.items() if key not in _FORMAT_FIELDS}
    return replace(request, structured=False, extra=extra)


def answer_only(request: Request, n: int) -> Request:
    """Return the request for `n` answers. Its prompt keeps the tools, for the prefix cache."""
    assert request.tools
    return replace(request, n=n, tools=replace(request.tools, choice="none"))


def without_text(delta: ChoiceDelta) -> ChoiceDelta:
    return structs.replace(delta, events=[e for e in delta.events if not isinstance(e, TextDelta)])


@dataclass(frozen=True)
class Review:
    """What stands of a draft, and what must be asked for again."""

    kept: list[Chunk]  # all but the last, with only the choices that stand
    last: Chunk  # likewise
    again: list[int]  # the indexes of the other choices
    text_left_out: bool  # of a choice that stands

    def join(self, chunk: Chunk) -> Chunk:
        """Return a chunk of the second call as a part of the same reply."""
        choices = [structs.replace(each, index=self.again[each.index]) for each in chunk.choices]
        extra, usage = chunk.extra, chunk.usage
        if self.kept:  # every event must have the id of the first
            extra = extra | {k: v for k, v in self.last.extra.items() if k in ("id", "created")}
        if chunk.last:
            choices = sorted([*self.last.choices, *choices], key=lambda each: each.index)
        elif usage and self.last.usage:  # a running count; the engine has summed the last one
            usage = self.last.usage + usage
        return Chunk(choices, extra, usage, chunk.last)


class Draft:
    """Holds a reply's chunks, and raises `BackendError` past `MAX_HELD_CHARS`."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._size = 0

    def add(self, chunks: list[Chunk]) -> None:
        self._chunks += chunks
        self._size += _CHUNK_COST * len(chunks) + sum(map(_length, events_in(chunks)))
        if self._size > MAX_HELD_CHARS:
            raise BackendError(
                "The model wrote too much to hold while its reply was checked against the format. "
                "Set max_tokens."
            )

    def review(self, request: Request, *, cut_call: bool) -> Review:
        """Judge each choice of the finished reply. `cut_call` says that a tool call was cut off."""
        choices: defaultdict[int, list[Event]] = defaultdict(list)
        for chunk in self._chunks:
            for delta in chunk.choices:
                choices[delta.index] += delta.events
        texts = {index: text_of(events) for index, events in choices.items()}
        unchecked = {index for index, text in texts.items() if not _obeys(text, request)}
        again = {index for index in unchecked if _is_answer(choices[index], cut_call=cut_call)}

        def standing(chunk: Chunk) -> Chunk:
            deltas = (delta for delta in chunk.choices if delta.index not in again)
            kept = [without_text(each) if each.index in unchecked else each for each in deltas]
            return structs.replace(chunk, choices=kept)

        *kept, last = map(standing, self._chunks)
        if len(again) == len(choices):
            kept = []
        elif again:  # OpenAI's client fails unless a stream's choices begin in order
            kept.insert(0, Chunk([ChoiceDelta(index, []) for index in sorted(choices)], last.extra))
        text_left_out = any(texts[index].strip() for index in unchecked - again)
        return Review(kept, last, sorted(again), text_left_out)


def _length(event: Event) -> int:
    if isinstance(event, ToolCallDelta):
        return len(event.arguments)
    return len(event.text) if isinstance(event, TextEvent) else 0


def _obeys(text: str, request: Request) -> bool:
    """Whether the text is known to be in the request's format."""
    options = request.extra.get("structured_outputs") or {}  # such as rules for white space
    if answer_format(request) != "json_object" or options.keys() - {"json_object"}:
        return False
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (ValueError, RecursionError):
        return False


def _is_answer(events: list[Event], *, cut_call: bool) -> bool:
    """Whether the model chose to call no tool.

    One that was cut off in its reasoning or in a call did not, and an answer forced from it would
    be made up.
    """
    if any(isinstance(event, ToolCallDelta) for event in events):
        return False
    reason = finish_reason(events)
    return reason == "stop" or (
        reason == "length" and not cut_call and bool(text_of(events).strip())
    )
