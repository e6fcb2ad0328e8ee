"""Write a large JSON body to disk as it arrives, decoding its longest base64 values on the way.

Their text, which is most of a video's request, is then never written or read again. Only plain,
padded base64 is decoded here, since encoding it gives the body back exactly. The rest is left to
`decode_spooled`, which also judges every error.
"""

import binascii
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pybase64

from gateway.core.media import StoredFile
from gateway.formats.spooled import LONG_VALUE, as_base64, new_marker

_KEY_BYTES, _VALUE_BYTES = 256, 8192  # more than `LONG_VALUE` needs before and after the quote
_GROUP = 4  # characters


class _Value:
    """A base64 value that is being decoded to a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.digest = hashlib.sha256()
        path.touch()

    def add(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)
        self.digest.update(data)


class Spooler:
    """Takes a body in blocks. Every call blocks, but little of it holds the interpreter lock."""

    def __init__(self, new_path: Callable[[], Path]) -> None:
        self.path = new_path()  # of the body, with a marker in place of each decoded value
        self.files: dict[str, StoredFile] = {}  # by marker
        self._new_path = new_path
        self._value: _Value | None = None

    def feed(self, block: bytearray, *, last: bool = False) -> bytearray:
        """Take the next bytes. Return the few with which the next block must start."""
        with self.path.open("ab") as body:
            at, end = 0, block.find(b'"')
            if self._value and end >= 0:
                at = self._finish(self._value, memoryview(block)[:end], body)
            if not self._value and not last:
                start = _open_value(block, at)
                body.write(memoryview(block)[at:start])
                at = start
                self._value = _Value(self._new_path()) if start < len(block) else None
            if self._value:
                # The last group is held back, since it may be the one that is padded.
                stop = len(block) - 1 - (len(block) - 1 - at) % _GROUP
                data = None if last else _decoded(memoryview(block)[at:stop])
                if data is not None and len(data) == (stop - at) // _GROUP * 3:
                    self._value.add(data)
                    return block[stop:]
                self._undo(self._value, body)
            body.write(memoryview(block)[at:])
        return bytearray()

    def _finish(self, value: _Value, text: memoryview, body: BinaryIO) -> int:
        """End the value with this text, and return how much of the text it took."""
        data = _decoded(text)
        if data is None or pybase64.b64encode(data) != text.tobytes():
            self._undo(value, body)
            return 0
        value.add(data)
        marker, self._value = new_marker(), None
        self.files[marker] = StoredFile(value.path, value.digest.hexdigest())
        body.write(marker.encode())
        return len(text)

    def _undo(self, value: _Value, body: BinaryIO) -> None:
        """Put the value back in the body, as far as it was decoded."""
        self._value = None
        body.writelines(as_base64(value.path))
        value.path.unlink()


def _open_value(block: bytearray, start: int) -> int:
    """Return where the long value starts in which the block ends, or else the block's length."""
    quote = block.rfind(b'"', start)
    match = LONG_VALUE.search(block, max(start, quote - _KEY_BYTES), quote + _VALUE_BYTES)
    return match.end() if match else len(block)


def _decoded(text: memoryview) -> bytes | None:
    try:
        return pybase64.b64decode(text, validate=True)
    except binascii.Error:
        return None
