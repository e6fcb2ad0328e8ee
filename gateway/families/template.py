"""What chat templates read: messages and tools as JSON, think tags, and switch words."""

import re
from collections.abc import Callable, Sequence

from gateway.core.patterns import find_words
from gateway.core.request import (
    Json,
    Media,
    Message,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
    Tools,
)
from gateway.families.base import Family
from gateway.families.omni import Omni

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
REASONING_KEYS = ("reasoning", "reasoning_content")  # servers differ on which they read
# Omni's template finds these anywhere, except in a closing think tag.
ANY_SWITCH = r"/(?:no_think|think(?!(?<=</think)>))"


def has_omni_template(family: Family) -> bool:
    """Return whether the family is Omni itself. The others only borrow its geometry."""
    return family.name == Omni.name


def template_message(message: Message, media: Callable[[Media], Json] = lambda _: {}) -> Json:
    """Write a message as a chat template reads it. `media` writes each media part."""
    written: Json = {"role": message.role, "content": "", **message.extra}
    if message.listed:
        written["content"] = [
            {"type": "text", "text": part.text, **part.extra}
            if isinstance(part, Text)
            else media(part)
            for part in message.content
        ]
    else:
        written["content"] = "\n".join(texts_of(message))
    calls = []
    for part in message.parts:
        if isinstance(part, Reasoning):
            written |= dict.fromkeys(REASONING_KEYS, part.text)
        elif isinstance(part, ToolCall):
            calls.append(_template_call(part))
        elif isinstance(part, ToolResult) and part.call_id is not None:
            written["tool_call_id"] = part.call_id
    return written | {"tool_calls": calls} if calls else written


def _template_call(call: ToolCall) -> Json:
    function = {**_given(name=call.name), "arguments": call.arguments, **call.function_extra}
    return {**_given(id=call.id), "type": "function", **call.extra, "function": function}


def template_tools(tools: Tools) -> list[Json]:
    return [
        {
            "type": "function",
            **tool.extra,
            "function": {"name": tool.name}
            | tool.function_extra
            | _given(parameters=tool.parameters),
        }
        for tool in tools.offered
    ]


def _given(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def texts_of(message: Message) -> list[str]:
    return [part.text for part in message.content if isinstance(part, Text)]


def prefill_text(request: Request) -> str:
    """Return the start of the answer that the client wrote for the model to continue, if any."""
    if not request.prefilled:
        return ""
    last = request.messages[-1]
    return "".join(texts_of(last)) if last.role == "assistant" else ""


def switch_in_text(request: Request, family: Family) -> bool | None:
    """Return the last /think or /no_think in user or system text, which the template lets win."""
    if (word := family.switch_word) is None:
        return None
    known = request.outline.switches
    if word.pattern not in known:
        known[word.pattern] = _last_switch(request.messages, word)
    return known[word.pattern]


def _last_switch(messages: Sequence[Message], switch: re.Pattern[str]) -> bool | None:
    for message in reversed(messages):
        if message.role in ("user", "system"):
            found = None
            for part in message.parts:
                if type(part) is Text and "/" in part.text and not part.quoted:
                    for word in find_words(switch, part.text):
                        found = found or word[0] == "/think"
            if found is not None:
                return found
    return None
