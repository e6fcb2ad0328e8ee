"""Translate a Responses request's function, custom and namespace tools into chat's functions.

The model sees one flat list. A tool in a namespace keeps its own name there unless another tool
has that name too, and then it is called NAMESPACE__NAME.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.custom_tools import custom_function
from gateway.formats.fields import optional, required
from gateway.formats.request import allowed_choice

MAX_NAMESPACE_CHARS = 128  # it is repeated in each of its tools
_KEYS = {
    "function": ("name", "description", "parameters", "strict"),
    "custom": ("name", "description", "format"),
}
_NOT_APPLIED = ("allowed_callers", "async", "defer_loading", "output_schema")
_Reference = tuple[str | None, str | None]  # a name and a namespace; with no name, all its tools


class ClientTool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


class ToolNames:
    """Maps the names that the model sees to the client's tools, and back."""

    def __init__(self, tools: Iterable[ClientTool]) -> None:
        distinct = dict.fromkeys(tools)
        uses = Counter(tool.name for tool in distinct)
        self._tools = {t.name: t for t in distinct if t.namespace is None or uses[t.name] == 1}
        attempts = Counter[str]()
        for tool in distinct:
            if self._tools.get(tool.name) != tool:
                name = stem = _qualified(tool.name, tool.namespace)
                while name in self._tools:
                    attempts[stem] += 1
                    name = f"{stem}_{attempts[stem] + 1}"
                self._tools[name] = tool
        self._names = {(tool.name, tool.namespace): name for name, tool in self._tools.items()}

    def for_model(self, name: str, namespace: str | None) -> str:
        """Return the name that the model sees. A past call's tool may be offered no more."""
        return self._names.get((name, namespace)) or _qualified(name, namespace)

    def for_client(self, name: str) -> ClientTool:
        return self._tools.get(name) or ClientTool(name)


_NO_TOOLS = ToolNames(())


def _qualified(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


class _Definition(NamedTuple):
    tool: ClientTool
    function: Json  # as chat spells it, under the client's name
    about_namespace: str = ""


def translate_tools(fields: Json, notes: list[str]) -> tuple[Json, ToolNames]:
    """Rewrite the tool fields for chat. Return what the response echoes, and the tools' names."""
    listed = optional(fields.pop("tools", None), list, "tools") or []
    definitions = list(_definitions(listed, notes)) if listed else []
    choice = fields.pop("tool_choice", None) or "auto"
    echo = {
        "tools": list(map(_echoed, listed)),
        "tool_choice": choice,
        "parallel_tool_calls": fields.get("parallel_tool_calls") is not False,
    }
    tools = [definition.tool for definition in definitions]
    names = ToolNames(tools) if tools else _NO_TOOLS
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = _allowed(choice.get("tools"), tools, notes)
        definitions = [definition for definition in definitions if definition.tool in allowed]
        choice = allowed_choice(choice.get("mode"), "tool_choice.mode")
    elif isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": names.for_model(*_named(choice, tools))}}
    fields["tools"] = [{"type": "function", "function": f} for f in _functions(definitions, names)]
    fields["tool_choice"] = choice
    return echo, names


def _definitions(listed: list[object], notes: list[str]) -> Iterator[_Definition]:
    """Check the tools, and yield each function or custom tool, those in namespaces too."""
    custom: dict[tuple[str, str | None], bool] = {}
    unused: set[str] = set()
    for given, param, namespace, about in _flattened(listed):
        keys = _tool_keys(given, param)
        tool = ClientTool(keys["name"], namespace, keys["type"] == "custom")
        if custom.setdefault((tool.name, namespace), tool.custom) != tool.custom:
            raise InvalidRequestError(
                f"{param}: {tool.name[:100]!r} names a function and a custom tool. Rename one.",
                param,
            )
        unused.update(filter(keys.get, _NOT_APPLIED))
        if tool.custom:
            yield _Definition(tool, custom_function(keys, param, notes), about)
            continue
        optional(keys.get("parameters"), dict, f"{param}.parameters")
        yield _Definition(tool, _known_keys(keys), about)
    if unused:
        notes.append(f"A tool's {', '.join(sorted(unused))}: not applied; it is offered as usual.")


def _flattened(listed: list[object]) -> Iterator[tuple[object, str, str | None, str]]:
    """Yield each tool with its path, and its namespace's name and description."""
    for at, given in enumerate(listed):
        param = f"tools[{at}]"
        keys = required(given, dict, param)
        if keys.get("type") != "namespace":
            yield keys, param, None, ""
            continue
        name = required(keys.get("name"), str, f"{param}.name")
        if not 0 < len(name) <= MAX_NAMESPACE_CHARS:
            raise InvalidRequestError(
                f"{param}.name must have 1 to {MAX_NAMESPACE_CHARS} characters.", f"{param}.name"
            )
        about = optional(keys.get("description"), str, f"{param}.description") or ""
        for index, tool in enumerate(required(keys.get("tools"), list, f"{param}.tools")):
            yield tool, f"{param}.tools[{index}]", name, about


def _tool_keys(given: object, param: str) -> Json:
    """Return a function or a custom tool, or a choice of one, with its type and name checked."""
    keys = required(given, dict, param)
    if keys.get("type") not in ("function", "custom"):
        raise InvalidRequestError(
            f"{param}: the gateway cannot run {str(keys.get('type'))[:40]!r} tools. "
            "Offer a 'function' tool, and run it in your own program.",
            f"{param}.type",
        )
    required(keys.get("name"), str, f"{param}.name")
    return keys


def _known_keys(tool: Json) -> Json:
    return {key: tool[key] for key in _KEYS[tool["type"]] if tool.get(key) is not None}


def _echoed(tool: Json) -> Json:
    """Return a checked tool as the response repeats it, with the keys that the SDKs require."""
    if tool["type"] == "namespace":
        about, tools = tool.get("description") or "", list(map(_echoed, tool["tools"]))
        return {"type": "namespace", "name": tool["name"], "description": about, "tools": tools}
    defaults = {"parameters": None, "strict": None} if tool["type"] == "function" else {}
    return {"type": tool["type"]} | defaults | _known_keys(tool)


def _functions(definitions: Sequence[_Definition], names: ToolNames) -> Iterator[Json]:
    """Yield the functions that the model is shown. A namespace is described in its first."""
    described = set()
    for tool, function, about in definitions:
        if tool.namespace is None:
            yield function
            continue
        heading = f"In the namespace {tool.namespace}."
        if (tool.namespace, about) not in described:
            described.add((tool.namespace, about))
            heading = f"{heading} {about}".rstrip()
        description = f"{heading}\n{function.get('description', '')}".rstrip()
        name = names.for_model(tool.name, tool.namespace)
        yield function | {"name": name, "description": description}


def _reference(given: object, param: str) -> tuple[str, str | None]:
    """Return the name that a choice asks for, and its namespace if it gives one."""
    keys = _tool_keys(given, param)
    return keys["name"], optional(keys.get("namespace"), str, f"{param}.namespace") or None


def _by_reference(tools: Sequence[ClientTool]) -> dict[_Reference, set[ClientTool]]:
    """Return the tools that each reference means. A bare name prefers a tool in no namespace."""
    found: dict[_Reference, set[ClientTool]] = defaultdict(set)
    top_level = {tool.name for tool in tools if tool.namespace is None}
    for tool in tools:
        found[tool.name, tool.namespace].add(tool)
        if tool.namespace:
            found[None, tool.namespace].add(tool)
            if tool.name not in top_level:
                found[tool.name, None].add(tool)
    return dict(found)


def _allowed(given: object, tools: Sequence[ClientTool], notes: list[str]) -> set[ClientTool]:
    references: set[_Reference] = set()
    for entry in required(given, list, "tool_choice.tools"):
        if isinstance(entry, dict) and entry.get("type") == "namespace":
            references.add((None, required(entry.get("name"), str, "tool_choice.tools.name")))
        else:
            references.add(_reference(entry, "tool_choice.tools"))
    known = _by_reference(tools)
    if references - known.keys():
        notes.append("tool_choice allows a tool that is not in tools, which cannot be called.")
    return {tool for reference in references for tool in known.get(reference, ())}


def _named(choice: Json, tools: Sequence[ClientTool]) -> tuple[str, str | None]:
    """Return the name and the namespace of the one tool that a choice demands."""
    name, namespace = _reference(choice, "tool_choice")
    match list(_by_reference(tools).get((name, namespace), ())):
        case [tool]:
            return tool.name, tool.namespace
        case []:
            why = "is not in tools"
        case _:
            why = "is in several namespaces. Add its namespace"
    raise InvalidRequestError(f"tool_choice names {name[:100]!r}, which {why}.", "tool_choice")
