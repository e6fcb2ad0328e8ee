"""Decoding base64 as it arrives never changes what a body means."""

import base64
import hashlib
import json
import random
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import BodyTooLargeError, InvalidRequestError
from gateway.formats.chat.decode import decode_chat
from gateway.formats.spooled import decode_spooled
from gateway.formats.spooler import Spooler
from tests.support.media import part, user, video
from tests.support.stand_in import StandIn

MIB = 2**20
DATA = random.Random(0).randbytes(30_001)
TEXT = base64.b64encode(DATA)  # it ends in two signs of padding


def body_with(*values, **fields):
    parts = [part("image", "data:image/png;base64,*") for _ in values]
    body = json.dumps({"messages": [user(*parts)], **fields}).encode()
    return body.replace(b"*", b"%b") % values


def spool(folder, body, size=10_000):
    numbers = count()
    for old in folder.iterdir():
        old.unlink()
    spooler, block = Spooler(lambda: folder / str(next(numbers))), bytearray()
    for at in range(0, len(body), size):
        block = spooler.feed(block + body[at : at + size])
    spooler.feed(block, last=True)
    return spooler


def decoded(spooler, max_text_bytes=MIB):
    return decode_spooled(spooler.path, max_text_bytes, decode_chat, 0, spooler.files)


def as_sent(spooler):
    body = spooler.path.read_bytes()
    for marker, file in spooler.files.items():
        body = body.replace(marker.encode(), base64.b64encode(file.path.read_bytes()))
    return body


@pytest.mark.parametrize("length", [29_999, 30_000, 30_001])
def test_plain_base64_is_decoded_wherever_a_block_ends(tmp_path, length):
    body = body_with(base64.b64encode(DATA[:length]))
    quote = body.index(b'"', 1000)
    for size in range(quote - 6, quote + 1):
        spooler = spool(tmp_path, body, size)
        (file,) = spooler.files.values()
        assert file.path.read_bytes() == DATA[:length]
        assert file.digest == hashlib.sha256(DATA[:length]).hexdigest()
        assert spooler.path.stat().st_size < 300


def test_each_part_gets_its_own_file(tmp_path):
    contents = [DATA, b"small", DATA[::-1], DATA[:4000]]
    spooler = spool(tmp_path, body_with(*map(base64.b64encode, contents)))
    assert len(spooler.files) == 2
    assert [media.stored.path.read_bytes() for media in decoded(spooler).media] == contents


_FAULTS = [b"", b"=", b"QQ==", b"\\n", b"\\/", b'\\"', b'"', b"-", b" ", b"\xff", b'","url":"']


@given(
    st.integers(0, len(TEXT)),
    st.sampled_from(_FAULTS),
    st.integers(0, 4),
    st.integers(4000, 30_000),
    st.integers(0, 2) | st.integers(0, len(TEXT)),
)
def test_any_body_can_be_put_together_again(tmp_path_factory, at, fault, short, size, cut):
    body = body_with(TEXT, TEXT[:at] + fault + TEXT[at : len(TEXT) - short])
    body = body[: len(body) - cut]
    folder = tmp_path_factory.mktemp("spool")
    spooler = spool(folder, body, size)
    assert as_sent(spooler) == body
    assert len(list(folder.iterdir())) == 1 + len(spooler.files)


def test_padding_at_the_end_of_a_block_does_not_hide_what_follows(tmp_path):
    body = body_with(TEXT + TEXT)
    padded = body.index(b"==") + 2
    for size in range(padded - 4, padded + 6):
        assert as_sent(spool(tmp_path, body, size)) == body


@pytest.mark.parametrize(
    "text",
    [
        TEXT.rstrip(b"="),
        TEXT.replace(b"/", b"\\/"),
        TEXT[:-40] + b"\\n" + TEXT[-40:],
        base64.urlsafe_b64encode(DATA),
        TEXT[:-3] + bytes([TEXT[-3] + 1]) + b"==",
    ],
    ids=["unpadded", "escaped", "wrapped late", "URL-safe", "spare bits"],
)
def test_other_base64_is_left_to_the_worker(tmp_path, text):
    spooler = spool(tmp_path, body_with(text))
    assert not spooler.files
    assert decoded(spooler).media[0].stored.path.read_bytes() == DATA


def test_a_late_fault_names_its_part(tmp_path):
    with pytest.raises(InvalidRequestError, match="not valid base64") as raised:
        decoded(spool(tmp_path, body_with(TEXT, TEXT[:-8] + b"!!!!")))
    assert "content[1]" in raised.value.param


def test_a_value_that_is_no_media_reaches_the_decoder_as_it_was_sent(tmp_path):
    body, seen = body_with(TEXT, metadata={"data": TEXT.decode()}), []
    spooler = spool(tmp_path, body)

    def decode(text, limit):
        seen.append(text)
        return decode_chat(text, limit)

    request = decode_spooled(spooler.path, MIB, decode, 0, spooler.files)
    assert len(spooler.files) == 2
    assert seen[-1] == body
    assert request.media[0].stored.path.read_bytes() == DATA


def test_a_value_that_is_no_media_counts_as_text(tmp_path):
    spooler = spool(tmp_path, body_with(data=TEXT.decode()))
    assert spooler.files
    with pytest.raises(BodyTooLargeError, match="at least 40004 bytes"):
        decoded(spooler, 10_000)


def test_a_served_video_is_known_to_the_cache_however_its_base64_is_written(start):
    gateway = start(StandIn())
    clip = video(1) + (8 + 2 * MIB).to_bytes(4) + b"free" + random.Random(0).randbytes(2 * MIB)
    for encode in (base64.b64encode, base64.encodebytes):
        url = f"data:video/mp4;base64,{encode(clip).decode()}"
        assert gateway.chat(user(part("video", url))).status == 200
    assert gateway.metric("cache_lookups_total", stage="probe", result="hit") == 1
