"""What must hold for any input to our own parsers. Both Hypothesis and the fuzzer call these."""

import base64
import json
import re
from contextlib import suppress
from unittest import mock

from gateway.chat.decode import decode_chat, is_data_url
from gateway.chat.defuse import SPACE, Defuser
from gateway.chat.pages import pages_in, parse_pages, write_pages
from gateway.chat.thinking import switch_in_text
from gateway.errors import BackendError, InvalidRequestError
from gateway.media import spooled
from gateway.media.data_urls import store_data_url
from gateway.media.document.text import analyse_text
from gateway.media.files import stored
from gateway.media.sniff import promises_media, sniff
from gateway.media.wav import understates_length
from gateway.models.omni import Omni
from tests.support.reading import NO_THINKING, pieces, read, reader_for
from tests.support.replies import TIDE

LONG = "QUJD" * 1024  # enough for a value to be lifted out of its body


def data_url(data, folder):
    """Any URL is decoded or refused, and any bytes survive every spelling of base64."""
    for head in ("data:", "data:;base64,", "data:video/jpeg;base64,"):
        with suppress(InvalidRequestError):
            file = store_data_url(head + data.decode(errors="replace"), folder / "out")
            assert not file.frame_bytes or sum(file.frame_bytes) == file.path.stat().st_size
    for text in (base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")):
        assert (
            store_data_url(f"data:;base64,{text.decode()}", folder / "out").path.read_bytes()
            == data
        )


def sniffing(data, folder):
    """Whatever is taken for text comes out as UTF-8, and unchanged if it was that already."""
    (folder / "in").write_bytes(data)
    understates_length(folder / "in")
    promises_media(data.decode(errors="replace"), "")
    if sniff(data) in ("text", "html"):
        with suppress(InvalidRequestError):
            facts = analyse_text(stored(folder / "in"), 2**20, folder / "out")
            text = facts.file.path.read_bytes().decode()
            assert (
                facts.notes
                or data.startswith((b"\xef\xbb", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"))
                or text.encode() == data
            )


def large_body(data, folder):
    """Lifting the long values out of a body never changes what it means."""
    middle = data.replace(b"@", LONG.encode(), 3)
    body = b'{"messages":[{"role":"user","content":[{"image_url":{"url":"data:;base64,%s"}}]}]}'
    body %= LONG.encode() + middle
    (folder / "body").write_bytes(body)
    with mock.patch.object(spooled, "_BLOCK", 1000 + len(data) % 37):
        lifted = _outcome(
            lambda: spooled.decode_spooled(folder / "body", 2**20, decode_chat), folder
        )
    assert lifted == _outcome(lambda: decode_chat(body, 2**20), folder)


def _outcome(decode, folder):
    try:
        request = decode()
        for part in request.media:
            if is_data_url(part.source):
                part.source = store_data_url(part.source, folder / "out")
            part.source = getattr(part.source, "digest", part.source)
    except InvalidRequestError:
        return None
    return json.dumps([request.messages, request.fields]), request.media


def page_ranges(data, folder):
    with suppress(ValueError):
        pages = pages_in(parse_pages(data.decode(errors="replace")), 500)
        assert not pages or pages_in(parse_pages(write_pages(pages)), 500) == sorted(set(pages))


_REQUESTS = (
    {},
    {"tools": [TIDE]},
    {"tools": [TIDE], **NO_THINKING},
    {"tools": [TIDE], "stop": ["END", "a\n"]},
    {"tools": [TIDE], "tool_choice": "required"},
    {"tools": [TIDE], "parallel_tool_calls": False, "force_nonempty_content": True},
    {"response_format": {"type": "json_object"}},
    {"stop": "END", **NO_THINKING},
)


def reply(data, folder):
    """A reply is the same whole or in pieces, and text with no markup passes untouched."""
    way, text = int.from_bytes(data[:2]), data[2:].decode(errors="replace")
    fields, reason = _REQUESTS[way % 8], ("stop", "length")[way // 8 % 2]

    def outcome(deltas, key):
        with suppress(BackendError):
            return read(reader_for(fields, parser=False), deltas, reason, key)

    whole = outcome([{"content": text}], "message")
    assert outcome([{"content": p} for p in pieces(text, 1 + way // 16 % 12)], "delta") == whole
    if way % 8 == 2 and "<" not in text and "!" not in text:
        assert whole["content"] == text


def user_text(data, folder):
    """Defusing only adds, and no command is left once the template has joined and cut the parts."""
    texts = data.decode(errors="replace").replace(SPACE, "").split(",")
    message = {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}
    defuser = Defuser(Omni(), ["video", "audio"], obey_switch=True)
    sent = [part["text"] for part in defuser.message(message)["content"]]
    assert [text.replace(SPACE, "") for text in sent] == texts
    pieces = "".join(sent).split("</think>")
    obeyed = any("/think" in p for p in pieces) or (
        False if any("/no_think" in p for p in pieces) else None
    )
    assert obeyed == switch_in_text([message], Omni())
    prompt = "</think>".join(p.replace("/think", "").replace("/no_think", "") for p in pieces)
    assert not re.search(r"<image>|<video>|<so_embedding>|<\|im_(start|end)\|>", prompt)


TARGETS = (data_url, sniffing, large_body, page_ranges, reply, user_text)
WORDS = [
    *(b"data:", b";base64,", b",", b"=", b"%41", b"-", b"1", b"20", b"QQ", b"@", b" ", b"\n"),
    *(b'"', b"\\", b"\\n", b"\\/", b"\\u002b", b'","url":"', b'","data":"@', b'"},"x":{"url":"@'),
    *(b'"}},{"type":"file","file":{"file_data":"@', b'"}},{"type":"text","text":{"data":"@'),
    *(b"%PDF-1.4\n", b"#EXTM3U", b"<html", b"\xff\xfe", b"\xef\xbb\xbf", b"\xe9", b"\0\0\0\0"),
    *(b"RIFF\0\0\0\0WAVE", b"data\x04\0\0\0", b"LIST", b"ftyp"),
    *(b"/think", b"/no_", b"think", b"<", b">", b"image", b"<|im_", b"end|>", b"</think>", b"."),
]
