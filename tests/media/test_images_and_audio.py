"""Images and audio, judged on what reaches the model."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from tests.support import media
from tests.support.awkward import hdr_signal
from tests.support.media import card, colour_error, part, pitch, save, tones

# How a camera stores the picture for each EXIF orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.mark.parametrize(
    ("kind", "mode", "size"),
    [
        ("JPEG", "RGB", (1920, 1080)),
        ("JPEG", "L", (64, 64)),
        ("PNG", "RGBA", (800, 600)),
        ("PNG", "P", (320, 180)),
        ("WEBP", "RGB", (320, 180)),
    ],
)
def test_an_image_that_needs_no_change_passes_untouched(send, kind, mode, size):
    data = save(card(*size).convert(mode), kind)
    (seen,), notes = send(part("image", data, "image/wrong"))
    assert seen.data == data
    assert seen.mime == f"image/{kind.lower()}"
    assert notes == ""


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_an_image_arrives_upright(send, kind, orientation):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = save(card().transpose(STORED[orientation]), kind, exif=exif.tobytes())
    (seen,), _ = send(part("image", data))
    picture = seen.pictures[0]
    assert picture.size == (320, 180)
    assert picture.getexif().get(0x0112, 1) == 1
    assert colour_error(picture) < 10


def test_a_photo_is_no_larger_than_the_model_uses(send):
    (seen,), notes = send(part("image", media.image(4032, 3024)))
    assert seen.pictures[0].size == (2112, 1600)
    assert "resized from 4032x3024 to 2112x1600" in notes


def test_transparency_goes_onto_white(send):
    (seen,), _ = send(part("image", save(Image.new("RGBA", (32, 32)), "PNG")))
    assert seen.pictures[0].getpixel((5, 5)) == (255, 255, 255)


def test_cmyk_and_deep_grey_keep_their_look(send):
    grey = Image.fromarray(np.full((32, 32), 0x8000, np.uint16))
    (cmyk, deep), _ = send(
        part("image", save(card().convert("CMYK"))), part("image", save(grey, "PNG"))
    )
    assert colour_error(cmyk.pictures[0]) < 10
    assert deep.pictures[0].getpixel((5, 5)) == (128, 128, 128)


def test_a_colour_profile_is_applied(send):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # A profile whose red and green have changed places.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    red, green, blue = card().split()
    data = save(Image.merge("RGB", (green, red, blue)), "PNG", icc_profile=swapped)
    (seen,), _ = send(part("image", data))
    assert colour_error(seen.pictures[0]) < 10


def test_an_hdr_photo_is_mapped(send):
    pillow_heif.register_heif_opener()
    signal = Image.fromarray(np.rint(hdr_signal(card(), "pq") * 255).astype(np.uint8))
    codes = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    (seen,), _ = send(part("image", save(signal, "HEIF", quality=95, **codes)))
    assert media.is_vivid(seen.pictures[0])


@pytest.mark.parametrize("values", [np.float32(0.5), np.float32(128), np.int32(32896)])
def test_a_measurement_tiff_is_scaled_and_not_clipped(send, values):
    (seen,), _ = send(part("image", save(Image.fromarray(np.full((32, 32), values)), "TIFF")))
    assert seen.pictures[0].getpixel((5, 5)) == (128, 128, 128)


def test_detail_is_forwarded_and_uuid_is_not(send, backend):
    picture = part("image", media.image())
    picture["image_url"]["detail"] = "low"
    _, notes = send(picture | {"uuid": "reused"})
    (sent,) = backend.requests[-1]["messages"][0]["content"]
    assert set(sent) == {"type", "image_url"}
    assert sent["image_url"]["detail"] == "low"
    assert "uuid was not forwarded" in notes


@pytest.mark.parametrize(
    "encoding",
    [
        ("mp3", "libmp3lame", 44100, "stereo"),
        ("mp4", "aac", 48000, "stereo"),
        ("webm", "libopus", 48000, "mono"),
        ("flac", "flac", 96000, "5.1"),
        ("wav", "pcm_mulaw", 8000, "mono"),
    ],
    ids=str,
)
def test_audio_becomes_16_khz_mono(send, encoding):
    (seen,), notes = send(part("audio", media.audio(2, *encoding), "audio/webm;codecs=opus"))
    assert seen.mime == "audio/wav"
    assert seen.rate == 16000
    assert seen.channels == 1
    assert notes == ""
    assert len(seen.samples) == pytest.approx(32000, abs=500)
    assert pitch(seen.samples[:15000]) == 440
    assert pitch(seen.samples[17000:]) == 880


def test_audio_that_needs_no_change_keeps_every_sample(send):
    data = media.wav(tones(1.0001, 16000))
    (seen,), _ = send(
        {"type": "input_audio", "input_audio": {"data": media.b64(data), "format": "wav"}}
    )
    assert seen.data == data


def test_sound_above_8_khz_does_not_fold_into_speech(send):
    whistle = 0.5 * np.sin(2 * np.pi * 12_000 * np.arange(48000) / 48000)
    (seen,), _ = send(part("audio", media.wav(whistle, rate=48000)))
    assert pitch(seen.samples[500:-500]) == 0


def test_channels_in_opposite_phase_do_not_cancel(send):
    (seen,), _ = send(part("audio", media.wav(tones(1, 16000), -tones(1, 16000))))
    assert pitch(seen.samples[:8000]) == 440


def test_an_audio_clip_can_be_chosen(send):
    (seen,), _ = send(
        part("audio", media.audio(4)), gateway={"audio": {"start_s": 2.5, "end_s": 3.5}}
    )
    assert len(seen.samples) == 16000
    assert pitch(seen.samples) == 880


def test_the_content_decides_what_a_part_is(send):
    file = {"type": "file", "file": {"filename": "a.mp3", "file_data": media.b64(media.video(1))}}
    seen, _ = send(part("video", media.audio(1, "mp4", "aac")), part("audio", media.image()), file)
    assert [item.kind for item in seen] == ["audio", "image", "video"]
