"""A strict base for models that people fill in, and errors that name the key and the likely fix."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

Location = Sequence[int | str]

_SECRET_KEYS = {"api_key", "key", "url"}
_EXPECTED = {
    "model_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
}


class StrictModel(BaseModel):
    """A frozen model that refuses unknown keys, NaN, infinity, and booleans given for numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_bool_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        """Refuse a boolean where the field takes none, since pydantic would read `true` as 1."""
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError(f"cannot be {str(value).lower()}; it is not a switch")
        return value


def path_of(location: Location) -> str:
    """Format a location as a path, such as `backends[0].url`."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in location).lstrip(".")


def suggest(word: str, choices: Sequence[str]) -> str:
    """Return a hint that names the closest choice, or lists them all if none is close."""
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(choices)}"


def problems(error: ValidationError, root: type[BaseModel]) -> list[tuple[Location, str]]:
    """Return each mistake's location and an explanation, which never repeats a secret."""
    return [(detail["loc"], _explain(detail, root)) for detail in error.errors()]


def _explain(detail: ErrorDetails, root: type[BaseModel]) -> str:
    kind, location, value = detail["type"], detail["loc"], detail["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {_fix_for_key(location, root)}"
    if kind == "missing":
        return "this key is required; add it"
    if kind == "value_error":
        return detail["msg"].removeprefix("Value error, ")
    message = _EXPECTED.get(kind) or detail["msg"].removeprefix("Input ")
    if _SECRET_KEYS & set(location) or kind in _EXPECTED or isinstance(value, dict | list):
        return message
    return f"{message}, not {repr(value)[:80]}"


def _fix_for_key(location: Location, root: type[BaseModel]) -> str:
    """Return a hint for an unknown key: the section that has it, or the closest name."""
    key = str(location[-1])
    section = tuple(step for step in location[:-1] if isinstance(step, str))
    known = list(keys_of(root))
    siblings = [path[-1] for path in known if path[:-1] == section]
    elsewhere = [path_of(path) for path in known if path[-1] == key]
    if elsewhere:
        return f"it belongs at {' or '.join(elsewhere)}"
    return suggest(key, siblings)


def keys_of(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    """Yield the path of every key, sections included."""
    for name, field in model.model_fields.items():
        yield (name,)
        if section := section_in(field.annotation):
            yield from ((name, *rest) for rest in keys_of(section))


def section_in(annotation: Any) -> type[BaseModel] | None:
    """Return the model in a field's type, such as `X` in `list[X]`, or None for a plain value."""
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None
