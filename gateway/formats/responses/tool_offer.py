"""Decide which functions the model is offered, from a request's tools and those its items load.

Loaded tools go last, in the order of loading, so the list only grows at its end from turn to turn.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.request import allowed_choice
from gateway.formats.responses.tool_choice import allowed_tools, demanded_tool
from gateway.formats.responses.tool_names import TOOL_SEARCH, ClientTool, ToolNames
from gateway.formats.responses.tools import ToolDefinition, ToolList, not_applied_note


class ToolOffer(NamedTuple):
    settings: Json  # `tools` and `tool_choice`, as chat spells them
    names: ToolNames
    notes: list[str]


def offer_tools(
    declared: Sequence[ToolList], loaded: Sequence[ToolList], choice: object
) -> ToolOffer:
    """Return what the model is offered. `loaded` holds the results of tool searches."""
    notes = [note for each in (*declared, *loaded) for note in each.notes]
    known = _by_tool(declared, notes)
    deferred = {tool: each for tool, each in known.items() if each.deferred}
    if deferred and TOOL_SEARCH not in known:  # nothing could load them
        notes.append(not_applied_note("defer_loading"))
        deferred = {}
    offered = {tool: each for tool, each in known.items() if tool not in deferred}
    offered |= _by_tool(loaded, notes)
    known |= offered
    names = ToolNames(known)
    must_call = choice == "required"
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = allowed_tools(choice, known, notes)
        if TOOL_SEARCH not in allowed:
            offered |= known
        offered = {tool: each for tool, each in offered.items() if tool in allowed}
        must_call = choice.get("mode") == "required"
        choice = allowed_choice(choice.get("mode"), "tool_choice.mode")
    elif isinstance(choice, dict):
        tool = demanded_tool(choice, known)
        offered[tool] = known[tool]
        choice = {"type": "function", "function": {"name": names.for_model(tool)}}
    if must_call and not offered and any(each.hosted for each in declared):
        raise InvalidRequestError(
            "tool_choice demands a call, and this gateway runs no hosted tools. "
            "Offer a 'function' tool, and run it in your own program.",
            "tool_choice",
        )
    functions = _functions(offered.values(), deferred.values(), names)
    tools = [{"type": "function", "function": function} for function in functions]
    return ToolOffer({"tools": tools, "tool_choice": choice}, names, list(dict.fromkeys(notes)))


def search_result(found: ToolList, names: ToolNames) -> str:
    """Return what the model reads as a tool search's output. The definitions are in its list."""
    listed = ", ".join(names.for_model(each.tool) for each in found.definitions)
    return f"These tools can now be called: {listed}" if listed else "No tools were found."


def _by_tool(lists: Sequence[ToolList], notes: list[str]) -> dict[ClientTool, ToolDefinition]:
    found: dict[ClientTool, ToolDefinition] = {}
    for definition in (each for listed in lists for each in listed.definitions):
        if found.get(definition.tool, definition).function != definition.function:
            notes.append("A tool that has several definitions was offered with its last.")
        found[definition.tool] = definition
    return found


def _functions(
    offered: Collection[ToolDefinition], deferred: Collection[ToolDefinition], names: ToolNames
) -> Iterator[Json]:
    """Yield the functions that the model is shown. A namespace is described in its first."""
    described = set()
    for tool, function, about, _ in _sharing_abouts(offered):
        shown = function | {"name": names.for_model(tool)}
        lines = [function.get("description", "")]
        if tool == TOOL_SEARCH and deferred:
            lines += ["It can load:", *_summaries(deferred)]
        elif tool.namespace:
            is_first = (tool.namespace, about) not in described
            described.add((tool.namespace, about))
            lines.insert(0, f"In the namespace {tool.namespace}. {about * is_first}".rstrip())
        yield shown | {"description": "\n".join(lines).strip()} if len(lines) > 1 else shown


def _sharing_abouts(definitions: Collection[ToolDefinition]) -> list[ToolDefinition]:
    """Return the definitions with one string for equal descriptions of namespaces.

    A long one is then compared once for each namespace, and not for each of its tools.
    """
    abouts = {id(each.about_namespace): each.about_namespace for each in definitions}
    first: dict[str, str] = {}
    shared = {key: first.setdefault(about, about) for key, about in abouts.items()}
    return [each._replace(about_namespace=shared[id(each.about_namespace)]) for each in definitions]


def _summaries(deferred: Collection[ToolDefinition]) -> list[str]:
    """Return a line for each deferred namespace, and for each deferred tool outside one."""
    subjects = dict.fromkeys(
        (tool.namespace, about) if tool.namespace else (tool.name, function.get("description"))
        for tool, function, about, _ in _sharing_abouts(deferred)
    )
    return [f"- {name}: {about}" if about else f"- {name}" for name, about in subjects]
