"""Files joined byte for byte are played in full, with picture and sound on one clock."""

import io
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import MediaLimitError
from gateway.media import joins
from gateway.media.joins import as_range, find_recordings
from tests.support import awkward, media
from tests.support.media import colour_error, number_on, part, pitch, video
from tests.support.speech import Listener, filmed_talk, words
from tests.support.stand_in import StandIn
from tests.support.tracks import RATE, muxed, recording, tone

NO_PRUNING = {"video": {"prune": False}}
PITCHES = [400, 700, 1000]


def pitches(samples):
    """Of the middle of each second."""
    starts = range(RATE // 4, len(samples) - RATE // 2, RATE)
    return [pitch(samples[start : start + RATE // 2]) for start in starts]


def sentences():
    return [media.wav(tone(hz)) for hz in PITCHES]


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("wav", "pcm_s24le"),
        ("w64", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s16be"),
        ("au", "pcm_s16be"),
        ("flac", "flac"),
        ("wv", "wavpack"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
        ("mp3", "libmp3lame"),
        ("ipod", "aac"),
        ("adts", "aac"),
        ("flv", "aac"),
        ("mpegts", "mp2"),
    ],
)
def test_every_joined_recording_is_heard(send, container, codec):
    forms = zip(PITCHES, (48000, 24000, 16000), ("stereo", "mono", "stereo"), strict=True)
    data = b"".join(
        recording(
            [tone(hz, rate=rate)] * (1 + (layout == "stereo")), layout, container, codec, rate
        )
        for hz, rate, layout in forms
    )
    (seen,), notes = send(part("audio", data))
    assert pitches(seen.samples) == PITCHES
    assert len(seen.samples) / RATE == pytest.approx(3, abs=0.2)
    assert notes == ""


@pytest.mark.parametrize("length", [None, 0, 2000, 2**31, 2**32 - 1])
def test_joined_wavs_keep_every_sample_whatever_their_headers_say(send, length):
    files = [wav if length is None else awkward.with_wav_length(wav, length) for wav in sentences()]
    if length is not None:
        riff_length = min(length + 36, 2**32 - 1).to_bytes(4, "little")
        files = [wav[:4] + riff_length + wav[8:] for wav in files]
    (seen,), _ = send(part("audio", b"".join(files)))
    assert seen.data == media.wav(np.concatenate([tone(hz) for hz in PITCHES]))


@pytest.mark.parametrize("between", [b"", b"\r\n", b"TAG" + bytes(125)])
def test_recordings_of_different_formats_can_be_joined(send, between):
    encodings = ("wav", "pcm_s16le"), ("ipod", "alac"), ("mp3", "libmp3lame")
    files = (recording([tone(hz)], "mono", *e) for hz, e in zip(PITCHES, encodings, strict=True))
    (seen,), _ = send(part("audio", between.join(files)))
    assert pitches(seen.samples) == PITCHES


@pytest.mark.parametrize("first", [("flac", "flac"), ("ogg", "libopus"), ("adts", "aac")])
@pytest.mark.parametrize("second", [("wav", "pcm_s16le"), ("ipod", "aac"), ("mp3", "libmp3lame")])
def test_another_format_is_found_after_one_with_no_length(send, first, second):
    data = recording([tone(400)], "mono", *first) + recording([tone(700)], "mono", *second)
    (seen,), _ = send(part("audio", data))
    assert pitches(seen.samples) == [400, 700]


@pytest.mark.parametrize(("start_s", "end_s"), [(0.5, 2.5), (1, 2), (2.25, 9), (0, 0.5)])
def test_a_clip_counts_through_joined_recordings(send, start_s, end_s):
    clip = {"audio": {"start_s": start_s, "end_s": end_s}}
    (seen,), notes = send(part("audio", b"".join(sentences())), gateway=clip)
    whole = np.concatenate([tone(hz) for hz in PITCHES])
    assert seen.data == media.wav(whole[round(start_s * RATE) : round(end_s * RATE)])
    assert notes == ""


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"container": "mov"},
        {"muxer_options": (("movflags", "frag_keyframe+empty_moov"),), "options": (("bf", "0"),)},
        {"container": "matroska"},
        {"container": "webm", "codec": "libvpx", "muxer_options": (("live", "1"),)},
        {"container": "avi", "codec": "mpeg4"},
        {"container": "asf", "codec": "wmv2"},
        {"container": "flv"},
        {"container": "ivf", "codec": "libvpx"},
        {"container": "mpegts"},
        {"container": "mpegts", "muxer_options": (("mpegts_m2ts_mode", "1"),)},
    ],
    ids=str,
)
def test_every_joined_video_is_seen(send, encoding):
    data = b"".join(video(1, size=s, **encoding) for s in ((160, 90), (320, 180), (160, 90)))
    (seen,), notes = send(part("video", data), gateway=NO_PRUNING)
    assert seen.times == [0, 0.5, 1, 1.5, 2, 2.5]
    assert [number_on(picture) for picture in seen.pictures] == [0, 5] * 3
    assert notes == ""


def test_each_joined_video_has_its_own_codec_and_rotation(send):
    other_codec = video(1, codec="mpeg4", matrix="ITU601")
    takes = video(1, rotation=90), other_codec, video(1, container="matroska")
    (seen,), _ = send(part("video", b"".join(takes)), gateway=NO_PRUNING)
    assert len(seen.pictures) == 6
    assert max(map(colour_error, seen.pictures)) < 14


def test_joined_broadcasts_may_differ_in_codec_and_stream_number(send):
    other = {"codec": "mpeg2video", "muxer_options": (("mpegts_start_pid", "600"),)}
    takes = video(1, container="mpegts"), video(1, container="mpegts", **other)
    (seen,), _ = send(part("video", b"".join(takes)), gateway=NO_PRUNING)
    assert [number_on(picture) for picture in seen.pictures] == [0, 5, 0, 5]


def test_a_joined_video_of_another_shape_gets_bars(send):
    (seen,), _ = send(part("video", video(1) + video(1, size=(90, 160))))
    assert max(seen.pictures[-1].getpixel((200, 96))) < 10
    assert colour_error(seen.pictures[-1].crop((230, 0, 442, 384))) < 10


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_sound_stays_in_step_through_joined_videos(send, container):
    def take(picture_s, hz=None, sound_s=1):
        sounds = [recording([tone(hz, seconds=sound_s)], "mono", "ipod", "aac")] if hz else []
        return muxed(container, video(picture_s, options=(("bf", "0"),)), *sounds)

    data = take(1) + take(2, 400) + take(1, 700, sound_s=2) + take(1, 1000)
    (seen, sound), _ = send(part("video", data), gateway=NO_PRUNING)
    assert pitches(sound.samples) == [0, 400, 0, 700, 700, 1000]
    shown = dict(zip(seen.times, map(number_on, seen.pictures), strict=True))
    assert [shown[min(shown, key=lambda t: abs(t - s))] for s in (2.5, 4.5, 5.5)] == pytest.approx(
        [15, 9, 5], abs=2
    )


def test_a_transcript_is_timed_through_joined_videos(start):
    gateway = start(Listener(), media={"speech": {"segment_s": 7}})
    data = video(2, container="matroska") + filmed_talk(2, delay_s=1) + filmed_talk(2, first=2)
    form = ("file", ("talk", data)), ("response_format", "verbose_json")
    body = gateway.form("/v1/audio/transcriptions", *form).json
    assert body["text"] == words(4)
    assert body["segments"][0]["start"] == pytest.approx(3, abs=0.05)


def test_a_clip_can_lie_in_a_later_video(send):
    clip = {"video": {"start_s": 5, "end_s": 6, "prune": False}}
    (seen, sound), _ = send(part("video", video(2, sound="tones") * 3), gateway=clip)
    assert seen.times == [5, 5.5]
    assert [number_on(picture) for picture in seen.pictures] == [10, 15]
    assert pitch(sound.samples) == 880


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_joined_recording_that_is_broken_is_noted(send, position):
    takes = [video(1)] * 2
    takes.insert(position, video(1)[:1000])
    (seen,), notes = send(part("video", b"".join(takes)), gateway=NO_PRUNING)
    assert len(seen.pictures) == 4
    assert "1 of its 3 joined recordings cannot be decoded" in notes


def test_a_joined_recording_that_is_cut_off_is_noted(send):
    whole = media.audio(10, "flac", "flac")
    (seen,), notes = send(part("audio", whole[: len(whole) // 2] + whole))
    assert 14 < len(seen.samples) / RATE < 16
    assert "the file is cut off: 14" in notes


def test_a_joined_recording_with_no_picture_is_noted(send):
    (seen, sound), notes = send(part("video", media.wav(tone(400)) + video(1)), gateway=NO_PRUNING)
    assert seen.times == [1, 1.5]
    assert pitch(sound.samples) == 400
    assert "no picture can be decoded in 1 of" in notes


def test_a_later_recording_is_held_to_the_pixel_limit(start):
    gateway = start(StandIn(), media={"max_pixels": 20_000})
    reply = gateway.chat(media.user(part("video", video(1) + video(1, size=(320, 180)))))
    assert reply.status == 400
    assert "media.max_pixels" in reply.data.decode()


def test_the_number_of_recordings_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(joins, "MAX_RECORDINGS", 3)
    path = tmp_path / "in"
    path.write_bytes(b"".join(sentences()))
    assert len(find_recordings(path)) == 3
    path.write_bytes(b"".join(sentences()) + sentences()[0])
    with pytest.raises(MediaLimitError, match="over 3 recordings"):
        find_recordings(path)


@pytest.mark.parametrize("trailer", [b"", bytes(100)], ids=["alone", "before a trailer"])
@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_file_inside_another_is_no_join(tmp_path, container, trailer):
    inner = video(1, container=container)
    path = tmp_path / "in"
    path.write_bytes(video(1) + (8 + len(inner)).to_bytes(4) + b"free" + inner + trailer)
    assert find_recordings(path) == [path]


@pytest.mark.parametrize("words", [b"YUV4MPEG2 W320", b"#!AMR\n", b"RIFF or WAVE"])
def test_a_signature_that_a_tag_quotes_is_no_join(send, words):
    flac = recording([tone(400)], "mono", "flac", "flac")
    block = b"\x02" + (4 + len(words)).to_bytes(3) + b"note" + words
    (seen,), notes = send(part("audio", flac[:42] + block + flac[42:]))
    assert pitches(seen.samples) == [400]
    assert notes == ""


def test_joined_big_endian_wavs_are_heard(send):
    files = [io.BytesIO() for _ in PITCHES]
    for file, hz in zip(files, PITCHES, strict=True):
        soundfile.write(file, tone(hz), RATE, endian="BIG", format="WAV")
    (seen,), _ = send(part("audio", b"".join(file.getvalue() for file in files)))
    assert len(seen.samples) == 3 * RATE


@pytest.mark.parametrize("container", ["ogg", "matroska", "flac"])
def test_a_codecs_header_is_no_join(tmp_path, container):
    path, flac = tmp_path / "in", media.audio(1, container, "flac")
    tag = b"ID3\x03\0\0\0\0\0\x20" + bytes(32) if container == "flac" else b""
    path.write_bytes(tag + flac[:-10])
    assert find_recordings(path) == [path]


def test_segments_of_one_broadcast_are_no_join(tmp_path):
    path = tmp_path / "in"
    path.write_bytes(b"".join(video(1, container="mpegts", start_s=s) for s in (10, 11, 12)))
    assert find_recordings(path) == [path]


def test_the_streams_of_one_ogg_file_are_no_join(tmp_path):
    path, stream = tmp_path / "in", media.audio(1, "ogg", "libopus", 48000)
    path.write_bytes(muxed("ogg", stream, stream))
    assert find_recordings(path) == [path]


@pytest.mark.parametrize("length", range(joins._BLOCK_BYTES - 3, joins._BLOCK_BYTES + 4))
def test_a_signature_is_found_across_the_blocks_of_a_search(tmp_path, length):
    path, flac = tmp_path / "in", media.audio(0.1, "flac", "flac")
    path.write_bytes(flac.ljust(length, b"\0") + flac)
    assert find_recordings(path)[1].start == length


def heads():
    encodings = [("ogg", "libopus", 48000), ("flac", "flac"), ("mp3",), ("aiff", "pcm_s16be")]
    files = [media.audio(0.1, *each) for each in encodings] + sentences()[:1]
    files += [video(1, container=name) for name in ("mp4", "matroska", "mpegts")]
    return st.builds(lambda data, n: data[:n], st.sampled_from(files), st.integers(1, 3000))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.deferred(heads) | st.binary(min_size=1, max_size=40), min_size=1, max_size=6))
def test_the_recordings_of_any_bytes_cover_them_once(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "joined"
    size = path.write_bytes(b"".join(pieces))
    ranges = [as_range(each) for each in find_recordings(path)]
    assert ranges[0].start == 0
    assert ranges[-1].end == size
    assert all(before.start < before.end == after.start for before, after in pairwise(ranges))
