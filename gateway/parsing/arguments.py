"""Convert tool arguments to the types in their schema. A value that does not convert is kept."""

import ast
import json
import math
import warnings
from typing import Any

Schema = dict[str, Any]

MAX_SCHEMA_NODES = 256
MAX_LITERAL_CHARS = 65_536  # Python's parser needs far more memory than the text it reads
_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# Models put raw line breaks in strings. NaN and the like stay words, since JSON has no such number.
_LENIENT = json.JSONDecoder(strict=False, parse_constant=str, parse_float=_finite)


def declared_parameters(schema: Schema) -> dict[str, Any]:
    """Return the schema of each of a tool's parameters, by name."""
    found: dict[str, Any] = {}
    for node in _alternatives(schema, schema):
        if isinstance(node.get("properties"), dict):
            found = node["properties"] | found
    return found


def typed_arguments(values: dict[str, Any], schema: Schema) -> str:
    """Return the arguments as JSON text, the same whether they came from markup or a backend."""
    parameters = declared_parameters(schema)
    typed = {k: _convert(v, _types(parameters.get(k), schema)) for k, v in values.items()}
    text = json.dumps(typed, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError:  # half a surrogate pair can travel only as an escape
        return json.dumps(typed)
    return text


def complete_arguments(text: str, schema: Schema) -> dict[str, Any] | None:
    """Return the object in a backend's `arguments`, or None if the call was cut off."""
    text = text.strip() or "{}"
    if (value := _leading_object(text)) is not None:
        return value
    # vLLM's stream parser can lose the last brace. A number might have been cut, though.
    value = None if text[-1].isdigit() else _leading_object(text + "}")
    return value if value and declared_parameters(schema).keys() <= value.keys() else None


def parse_json(text: str) -> Any:
    """Parse JSON leniently. Return None if the text is not JSON."""
    try:
        return _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return None


def _leading_object(text: str) -> dict[str, Any] | None:
    try:
        value, _ = _LENIENT.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _convert(value: Any, types: set[str]) -> Any:
    if not isinstance(value, str):
        wants_text = "string" in types and not types & _JSON_TYPES[type(value)]
        return json.dumps(value, ensure_ascii=False) if wants_text and value is not None else value
    if "string" in types:
        return None if "null" in types and value in ("null", "None") else value
    if not types:
        return value
    parsed = _literal(value.strip())
    if isinstance(parsed, float) and parsed.is_integer() and "number" not in types:
        parsed = int(parsed)
    # A model says "no value" with null even where the schema forgot to allow it.
    return parsed if parsed is None or types & _JSON_TYPES[type(parsed)] - {"string"} else value


def _literal(text: str) -> Any:
    """Parse JSON, or the Python spelling that templates teach the model. Else keep the text."""
    for parse in (json.loads, _python_literal):
        try:
            return json.loads(json.dumps(parse(text), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def _python_literal(text: str) -> Any:
    if len(text) > MAX_LITERAL_CHARS:
        return text
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)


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
