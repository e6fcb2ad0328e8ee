"""Data URLs in and out. Runs in a worker, a slice at a time."""

import binascii
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote_to_bytes

import pybase64

from gateway.chat.decode import is_sequence
from gateway.chat.request import Stored
from gateway.errors import MediaError
from gateway.media.files import stored

MAX_SEQUENCE_FRAMES = 16_384
_SLICE = 3 * 1024 * 1024  # whole base64 groups, encoded or not
_STANDARD = bytes.maketrans(b"-_", b"+/")
_SPACE = b" \t\r\n"


def store_data_url(url: str, path: Path) -> Stored:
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
    return stored(path, frame_bytes)


def store_base64(slices: Iterable[bytes], path: Path) -> Stored:
    with path.open("wb") as file:
        _decode(slices, file)
    return stored(path)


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
    """Accepts base64 that is wrapped, unpadded or URL-safe."""
    carried, written = b"", 0
    try:
        for piece in slices:
            try:
                data, carried = _whole_groups(carried + piece)
            except binascii.Error:  # tidying is the slower half, and most base64 needs none
                data, carried = _whole_groups((carried + piece).translate(_STANDARD, _SPACE))
            written += file.write(data)
            carried = carried.translate(_STANDARD, _SPACE)
        carried = carried.rstrip(b"=")
        padding = b"=" * (-len(carried) % 4)
        return written + file.write(pybase64.b64decode(carried + padding, validate=True))
    except (binascii.Error, UnicodeEncodeError):
        raise MediaError("The data is not valid base64.") from None


def _whole_groups(text: bytes) -> tuple[bytes, bytes]:
    """Decoded, and the characters that are left over."""
    whole = len(text) - len(text) % 4
    return pybase64.b64decode(memoryview(text)[:whole], validate=True), text[whole:]


def write_data_url(path: Path, mime: str, items: Iterable[bytes]) -> None:
    """Several items make vLLM's JPEG sequence."""
    with path.open("wb") as file:
        file.write(f"data:{mime};base64".encode())
        for item in items:
            file.write(b",")
            view = memoryview(item)
            for at in range(0, len(view), _SLICE):
                file.write(pybase64.b64encode(view[at : at + _SLICE]))
