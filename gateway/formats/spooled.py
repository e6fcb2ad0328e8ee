"""Decode a large body in a worker, leaving its media on disk beside it.

Long base64 strings are lifted out before the JSON is parsed, and decoded a block at a time, so
memory does not grow with the files. If one turns out not to be media, the body is parsed whole.
The rest is measured as it is read, so that far too much text is refused unparsed.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec
import pybase64

from gateway.core.errors import MediaError, error_param
from gateway.core.media import StoredFile, is_data_url
from gateway.formats.base import Decoded
from gateway.formats.json_size import JsonMeter, check_turns, check_unparsed_size, may_hold_sources
from gateway.media.data_urls import store_base64, store_data_url

_BLOCK = 1024 * 1024
_MEASURED_BYTES = 2 * _BLOCK  # less is harmless to parse
_WINDOW, _OVERLAP = 64 * 1024, 8 * 1024
# An unescaped quote after a letter ends a string, so this is a key and the start of its value.
LONG_VALUE = re.compile(
    rb'(?:url|data)"\s{0,64}:\s{0,64}"(?:data:(?!(?i:video\\?/jpeg;))[^",]{0,256};base64,)?'
    rb"(?=[\w+/\\-]{4096})"
)
_ESCAPE_BYTES = len(r"\u002b")
_FOR_THE_PARSER = b"\\\t\r\n"  # an escape, and what base64 allows but a JSON string does not


def decode_spooled(
    path: Path,
    max_text_bytes: int,
    decode: Callable[[bytes, int], Decoded],
    context: int = 0,
    files: Mapping[str, StoredFile] | None = None,
) -> Decoded:
    """Decode the body in this file, and store each of its data URLs in a file beside it.

    `context` is the most tokens that its prompt could be given, or 0 for any number. `files` are
    the values that a `Spooler` has lifted already, by their markers.
    """
    files = files or {}
    with path.open("rb") as body:
        rest, lifted = _lift(body, JsonMeter(max_text_bytes))
        if context:
            check_turns(rest, context)
        decoded = decode(rest, max_text_bytes)
        sizes = {marker: len(span) for marker, span in lifted.items()}
        sizes |= {marker: base64_bytes(file) for marker, file in files.items()}
        if texts := sizes.keys() - {_payload(part.source) for part in decoded.media}:
            check_unparsed_size(sum(sizes[marker] for marker in texts), max_text_bytes)
            decoded, lifted = decode(_whole(path, files), max_text_bytes), {}
        stored = []
        for number, part in enumerate(decoded.media):
            out = path.with_name(f"{path.name}-{number}")
            with error_param(part.param):
                if (marker := _payload(part.source)) in files:
                    file = files[marker]
                elif span := lifted.get(marker):
                    file = store_base64(_unescaped(_blocks(body, span)), out)
                elif isinstance(part.source, str) and is_data_url(part.source):
                    file = store_data_url(part.source, out)
                else:
                    continue
            stored.append(replace(part, source=file))
    return decoded.with_media(stored)


def new_marker() -> str:
    """Return what stands for a lifted value. No client can guess it."""
    return secrets.token_hex(16)


def base64_bytes(file: StoredFile) -> int:
    return -(-file.path.stat().st_size // 3) * 4


def as_base64(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(3 * _BLOCK):  # whole groups
            yield pybase64.b64encode(block)


def _whole(path: Path, files: Mapping[str, StoredFile]) -> bytes:
    """Return the body as it was sent. `files` must be in its order."""
    body, at, pieces = path.read_bytes(), 0, []
    for marker, file in files.items():
        found = body.index(marker.encode(), at)
        pieces += [body[at:found], *as_base64(file.path)]
        at = found + len(marker)
    return b"".join([*pieces, body[at:]])


def _payload(source: object) -> str:
    return source[:512].partition(",")[2] if isinstance(source, str) and is_data_url(source) else ""


def _lift(body: BinaryIO, meter: JsonMeter) -> tuple[bytes, dict[str, range]]:
    """Return the body with a marker in place of each long value, and where each value is."""
    rest, lifted, at, measured = bytearray(), {}, 0, 0
    while window := body.read(_WINDOW):
        match = LONG_VALUE.search(window) if may_hold_sources(window) else None
        taken = match.end() if match else len(window) - _OVERLAP * (len(window) == _WINDOW)
        rest += window[:taken]
        at += taken
        if match:
            span = range(at, _string_end(body, at))
            if span:
                marker = new_marker()
                rest += marker.encode()
                lifted[marker], at = span, span.stop
        if len(rest) - measured > _MEASURED_BYTES:
            meter.feed(rest[measured:])
            measured = len(rest)
        body.seek(at)
    if measured:
        meter.feed(rest[measured:], last=True)
    return bytes(rest), lifted


def _string_end(body: BinaryIO, start: int) -> int:
    """Return where a string ends, or `start` if it is cut off or holds an escaped quote."""
    at = body.seek(start)
    while block := body.read(_WINDOW):
        if (quote := block.find(b'"')) >= 0:
            body.seek(at + quote - 1)
            return start if body.read(1) == b"\\" else at + quote
        at += len(block)
    return start


def _blocks(body: BinaryIO, span: range) -> Iterator[bytes]:
    body.seek(span.start)
    return (body.read(min(_BLOCK, span.stop - at)) for at in span[::_BLOCK])


def _unescaped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Undo JSON's escapes. Encoders escape line breaks, and some slashes and plus signs too."""
    held = b""
    for block in blocks:
        if not held and not any(byte in block for byte in _FOR_THE_PARSER):
            yield block
            continue
        block = held + block
        cut = block.rfind(b"\\", -_ESCAPE_BYTES)
        block, held = (block[:cut], block[cut:]) if cut >= 0 else (block, b"")
        yield _unescape(block)
    yield _unescape(held)


def _unescape(text: bytes) -> bytes:
    try:
        return msgspec.json.decode(b'"%s"' % text, type=str).encode()
    except (msgspec.DecodeError, UnicodeError):
        raise MediaError("The data is not valid base64 in a valid JSON string.") from None
