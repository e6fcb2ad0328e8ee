"""What must hold for any input to our own parsers. Both Hypothesis and the fuzzer call these."""

import base64
import re
from contextlib import suppress
from dataclasses import replace
from unittest import mock

from gateway.backends.escape import SpecialTokenEscaper
from gateway.core.errors import BackendError, InvalidRequestError
from gateway.core.media import is_data_url
from gateway.core.options import pages_in, parse_pages, write_pages
from gateway.core.request import Message, Request, Text
from gateway.families.omni import Omni
from gateway.families.template import switch_in_text
from gateway.formats import spooled
from gateway.formats.chat.decode import decode_chat
from gateway.media.data_urls import store_data_url
from gateway.media.document.text import analyse_text
from gateway.media.files import hash_file, read_spans
from gateway.media.sniff import promises_media, sniff
from gateway.media.wav_length import understates_length
from gateway.parsing.unescape import ZERO_WIDTH_SPACE, EscapedWord, Unescaper
from tests.fuzz.document_targets import email, number_format, office_package, rtf, web_page
from tests.support.reading import NO_THINKING, pieces, read, reader_for
from tests.support.replies import TIDE

LONG = "QUJD" * 1024  # enough for a value to be lifted out of its body
# UTF-8, UTF-16, UTF-32, UTF-7 and GB 18030.
BOMS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff", b"+/v", b"\x84\x31\x95\x33")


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
    """Whatever is taken for text comes out as UTF-8, unchanged unless it has a BOM or a note."""
    (folder / "in").write_bytes(data)
    with suppress(InvalidRequestError):
        understates_length(folder / "in")
    promises_media(data.decode(errors="replace"), "")
    if sniff(data) in ("text", "html"):
        with suppress(InvalidRequestError):
            info = analyse_text(hash_file(folder / "in"), 2**20, folder / "out")
            info.file.path.read_bytes().decode()  # raises unless it is UTF-8
            [source] = read_spans(info.file.path, [info.span])  # a page's readable text follows
            assert info.notes or data.startswith(BOMS) or source == data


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
    def by_digest(part):
        source = part.source
        if is_data_url(source):
            source = store_data_url(source, folder / "out")
        return replace(part, source=getattr(source, "digest", source))

    try:
        request = decode()
        return request.with_media(list(map(by_digest, request.media)))
    except InvalidRequestError:
        return None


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
_ESCAPES = frozenset(EscapedWord(word, 1) for word in ("<s>", "</think>", "/think"))


def reply(data, folder):
    """A reply is the same whole or in pieces, and text with no markup passes untouched."""
    way, text = int.from_bytes(data[:2]), data[2:].decode(errors="replace")
    fields, reason = _REQUESTS[way % 8], ("stop", "length")[way // 8 % 2]
    escapes = _ESCAPES if way // 192 % 2 else None

    def outcome(deltas, key):
        with suppress(BackendError):
            return read(reader_for(fields, escapes=escapes), deltas, reason, key)

    whole = outcome([{"content": text}], "message")
    assert outcome([{"content": p} for p in pieces(text, 1 + way // 16 % 12)], "delta") == whole
    if way % 8 == 2 and not re.search(r"[<!]|tool_call>|function=" + "|/" * bool(escapes), text):
        assert whole["content"] == text


def user_text(data, folder):
    """Escaping only adds, and no command is left once the template has joined and cut the parts."""
    texts = data.decode(errors="replace").replace(ZERO_WIDTH_SPACE, "").split(",")
    message = Message("user", tuple(map(Text, texts)), listed=True)
    escaper = SpecialTokenEscaper(Omni(), ["video", "audio"], obey_switch=True)
    sent = [part.text for part in escaper.content(message).parts]
    assert [text.replace(ZERO_WIDTH_SPACE, "") for text in sent] == texts
    pieces = "".join(sent).split("</think>")
    obeyed = any("/think" in p for p in pieces) or (
        False if any("/no_think" in p for p in pieces) else None
    )
    assert obeyed == switch_in_text(Request([message], 0), Omni())
    prompt = "</think>".join(p.replace("/think", "").replace("/no_think", "") for p in pieces)
    assert not re.search(r"<image>|<video>|<so_embedding>|<\|im_(start|end)\|>", prompt)


def copied_text(data, folder):
    """A copy of what the model was shown comes back as it was written, in whichever role."""
    texts = data.decode(errors="replace").split(",")
    escaper = SpecialTokenEscaper(Omni(), ["video"], obey_switch=False, fold_answers=len(data) % 2)
    roles = [("user", False), ("user", True), ("tool", False), ("assistant", False)]
    shown = [
        escaper.content(Message(role, (Text(text, quoted),))).parts[0].text
        for text in texts
        for role, quoted in roles
    ]
    unescaper = Unescaper(escaper.escapes)
    copy = "".join(map(unescaper.feed, pieces(",".join(shown), 1 + len(data) % 7)))
    assert copy + unescaper.flush() == ",".join(text for text in texts for _ in roles)


TARGETS = (data_url, sniffing, large_body, page_ranges, reply, user_text, copied_text)
TARGETS += (office_package, rtf, number_format, web_page, email)
WORDS = [
    *(b"data:", b";base64,", b",", b"=", b"%41", b"-", b"1", b"20", b"QQ", b"@", b" ", b"\n"),
    *(b'"', b"\\", b"\\n", b"\\/", b"\\u002b", b'","url":"', b'","data":"@', b'"},"x":{"url":"@'),
    *(b'"}},{"type":"file","file":{"file_data":"@', b'"}},{"type":"text","text":{"data":"@'),
    *(b"%PDF-1.4\n", b"#EXTM3U", b"<html", b"<p>a", b"\xff\xfe", b"\xef\xbb\xbf", b"\xe9"),
    *(b"\0\0\0\0", b"RIFF\0\0\0\0WAVE", b"data\x04\0\0\0", b"LIST", b"ftyp"),
    *(b"/think", b"/no_", b"think", b"<", b">", b"image", b"<|im_", b"end|>", b"</think>", b"."),
    *(ZERO_WIDTH_SPACE.encode(), b"\\u200b", b"s>", b"<s>", b"/"),
]
