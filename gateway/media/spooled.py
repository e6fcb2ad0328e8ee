"""Decode a large body in a worker, leaving its media on disk beside it.

Long base64 strings are lifted out before the JSON is parsed, and decoded a block at a time, so
memory does not grow with the files. If one turns out not to be media, the body is parsed whole.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

import msgspec

from gateway.chat.decode import is_data_url
from gateway.chat.request import MediaPart
from gateway.errors import MediaError, blaming
from gateway.media.data_urls import store_base64, store_data_url

_BLOCK = 1024 * 1024
_WINDOW, _OVERLAP = 64 * 1024, 8 * 1024
# An unescaped quote after a letter ends a string, so this is a key and the start of its value.
_LONG_VALUE = re.compile(
    rb'(?:url|data)"\s{0,64}:\s{0,64}"(?:data:(?!(?i:video\\?/jpeg;))[^",]{0,256};base64,)?'
    rb"(?=[\w+/\\-]{4096})"
)
_ESCAPE_BYTES = len(r"\u002b")
_FOR_THE_PARSER = b"\\\t\r\n"  # an escape, and what base64 allows but a JSON string does not


class HasMedia(Protocol):
    media: list[MediaPart]


Decoded = TypeVar("Decoded", bound=HasMedia)
Decoder = Callable[[bytes, int], Decoded]  # of a body, within a limit on its text


def decode_spooled(path: Path, max_text_bytes: int, decode: Decoder[Decoded]) -> Decoded:
    with path.open("rb") as body:
        rest, lifted = _lift(body)
        request = decode(rest, max_text_bytes)
        if lifted.keys() - {_payload(part.source) for part in request.media}:
            request, lifted = decode(path.read_bytes(), max_text_bytes), {}
        for number, part in enumerate(request.media):
            out = path.with_name(f"{path.name}-{number}")
            with blaming(part.param):
                if place := lifted.get(_payload(part.source)):
                    part.source = store_base64(_unescaped(_blocks(body, place)), out)
                elif isinstance(part.source, str) and is_data_url(part.source):
                    part.source = store_data_url(part.source, out)
    return request


def _payload(source: object) -> str:
    return source[:512].partition(",")[2] if isinstance(source, str) and is_data_url(source) else ""


def _lift(body: BinaryIO) -> tuple[bytes, dict[str, range]]:
    """The body with a marker in place of each long value, and where each value is."""
    pieces, lifted, at = [], {}, 0
    while window := body.read(_WINDOW):
        match = _LONG_VALUE.search(window)
        taken = match.end() if match else len(window) - _OVERLAP * (len(window) == _WINDOW)
        pieces.append(window[:taken])
        at += taken
        if match:
            place = range(at, _string_end(body, at))
            if place:
                marker = secrets.token_hex(16)
                pieces.append(marker.encode())
                lifted[marker], at = place, place.stop
        body.seek(at)
    return b"".join(pieces), lifted


def _string_end(body: BinaryIO, start: int) -> int:
    """Or `start`, for a string that is cut off or holds a quote, which the parser must judge."""
    at = body.seek(start)
    while block := body.read(_WINDOW):
        if (quote := block.find(b'"')) >= 0:
            body.seek(at + quote - 1)
            return start if body.read(1) == b"\\" else at + quote
        at += len(block)
    return start


def _blocks(body: BinaryIO, place: range) -> Iterator[bytes]:
    body.seek(place.start)
    return (body.read(min(_BLOCK, place.stop - at)) for at in place[::_BLOCK])


def _unescaped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Encoders escape line breaks, and some escape slashes and plus signs too."""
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
