"""Our own parsers, on seeded random input."""

import base64
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.formats.chat.decode import decode_chat
from gateway.formats.spooled import decode_spooled
from tests.fuzz.targets import TARGETS, WORDS, large_body, sniffing
from tests.support.media import part, user

inputs = st.lists(st.sampled_from(WORDS) | st.binary(max_size=4), max_size=8).map(b"".join)


@pytest.mark.parametrize("target", TARGETS)
def test_a_parser_keeps_its_promise(target, tmp_path):
    given(inputs)(lambda data: target(data, tmp_path))()


@pytest.mark.parametrize("page", [b"<i>/", b"<html><p>A page", "<p>café".encode()])
def test_a_pages_source_is_kept_as_it_came(tmp_path, page):
    sniffing(page, tmp_path)


@pytest.mark.parametrize("after", [b"", b"QUJD"])
def test_any_byte_in_a_long_value_means_what_it_would_in_a_small_body(tmp_path, after):
    for byte in range(256):
        large_body(bytes([byte]) + after, tmp_path)


@pytest.mark.parametrize(
    "escapes", [{}, {"/": "\\/"}, {"+": "\\u002B"}], ids=["plain", "php", "dotnet"]
)
def test_a_large_body_is_not_held_in_memory(tmp_path, escapes):
    data = bytes(range(256)) * 120_000
    text = base64.encodebytes(data).decode().replace("\n", "\\n").translate(str.maketrans(escapes))
    body = json.dumps({"messages": [user(part("video", "data:video/mp4;base64,*"))]})
    (tmp_path / "body").write_text(body.replace("*", text))
    tracemalloc.start()
    try:
        request = decode_spooled(tmp_path / "body", 2**20, decode_chat)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert request.media[0].stored.path.read_bytes() == data
    assert peak < len(data) / 3
