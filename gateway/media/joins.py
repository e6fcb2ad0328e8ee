"""Find the recordings in a file that is several joined byte for byte, as by `cat`.

FFmpeg stops after the first in most formats, and in others decodes the rest with the first one's
parameters, so each is opened apart. A file that ends where its header says costs a few reads.
Any other is searched once for signatures.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.core.errors import MediaLimitError

MAX_RECORDINGS = 10_000
_HEAD_BYTES = 64  # enough for any signature
_BLOCK_BYTES = 131_072
_MAX_BOXES = 100_000  # beyond this many, searching is quicker than following them
_BOX_TYPE = re.compile(rb"[ -~\xa9]{4}")
_TS_SYNC, _TS_PACKET_BYTES, _TS_BLOCK_PACKETS = 0x47, 188, 8192
_TS_CLOCK_HZ, _TS_CLOCK_WRAP = 90_000, 2**33
_TS_JITTER_S = 0.2
_TS_TABLE_PACKETS = 16  # from a recording's programme table to its first clock reference
CLOCK_JUMP_S = 300  # in a broadcast, a longer gap is no pause


class FileRange(NamedTuple):
    """The bytes of one recording in a file that holds several."""

    path: Path
    start: int
    end: int


Recording = Path | FileRange


class _Extent(NamedTuple):
    """What a header says of its recording, as offsets in the file."""

    body: int  # the next recording starts no earlier than this
    end: int | None = None


def find_recordings(path: Path) -> list[Recording]:
    """Return the file's recordings in order. For an ordinary file, that is the path alone."""
    size = path.stat().st_size
    with path.open("rb") as file:
        stride = _transport_stride(file)
        found = _transport_starts(file, stride) if stride else _header_starts(file, size)
        starts = list(islice(found, MAX_RECORDINGS))
    if len(starts) == MAX_RECORDINGS:
        raise MediaLimitError(
            f"The file is over {MAX_RECORDINGS} recordings joined end to end. Send a part."
        )
    return [FileRange(path, *ends) for ends in pairwise([0, *starts, size])] if starts else [path]


def as_range(recording: Recording) -> FileRange:
    if isinstance(recording, Path):
        return FileRange(recording, 0, recording.stat().st_size)
    return recording


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _unsized(file: BinaryIO, start: int, size: int) -> _Extent:
    return _Extent(start + 1)


def _chunk(file: BinaryIO, start: int, size: int) -> _Extent:
    """Measure a RIFF or AIFF file, whose header counts the bytes after it."""
    head = _read(file, start, 8)
    length = int.from_bytes(head[4:], "little" if head.startswith(b"RIFF") else "big")
    return _Extent(start + 12, start + 8 + length)


def _boxes(file: BinaryIO, start: int, size: int) -> _Extent:
    """Measure an MP4 or MOV file, by following its top-level boxes."""
    end = start
    for _ in range(_MAX_BOXES):
        head = _read(file, end, 16) if end < size else b""
        length, kind = int.from_bytes(head[:4]), head[4:8]
        if not _BOX_TYPE.fullmatch(kind) or (kind == b"ftyp" and end > start):
            break
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or end + length > size:
            break
        end += length
    return _Extent(start + 8, end)


def _elements(file: BinaryIO, start: int, size: int) -> _Extent:
    """Measure a Matroska file, which is a header and one segment. A live one has no length."""
    end = start
    for _ in ("header", "segment"):
        field = _read(file, end + 4, 8) if end < size else b""
        if not field or not field[0]:
            return _Extent(start + 4)
        width = 9 - field[0].bit_length()
        end += 4 + width + int.from_bytes(field[:width]) % 2 ** (7 * width)
    return _Extent(start + 4, end)


def _first_pages(file: BinaryIO, start: int, size: int) -> _Extent:
    """Pass an Ogg file's opening pages: each of its streams has one, with the same signature."""
    head, at = _read(file, start, 4096), 0
    while head.startswith(b"OggS\0\x02", at) and at + 27 < len(head):
        lengths = head[at + 27 : at + 27 + head[at + 26]]
        at += 27 + len(lengths) + sum(lengths)
    return _Extent(start + max(1, at))


def _tag(file: BinaryIO, start: int, size: int) -> _Extent:
    """Pass an ID3 tag, whose cover art may hold any bytes."""
    digits = _read(file, start + 6, 4)
    end = start + 10 + sum(digit << 7 * (3 - at) for at, digit in enumerate(digits))
    return _Extent(end + 1)  # what starts there is this recording's sound


class _Format(NamedTuple):
    """How a recording starts. Each signature is too long to occur by chance."""

    magic: bytes
    then: bytes  # a pattern for the bytes after the magic
    measure: Callable[[BinaryIO, int, int], _Extent] = _unsized
    # Other formats hold copies of this header, as WavPack does of the WAV that it was made from,
    # or it is plain text, which a tag may quote.
    embedded: bool = False
    offset: int = 0  # of the magic


_ID3 = _Format(b"ID3", rb"[\x02-\x04]\0.[\0-\x7f]{4}(?!PRIV)", _tag)  # PRIV marks an HLS segment
_FORMATS = (
    _Format(b"ftyp", rb"(?<=\0\0\0.ftyp)[ -~]{4}", _boxes, embedded=True, offset=4),
    _Format(b"\x1a\x45\xdf\xa3", rb".{0,40}?\x42\x82.{1,8}?(?:matroska|webm)", _elements),
    _Format(b"RIFF", rb".{4}(?:WAVE|AVI )", _chunk, embedded=True),
    _Format(b"RIFX", rb".{4}WAVE", _chunk, embedded=True),
    _Format(b"FORM", rb".{4}AIF[FC]", _chunk, embedded=True),
    _Format(b"OggS", rb"\0\x02\0{8}", _first_pages),
    _ID3,
    _Format(b"fLaC", rb"[\0\x80]\0\0\x22", embedded=True),
    _Format(b"RF64", rb"\xff{4}WAVE", embedded=True),
    _Format(b"riff", rb"\x2e\x91\xcf\x11\xa5\xd6", embedded=True),  # Wave64
    _Format(b"caff", rb"\0\x01\0\0desc", embedded=True),
    _Format(b".snd", rb"\0\0.{6}\0\0\0"),
    _Format(b"#!AMR", rb"(?:-WB)?\n", embedded=True),
    _Format(b"wvpk", rb".{4}[\x02-\x10]\x04\0.(?!\0{4}).{4}\0{4}"),  # a first block has a total
    _Format(b"FLV", rb"\x01[\x01\x04\x05]\0\0\0\x09"),
    _Format(b"\x30\x26\xb2\x75", rb"\x8e\x66\xcf\x11\xa6\xd9"),  # WMV and WMA
    _Format(b"\x06\x0e\x2b\x34", rb"\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02"),  # MXF
    _Format(b"DKIF", rb"\0\0\x20\0"),
    _Format(b"YUV4MPEG2 ", b"", embedded=True),
)
_MPEG_AUDIO = _Format(b"\xff", b"")  # with no tag. It cannot be searched for.


def _header_starts(file: BinaryIO, size: int) -> Iterator[int]:
    """Yield where each recording after the first starts."""
    start = 0
    kind = _format_at(file, 0) or (_MPEG_AUDIO if _read(file, 0, 1) == _MPEG_AUDIO.magic else None)
    while kind and (start := _end(file, kind, start, size)) < size:
        yield start
        kind = _format_at(file, start)


def _end(file: BinaryIO, kind: _Format, start: int, size: int) -> int:
    """Return where the recording after this one starts, or else the file's size."""
    body, end = kind.measure(file, start, size)
    if end is not None and end > body and _is_boundary(file, end, size):
        return end
    # It has no length or a wrong one, or is followed by a tag or some padding.
    for found, other in _search(file, body, size):
        other_end = other.measure(file, found, size).end
        if (end is not None and found >= end) or _is_boundary(file, other_end, size):
            return found
        inside = end is not None and other_end is not None and other_end <= end < size
        if not inside and (other is kind or not other.embedded):
            return found
    return size


def _is_boundary(file: BinaryIO, at: int | None, size: int) -> bool:
    return at is not None and (at == size or (at < size and _format_at(file, at) is not None))


def _format_at(file: BinaryIO, start: int) -> _Format | None:
    """Return the format of the recording that starts here, if one does."""
    head = _read(file, start, _HEAD_BYTES)
    for kind in _FORMATS:
        if not head.startswith(kind.magic, kind.offset):
            continue
        if re.compile(kind.then, re.DOTALL).match(head, kind.offset + len(kind.magic)):
            return kind if kind is not _ID3 or _opens_sound(file, start) else None
    return None


def _opens_sound(file: BinaryIO, start: int) -> bool:
    """Return True if this ID3 tag opens a recording, and is not one that ends another."""
    after = _read(file, _tag(file, start, 0).body - 1, 4)
    return after.startswith((_MPEG_AUDIO.magic, b"fLaC"))


def _search(file: BinaryIO, start: int, size: int) -> Iterator[tuple[int, _Format]]:
    """Yield each signature from `start` on, in one pass for all formats."""
    pairs, offsets = _magic_tables()
    for first in range(start, size, _BLOCK_BYTES):
        block = _read(file, first, _BLOCK_BYTES + 4)
        words = np.frombuffer(block, "<u2", len(block) // 2)
        for word in np.flatnonzero(pairs.take(words)).tolist():
            for at in (2 * word - 1, 2 * word):
                offset = offsets.get(block[at : at + 3])
                found = -1 if offset is None else first + at - offset
                if found >= start and (kind := _format_at(file, found)):
                    yield found, kind


@cache
def _magic_tables() -> tuple[NDArray[np.bool_], dict[bytes, int]]:
    """Return the pairs of bytes within each magic's first three, and its offset by those three."""
    pairs = np.zeros(2**16, bool)
    for kind in _FORMATS:
        pairs[[int.from_bytes(kind.magic[at : at + 2], "little") for at in (0, 1)]] = True
    return pairs, {kind.magic[:3]: kind.offset for kind in _FORMATS}


def _transport_stride(file: BinaryIO) -> int | None:
    """Return the size of an MPEG-TS file's packets. Camcorders put four bytes before each."""
    head = _read(file, 0, 8 * _TS_PACKET_BYTES)
    for stride in (_TS_PACKET_BYTES, _TS_PACKET_BYTES + 4):
        if set(head[stride - _TS_PACKET_BYTES :: stride]) == {_TS_SYNC} and len(head) > 4 * stride:
            return stride
    return None


def _transport_starts(file: BinaryIO, stride: int) -> Iterator[int]:
    """Yield each programme table after which the clock jumps, since MPEG-TS has no header.

    Segments of one stream share a clock, and stay together. So does a file of several programmes.
    """
    table, clock = 0, None
    for number, reference in _transport_marks(file, stride):
        if reference is None:
            table = number
            continue
        step = 0 if clock is None else reference - clock + _TS_JITTER_S * _TS_CLOCK_HZ
        jumped = step % _TS_CLOCK_WRAP > CLOCK_JUMP_S * _TS_CLOCK_HZ
        if jumped and table and number - table <= _TS_TABLE_PACKETS:
            yield table * stride
        table, clock = 0, reference


def _transport_marks(file: BinaryIO, stride: int) -> Iterator[tuple[int, int | None]]:
    """Yield the number of each packet that has a clock reference, or (None) lists one programme."""
    file.seek(0)
    first = 0
    while count := len(block := file.read(stride * _TS_BLOCK_PACKETS)) // stride:
        packets = np.frombuffer(block, np.uint8, count * stride).reshape(count, stride)
        head = packets[:, -_TS_PACKET_BYTES:][:, :15].astype(np.int64).T
        entries = (head[7] - 9) // 4 - ((head[13] | head[14]) == 0)  # programme 0 is the network
        table = (head[1] & 0x5F == 0x40) & (head[2] == 0) & (entries == 1)
        timed = (head[3] & 0x20 > 0) & (head[4] >= 7) & (head[5] & 0x10 > 0)
        marked = np.flatnonzero((head[0] == _TS_SYNC) & (table | timed))
        clocks = 2 ** np.array([25, 17, 9, 1]) @ head[6:10, marked]
        for at, clock in zip(marked.tolist(), clocks.tolist(), strict=True):
            yield first + at, clock if timed[at] else None
        first += count
