"""Translate chat's older functions, custom tools and allowed tools into plain function tools."""

from dataclasses import dataclass
from typing import Any

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.custom_tools import custom_function
from gateway.formats.fields import optional, required
from gateway.formats.request import allowed_choice


@dataclass(frozen=True)
class CallFormat:
    """How a reply writes its calls, so that they match the tools that the client gave."""

    legacy: bool = False  # as one `function_call`
    custom: frozenset[str] = frozenset()  # the names of the custom tools


FUNCTION_CALLS = CallFormat()
_FIELDS = {"tools", "tool_choice", "functions", "function_call"}


def translate_tools(fields: Json, notes: list[str]) -> CallFormat:
    """Rewrite `tools` and `tool_choice` in `fields` as functions, and return how to reply."""
    if _FIELDS.isdisjoint(fields):
        return FUNCTION_CALLS
    tools = fields["tools"] = optional(fields.get("tools"), list, "tools") or []
    custom = _translate_custom(tools, notes)
    legacy = _translate_functions(fields, notes)
    _translate_function_call(fields, notes)
    _translate_choice(fields)
    return CallFormat(legacy, custom)


def _translate_custom(tools: list[Any], notes: list[str]) -> frozenset[str]:
    """Check each tool, and replace the custom ones. Return their names."""
    custom, functions = set(), set()
    for at, tool in enumerate(tools):
        param = f"tools[{at}]"
        name = _name_of(tool, param)
        if _is_custom(tool):
            function = custom_function(tool.pop("custom"), f"{param}.custom", notes)
            tool |= {"type": "function", "function": function}
            custom.add(name)
        else:
            functions.add(name)
        if name in custom and name in functions:
            raise InvalidRequestError(
                f"{param}: {name[:100]!r} names a function and a custom tool. Rename one.", param
            )
    return frozenset(custom)


def _translate_functions(fields: Json, notes: list[str]) -> bool:
    """Add `functions` to the tools. Return whether they are the only ones."""
    functions = optional(fields.pop("functions", None), list, "functions")
    if not functions:
        return False
    names = _names(fields["tools"])
    for at, function in enumerate(functions):
        param = f"functions[{at}]"
        name = required(required(function, dict, param).get("name"), str, f"{param}.name")
        optional(function.get("parameters"), dict, f"{param}.parameters")
        if name not in names:
            fields["tools"].append({"type": "function", "function": function})
    if names:
        notes.append("functions was merged into tools, and every call is returned in tool_calls.")
    else:
        fields["parallel_tool_calls"] = False  # a message has room for one function_call
    return not names


def _translate_function_call(fields: Json, notes: list[str]) -> None:
    given = fields.pop("function_call", None)
    if given is None:
        return
    if fields.get("tool_choice") is not None:
        notes.append("function_call was not applied, because tool_choice is set.")
    elif given in ("auto", "none"):
        fields["tool_choice"] = given
    elif isinstance(given, dict):
        name = required(given.get("name"), str, "function_call.name")
        if name not in _names(fields["tools"]):
            raise InvalidRequestError(
                f"function_call names {name[:100]!r}, which is not in functions.", "function_call"
            )
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    else:
        raise InvalidRequestError(
            "function_call must be 'auto', 'none' or an object with a name.", "function_call"
        )


def _translate_choice(fields: Json) -> None:
    choice = fields.get("tool_choice")
    if not isinstance(choice, dict):
        return
    if choice.get("type") != "allowed_tools":
        name = _name_of(choice, "tool_choice")
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
        return
    # OpenAI's guide shows these keys on the choice itself, and its SDK nests them.
    param = "tool_choice" if "tools" in choice else "tool_choice.allowed_tools"
    keys = choice if "tools" in choice else required(choice.get("allowed_tools"), dict, param)
    known, allowed = _names(fields["tools"]), set()
    for at, tool in enumerate(required(keys.get("tools"), list, f"{param}.tools")):
        path = f"{param}.tools[{at}]"
        if (name := _name_of(tool, path)) not in known:
            raise InvalidRequestError(f"{path} names {name[:100]!r}, which is not in tools.", path)
        allowed.add(name)
    fields["tools"] = [tool for tool in fields["tools"] if tool["function"]["name"] in allowed]
    fields["tool_choice"] = allowed_choice(keys.get("mode"), f"{param}.mode")


def _is_custom(tool: Json) -> bool:
    return tool.get("type") == "custom" and "function" not in tool


def _name_of(given: object, param: str) -> str:
    """Return the name in a tool, or in a choice of one."""
    tool = required(given, dict, param)
    key = "custom" if _is_custom(tool) else "function"
    keys = required(tool.get(key), dict, f"{param}.{key}")
    return required(keys.get("name"), str, f"{param}.{key}.name")


def _names(tools: list[Json]) -> set[str]:
    return {tool["function"]["name"] for tool in tools}
