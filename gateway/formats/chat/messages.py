"""Type a chat request's messages, once their roles are checked and their media is taken out."""

import json
import sys

from gateway.core.request import (
    NO_EXTRA,
    Content,
    Json,
    Media,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from gateway.families.template import REASONING_KEYS
from gateway.formats.custom_tools import custom_arguments
from gateway.formats.fields import optional, required, take_string
from gateway.formats.past_reasoning import (
    NO_TEXT_NOTE,
    is_reasoning,
    read_reasoning,
    reasoning_text,
)

MediaByIndex = dict[tuple[int, int], Media]  # by its message and its index in that
# Other services' names for a message's reasoning. They stay, since a provider may check them.
_OTHER_REASONING_KEYS = ("reasoning_details", "thinking_blocks", "reasoning_text", "thinking")


def read_messages(given: list[Json], media: MediaByIndex, notes: list[str]) -> list[Message]:
    """Return the messages. The keys that are not read pass through."""
    messages = []
    function_ids: dict[str | None, str | None] = {}  # of each function's unanswered function_call
    for at, keys in enumerate(given):
        role, said = keys.pop("role"), keys.pop("content", None)
        listed = isinstance(said, list)
        content, reasoning = _content(said, role, at, media) if listed else ([Text(said or "")], [])
        parts: list[Part] = [*content]
        if role == "tool":
            parts = [ToolResult(take_string(keys, "tool_call_id"), tuple(content))]
        elif role == "function":
            name = optional(keys.get("name"), str, f"messages[{at}].name")
            role, parts = "tool", [ToolResult(function_ids.pop(name, None), tuple(content))]
        elif role == "assistant":
            calls = _tool_calls(keys, f"messages[{at}]")
            if call := _function_call(keys, at, calls):
                function_ids[call.name] = call.id
                calls.append(call)
            parts += [*_reasoning(keys, reasoning), *calls]
            if "" in reasoning and NO_TEXT_NOTE not in notes:
                notes.append(NO_TEXT_NOTE)
        messages.append(Message(sys.intern(role), tuple(parts), listed, keys or NO_EXTRA))
    return messages


def _content(
    given: list[str | Json], role: str, at: int, media: MediaByIndex
) -> tuple[list[Content], list[str]]:
    """Return a message's text and media, and the text of each of its reasoning parts."""
    content: list[Content] = []
    reasoning = []
    for index, part in enumerate(given):
        param = f"messages[{at}].content[{index}]"
        if isinstance(part, str):
            content.append(Text(part))
        elif (at, index) in media:
            content.append(media[at, index])
        elif role == "assistant" and is_reasoning(part):
            reasoning.append(read_reasoning(part, param))
        else:
            spelling = part.pop("type")
            key = spelling if spelling in ("refusal", "thinking") else "text"
            text = required(part.pop(key, None), str, f"{param}.{key}")
            part.pop("text", None)
            content.append(Text(text, extra=part or NO_EXTRA))
    return content, reasoning


def _reasoning(keys: Json, in_parts: list[str]) -> list[Reasoning]:
    """Return a message's reasoning. Clients often repeat it under several names, and in parts."""
    named = [reasoning_text(keys.pop(key)) for key in REASONING_KEYS if keys.get(key)]
    text = next(filter(None, named), "")
    if in_parts:
        from_parts = "\n".join(filter(None, in_parts))
        if "".join(from_parts.split()) != "".join(text.split()):
            text = "\n".join(filter(None, (text, from_parts)))
    if keys and not text:
        text = next(filter(None, map(reasoning_text, map(keys.get, _OTHER_REASONING_KEYS))), "")
    return [Reasoning(text)] if text else []


def _tool_calls(keys: Json, param: str) -> list[ToolCall]:
    calls = []
    listed = optional(keys.pop("tool_calls", None), list, f"{param}.tool_calls")
    for index, given in enumerate(listed or ()):
        path = f"{param}.tool_calls[{index}]"
        call = required(given, dict, path)
        if call.get("type") == "custom":
            function = _custom_as_function(call.pop("custom", None), f"{path}.custom")
            call |= {"type": "function", "function": function}
        function = required(call.pop("function", None), dict, f"{path}.function")
        if not call.get("type"):
            call.pop("type", None)
        calls.append(_call(take_string(call, "id"), function, call))
    return calls


def _custom_as_function(given: object, param: str) -> Json:
    custom = required(given, dict, param)
    name, text = (required(custom.get(key), str, f"{param}.{key}") for key in ("name", "input"))
    return {"name": name, "arguments": custom_arguments(text)}


def _function_call(keys: Json, at: int, tool_calls: list[ToolCall]) -> ToolCall | None:
    """Return the call in the older `function_call`, unless it only repeats one of `tool_calls`."""
    function = keys.get("function_call")
    if not isinstance(function, dict) or not function.get("name"):
        return None
    # Providers demand an id. This one is the same on every turn, which keeps the prefix cached.
    call = _call(f"call_legacy_{at}", keys.pop("function_call"), {})
    repeated = any((call.name, call.arguments) == (c.name, c.arguments) for c in tool_calls)
    return None if repeated else call


def _call(call_id: str | None, function: Json, extra: Json) -> ToolCall:
    arguments = function.pop("arguments", None)
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call_id, take_string(function, "name"), arguments, extra, function)
