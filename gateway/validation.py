"""Typed options that a person writes, and errors that name the key and the likely fix."""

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


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_bool_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        """pydantic would read `true` as 1."""
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError(f"cannot be {str(value).lower()}; it is not a switch")
        return value


def path_of(location: Location) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in location).lstrip(".")


def suggest(word: str, choices: Sequence[str]) -> str:
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(choices)}"


def problems(error: ValidationError, root: type[BaseModel]) -> list[tuple[Location, str]]:
    """Each mistake's place and an explanation, which never repeats a secret."""
    return [(detail["loc"], _explain(detail, root)) for detail in error.errors()]


def _explain(detail: ErrorDetails, root: type[BaseModel]) -> str:
    kind, location, seen = detail["type"], detail["loc"], detail["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {_fix_for_key(location, root)}"
    if kind == "missing":
        return "this key is required; add it"
    if kind == "value_error":
        return detail["msg"].removeprefix("Value error, ")
    message = _EXPECTED.get(kind) or detail["msg"].removeprefix("Input ")
    if _SECRET_KEYS & set(location) or kind in _EXPECTED or isinstance(seen, dict | list):
        return message
    return f"{message}, not {repr(seen)[:80]}"


def _fix_for_key(location: Location, root: type[BaseModel]) -> str:
    key = str(location[-1])
    section = tuple(step for step in location[:-1] if isinstance(step, str))
    known = list(keys_of(root))
    siblings = [path[-1] for path in known if path[:-1] == section]
    elsewhere = [path_of(path) for path in known if path[-1] == key]
    if elsewhere:
        return f"it belongs at {' or '.join(elsewhere)}"
    return suggest(key, siblings)


def keys_of(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    """The path of every key, sections included."""
    for name, field in model.model_fields.items():
        yield (name,)
        if section := _section_in(field.annotation):
            yield from ((name, *rest) for rest in keys_of(section))


def _section_in(annotation: Any) -> type[BaseModel] | None:
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None
