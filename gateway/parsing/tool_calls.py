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
from gateway.parsing.arguments import Schema, complete_arguments, typed_arguments
from gateway.parsing.buffers import MAX_HELD_CHARS
from gateway.parsing.literals import parse_json, parse_literal
from gateway.parsing.tags import offered_name, repair_keys, without_closing_tags

_OUTSIDE, _INSIDE = re.compile(r'["{}<]'), re.compile(r'["\\]')

_CALL_COST = 256  # so that a flood of empty calls meets the limit too


@dataclass
class ParsedCall:
    """A complete tool call, unescaped, with the markup that it was written as."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    repaired: bool = False  # a tag, a name or a string in it was slightly wrong
    raw: str = ""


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


def parse_hermes_call(text: str, schemas: dict[str, Schema]) -> ParsedCall | None:
    """Return the call in a JSON object with `name` and `arguments`, or None if there is none."""
    return _as_call(*_parse(text), schemas)


def parse_forced_calls(text: str, tools: Tools) -> list[ParsedCall]:
    """Return the calls in JSON that a grammar forced out of the model.

    vLLM 0.20 forces a list of calls for `required`, and bare arguments for a named tool.
    """
    value, repaired = _parse(text)
    if tools.choice == "named":
        return [ParsedCall(tools.name, value, repaired)] if isinstance(value, dict) else []
    listed = value if isinstance(value, list) else []
    calls = [_as_call(each, repaired, tools.schemas) for each in listed]
    return [call for call in calls if call] if all(calls) else []


def parse_backend_call(name: str, arguments: str, schemas: dict[str, Schema]) -> ParsedCall | None:
    """Return the call that a backend's own parser found, or None if it was cut off."""
    values = complete_arguments(arguments, schemas.get(offered_name(name, schemas) or name, {}))
    if values is None or not name:
        return None
    return _with_offered_names(name, without_closing_tags(values), schemas, repaired=False)


def _parse(text: str) -> tuple[Any, bool]:
    """Return the value, and whether the text was not quite JSON."""
    if (value := parse_json(text)) is not None:
        return value, False
    return parse_literal(text.strip())[0], True


def _as_call(value: Any, repaired: bool, schemas: dict[str, Schema]) -> ParsedCall | None:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str) or not value["name"]:
        return None
    if value.keys() - {"name", "id", "type"} and not value.keys() & {"arguments", "parameters"}:
        return None  # its arguments are somewhere that we would only be guessing at
    values = value.get("arguments", value.get("parameters")) or {}
    values, inner = _parse(values) if isinstance(values, str) else (values, False)
    if not isinstance(values, dict):
        return None
    return _with_offered_names(value["name"], values, schemas, repaired=repaired or inner)


def _with_offered_names(
    written: str, values: dict[str, Any], schemas: dict[str, Schema], *, repaired: bool
) -> ParsedCall:
    name = offered_name(written, schemas) or written
    named = repair_keys(values, schemas.get(name, {}))
    return ParsedCall(name, named, repaired or name != written or named.keys() != values.keys())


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
            call.name = call.name or "" + (function.get("name") or "")  # raises unless a string
            if arguments := function.get("arguments"):
                call.arguments.append(
                    arguments if type(arguments) is str else json.dumps(arguments)
                )
                self._size += len(call.arguments[-1])
        if self._size > MAX_HELD_CHARS:
            raise BackendError(f"The model's tool calls are over {MAX_HELD_CHARS} characters.")


class ToolCallFilter:
    """Enforces `tool_choice` and `parallel_tool_calls`. Its length is the calls accepted."""

    def __init__(self, tools: Tools | None, note: Callable[[str], None], repairs: set[str]) -> None:
        self._tools = tools
        self._repairs = repairs
        self.schemas = tools.schemas if tools else {}
        self._note = note
        self._ids: set[str] = set()

    def __len__(self) -> int:
        return len(self._ids)

    def accept(self, call_id: object, call: ParsedCall) -> ToolCallDelta | None:
        """Return the call's event, with a unique id and typed arguments. None if it is dropped."""
        tools = self._tools
        if tools and tools.choice == "none":
            self._note("A tool call was left out, because tool_choice is none.")
        elif tools and tools.choice == "named" and call.name != tools.name:
            self._note("A call to another tool than tool_choice names was left out.")
        elif tools and tools.restricted and call.name not in tools.schemas:
            self._note("A call to a tool that tool_choice does not allow was left out.")
        elif tools and not tools.parallel and self._ids:
            self._note("Only the first tool call was kept, because parallel_tool_calls is false.")
        else:
            if not isinstance(call_id, str) or not call_id or call_id in self._ids:
                call_id = f"call_{uuid.uuid4().hex[:24]}"
            self._ids.add(call_id)
            arguments, repaired = typed_arguments(call.values, self.schemas.get(call.name, {}))
            if repaired or call.repaired:
                self._repairs.add("call_repaired")
            return ToolCallDelta(len(self._ids) - 1, call_id, call.name, arguments)
        self._repairs.add("call_dropped")
        return None

    def finish_reason(self, *, forced: bool) -> str:
        """Return the reason for a reply that ended by itself, or raise `ToolChoiceError`."""
        tools = self._tools
        if tools and tools.must_call and not self._ids:
            advice = (
                ""
                if forced
                else " The backend cannot force one: try again, or give it a tool parser. For vLLM "
                "that is --enable-auto-tool-choice and --tool-call-parser, and for llama.cpp and "
                "Ollama a model whose template has tools."
            )
            raise ToolChoiceError(
                f"tool_choice demands a call to {tools.name or 'a tool'}, and the model made "
                f"none.{advice}",
                "tool_choice",
            )
        # OpenAI reports a named tool's call as an ordinary stop.
        return "tool_calls" if self._ids and not (tools and tools.choice == "named") else "stop"
