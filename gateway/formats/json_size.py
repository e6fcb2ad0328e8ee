"""Refuse a JSON text that is far too large before decoding it, which takes time and memory.

This errs on the text's side, since `check_text_size` measures exactly once it is parsed.
"""

import re
from contextlib import suppress
from itertools import groupby

import msgspec

from gateway.core.errors import BodyTooLargeError, ContextError

_MARGIN = 3  # decoding drops some text, such as the signature that repeats a turn's reasoning
_BYTES_AN_OBJECT = 16  # the shortest message; a real one, a part or a tool is far longer
_MIN_OBJECTS = 2**20
_SOURCE = re.compile(rb'((?:url|data)"\s{0,64}:\s{0,64}")[^"]*')  # where media may be
_HELD_BYTES = 160  # more than the key of a source, which the end of a block may cut


class _Role(msgspec.Struct, gc=False):
    role: str


class _Roles(msgspec.Struct):
    """As much of a chat or Messages body as shows its turns."""

    messages: list[_Role]
    truncate_prompt_tokens: None = None  # with either of these, a turn may cost no token
    chat_template: None = None


class JsonMeter:
    """Measures a JSON text that comes in blocks, apart from its media, in bounded memory."""

    def __init__(self, max_text_bytes: int) -> None:
        self._max_text_bytes = max_text_bytes
        self._held = b""
        self._in_string = False
        self.text_bytes = self.objects = 0

    def feed(self, block: bytes | bytearray, *, last: bool = False) -> None:
        """Measure the next bytes, and raise BodyTooLargeError once there are too many."""
        text = (self._held + block).replace(b"\\\\", b"_").replace(b'\\"', b"_")
        cut_escape = b"\\" * text.endswith(b"\\")
        if may_hold_sources(text):
            text = _SOURCE.sub(rb"\1", text.removesuffix(cut_escape)) + cut_escape
        text, self._held = (text, b"") if last else (text[:-_HELD_BYTES], text[-_HELD_BYTES:])
        pieces = text.split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        padding = len(outside) - len(outside.translate(None, b" \t\r\n"))
        self.text_bytes += len(text) - padding - 3 * text.count(b"\\u")
        self.objects += outside.count(b"{") + outside.count(b"[")
        check_unparsed_size(self.text_bytes, self._max_text_bytes)
        check_objects(self.objects, self._max_text_bytes)


def may_hold_sources(text: bytes) -> bool:
    """Return False if no key in this JSON can name media, far sooner than a pattern could."""
    return b'url"' in text or b'data"' in text


def check_unparsed_size(size: int, max_text_bytes: int) -> None:
    """Refuse `size` bytes of JSON that are no media, if decoding could not bring them under."""
    if size > _MARGIN * max_text_bytes:
        raise BodyTooLargeError(
            f"Apart from its media the request is at least {size} bytes, and the limit is "
            f"{max_text_bytes} (server.max_text_bytes). Send less text."
        )


def check_turns(body: bytes, context: int) -> None:
    """Refuse more turns than `context` has tokens, as planning would after seconds of decoding."""
    if len(body) < _BYTES_AN_OBJECT * context:
        return
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # decoding will judge it
        roles = [message.role for message in msgspec.json.decode(body, type=_Roles).messages]
        answers = sum(role == "assistant" for role, _ in groupby(roles))  # a run may be joined
        if (turns := roles.count("user") + answers) > context:
            raise ContextError(
                f"messages: there are {len(roles)} messages, and the maximum context length of any "
                f"backend is {context} tokens. Send fewer.",
                "messages",
                tokens=turns,
                limit=context,
            )


def check_objects(count: int, max_text_bytes: int) -> None:
    """Refuse more objects than any real request of that size has. Each costs the event loop."""
    if count > (most := max(_MIN_OBJECTS, max_text_bytes // _BYTES_AN_OBJECT)):
        raise BodyTooLargeError(
            f"The request has at least {count} objects, arrays or parts, and the limit is {most} "
            f"(one for {_BYTES_AN_OBJECT} bytes of server.max_text_bytes). Send fewer."
        )
