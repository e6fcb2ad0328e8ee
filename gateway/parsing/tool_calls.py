"""Parse, assemble and filter tool calls.

Calls written as JSON, in Hermes style or under a grammar, are parsed here, and those that a
backend's own parser streams in fragments are assembled. `ToolCallFilter` turns complete calls from
any source into events, within what the request allows.
"""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.core.errors import BackendError, ToolChoiceError
from gateway.core.events import ToolCallDelta
from gateway.core.request import Tools
from gateway.parsing.arguments import Schema, parse_json, typed_arguments
from gateway.parsing.buffers import MAX_HELD_CHARS

_OUTSIDE, _INSIDE = re.compile(r'["{}<]'), re.compile(r'["\\]')

_CALL_COST = 256  # so that a flood of empty calls meets the limit too

NameAndArguments = tuple[str, dict[str, Any]]


class ObjectEndFinder:
    """Finds where a JSON object ends, looking at each character once."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._escaped = False

    def find(self, text: str, at: int) -> int | None:
        """Return the index after its last brace, or of a tag that comes first. None if not yet."""
        while at < len(text):
            if self._escaped:
                self._escaped, at = False, at + 1
                continue
            mark = (_INSIDE if self._in_string else _OUTSIDE).search(text, at)
            if mark is None:
                break
            char, at = mark[0], mark.end()
            self._escaped = char == "\\"
            self._in_string ^= char == '"'
            self.depth += (char == "{") - (char == "}")
            if char == "<" or (char == "}" and not self.depth):
                return mark.start() if char == "<" else at
        return None


def parse_hermes_call(text: str) -> NameAndArguments | None:
    """Return the call in a JSON object with `name` and `arguments`, or None if there is none."""
    return _as_call(parse_json(text))


def parse_forced_calls(text: str, tools: Tools) -> list[NameAndArguments]:
    """Return the calls in JSON that a grammar forced out of the model.

    vLLM 0.20 forces a list of calls for `required`, and bare arguments for a named tool.
    """
    value = parse_json(text)
    if tools.choice == "named":
        return [(tools.name, value)] if isinstance(value, dict) else []
    calls = list(map(_as_call, value)) if isinstance(value, list) else []
    return [call for call in calls if call] if all(calls) else []


def _as_call(value: Any) -> NameAndArguments | None:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str) or not value["name"]:
        return None
    if value.keys() - {"name", "id", "type"} and not value.keys() & {"arguments", "parameters"}:
        return None  # its arguments are somewhere that we would only be guessing at
    values = value.get("arguments", value.get("parameters")) or {}
    values = parse_json(values) if isinstance(values, str) else values
    return (value["name"], values) if isinstance(values, dict) else None


@dataclass
class AssembledCall:
    """A call from the backend's own parser, with its arguments still in fragments."""

    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ToolCallAssembler:
    """Collects a backend's `tool_calls` deltas into calls, up to a total size."""

    def __init__(self) -> None:
        self.calls: list[AssembledCall] = []
        self._by_index: dict[object, AssembledCall] = {}
        self._size = 0

    def add(self, fragments: list[dict[str, Any]], *, complete: bool) -> None:
        """Add one delta's fragments. With `complete`, each is a call of its own."""
        for fragment in fragments:
            index, call_id = fragment.get("index"), fragment.get("id")
            call = self._by_index.get(index)
            # Some parsers give every call index 0, and then only a new id tells them apart.
            if complete or call is None or (call_id and call.id and call_id != call.id):
                call = self._by_index[index] = AssembledCall(call_id)
                self.calls.append(call)
                self._size += _CALL_COST
            function = fragment.get("function") or {}
            call.name = call.name or function.get("name") or ""
            if arguments := function.get("arguments"):
                call.arguments.append(
                    arguments if type(arguments) is str else json.dumps(arguments)
                )
                self._size += len(call.arguments[-1])
        if self._size > MAX_HELD_CHARS:
            raise BackendError(f"The model's tool calls are over {MAX_HELD_CHARS} characters.")


class ToolCallFilter:
    """Enforces `tool_choice` and `parallel_tool_calls`. Its length is the calls accepted."""

    def __init__(self, tools: Tools | None, note: Callable[[str], None]) -> None:
        self._tools = tools
        self._note = note
        self._ids: set[str] = set()

    def __len__(self) -> int:
        return len(self._ids)

    def accept(self, call_id: object, name: str, values: dict[str, Any]) -> ToolCallDelta | None:
        """Return the call's event, with a unique id and typed arguments. None if it is dropped."""
        tools = self._tools
        if tools and tools.choice == "none":
            self._note("A tool call was left out, because tool_choice is none.")
        elif tools and tools.choice == "named" and name != tools.name:
            self._note("A call to another tool than tool_choice names was left out.")
        elif tools and not tools.parallel and self._ids:
            self._note("Only the first tool call was kept, because parallel_tool_calls is false.")
        else:
            if not isinstance(call_id, str) or not call_id or call_id in self._ids:
                call_id = f"call_{uuid.uuid4().hex[:24]}"
            self._ids.add(call_id)
            arguments = typed_arguments(values, self.schema(name))
            return ToolCallDelta(len(self._ids) - 1, call_id, name, arguments)
        return None

    def schema(self, name: str) -> Schema:
        return self._tools.schemas.get(name, {}) if self._tools else {}

    def finish_reason(self, *, forced: bool) -> str:
        """Return the reason for a reply that ended by itself, or raise `ToolChoiceError`."""
        tools = self._tools
        if tools and tools.must_call and not self._ids:
            advice = (
                ""
                if forced
                else " The backend cannot force one: start vLLM with --enable-auto-tool-choice "
                "and --tool-call-parser, or try again."
            )
            raise ToolChoiceError(
                f"tool_choice demands a call to {tools.name or 'a tool'}, and the model made "
                f"none.{advice}",
                "tool_choice",
            )
        # OpenAI reports a named tool's call as an ordinary stop.
        return "tool_calls" if self._ids and not (tools and tools.choice == "named") else "stop"
