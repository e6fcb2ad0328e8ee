"""Which files with control characters are text."""

import io
import random
import re
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from gateway.media.sniff import HEAD_BYTES, sniff
from tests.support import media

LINES = "".join(f"08:00:{n:02} worker {n % 4} finished café\n" for n in range(20))
LOGS = {
    "a power loss": LINES + "\0" * 4096 + LINES,
    "a long power loss": "started\n" + "\0" * 100_000 + LINES,
    "padding": LINES + "\0" * 500,
    "C strings": LINES.replace("\n", "\0\n"),
    "typed keys": f"$ tail -f\x03\n{LINES}\x04\x12\x18",
    "a terminal": "\x1b[1mok\x1b[m\x0f \x1b[K\r\n" * 40 + LINES,
    "one line": "disk\0 full",
}


@pytest.mark.parametrize("word", ["done", "café", "готово"])
@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_log_with_control_characters_is_read(send, backend, log, word):
    log = log.replace("café", word)
    _, notes = send(media.file(log.encode(), "job.log"))
    sent = backend.requests[-1]["messages"][0]["content"][0]["text"]
    assert sent.split()[2:-3] == re.sub("[\0\3\4\x0f\x12\x18]", " ", log).split()
    assert "became a space" in notes


def test_utf16_keeps_its_zero_bytes(send, backend):
    send(media.file((LINES + "\0" * 8 + LINES).encode("utf-16"), "job.log"))
    assert backend.requests[-1]["messages"][0]["content"][0]["text"].count(LINES) == 2


@pytest.mark.parametrize("nuls", [3000, 100_000])
def test_a_rotated_log_may_start_with_nuls(send, backend, nuls):
    send(media.file(bytes(nuls) + LINES.encode(), "job.log"))
    assert LINES in backend.requests[-1]["messages"][0]["content"][0]["text"]


def tar():
    out, member = io.BytesIO(), tarfile.TarInfo("job.log")
    member.size = len(LINES.encode()) * 9
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.addfile(member, io.BytesIO(LINES.encode() * 9))
    return out.getvalue()


BINARIES = {
    "zeros": bytes(5000),
    "tar": tar(),
    "zlib": zlib.compress(LINES.encode()),
    "numbers": np.arange(2000).tobytes(),
    "UTF-16 with no mark": LINES.encode("utf-16-le"),
    "silence": media.wav(np.zeros(9000)),
    **{
        f"{kind} of spaces": media.save(Image.new("RGB", (99, 99), (32, 32, 32)), kind)
        for kind in ("BMP", "TIFF", "PPM")
    },
}


@pytest.mark.parametrize("data", BINARIES.values(), ids=BINARIES)
def test_binary_data_is_not_text(data):
    assert sniff(data[:HEAD_BYTES]) == "binary"


@pytest.mark.parametrize("length", [200, HEAD_BYTES])
def test_random_bytes_are_not_text(length):
    assert {sniff(random.Random(seed).randbytes(length)) for seed in range(300)} == {"binary"}
