"""Offer a custom tool, whose input is free text, as a function of one string."""

import json

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.fields import optional, required

GRAMMAR_NOTE = "A custom tool's grammar was shown to the model, but not enforced."
_INPUT = "input"


def custom_function(tool: Json, param: str, notes: list[str]) -> Json:
    """Return the function for the custom tool at `param`. Its grammar goes in the description."""
    name = required(tool.get("name"), str, f"{param}.name")
    description = optional(tool.get("description"), str, f"{param}.description") or ""
    if grammar := _grammar(tool.get("format"), f"{param}.format"):
        description = f"{description}\n\n{grammar}".lstrip()
        if GRAMMAR_NOTE not in notes:
            notes.append(GRAMMAR_NOTE)
    text = {"type": "string", "description": "The tool's whole input, as plain text."}
    parameters = {"type": "object", "properties": {_INPUT: text}, "required": [_INPUT]}
    return {"name": name, "description": description, "parameters": parameters}


def _grammar(given: object, param: str) -> str:
    """Return what to tell the model of a tool's `format`, which is nothing for plain text."""
    keys = optional(given, dict, param) or {"type": "text"}
    if keys.get("type") == "text":
        return ""
    if keys.get("type") != "grammar":
        raise InvalidRequestError(f"{param}.type must be text or grammar.", f"{param}.type")
    if "grammar" in keys:  # chat nests it, and Responses does not
        param = f"{param}.grammar"
        keys = required(keys["grammar"], dict, param)
    syntax, definition = (
        required(keys.get(key), str, f"{param}.{key}") for key in ("syntax", "definition")
    )
    return f"The input must match this {syntax} grammar:\n{definition}"


def custom_arguments(text: str) -> str:
    """Return a past call's input as the function's arguments."""
    return json.dumps({_INPUT: text}, ensure_ascii=False)


def custom_input(arguments: str) -> str:
    """Return the input in a call's arguments: their one string, whatever the model named it.

    Any other arguments are the input as they are, so that nothing the model wrote is lost.
    """
    match list(json.loads(arguments).values()):
        case []:
            return ""
        case [str(text)]:
            # A lone surrogate cannot be sent, so it stays the escape that the model wrote.
            return text.encode(errors="backslashreplace").decode()
    return arguments
