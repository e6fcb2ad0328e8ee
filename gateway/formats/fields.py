"""Parse a body's JSON, and check the fields that the gateway acts on."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

from gateway.core.errors import BodyTooLargeError, InvalidRequestError
from gateway.core.media import is_data_url
from gateway.core.request import Json, Media
from gateway.core.validation import path_of, problems
from gateway.formats.repairs import Repair
from gateway.formats.surrogates import replace_escaped_surrogates, replace_raw_surrogates

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
MAX_DEPTH = 100
_NAMES = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


def required(value: object, kind: type[T], param: str) -> T:
    # Exact types, because a bool is an int to isinstance.
    if type(value) is not kind:
        seen = "missing" if value is None else reprlib.repr(value)
        raise InvalidRequestError(f"{param} must be {_NAMES[kind]}, but it is {seen}.", param)
    return value


def optional(value: object, kind: type[T], param: str) -> T | None:
    return None if value is None else required(value, kind, param)


def one_of(value: object, choices: Collection[str], param: str) -> str:
    if not (isinstance(value, str) and value in choices):
        seen = "missing" if value is None else reprlib.repr(value)
        raise InvalidRequestError(
            f"{param} must be one of {', '.join(choices)}, but it is {seen}.", param
        )
    return value


def unread_keys(given: Json, read: set[str], prefix: str) -> list[str]:
    """Return the names, after `prefix`, of the keys that ask for something and are not `read`."""
    if given.keys() <= read:
        return []
    return [prefix + key[:64] for key, value in given.items() if value and key not in read]


def refuse_unsupported(fields: Json, advice_by_name: Mapping[str, str]) -> None:
    """Remove these fields, and raise a 400 with its advice for one that asks for something."""
    for name, advice in advice_by_name.items():
        if fields.pop(name, None):
            raise InvalidRequestError(f"{name} is not supported. {advice}", name)


def unused_notes(names: Iterable[str]) -> list[str]:
    """Return the note that these fields have no effect, if there are any."""
    listed = ", ".join(dict.fromkeys(names))[:400]
    return [f"{listed}: not applied; this gateway has no such setting."] if listed else []


def integer(value: object, param: str) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return optional(value, int, param)


def positive(value: object, param: str) -> int | None:
    number = integer(value, param)
    if number is not None and number < 1:
        raise InvalidRequestError(f"{param} must be at least 1, but it is {number}.", param)
    return number


def take_string(keys: Json, key: str) -> str | None:
    """Remove and return a value if it is a string. Any other stays, for the backend to judge."""
    return keys.pop(key) if isinstance(keys.get(key), str) else None


def validated(model: type[M], given: Json, path: str) -> M:
    """Return `given` as the model, or raise a 400 that names the key under `path`."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        at, why = problems(error, model)[0]
        param = path_of((path, *at))[:200]
        raise InvalidRequestError(f"{param}: {why}", param) from None


def check_text_size(text: object, media: Sequence[Media], max_text_bytes: int) -> int:
    """Return the bytes of all but the media. They cross the event loop, so they have a limit."""
    urls = [p.source for p in media if isinstance(p.source, str) and not is_data_url(p.source)]
    size = len(msgspec.json.encode([text, urls, [part.extra for part in media]]))
    if size > max_text_bytes:
        raise BodyTooLargeError(
            f"Apart from its media the request is {size} bytes, and the limit is "
            f"{max_text_bytes} (server.max_text_bytes). Send less text."
        )
    return size


def parse_object(body: bytes | memoryview, repairs: list[Repair], param: str | None = None) -> Json:
    """Parse a JSON object. `param` names the form field that holds it, if it is not the body."""
    what = param or "The body"
    try:
        # Windows tools start their files with a byte order mark.
        document = _parse(body[3:] if body[:3] == b"\xef\xbb\xbf" else body, repairs)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(f"{what} is not valid JSON: {error}.", param) from None
    except RecursionError:
        raise _too_deep() from None
    if not isinstance(document, dict):
        raise InvalidRequestError(f"{what} must be a JSON object.", param)
    if not isinstance(body, bytes) or body.count(b"{") + body.count(b"[") > MAX_DEPTH:
        _check_depth(document)
    return document


def _parse(text: bytes | memoryview, repairs: list[Repair]) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The parser refuses surrogates, so a body that has none is never searched for them.
        given = bytes(text)
        fixed = replace_escaped_surrogates(replace_raw_surrogates(given, repairs), repairs)
        if fixed == given:
            raise
    return msgspec.json.decode(fixed)


def _check_depth(document: Json) -> None:
    level: list[Json | list[object]] = [document]
    for _ in range(MAX_DEPTH):
        children = (
            c for node in level for c in (node.values() if isinstance(node, dict) else node)
        )
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> InvalidRequestError:
    return InvalidRequestError(f"The JSON is nested more than {MAX_DEPTH} levels deep.")
