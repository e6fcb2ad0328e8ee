"""What is too long is refused before it is decoded, and a header that lies refuses nothing."""

import pytest

from gateway.config.media import DocumentSettings
from gateway.core.errors import MediaLimitError
from gateway.core.options import Clip
from gateway.media import audio
from gateway.media.audio import analyse_audio
from gateway.media.document import mail
from gateway.media.document.analyse import analyse_document
from gateway.media.document.office import rtf
from gateway.media.document.text import analyse_text
from gateway.media.files import hash_file
from tests.support import media

LIMIT_S = 8
WHOLE = Clip()
FORMATS = [
    ("flac", "flac"),
    ("wav", "pcm_s16le"),
    ("aiff", "pcm_s16be"),
    ("caf", "pcm_s16le"),
    ("mp3", "libmp3lame"),
    ("mp4", "aac"),
    ("adts", "aac"),
    ("mpegts", "aac"),
    ("ogg", "libopus"),
    ("webm", "libopus"),
    ("asf", "libmp3lame"),
    ("wv", "wavpack"),
]
WORDS = b"Some plain words, with no end to them.\n"


def sound(seconds, container="flac", codec="flac"):
    return media.audio(seconds, container, codec, 16000, "mono")


def stating(flac, seconds):
    """The FLAC with another length in its header. 0 stands for an unknown one."""
    return flac[:22] + (16000 * seconds).to_bytes(4) + flac[26:]


@pytest.fixture
def stored(tmp_path):
    def stored(data):
        (tmp_path / "in").write_bytes(data)
        return hash_file(tmp_path / "in")

    return stored


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def written_before_refusal_s(file, out, clip=WHOLE):
    with pytest.raises(MediaLimitError, match="max_duration_s"):
        analyse_audio(file, clip, None, LIMIT_S, out)
    return out.stat().st_size / 4 / 16000


@pytest.mark.parametrize(("container", "codec"), FORMATS)
def test_a_sound_over_the_limit_is_refused_with_nothing_written(stored, out, container, codec):
    assert written_before_refusal_s(stored(sound(14, container, codec)), out) == 0


@pytest.mark.parametrize(("container", "codec"), FORMATS)
@pytest.mark.parametrize("clip", [Clip(start_s=4), Clip(end_s=8), Clip(start_s=1, end_s=9)])
def test_a_clip_of_it_within_the_limit_is_decoded(stored, out, container, codec, clip):
    info = analyse_audio(stored(sound(11, container, codec)), clip, None, LIMIT_S, out)
    assert info.duration_s == pytest.approx((clip.end_s or 11) - clip.start_s, abs=0.2)


def test_joined_sounds_that_are_over_the_limit_together_are_refused_unwritten(stored, out):
    assert written_before_refusal_s(stored(sound(6) * 2), out) == 0


def test_a_header_that_overstates_the_length_refuses_nothing(stored, out):
    info = analyse_audio(stored(stating(sound(6), 5 * 3600)), WHOLE, None, LIMIT_S, out)
    assert info.duration_s == 6


@pytest.mark.parametrize("stated_s", [0, 1])
def test_a_header_that_understates_it_is_found_out_soon(stored, out, monkeypatch, stated_s):
    monkeypatch.setattr(audio, "_UNSTATED_S", 2)
    assert written_before_refusal_s(stored(stating(sound(11), stated_s)), out) <= stated_s + 2


def test_a_sound_just_over_the_limit_is_refused_when_decoding_reaches_that(stored, out):
    assert written_before_refusal_s(stored(sound(LIMIT_S + 0.5)), out) == LIMIT_S


def test_a_text_over_the_limit_that_mentions_base64_is_refused_undecoded(stored, out, monkeypatch):
    monkeypatch.delattr("gateway.media.document.text.strip_base64")
    with pytest.raises(MediaLimitError, match="max_text_bytes"):
        analyse_text(stored(b"base64 " + WORDS * 10_000), 100_000, out)


def test_a_page_that_is_over_the_limit_only_by_its_base64_keeps_its_characters(stored, out):
    page = '\ufeff<p>Hi \U0001f600<img src="data:image/png;base64,%s">'
    file = stored((page % ("QUJD" * 1_000_000)).encode())
    info = analyse_text(file, 600_000, out)
    text = out.read_bytes()[: info.span[1]].decode()
    assert text == page[1:] % "[4000000-characters-removed]"


def test_rtf_with_too_much_text_is_refused_before_it_is_converted(stored, out, monkeypatch):
    monkeypatch.setattr(rtf, "to_document", None)
    limits = DocumentSettings(max_text_bytes=1000)
    with pytest.raises(MediaLimitError, match="max_text_bytes"):
        analyse_document(stored(rb"{\rtf1 %s}" % (WORDS * 100)), None, limits, 10**6, out)


def test_an_email_with_too_much_text_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(mail, "MAX_BODY_BYTES", 1000)
    monkeypatch.delattr(mail, "_Reader")
    with pytest.raises(MediaLimitError, match="over 1000 bytes"):
        mail.read_mail(b"From: a@example.com\nSubject: Log\n\n" + WORDS * 100)
