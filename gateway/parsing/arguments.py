"""Convert tool arguments to the types in their schema. A value that does not convert is kept."""

import json
from typing import Any

from gateway.parsing.literals import leading_object, parse_literal, repair_strings

Schema = dict[str, Any]

MAX_SCHEMA_NODES = 256
_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def declared_parameters(schema: Schema) -> dict[str, Any]:
    """Return the schema of each of a tool's parameters, by name."""
    found: dict[str, Any] = {}
    for node in _alternatives(schema, schema):
        if isinstance(node.get("properties"), dict):
            found = node["properties"] | found
    return found


def typed_arguments(values: dict[str, Any], schema: Schema) -> tuple[str, bool]:
    """Return the arguments as JSON text, the same whether they came from markup or a backend.

    Also returns whether the strings in a nested value had to be repaired.
    """
    parameters = declared_parameters(schema)
    typed, repaired = {}, False
    for key, value in values.items():
        typed[key], needed = _convert(value, _types(parameters.get(key), schema))
        repaired |= needed
    text = json.dumps(typed, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError:  # half a surrogate pair can travel only as an escape
        text = json.dumps(typed)
    return text, repaired


def complete_arguments(text: str, schema: Schema) -> dict[str, Any] | None:
    """Return the object in a backend's `arguments`, or None if the call was cut off."""
    text = text.strip() or "{}"
    if (value := leading_object(text)) is not None:
        return value
    text = repair_strings(text)
    if (value := leading_object(text)) is not None:
        return value
    # vLLM's stream parser can lose the last brace. A number might have been cut, though.
    value = None if text[-1].isdigit() else leading_object(text + "}")
    return value if value and declared_parameters(schema).keys() <= value.keys() else None


def _convert(value: Any, types: set[str]) -> tuple[Any, bool]:
    if not isinstance(value, str):
        wants_text = (
            "string" in types and not types & _JSON_TYPES[type(value)] and value is not None
        )
        return json.dumps(value, ensure_ascii=False) if wants_text else value, False
    if "string" in types:
        return None if "null" in types and value in ("null", "None") else value, False
    if not types:
        return value, False
    parsed, repaired = parse_literal(value.strip())
    if isinstance(parsed, float) and parsed.is_integer() and "number" not in types:
        parsed = int(parsed)
    # A model says "no value" with null even where the schema forgot to allow it.
    fits = parsed is None or types & _JSON_TYPES[type(parsed)] - {"string"}
    return (parsed, repaired) if fits else (value, False)


def _types(node: Any, root: Schema) -> set[str]:
    types: set[str] = set()
    for option in _alternatives(node, root):
        named = option.get("type")
        types.update(t for t in (named if isinstance(named, list) else [named]) if type(t) is str)
        constants = [option["const"]] if "const" in option else option.get("enum")
        for constant in constants if named is None and isinstance(constants, list) else ():
            types |= _JSON_TYPES[type(constant)]
    return types


def _alternatives(node: Any, root: Schema) -> list[Schema]:
    """Return the node and all that it refers to or combines. The cap ends a schema that loops."""
    found = [node] if isinstance(node, dict) else []
    for option in found:
        linked = [_follow(option.get("$ref"), root)]
        for key in ("anyOf", "oneOf", "allOf"):
            linked += option[key] if isinstance(option.get(key), list) else []
        schemas = [link for link in linked if isinstance(link, dict)]
        found += schemas[: MAX_SCHEMA_NODES - len(found)]
    return found


def _follow(reference: Any, root: Schema) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    node: Any = root
    for step in reference.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node
