"""Encode chunks as OpenAI's chat completions."""

import time
from abc import abstractmethod
from collections.abc import Iterable

import msgspec
from msgspec import structs

from gateway.core.context import ResponseMetadata
from gateway.core.events import (
    ChoiceDelta,
    Chunk,
    Finish,
    ReasoningDelta,
    TextDelta,
    TextEvent,
    ToolCallDelta,
    Usage,
    finish_reason,
    text_of,
    usage_of,
)
from gateway.core.plain import SLOT, event_template, sse
from gateway.core.request import Json, Request
from gateway.formats.base import DONE, Encoder
from gateway.formats.chat.tools import CallFormat
from gateway.formats.custom_tools import custom_input


class ChoicesEncoder(Encoder):
    """Writes the envelope that chat and text completions share. A subclass writes the choices."""

    id_prefix: str
    body_object: str
    chunk_object: str

    def __init__(self, request: Request, request_id: str) -> None:
        self._stream = request.stream
        self._request_id = request_id
        self._own: Json = {"object": self.chunk_object if request.stream else self.body_object}
        if request.model:  # the name that the client asked for, whichever backend answers
            self._own["model"] = request.model
        options = request.extra.get("stream_options") or {}
        self._include_usage = bool(options.get("include_usage"))
        self._running_usage = self._include_usage and options.get("continuous_usage_stats")
        self._fields: Json = {}  # of the latest event
        self._written = Chunk([])  # the latest that was encoded in full
        self._templates: dict[type, list[bytes]] = {}  # for its plain deltas, by kind of event
        self._held: list[Chunk] = []  # for `finish`: a stream's last chunk, or all of a body's

    @abstractmethod
    def _streamed_choices(self, delta: ChoiceDelta) -> list[Json]:
        """Return a choice for each event that this delta makes."""

    @abstractmethod
    def _complete_choice(self, index: int, deltas: list[ChoiceDelta]) -> Json: ...

    def feed(self, chunks: list[Chunk]) -> bytes:
        if not self._stream:
            self._held += chunks
            return b""
        events = []
        for chunk in chunks:
            if chunk.last:
                self._held.append(chunk)
                continue
            if chunk.extra is self._written.extra and (event := self._plain_event(chunk)):
                events.append(event)
                continue
            self._written, self._templates = chunk, {}
            fields = self._fields = chunk.extra | self._own
            if self._running_usage and chunk.usage:
                fields["usage"] = _usage(chunk.usage)
            for delta in chunk.choices:
                for choice in self._streamed_choices(delta):
                    events.append(sse({**fields, "choices": [choice]}))
        return b"".join(events)

    def feed_text(self, event: TextEvent) -> bytes:
        if (template := self._templates.get(type(event))) is None:
            (before,) = self._written.choices
            marked = ChoiceDelta(before.index, [structs.replace(event, text=SLOT)], before.extra)
            (choice,) = self._streamed_choices(marked)
            template = event_template({**self._fields, "choices": [choice]})
            self._templates[type(event)] = template
        return msgspec.json.encode(event.text).join(template)

    def heartbeat(self) -> bytes:
        if not self._fields:  # every event must have the id of the first
            made = {"id": f"{self.id_prefix}-{self._request_id}", "created": int(time.time())}
            self._own = made | self._own
            self._fields = {"model": ""} | self._own
        head = {key: self._fields.get(key) for key in ("id", "object", "created", "model")}
        choices = self._streamed_choices(ChoiceDelta(0, [])) or [_choice(0, {})]
        return sse(head | {"choices": choices})

    def finish(self, metadata: ResponseMetadata) -> bytes:
        if not self._stream:
            return msgspec.json.encode(self._body() | {"gateway": metadata})
        (last,) = self._held
        fields = last.extra | self._own
        choices = (choice for delta in last.choices for choice in self._streamed_choices(delta))
        events: list[Json] = [{**fields, "choices": [choice]} for choice in choices]
        # Only a client that asked for usage expects an event with no choices.
        if self._include_usage:
            events.append({**fields, "choices": [], "usage": last.usage and _usage(last.usage)})
        events[-1]["gateway"] = metadata
        return b"".join(map(sse, events)) + DONE

    def _plain_event(self, chunk: Chunk) -> bytes | None:
        """Return the chunk's event, if it is one piece of text with the fields of the last."""
        try:
            (delta,), (before,) = chunk.choices, self._written.choices
            (event,) = delta.events
        except ValueError:
            return None
        if delta.extra is not before.extra or not isinstance(event, TextEvent):
            return None
        return self.feed_text(event)

    def _body(self) -> Json:
        deltas: dict[int, list[ChoiceDelta]] = {}
        fields: Json = {}
        for chunk in self._held:
            fields |= chunk.extra
            for delta in chunk.choices:
                deltas.setdefault(delta.index, []).append(delta)
        choices = [self._complete_choice(index, deltas[index]) for index in sorted(deltas)]
        usage = self._held[-1].usage
        return (
            fields | self._own | {"choices": choices} | ({"usage": _usage(usage)} if usage else {})
        )


class ChatEncoder(ChoicesEncoder):
    """Streams one event a delta, because some clients read only one field of a delta."""

    id_prefix, body_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(
        self,
        request: Request,
        request_id: str,
        reasoning_keys: Iterable[str],
        call_format: CallFormat,
    ) -> None:
        super().__init__(request, request_id)
        self._reasoning_keys = tuple(reasoning_keys)
        self._call_format = call_format
        self._begun: set[int] = set()
        self._with_function_call: set[int] = set()

    def _streamed_choices(self, delta: ChoiceDelta) -> list[Json]:
        index, choices = delta.index, []
        if index not in self._begun:
            self._begun.add(index)
            choices.append(_choice(index, {"role": "assistant", "content": ""}))
        for event in delta.events:
            # Not `match`, whose class patterns take several times as long.
            if isinstance(event, TextDelta):
                choices.append(_choice(index, {"content": event.text}))
            elif isinstance(event, ReasoningDelta):
                choices.append(_choice(index, dict.fromkeys(self._reasoning_keys, event.text)))
            elif isinstance(event, ToolCallDelta):
                choices.append(_choice(index, self._call_keys(index, [event])))
            elif isinstance(event, Finish):
                choices.append(_choice(index, {}, self._reason(index, event.reason)))
        if not choices:
            if all(
                value is None for value in (*delta.extra.values(), *delta.message_extra.values())
            ):
                return []
            choices.append(_choice(index, {}))  # the logprobs of text that is held back
        choices[-1] |= delta.extra
        if delta.message_extra:  # whose null function_call must not replace ours
            merge_into(choices[-1]["delta"], delta.message_extra)
        return choices

    def _complete_choice(self, index: int, deltas: list[ChoiceDelta]) -> Json:
        events = [event for delta in deltas for event in delta.events]
        reasoning = "".join(event.text for event in events if isinstance(event, ReasoningDelta))
        message: Json = {"role": "assistant", "content": text_of(events) or None}
        message |= dict.fromkeys(self._reasoning_keys, reasoning or None)
        if calls := [event for event in events if isinstance(event, ToolCallDelta)]:
            message |= self._call_keys(index, calls)
        reason = self._reason(index, finish_reason(events))
        choice: Json = {"index": index, "message": message, "finish_reason": reason}
        for delta in deltas:
            merge_into(choice, delta.extra)
            merge_into(message, delta.message_extra)
        return choice

    def _call_keys(self, index: int, calls: list[ToolCallDelta]) -> Json:
        """Return the keys that hold a choice's calls, in a message or in a delta."""
        if self._call_format.legacy:
            (call,) = calls  # the request turned parallel calls off
            self._with_function_call.add(index)
            return {"function_call": _function(call)}
        return {"tool_calls": list(map(self._tool_call, calls))}

    def _tool_call(self, call: ToolCallDelta) -> Json:
        head: Json = {"index": call.index, "id": call.id} if self._stream else {"id": call.id}
        if call.name in self._call_format.custom:
            custom = {"name": call.name, "input": custom_input(call.arguments)}
            return head | {"type": "custom", "custom": custom}
        return head | {"type": "function", "function": _function(call)}

    def _reason(self, index: int, reason: str | None) -> str | None:
        called = index in self._with_function_call and reason in ("tool_calls", "stop")
        return "function_call" if called else reason


def merge_into(joined: Json, part: Json) -> None:
    """Join what a backend sent in pieces, such as logprobs."""
    for key, value in part.items():
        known = joined.get(key)
        if isinstance(known, dict) and isinstance(value, dict):
            merge_into(known, value)
        elif isinstance(known, list) and isinstance(value, list):
            known += value
        elif value is not None or key not in joined:
            joined[key] = value


def _usage(usage: Usage) -> Json:
    """Return the backends' own counts, which are already in this format's words."""
    return usage.reported or usage_of(usage.prompt_tokens, usage.completion_tokens)


def _choice(index: int, delta: Json, reason: str | None = None) -> Json:
    return {"index": index, "delta": delta, "finish_reason": reason}


def _function(call: ToolCallDelta) -> Json:
    return {"name": call.name, "arguments": call.arguments}
