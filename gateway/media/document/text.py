"""Convert a text file to UTF-8, and estimate its tokens."""

from pathlib import Path

import charset_normalizer

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import StoredFile
from gateway.families.tokens import estimate_text_tokens
from gateway.media.files import hash_file
from gateway.media.sniff import blank_controls
from gateway.media.types import TextInfo


def analyse_text(source: StoredFile, max_bytes: int, out: Path) -> TextInfo:
    """Write the file's text to `out` as UTF-8, with a note if its encoding was guessed."""
    check_text_size(source.path.stat().st_size, max_bytes)
    text, notes = read_text(source.path.read_bytes())
    length = out.write_bytes(text.encode())
    return TextInfo(hash_file(out), (0, length), estimate_text_tokens(text), notes)


def read_text(data: bytes) -> tuple[str, tuple[str, ...]]:
    """Return a file's text, and notes on how it was read."""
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
        raise MediaLimitError(
            f"Its text is at least {size} bytes, and the limit is {max_bytes} "
            "(media.document.max_text_bytes). Send a part of it."
        )
