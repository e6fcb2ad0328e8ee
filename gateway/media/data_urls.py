"""Decode data URLs to files and write them from bytes, a slice at a time to bound memory."""

import binascii
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote_to_bytes

import pybase64

from gateway.core.errors import MediaError
from gateway.core.media import StoredFile, is_sequence
from gateway.media.files import hash_file

MAX_SEQUENCE_FRAMES = 16_384
_SLICE = 3 * 1024 * 1024  # whole base64 groups, encoded or not
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = b" \t\r\n"


def store_data_url(url: str, path: Path) -> StoredFile:
    """Decode a data URL into `path`. A JPEG sequence's frames are stored end to end."""
    comma = url.find(",", 0, 1024)
    if comma < 0:
        raise MediaError("The data URL has no comma. Write it as data:TYPE;base64,DATA.")
    frame_bytes: tuple[int, ...] = ()
    with path.open("wb") as file:
        if not url[:comma].lower().rstrip().endswith(";base64"):
            file.write(unquote_to_bytes(url[comma + 1 :]))
        elif not is_sequence(url):
            _decode(_slices(url, comma + 1, len(url)), file)
        else:
            frame_bytes = _decode_frames(url, comma + 1, file)
    return hash_file(path, frame_bytes)


def store_base64(slices: Iterable[bytes], path: Path) -> StoredFile:
    """Decode base64, cut into slices at any points, into `path`."""
    with path.open("wb") as file:
        _decode(slices, file)
    return hash_file(path)


def _decode_frames(url: str, start: int, file: BinaryIO) -> tuple[int, ...]:
    count = url.count(",", start) + 1
    if count > MAX_SEQUENCE_FRAMES:
        raise MediaError(
            f"The sequence has {count} frames, and the limit is {MAX_SEQUENCE_FRAMES}. "
            "Send the video file instead."
        )
    sizes = []
    for number in range(1, count + 1):
        end = url.index(",", start) if number < count else len(url)
        sizes.append(_decode(_slices(url, start, end), file))
        start = end + 1
    return tuple(sizes)


def _slices(text: str, start: int, end: int) -> Iterable[bytes]:
    return (text[at : min(at + _SLICE, end)].encode("ascii") for at in range(start, end, _SLICE))


def _decode(slices: Iterable[bytes], file: BinaryIO) -> int:
    """Decode base64 that may be wrapped, unpadded or URL-safe. Return the bytes written."""
    carried, written = b"", 0
    try:
        for chunk in slices:
            try:
                data, carried = _decode_groups(carried + chunk)
            except binascii.Error:  # tidying is the slower half, and most base64 needs none
                data, carried = _decode_groups(
                    (carried + chunk).translate(_FROM_URL_SAFE, _WHITESPACE)
                )
            written += file.write(data)
            carried = carried.translate(_FROM_URL_SAFE, _WHITESPACE)
        carried = carried.rstrip(b"=")
        padding = b"=" * (-len(carried) % 4)
        return written + file.write(pybase64.b64decode(carried + padding, validate=True))
    except (binascii.Error, UnicodeEncodeError):
        raise MediaError("The data is not valid base64.") from None


def _decode_groups(text: bytes) -> tuple[bytes, bytes]:
    """Decode the complete groups of four characters. Return the bytes and the remainder."""
    aligned = len(text) - len(text) % 4
    return pybase64.b64decode(memoryview(text)[:aligned], validate=True), text[aligned:]


def write_data_url(path: Path, mime: str, items: Iterable[bytes]) -> None:
    """Write a base64 data URL to `path`. Several items make vLLM's JPEG sequence."""
    with path.open("wb") as file:
        file.write(f"data:{mime};base64".encode())
        for item in items:
            file.write(b",")
            view = memoryview(item)
            for at in range(0, len(view), _SLICE):
                file.write(pybase64.b64encode(view[at : at + _SLICE]))
