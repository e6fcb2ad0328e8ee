"""Convert a text file to UTF-8 without its embedded base64, and estimate its tokens."""

import codecs
from pathlib import Path

import charset_normalizer

from gateway.core.errors import MediaError, MediaLimitError, TextTooLargeError
from gateway.core.media import StoredFile
from gateway.families.tokens import estimate_text_tokens
from gateway.media.document.data_urls import least_left, mentions_base64, strip_base64
from gateway.media.document.html import is_html, readable_text
from gateway.media.files import hash_file
from gateway.media.sniff import blank_controls
from gateway.media.types import TextInfo

RAW_SIZE_FACTOR = 8  # a file may be this many times the limit on text, with its base64


def analyse_text(source: StoredFile, max_bytes: int, out: Path) -> TextInfo:
    """Write the file's text to `out` as UTF-8, followed by its readable text if it is a page."""
    size = source.path.stat().st_size
    if size > RAW_SIZE_FACTOR * max_bytes:
        raise TextTooLargeError(_too_long(size, max_bytes))
    if size > max_bytes:
        data, stripped = _without_base64(source.path, max_bytes)
        text, notes = decode_text(data)
        notes += stripped
    else:
        text, notes = read_text(source.path.read_bytes())
    encoded = text.encode()
    check_text_size(min(size, len(encoded)), max_bytes)
    readable = readable_text(text) if is_html(text) else ""
    length = out.write_bytes(encoded + readable.encode())
    return TextInfo(
        hash_file(out),
        (0, len(encoded)),
        estimate_text_tokens(text),
        notes,
        readable=(len(encoded), length - len(encoded)) if readable else None,
        readable_tokens=estimate_text_tokens(readable),
    )


def _without_base64(path: Path, max_bytes: int) -> tuple[bytes, tuple[str, ...]]:
    """Return what is left of a file that is over the limit, and a note. Raise if that is over too.

    It is read as Latin-1, since its true encoding may take four bytes of memory for each.
    """
    data = path.read_bytes()
    if not mentions_base64(data):
        check_text_size(len(data), max_bytes)
    check_text_size(least_left(data), max_bytes)
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    text = str(memoryview(data)[len(mark) :], "latin-1")
    del data
    text, notes = strip_base64(text, is_html=is_html(text))
    data = text.encode("latin-1")
    del text
    check_text_size(len(blank_controls(data)[0]), max_bytes)
    return mark + data, notes


def read_text(data: bytes) -> tuple[str, tuple[str, ...]]:
    """Return a file's text without its embedded base64, and notes on how it was read."""
    text, notes = decode_text(data)
    text, stripped = strip_base64(text, is_html=is_html(text))
    return text, notes + stripped


def decode_text(data: bytes) -> tuple[str, tuple[str, ...]]:
    """Return the text of these bytes, with a note if their encoding was guessed."""
    data, blanked = blank_controls(data)
    # Not preemptive: "charset=latin-1" in the text of a UTF-8 file must not decide its encoding.
    # In the default samples of 512 bytes, a table or dense code makes valid UTF-8 look wrong.
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=65_536, preemptive_behaviour=False
    ).best()
    if match is None:
        raise MediaError("The file is not media, or text in a known encoding. Save text as UTF-8.")
    notes = ["each run of NULs or stray control characters became a space."] if blanked else []
    if not match.bom and match.encoding not in ("ascii", "utf_8"):
        notes.append(f"the encoding was guessed: it was read as {match.encoding}.")
    return str(match), tuple(notes)


def check_text_size(size: int, max_bytes: int) -> None:
    """Raise `MediaLimitError` if `size` bytes of text are over the limit."""
    if size > max_bytes:
        raise MediaLimitError(_too_long(size, max_bytes))


def _too_long(size: int, max_bytes: int) -> str:
    return (
        f"Its text is at least {size} bytes, and the limit is {max_bytes} "
        "(media.document.max_text_bytes). Send a part of it."
    )
