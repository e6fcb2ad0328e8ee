"""Tell text, PDFs and office files from other files by their first bytes. No I/O."""

import codecs
import mimetypes
import re
from functools import cache
from typing import Literal

HEAD_BYTES = 8192
Sniffed = Literal["empty", "pdf", "office", "playlist", "html", "text", "mp4", "binary"]
TEXT_KINDS = ("text", "html", "playlist")

# UTF-32's mark starts with UTF-16's, so it comes first.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Logs hold bells, backspaces and colour codes, some of which end in a shift. These are rare.
_CONTROLS = re.compile(r"(?:[\x00-\x06\x10-\x19]|(?<!m)[\x0e\x0f])+")
_STRAY_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19]+")
_CONTROL_SHARE = 0.05
_HEADER_CHARS, _HEADER_RUNS = 64, 3  # a binary header is dense with small numbers
# Readers let a PDF start anywhere in its first kilobyte.
_PDF = re.compile(rb"\s*%PDF-|(?s:.{0,1024}?)%PDF-\d\.\d *[\r\n]+(?:%[\x80-\xff]|\d+ \d+ obj)")
# A zip file, a compound file or RTF. Which format it is, if any, shows only further in.
_OFFICE = re.compile(rb"PK\x03\x04|PK\x05\x06|\xd0\xcf\x11\xe0|(?:\xef\xbb\xbf)?\s*\{\\rtf")
_PLAYLIST = re.compile(
    r"#extm3u|ffconcat version|\[playlist\]|v=0\s+o=|(?:<\?xml[^>]*>\s*)?<(?:mpd|smil|asx)\b"
)
_HTML = re.compile(r"<!doctype html|<html")
_TEXT_HEADED_MEDIA = re.compile(rb"YUV4MPEG2 |#!AMR|P[456]\s+(?:#.*\s+){0,32}\d+\s+\d+\s")
# Formats whose content may be text, or samples that look like it, after a short header.
_SIGNATURE = re.compile(
    rb"RIFF|RF64|FORM|ID3|II[*+]\0|MM\0[*+]|GIF8|\.snd|\xff\xd8|\x89PNG"
    rb"|!<arch>|(?s:.{257})ustar|SQLite format|\x93NUMPY|SIMPLE  ="
)
_MEDIA_TYPES = ("image/", "video/", "audio/", "application/pdf")
_EXTRA_MEDIA_SUFFIXES = (".mkv", ".m4a", ".m4v", ".flac", ".ogg", ".oga", ".webp", ".wmv", ".flv")
_PACKAGE_SUFFIXES = (".docx", ".docm", ".xlsx", ".xlsm", ".pptx", ".odt", ".ods", ".odp", ".epub")
# Many systems export HTML or CSV under these names, and Word and Excel open it.
OLD_OFFICE_SUFFIXES = (".doc", ".xls", ".ppt", ".rtf")
# Sent as text on purpose, whatever their type says: drawings, and TypeScript.
_TEXT_TYPES = ("image/svg+xml", "video/mp2t", "video/vnd.dlna.mpeg-tts")


def sniff(head: bytes) -> Sniffed:
    """Classify a file by its first `HEAD_BYTES` bytes."""
    if not head:
        return "empty"
    if head[4:8] == b"ftyp":
        return "mp4"
    if _OFFICE.match(head):
        return "office"
    if _PDF.match(head) and not head.startswith((b"\xff\xd8", b"\x89PNG")):
        return "pdf"
    text = head.decode(_bom_encoding(head) or "latin-1", "ignore")
    if _TEXT_HEADED_MEDIA.match(head) or not _is_text(head, text):
        return "binary"
    start = text.lstrip()[:1024].lower()
    if _PLAYLIST.match(start):
        return "playlist"
    return "html" if _HTML.match(start) else "text"


def blank_controls(data: bytes) -> tuple[bytes, int]:
    """Return text with a space for each run of stray control bytes, and how many there were.

    They hold no words, and make valid UTF-8 look like another encoding. In UTF-16 and UTF-32 the
    same bytes are parts of letters, and stay.
    """
    if _bom_encoding(data) in ("utf-16", "utf-32"):
        return data, 0
    return _STRAY_BYTES.subn(b" ", data)


def _is_text(head: bytes, text: str) -> bool:
    """Return True if control characters are absent, or as few as a log may hold.

    A run counts once: a power loss or a rotation leaves whole blocks of NULs.
    """
    if not _CONTROLS.search(text):
        return True
    if _SIGNATURE.match(head) or _CONTROLS.subn("", text[:_HEADER_CHARS])[1] > _HEADER_RUNS:
        return False
    runs, words = _CONTROLS.findall(text), _CONTROLS.sub("", text)
    if not re.search(r"[ \n]", words) or len(runs) > 1 + _CONTROL_SHARE * len(words):
        return False
    # Compressed data has hardly more control characters than that, but half of it is not ASCII.
    only_nuls = not "".join(runs).strip("\0")
    return only_nuls or head.decode(errors="replace").count("\ufffd") < len(words) / 10


def _bom_encoding(head: bytes) -> str | None:
    return next((encoding for bom, encoding in _BOMS if head.startswith(bom)), None)


def promises_media(name: str, mime: str) -> bool:
    """Return True if the name or type says media. Text under it is then a failed download."""
    suffix = "." + name.rpartition(".")[2].lower() if "." in name else ""
    claims = (mime, _types_by_suffix().get(suffix, ""))
    return suffix in _EXTRA_MEDIA_SUFFIXES or any(
        claim.startswith(_MEDIA_TYPES) and claim not in _TEXT_TYPES for claim in claims
    )


def office_suffix(name: str) -> str:
    """Return the name's suffix if it is an office format's, or else ""."""
    suffixes = _PACKAGE_SUFFIXES + OLD_OFFICE_SUFFIXES
    return next((suffix for suffix in suffixes if name.lower().endswith(suffix)), "")


@cache
def _types_by_suffix() -> dict[str, str]:
    """Return Python's own MIME table, which is the same on every machine. Reads files."""
    return mimetypes.MimeTypes().types_map[True]
