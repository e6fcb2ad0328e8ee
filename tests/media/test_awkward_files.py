"""The kinds of file that decoders get wrong without saying so."""

import base64
import io

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.support import awkward, media
from tests.support.media import card, colour_error, number_on, part, pitch, tones, video

NO_PRUNING = {"video": {"prune": False}}


@pytest.mark.parametrize("transfer", awkward.TRANSFERS)
@pytest.mark.parametrize("rotation", [0, 90])
def test_hdr_and_wide_colour_look_as_they_do_in_sdr(send, transfer, rotation):
    (seen,), _ = send(part("video", awkward.hdr_video(card(), transfer, rotation=rotation)))
    assert colour_error(seen.pictures[0]) < 14


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_highlights_are_not_clipped(send, transfer):
    white = Image.new("RGB", (64, 64), "white")
    clips = (awkward.hdr_video(white, transfer, brightness) for brightness in (1, 2, 4))
    levels = [send(part("video", clip))[0][0].pictures[0].getpixel((9, 9))[1] for clip in clips]
    assert 220 < levels[0] < levels[1] < levels[2] < 255


@pytest.mark.parametrize("size", [(320, 180), (1920, 1080)])
def test_an_interlaced_frame_shows_one_moment(send, size):
    (seen,), _ = send(part("video", awkward.interlaced_video(size)))
    assert np.asarray(seen.pictures[0].convert("L"))[220:, 360:].max() < 30
    assert colour_error(seen.pictures[0]) < 10


def test_frames_that_an_edit_list_hides_are_not_shown(send):
    (seen,), notes = send(part("video", awkward.with_edit_list(video(4), 1.3)))
    assert seen.times[:3] == [0, 0.5, 1]
    assert notes == ""
    assert [number_on(picture) for picture in seen.pictures[:3]] == [13, 18, 23]


def joined(*sizes):
    return b"".join(
        video(1, size=size, container="mpegts", options=(("bf", "0"),)) for size in sizes
    )


def test_a_change_of_size_keeps_one_size(send):
    (seen,), _ = send(part("video", joined((160, 90), (640, 360))))
    assert seen.times == [0, 0.5, 1, 1.5]
    assert max(map(colour_error, seen.pictures)) < 10


def test_a_jump_in_a_broadcasts_clock_is_not_a_wait(send):
    halves = (video(2, container="mpegts", sound="tones", start_s=s) for s in (10, 20_000))
    (seen, sound), _ = send(part("video", b"".join(halves)))
    assert len(seen.times) == 8
    assert round(len(sound.samples) / 16000) == 4


def test_a_change_of_shape_gets_bars_and_no_stretch(send):
    (seen,), _ = send(part("video", joined((160, 90), (90, 160))))
    upright = seen.pictures[-1]
    assert max(upright.getpixel((200, 96))) < 10
    assert colour_error(upright.crop((230, 0, 442, 384))) < 10


@pytest.mark.parametrize("container", ["mp4", "matroska", "live webm"])
def test_a_cut_off_video_gives_what_plays_and_says_so(send, container):
    encoding = {
        "mp4": {"muxer_options": (("movflags", "frag_keyframe+empty_moov"),)},
        "matroska": {"container": "matroska"},
        "live webm": {"container": "webm", "codec": "libvpx", "muxer_options": (("live", "1"),)},
    }
    complete = video(10, options=(("g", "10"),), **encoding[container])
    (seen,), notes = send(part("video", complete))
    assert len(seen.times) == 20
    assert notes == ""
    (seen,), notes = send(part("video", complete[: len(complete) * 6 // 10]))
    assert 3 < seen.times[-1] < 7
    assert [number_on(picture) / 10 for picture in seen.pictures] == seen.times
    assert "the file is cut off" in notes


def test_damage_in_the_middle_costs_only_its_own_frames(send):
    data = bytearray(video(10, container="mpegts", options=(("g", "10"),)))
    middle = len(data) // 2
    data[middle : middle + 1000] = bytes(1000)
    (seen,), _ = send(part("video", bytes(data)))
    assert [number_on(picture) for picture in seen.pictures[:6] + seen.pictures[-2:]] == [
        *range(0, 30, 5),
        90,
        95,
    ]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_a_video_except_in_image_url(send, kind):
    data = awkward.animation(kind)
    for spelling in (part("video", data), media.file(data)):
        (seen,), _ = send(spelling, gateway=NO_PRUNING)
        assert seen.times == [0, 0.5, 1, 1.5, 2]
        assert [number_on(picture) for picture in seen.pictures] == [0, 1, 2, 2, 3]
        assert colour_error(seen.pictures[0]) < 10
    (seen,), notes = send(part("image", data))
    assert seen.kind == "image"
    assert number_on(seen.pictures[0]) == 0
    assert "only the first" in notes


@pytest.mark.parametrize("length", [0, 2000, 2**31, 2**32 - 1])
def test_a_wav_plays_to_its_end_whatever_its_header_says(send, length):
    data = media.wav(tones(2, 16000))
    (seen,), _ = send(part("audio", awkward.with_wav_length(data, length)))
    assert seen.data == data


def encoded_wav(codec):
    """Two seconds, in a libsndfile subtype (upper case) or an FFmpeg codec."""
    if codec.islower():
        return media.audio(2, "wav", codec, 16000 if codec == "g722" else 32000, "mono")
    out = io.BytesIO()
    soundfile.write(out, tones(2, 16000), 16000, codec, format="WAV")
    return out.getvalue()


@pytest.mark.parametrize("length", [0, 2080])
@pytest.mark.parametrize(
    "codec", ["PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "GSM610", "libmp3lame", "g722"]
)
def test_a_stale_length_loses_no_audio_in_any_codec(send, codec, length):
    data = encoded_wav(codec)
    at = data.index(b"data") + 4
    (seen,), _ = send(part("audio", data[:at] + length.to_bytes(4, "little") + data[at + 4 :]))
    assert len(seen.samples) >= 32000


def test_silence_after_a_stale_length_is_not_taken_for_padding(send):
    data = media.wav(np.concatenate([np.zeros(16000), tones(1, 16000)]))
    (seen,), _ = send(part("audio", awkward.with_wav_length(data, 2000)))
    assert seen.data == data


WAV_TAILS = {
    "LIST": b"LIST\x18\0\0\0INFOINAM\x0c\0\0\0a long title",
    "ID3v1": b"TAG" + bytes(125),
    "ID3v2": b"ID3\x03\0\0\0\0\0\x20" + bytes(32),
    "APE": b"APETAGEX" + bytes(40),
}


@pytest.mark.parametrize("tail", WAV_TAILS.values(), ids=WAV_TAILS)
def test_tags_after_a_wav_are_not_played(send, tail):
    data = media.wav(tones(1, 16000))
    assert send(part("audio", data + tail))[0][0].data == data


@pytest.mark.parametrize("codec", ["IMA_ADPCM", "libmp3lame", "g722"])
def test_tags_after_a_compressed_wav_change_nothing(send, codec):
    (plain,), _ = send(part("audio", encoded_wav(codec)))
    (tagged,), notes = send(part("audio", encoded_wav(codec) + WAV_TAILS["LIST"]))
    assert tagged.data == plain.data
    assert notes == ""


def test_speech_in_the_centre_channel_is_heard(send):
    (seen,), _ = send(part("audio", awkward.surround_wav(tones(1, 16000))))
    assert pitch(seen.samples[:8000]) == 440
    assert seen.samples.max() > 0.1


@pytest.mark.parametrize(
    "encoding", [("mp3", "libmp3lame"), ("flac", "flac"), ("matroska", "flac")]
)
def test_cut_off_audio_gives_what_plays_and_says_so(send, encoding):
    complete = media.audio(10, *encoding)
    (seen,), notes = send(part("audio", complete[: len(complete) // 2]))
    assert 4 < len(seen.samples) / 16000 < 6
    assert "the file is cut off" in notes
    assert send(part("audio", complete), gateway={"audio": {"end_s": 3}})[1] == ""


@pytest.mark.parametrize("padding", [1000, 400_000], ids=["small body", "large body"])
@pytest.mark.parametrize(
    "encode",
    [base64.encodebytes, base64.urlsafe_b64encode, lambda d: base64.b64encode(d).rstrip(b"=")],
)
def test_base64_may_be_wrapped_unpadded_or_url_safe(send, encode, padding):
    data = media.image() + np.random.default_rng(0).bytes(padding)
    data += b"\xff" * ((1 - len(data)) % 3)  # so that it needs padding
    (seen,), _ = send(part("image", f"data:image/jpeg;base64,{encode(data).decode()}"))
    assert seen.data == data
