"""Parse a MIME message within limits, and decode its headers and its parts' text.

This uses the email package's older policy, which leaves headers as strings. The newer one takes
quadratic time on long headers, and raises on some malformed ones.
"""

import codecs
import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from itertools import count
from typing import Any, cast

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.text import decode_text

MAX_PARTS = 10_000  # of one file
MAX_DEPTH = 20
MAX_LINES = 3_000_000  # over 128 MiB of attachments
MAX_HEADERS = 2000  # of one part
MAX_HEADER_CHARS = 65_536
_MAX_PARAMETERS = 64
MESSAGE_TYPE = "application/x-message"

_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bBqQ]\?[^?]*\?=(?:\s+(?==\?))?)+")
# Mail programs name the first of each pair and write the second, as browsers also assume.
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "iso2022_jp": "iso2022_jp_ext",
    "tis-620": "cp874",
}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


class MimePart(Message):
    """A part in which an attached message stays bytes, where `Message` would parse it."""

    depth = 0

    def get_content_type(self) -> str:
        kind = super().get_content_type()
        if kind in ("message/rfc822", "message/global", "message/news"):
            return MESSAGE_TYPE
        return "text/plain" if kind.startswith("message/") else kind  # such as a bounce's status

    def attach(self, payload: Any) -> None:
        if self.depth == MAX_DEPTH:
            raise MediaLimitError(f"The email's parts are nested more than {MAX_DEPTH} deep.")
        payload.depth = self.depth + 1
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        if len(self) == MAX_HEADERS:
            raise MediaLimitError(f"The email has more than {MAX_HEADERS} headers.")
        value = value[:MAX_HEADER_CHARS].rstrip()
        if name.lower().startswith("content-"):  # parameters are split in quadratic time
            value = ";".join(value.split(";")[:_MAX_PARAMETERS])
        super().set_raw(name, value)

    @property
    def children(self) -> "list[MimePart]":
        payload = self.get_payload() if self.is_multipart() else []
        return [child for child in payload if isinstance(child, MimePart)]

    @property
    def data(self) -> bytes:
        """Its content, without the transfer encoding."""
        data = self.get_payload(decode=True)
        return data if isinstance(data, bytes) else b""

    def header(self, name: str) -> str:
        """Return the decoded values of a header, on one line."""
        return ", ".join(filter(None, map(_decode_header, self.get_all(name, []))))

    def parameter(self, name: str, header: str = "content-type") -> str:
        """Return a parameter, decoded by RFC 2231 or, as Outlook and Gmail write it, RFC 2047."""
        try:
            value = self.get_param(name, "", header)
        except (TypeError, ValueError):  # its continuations are numbered wrongly
            return ""
        if isinstance(value, tuple):
            data = value[2].encode("latin-1", "surrogateescape")
            return " ".join(decode(data, value[0] or "")[0].split())
        return _decode_header(value)


class _RawHeaders(Compat32):
    """Leaves a header's 8-bit bytes as surrogates, where `Compat32` would lose them."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


def parse_messages(messages: list[bytes]) -> list[MimePart]:
    """Parse the messages of one file, which share the limits."""
    if sum(max(data.count(b"\n"), data.count(b"\r")) for data in messages) > MAX_LINES:
        raise MediaLimitError(f"The email has more than {MAX_LINES} lines.")
    made, policy = count(), _RawHeaders()

    def new_part() -> MimePart:
        if next(made) == MAX_PARTS:
            raise MediaLimitError(f"The email has more than {MAX_PARTS} parts. Send fewer.")
        return MimePart(policy)

    parser = cast("BytesParser[MimePart]", BytesParser(new_part, policy=policy))
    try:
        return [parser.parsebytes(data) for data in messages]
    except (TypeError, ValueError):
        raise MediaError("The email is damaged: a Content-Type header is malformed.") from None


def decode(data: bytes, charset: str) -> tuple[str, tuple[str, ...]]:
    """Return text in its declared charset or, if that is unknown or wrong, as a text file's."""
    # Other text is hardly ever valid UTF-8, and UTF-8 is often declared as something else.
    for codec in ("utf-8",) * (not data.isascii()) + (_codec(charset),):
        with suppress(LookupError, UnicodeError):
            # UTF-7 can hold half of a surrogate pair, which cannot be written anywhere.
            return data.decode(codec).encode(errors="replace").decode("utf-8-sig"), ()
    text = data.decode(errors="replace")
    foreign = len(text) - len(text.encode("ascii", "ignore"))
    if text.count("\ufffd") > foreign / 2:
        with suppress(MediaError):
            return decode_text(data)
    return text, ("some damaged characters were replaced.",) if "\ufffd" in text else ()


def _codec(charset: str) -> str:
    name = re.sub(r"^x-|\*.*|-i$", "", charset.lower()).replace("windows-", "cp")
    try:
        name = codecs.lookup(name).name
    except (LookupError, ValueError):
        return "utf-8"
    return "utf-8" if name in _NOT_CHARSETS else _SUPERSETS.get(name, name)


def _decode_header(value: str) -> str:
    def words(match: re.Match[str]) -> str:
        try:
            runs = decode_header(match[0])
        except (HeaderParseError, UnicodeError):
            return match[0]
        return "".join(
            run if isinstance(run, str) else decode(run, charset or "utf-8")[0]
            for run, charset in runs
        )

    if not value.isascii():
        value = decode(value.encode("ascii", "surrogateescape"), "cp1252")[0]
    return " ".join(_ENCODED_WORDS.sub(words, " ".join(value.split())).split())
