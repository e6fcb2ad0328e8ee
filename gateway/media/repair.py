"""Rebuild image files whose pixels are whole, but whose metadata or ending stops Pillow. No I/O.

Pillow's own switch for this, LOAD_TRUNCATED_IMAGES, also makes up the pixels that a file lacks.
Nothing here changes or adds pixel data, so such a file still fails to decode.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from PIL import Image, PngImagePlugin

SIGNATURE_BYTES = 12
_MAX_PROFILE_BYTES = 16 * 2**20

_PNG = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"acTL", b"fcTL", b"fdAT")

_WEBP_FLAGS, _WEBP_ALPHA = 20, 0x10  # a byte's offset, and a bit in it

_END_OF_IMAGE, _START_OF_SCAN, _COMMENT = 0xD9, 0xDA, 0xFE
_BASELINE_OR_PROGRESSIVE = (0xC0, 0xC1, 0xC2)
_APPLICATION = range(0xE0, 0xF0)
# Inside a scan, 0xFF is followed only by a stuffed zero or a restart marker.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# The segments that affect how a JPEG looks, each with all of its fixed fields.
_USEFUL_SEGMENT = re.compile(rb"JFIF\0.{7}|Exif\0\0|ICC_PROFILE\0..|Adobe.{7}", re.DOTALL)
# Arbitrary scan data, with each restart marker in case the decoder is waiting for one.
_FILLER = b"".join(bytes(range(37, 250, 3)) + bytes((0xFF, code)) for code in range(0xD0, 0xD8))


def metadata_remover(signature: bytes) -> Callable[[bytes], bytes] | None:
    """Return the function that drops needless metadata from a file that starts this way."""
    if signature.startswith(_PNG):
        return _plain_png
    if signature.startswith(b"\xff\xd8\xff"):
        return _plain_jpeg
    if signature.startswith(b"RIFF") and signature[8:12] == b"WEBP":
        return _plain_webp
    return _plain_avif if signature[4:12] in (b"ftypavif", b"ftypavis") else None


def png_profile(data: bytes) -> bytes | None:
    """Return a PNG's ICC profile, even one that is larger than Pillow reads."""
    for kind, chunk in _png_chunks(data) if data.startswith(_PNG) else ():
        if kind == b"iCCP":
            with suppress(zlib.error):
                compressed = chunk[8:-4].partition(b"\0")[2][1:]
                return zlib.decompressobj().decompress(compressed, _MAX_PROFILE_BYTES)
    return None


def with_alpha_flag(webp: bytes) -> bytes:
    """Return an animated WebP that declares transparency.

    libwebp leaves the flag out when each frame is an opaque rectangle. Pillow then shows the clear
    canvas around it as black.
    """
    return webp[:_WEBP_FLAGS] + bytes([webp[_WEBP_FLAGS] | _WEBP_ALPHA]) + webp[_WEBP_FLAGS + 1 :]


def with_end_marker(jpeg: bytes) -> bytes:
    """Return the JPEG up to the end of its last scan, and then an end marker."""
    ends = (start for code, start, _ in _jpeg_segments(jpeg) if code == _END_OF_IMAGE)
    return jpeg[: next(ends, len(jpeg))].rstrip(b"\xff") + b"\xff\xd9"


def has_all_pixels(jpeg: bytes) -> bool:
    """Return True if a JPEG from `with_end_marker` has all of its scans, each to its end.

    libjpeg fills in what a scan lacks, and Pillow hides its warning. So the file is decoded again
    with more data after the last scan, which changes the picture only if the scan was short.
    """
    return _has_all_scans(jpeg) and _decode(jpeg) == _decode(jpeg[:-2] + _FILLER + jpeg[-2:])


def _decode(jpeg: bytes) -> bytes:
    with Image.open(io.BytesIO(jpeg), formats=("JPEG",)) as image:
        image.draft(None, (max(1, image.width // 2), max(1, image.height // 2)))
        return image.tobytes()


def _has_all_scans(jpeg: bytes) -> bool:
    """Return True if the scans hold the last bit of each component's 64 coefficients."""
    missing: set[tuple[int, int]] = set()
    progressive = False
    for code, start, end in _jpeg_segments(jpeg):
        header = jpeg[start + 4 : end]
        if code in _BASELINE_OR_PROGRESSIVE:
            progressive = code == _BASELINE_OR_PROGRESSIVE[-1]
            missing = {(component, index) for component in header[6::3] for index in range(64)}
        elif code == _START_OF_SCAN and len(header) >= 6:
            first, last, bits = header[-3:] if progressive else (0, 63, 0)
            if not bits & 0xF:
                indices = range(first, last + 1)
                missing -= {(component, index) for component in header[1:-3:2] for index in indices}
    return not missing


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker code, start and end, up to the end marker."""
    end = 2
    while marker := _MARKER.search(data, end):
        code, start = marker[0][1], marker.start()
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield code, start, end
        if code == _END_OF_IMAGE:
            return


def _plain_jpeg(data: bytes) -> bytes:
    kept = [data[:2]]
    for code, start, end in _jpeg_segments(data):
        if code == _START_OF_SCAN:
            return b"".join([*kept, data[start:]])
        metadata = code in _APPLICATION or code == _COMMENT
        if not metadata or _USEFUL_SEGMENT.match(data, start + 4, end):
            kept.append(data[start:end])
    return data


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's type and all of its bytes. The last may be cut off."""
    start = len(_PNG)
    while start + 8 <= len(data) and (kind := data[start + 4 : start + 8]) != b"IEND":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        yield kind, data[start:end]
        start = end


def _plain_png(data: bytes) -> bytes:
    out = io.BytesIO()
    out.write(_PNG)
    for kind, chunk in _png_chunks(data):
        body = chunk[8:-4]
        if kind in _PIXEL_CHUNKS:
            out.write(chunk)
        elif kind in (b"tRNS", b"eXIf") or (kind == b"pHYs" and len(body) == 9):
            PngImagePlugin.putchunk(out, kind, body)  # with a new checksum
    return out.getvalue()  # Pillow needs no end chunk, and after a cut would read one as pixels


def _plain_webp(data: bytes) -> bytes:
    """Keep the chunks that are whole. Metadata comes last, so a cut often costs only that."""
    end = SIGNATURE_BYTES
    while end + 8 <= len(data):
        length = int.from_bytes(data[end + 4 : end + 8], "little")
        if end + 8 + length > len(data):
            if data[end : end + 4] not in (b"EXIF", b"XMP "):
                return data
            break
        end += 8 + length + length % 2
    return b"RIFF" + (end - 8).to_bytes(4, "little") + data[8:end].ljust(end - 8, b"\0")


def _plain_avif(data: bytes) -> bytes:
    """Give the EXIF item a type that decoders skip. The orientation is in a box of its own."""
    return re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", data, count=1)
