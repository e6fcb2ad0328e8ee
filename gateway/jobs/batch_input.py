"""Check a batch's input file, and divide its lines into shards. A worker runs this.

A shard is the unit in which replicas share a batch, and in which its results are kept. Lines that
share media are put next to each other, so that they run while it is cached.
"""

import codecs
import hashlib
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from gateway.formats.surrogates import replace_escaped_surrogates

MAX_ERRORS = 100
MAX_CUSTOM_ID = 1024
SHARD_LINES, FEW_SHARDS, MAX_SHARDS = 64, 64, 1000
_KEYS = ("custom_id", "method", "url", "body")
_EXAMPLE = '{"custom_id": "a", "method": "POST", "url": "%s", "body": {...}}'
# It only orders lines, so a miss costs speed alone. In a text the quotes would be escaped.
_SOURCE = re.compile(rb'(?:"file_id|url|[_"]data)"\s{0,8}:\s{0,8}"([^"]+)"')
_MAX_SOURCES = 8
SortKey = tuple[int, ...]  # for each of a line's media, the first line that has it


class BatchLine(Struct, array_like=True):
    """One request, and where its body is in the input file."""

    custom_id: str
    offset: int
    size: int


class ShardSpan(Struct, array_like=True):
    """Where one shard's lines are in the index, as a JSON array."""

    offset: int
    size: int
    lines: int


class LineError(Struct):
    code: str
    message: str
    param: str | None = None
    line: int | None = None


class CheckedInput(Struct):
    errors: list[LineError] = []
    shards: list[ShardSpan] = []
    model: str | None = None  # if every line names the same


class _Body(Struct):
    model: Annotated[str, Meta(max_length=512)] | None = None


class _BadLineError(Exception):
    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        self.error = LineError(code, message, param)


def check_input(path: Path, index: Path, endpoint: str, max_lines: int) -> CheckedInput:
    """Return the file's errors, or else its shards, which are written to `index`."""
    errors: list[LineError] = []
    numbers: dict[str, int] = {}  # of each custom_id's line
    first_use: dict[bytes, int] = {}  # by a digest of the media's source
    lines: list[tuple[SortKey, BatchLine]] = []
    models: set[str | None] = set()
    with path.open("rb") as file:
        if file.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return _invalid("invalid_encoding", "The file is UTF-16. Save it as UTF-8.", 1)
        for count, (number, offset, text) in enumerate(_numbered(file), 1):
            if count > max_lines:
                limit = f"{max_lines} requests (jobs.max_batch_lines)"
                return _invalid("too_many_tasks", f"The file has over {limit}. Split it.", number)
            try:
                custom_id, at, body = _read_line(text, endpoint)
                if (earlier := numbers.setdefault(custom_id, number)) != number:
                    message = f"custom_id {custom_id[:100]!r} is also on line {earlier}."
                    raise _BadLineError("duplicate_custom_id", message, "custom_id")
            except _BadLineError as bad:
                errors.append(replace(bad.error, line=number))
                if len(errors) == MAX_ERRORS:
                    more = f"Checking stopped after {MAX_ERRORS} errors, at line {number}."
                    return CheckedInput([*errors, LineError("too_many_errors", more, line=number)])
                continue
            media = tuple(first_use.setdefault(each, count) for each in _sources(body))
            lines.append((media or (count,), BatchLine(custom_id, offset + at, len(body))))
            models.add(_model_of(body))
    if errors or not lines:
        return CheckedInput(errors) if errors else _invalid("empty_file", "The file has no lines.")
    shards = []
    with index.open("wb") as out:
        for shard in into_shards(sorted(lines, key=itemgetter(0))):
            shards.append(ShardSpan(out.tell(), out.write(msgspec.json.encode(shard)), len(shard)))
            out.write(b"\n")
    return CheckedInput([], shards, models.pop() if len(models) == 1 else None)


def into_shards(lines: Sequence[tuple[SortKey, BatchLine]]) -> Iterator[list[BatchLine]]:
    """Divide sorted lines. A shard grows, up to SHARD_LINES, to hold those with the same media."""
    least = max(min(len(lines) // FEW_SHARDS, SHARD_LINES), math.ceil(len(lines) / MAX_SHARDS))
    shard: list[BatchLine] = []
    last = None
    for key, line in lines:
        if len(shard) >= least and (key != last or len(shard) >= SHARD_LINES):
            yield shard
            shard = []
        shard.append(line)
        last = key
    yield shard


def _numbered(file: Iterable[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield the number, offset and text of each line that is not blank."""
    end = 0
    for number, line in enumerate(file, 1):
        end += len(line)
        # On any line, since files are joined with `cat`.
        if (text := line.removeprefix(codecs.BOM_UTF8)) and not text.isspace():
            yield number, end - len(text), text


def _read_line(text: bytes, endpoint: str) -> tuple[str, int, memoryview]:
    """Return a line's custom_id, and its body with where that starts. The body is checked later."""
    text = replace_escaped_surrogates(text, [])  # as in a live request; no byte moves
    try:
        keys = msgspec.json.decode(text, type=dict[str, Raw])
        given = {key: msgspec.json.decode(keys[key]) for key in _KEYS[:-1] if key in keys}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _BadLineError(
            "invalid_json_line",
            f"The line is not one JSON object in UTF-8: {error}. Write each request on a line of "
            f"its own, as {_EXAMPLE % endpoint}",
        ) from None
    if missing := next((key for key in _KEYS if key not in keys), None):
        message = f"The line has no {missing}. Write it as {_EXAMPLE % endpoint}"
        raise _BadLineError("missing_required_parameter", message, missing)
    if unknown := next((key[:100] for key in keys if key not in _KEYS), None):
        message = f"{unknown!r} is not a key of a line. A request's own fields go in its body."
        raise _BadLineError("unknown_parameter", message, unknown)
    custom_id, method, url = (given[key] for key in _KEYS[:-1])
    if not (isinstance(custom_id, str) and 0 < len(custom_id) <= MAX_CUSTOM_ID):
        wanted = f"a string of 1 to {MAX_CUSTOM_ID} characters"
        raise _wrong("invalid_custom_id", "custom_id", wanted, custom_id)
    if str(method).strip().upper() != "POST":
        raise _wrong("invalid_method", "method", "POST", method)
    if str(url).strip("/ ") != endpoint.strip("/"):
        raise _wrong("mismatched_endpoint", "url", f"the batch's endpoint, {endpoint}", url)
    if (body := memoryview(keys["body"]))[0] != ord("{"):
        seen = bytes(body[:30]).decode(errors="replace")
        raise _wrong("invalid_body", "body", "a JSON object", seen)
    return custom_id, text.index(body), body


def _sources(body: memoryview) -> Iterator[bytes]:
    for found in islice(_SOURCE.finditer(body), _MAX_SOURCES):
        yield hashlib.sha256(body[found.start(1) : found.end(1)]).digest()[:12]


def _model_of(body: memoryview) -> str | None:
    try:
        return msgspec.json.decode(body, type=_Body).model
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _wrong(code: str, param: str, wanted: str, seen: object) -> _BadLineError:
    return _BadLineError(code, f"{param} must be {wanted}, but it is {reprlib.repr(seen)}.", param)


def _invalid(code: str, message: str, line: int | None = None) -> CheckedInput:
    return CheckedInput([LineError(code, message, line=line)])
