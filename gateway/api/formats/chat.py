"""Encode updates as OpenAI chat completions, streamed or whole."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from gateway.api.formats.wire import sse
from gateway.chat.request import ChatRequest, Json
from gateway.exchange import Report
from gateway.reply.events import Call, Finish, Step, Text, Thought, Update, text_of


def reasoning_names(setting: str) -> tuple[str, ...]:
    return ("reasoning", "reasoning_content") if setting == "both" else (setting,)


class StreamEncoder:
    """One event a chunk, because some clients read only one field of a delta."""

    kind, id_prefix = "chat.completion.chunk", "chatcmpl"

    def __init__(self, request: ChatRequest, reasoning: tuple[str, ...]) -> None:
        self._reasoning = reasoning
        self._include_usage = request.include_usage
        self._own = _own_fields(request, self.kind)
        options = request.fields.get("stream_options") or {}
        self._running_usage = self._include_usage and options.get("continuous_usage_stats")
        self._begun: set[int] = set()
        self._fields: Json = {}

    def empty_chunk(self, request_id: str) -> bytes:
        """A sign of life for clients that do not count comments."""
        if not self._fields:  # every chunk must have the id of the first
            self._own = {
                "id": f"{self.id_prefix}-{request_id}",
                "created": int(time.time()),
            } | self._own
            self._fields = {"model": ""} | self._own
        head = {key: self._fields.get(key) for key in ("id", "object", "created", "model")}
        return sse(head | {"choices": self._choices(Step(0, [], {}, {})) or [_choice(0, {})]})

    def encode(self, updates: list[Update], report: Report) -> bytes:
        """All that were waiting go in one write. None is ever held back for company."""
        chunks = []
        for update in updates:
            fields = self._fields = update.fields | self._own
            usage = fields.pop("usage", None) if update.last or not self._running_usage else None
            for step in update.steps:
                for choice in self._choices(step):
                    chunks.append({**fields, "choices": [choice]})
            if update.last:
                # Only a client that asked for usage expects a chunk with no choices.
                if self._include_usage:
                    chunks.append({**fields, "choices": [], "usage": usage})
                chunks[-1]["gateway"] = vars(report)
        return b"".join(map(sse, chunks))

    def _choices(self, step: Step) -> list[Json]:
        index, choices = step.choice, []
        if index not in self._begun:
            self._begun.add(index)
            choices.append(_choice(index, {"role": "assistant", "content": ""}))
        for event in step.events:
            # Not `match`, whose class patterns take several times as long.
            if isinstance(event, Text):
                choices.append(_choice(index, {"content": event.text}))
            elif isinstance(event, Thought):
                choices.append(_choice(index, dict.fromkeys(self._reasoning, event.text)))
            elif isinstance(event, Call):
                call = {"index": event.index, **_call(event)}
                choices.append(_choice(index, {"tool_calls": [call]}))
            else:
                choices.append(_choice(index, {}, event.reason))
        if not choices:
            carried = (*step.choice_fields.values(), *step.message_fields.values())
            if all(value is None for value in carried):
                return []
            choices.append(_choice(index, {}))  # the logprobs of text that is held back
        choices[-1] |= step.choice_fields
        choices[-1]["delta"] |= step.message_fields
        return choices


def whole_completion(
    request: ChatRequest, updates: list[Update], reasoning: tuple[str, ...], report: Report
) -> Json:
    choice = partial(_whole_choice, reasoning=reasoning)
    return whole_reply(request, "chat.completion", updates, choice, report)


def whole_reply(
    request: ChatRequest,
    kind: str,
    updates: list[Update],
    choice: Callable[[int, list[Step]], Json],
    report: Report,
) -> Json:
    steps: dict[int, list[Step]] = {}
    fields: Json = {}
    for update in updates:
        fields |= update.fields
        for step in update.steps:
            steps.setdefault(step.choice, []).append(step)
    choices = [choice(index, steps[index]) for index in sorted(steps)]
    return fields | _own_fields(request, kind) | {"choices": choices, "gateway": vars(report)}


def _whole_choice(index: int, steps: list[Step], reasoning: tuple[str, ...]) -> Json:
    events = [event for step in steps for event in step.events]
    thought = "".join(event.text for event in events if isinstance(event, Thought))
    message: Json = {"role": "assistant", "content": text_of(events) or None}
    message |= dict.fromkeys(reasoning, thought or None)
    if calls := [_call(event) for event in events if isinstance(event, Call)]:
        message["tool_calls"] = calls
    reason = next(event.reason for event in events if isinstance(event, Finish))
    choice: Json = {"index": index, "message": message, "finish_reason": reason}
    for step in steps:
        gather(choice, step.choice_fields)
        gather(message, step.message_fields)
    return choice


def gather(whole: Json, part: Json) -> None:
    """Join what a backend sent in pieces, such as logprobs."""
    for key, value in part.items():
        known = whole.get(key)
        if isinstance(known, dict) and isinstance(value, dict):
            gather(known, value)
        elif isinstance(known, list) and isinstance(value, list):
            known += value
        elif value is not None or key not in whole:
            whole[key] = value


def _own_fields(request: ChatRequest, kind: str) -> Json:
    """The client sees the name that it asked for, whichever backend of the pool answered."""
    return {"object": kind, "model": request.model} if request.model else {"object": kind}


def _choice(index: int, delta: dict[str, Any], reason: str | None = None) -> Json:
    return {"index": index, "delta": delta, "finish_reason": reason}


def _call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
