"""Transparent, deep, stretched and damaged pictures, judged on what reaches the model."""

import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from gateway.media import repair
from tests.support import media
from tests.support.media import card, colour_error, part, save, user
from tests.support.pictures import chunk, deep_colour, encode, with_chunk, with_segment

pillow_heif.register_heif_opener()
PNG, JPEG = media.image(kind="PNG"), media.image()
HUGE = zlib.compress(b"history " * 300_000)


@pytest.fixture
def seen(send):
    def seen(data):
        """The picture that the model gets, opened as vLLM opens and hashes it."""
        (item,), _ = send(part("image", data))
        picture = Image.open(io.BytesIO(item.data)).convert("RGB")
        picture.getexif()
        return picture

    return seen


def square(figure, ground, dtype=np.uint8):
    pixels = np.full((64, 64, *np.shape(figure)), ground, dtype)
    pixels[16:48, 16:48] = figure
    return Image.fromarray(pixels)


def contrast(picture):
    grey = picture.convert("L")
    return abs(grey.getpixel((32, 32)) - grey.getpixel((4, 4)))


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif.tobytes()


WHITE_ON_CLEAR = square((255, 255, 255, 255), 0)
TRANSPARENT = {
    **{
        kind: lambda kind=kind: save(WHITE_ON_CLEAR, kind)
        for kind in ("PNG", "GIF", "WEBP", "AVIF", "TIFF", "HEIF")
    },
    "palette": lambda: save(WHITE_ON_CLEAR.quantize(), "PNG"),
    "grey": lambda: save(WHITE_ON_CLEAR.convert("LA"), "PNG"),
    "grey TIFF": lambda: save(WHITE_ON_CLEAR.convert("LA"), "TIFF"),
    "colour key": lambda: save(square((255,) * 3, 250), "PNG", transparency=(250,) * 3),
    "grey key": lambda: save(square(255, 250), "PNG", transparency=250),
    "16-bit key": lambda: save(square(65535, 65000, np.uint16), "PNG", transparency=65000),
    "16-bit": lambda: deep_colour(np.asarray(WHITE_ON_CLEAR, int) * 257, "png"),
    "12-bit": lambda: deep_colour(np.asarray(WHITE_ON_CLEAR, int) * 16, "png"),
}


@pytest.mark.parametrize("make", TRANSPARENT.values(), ids=TRANSPARENT)
def test_white_on_transparency_stands_out(seen, make):
    assert contrast(seen(make())) > 120


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_deep_grey_is_scaled_by_the_bits_that_it_uses(seen, kind, bits):
    picture = seen(save(square(0.8 * 2**bits, 0.2 * 2**bits, np.uint16), kind))
    assert picture.getpixel((32, 32))[0] == pytest.approx(204, abs=1)
    assert picture.getpixel((4, 4))[0] == pytest.approx(51, abs=1)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("codec", "options"),
    [("png", {}), ("tiff", {"compression_algo": "raw"}), ("tiff", {"compression_algo": "lzw"})],
)
def test_deep_colour_is_scaled_by_the_bits_that_it_uses(seen, codec, options, bits):
    samples = np.asarray(card(), int) << bits - 8
    assert colour_error(seen(deep_colour(samples, codec, **options))) <= 1


@pytest.mark.parametrize(
    ("figure", "ground", "dtype"),
    [
        (3, 0, np.uint16),
        (7900, 7400, np.uint16),
        (30_600, 29_300, np.uint16),
        (4000, 100, np.int32),
        (900_000, 5, np.int32),
        (-20, -80, np.float32),
        (0.004, 0.001, np.float32),
        (2.5, 0.1, np.float32),
        (0.9, np.nan, np.float32),
        (900, -3e38, np.float32),
    ],
)
def test_measurements_in_any_range_can_be_told_apart(seen, figure, ground, dtype):
    assert contrast(seen(save(square(figure, ground, dtype), "TIFF"))) > 200


def test_deep_grey_with_alpha_is_scaled_by_the_bits_that_it_uses(seen):
    samples = np.dstack([square(3276, 819, np.uint16), np.full((64, 64), 65535)]).astype(">u2")
    frame = av.VideoFrame(64, 64, "ya16be")
    frame.planes[0].update(samples.tobytes())
    assert contrast(seen(encode(frame, "png", "ya16be"))) == pytest.approx(153, abs=1)


def test_negative_measurements_are_not_all_black(seen):
    values = np.tile(np.linspace(-1000, 1000, 64, dtype=np.float32), (64, 1))
    assert contrast(seen(save(Image.fromarray(values), "TIFF"))) > 100


def test_a_stuck_pixel_does_not_darken_the_picture(seen):
    image = square(3900, 200, np.uint16)
    image.putpixel((0, 0), 65535)
    assert contrast(seen(save(image, "PNG"))) > 200


def exif_density(across, down):
    exif = Image.Exif()
    exif.update({0x011A: across, 0x011B: down, 0x0128: 2})
    return exif.tobytes()


FLAT = card(320, 90)
STRETCHED = {
    **{
        kind: lambda kind=kind: save(FLAT, kind, dpi=(200, 100))
        for kind in ("TIFF", "PNG", "JPEG", "BMP")
    },
    "TIFF with no unit": lambda: save(
        FLAT, "TIFF", resolution_unit=1, x_resolution=2, y_resolution=1
    ),
    "PNG with no unit": lambda: with_chunk(
        save(FLAT, "PNG"), chunk(b"pHYs", struct.pack(">IIB", 2, 1, 0))
    ),
    "EXIF": lambda: save(FLAT, exif=exif_density(200, 100)),
    "narrow": lambda: save(card(160, 180), "PNG", dpi=(100, 200)),
    **{
        f"turned {kind}": lambda kind=kind: save(
            FLAT.rotate(90, expand=True), kind, dpi=(100, 200), exif=orientation(6)
        )
        for kind in ("TIFF", "PNG", "JPEG")
    },
    **{
        f"video frame as {codec}": lambda codec=codec, pixels=pixels: encode(
            av.VideoFrame.from_image(card(270, 180)),
            codec,
            pixels,
            sample_aspect_ratio=Fraction(32, 27),
        )
        for codec, pixels in (("png", "rgb24"), ("mjpeg", "yuvj420p"))
    },
}


@pytest.mark.parametrize("make", STRETCHED.values(), ids=STRETCHED)
def test_pixels_are_made_square(seen, make):
    picture = seen(make())
    assert picture.size == (320, 180)
    assert colour_error(picture) < 10


@pytest.mark.parametrize("dpi", [(300, 300), (300, 299), (72, 1), (1, 300), (96, 72), (300, 72)])
def test_a_photos_even_or_mistaken_density_changes_nothing(send, dpi):
    data = save(card(), dpi=dpi)
    assert send(part("image", data))[0][0].data == data


@pytest.mark.parametrize(
    ("data", "notes"),
    [
        (save(FLAT, dpi=(2, 1)), ("its pixels are not square, so it was stretched to 320x180.",)),
        (
            save(square(3900, 200, np.uint16), "PNG"),
            ("its values 0 to 4095 were shown as black to white.",),
        ),
        (save(square(60_000, 200, np.uint16), "PNG"), ()),
        (JPEG, ()),
    ],
    ids=["stretched", "12-bit", "16-bit", "ordinary"],
)
def test_a_change_of_shape_or_brightness_has_a_note(send, data, notes):
    assert send(part("image", data))[1].partition(": ")[2] == "".join(notes)


def broken_exif(kind):
    data = save(card(), kind, exif=exif_density(72, 72))
    assert b"MM\0*" in data
    return data.replace(b"MM\0*", b"????")


def tiff_with_tag(tag, kind, value):
    """The description's entry is overwritten, so the tag points wherever `value` says."""
    data = save(card(), "TIFF", description="abc")
    at = data.index(struct.pack("<HH", 270, 2))
    return data[:at] + struct.pack("<HHII", tag, kind, 1, value) + data[at + 12 :]


PNG_CHUNKS = {
    "huge zTXt": chunk(b"zTXt", b"History\0\0" + HUGE),
    "huge XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + HUGE),
    "huge iCCP": chunk(b"iCCP", b"Profile\0\0" + HUGE),
    "bad checksum": chunk(b"tEXt", b"Title\0Card", checksum=0),
    "bad eXIf": chunk(b"eXIf", b"not a TIFF header"),
    "bad EXIF as text": chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
    "bad iCCP": chunk(b"iCCP", b"Profile\0\7"),
    "short pHYs": chunk(b"pHYs", b"\1"),
}
WHOLE = {
    **{name: lambda added=added: with_chunk(PNG, added) for name, added in PNG_CHUNKS.items()},
    **{
        f"{name} after the pixels": lambda added=added: with_chunk(PNG, added, after_pixels=True)
        for name, added in PNG_CHUNKS.items()
    },
    "no IEND": lambda: PNG[:-12],
    "no last checksum": lambda: PNG[:-16],
    "cut in late text": lambda: PNG[:-12] + chunk(b"tEXt", b"Title\0" + bytes(99))[:40],
    "no GIF trailer": lambda: media.image(kind="GIF")[:-1],
    "no GIF terminator": lambda: media.image(kind="GIF")[:-2],
    "half an end marker": lambda: JPEG[:-1],
    "padding for an end marker": lambda: JPEG[:-2] + bytes(500),
    "short JFIF": lambda: with_segment(JPEG, 0xE0, b"JFIF\0"),
    "short ICC": lambda: with_segment(JPEG, 0xE2, b"ICC_PROFILE\0"),
    "short Photoshop": lambda: with_segment(JPEG, 0xED, b"Photoshop 3.0\08BIM\4\4"),
    "cut in WebP's EXIF": lambda: save(card(), "WEBP", exif=exif_density(72, 72))[:-20],
    "bad EXIF pointer in TIFF": lambda: tiff_with_tag(0x8769, 4, 2**31),
    "stray pointer in TIFF": lambda: tiff_with_tag(0xA005, 4, 9),
    "number for ICC in TIFF": lambda: tiff_with_tag(34675, 4, 9),
    **{
        f"bad EXIF in {kind}": lambda kind=kind: broken_exif(kind)
        for kind in ("JPEG", "WEBP", "AVIF", "HEIF")
    },
    **{
        f"bad ICC in {kind}": lambda kind=kind: save(card(), kind, icc_profile=b"rubbish" * 40)
        for kind in ("JPEG", "PNG", "WEBP", "TIFF")
    },
}


@pytest.mark.parametrize("make", WHOLE.values(), ids=WHOLE)
def test_damage_that_leaves_the_pixels_whole_is_accepted(seen, make):
    picture = seen(make())
    assert picture.size == (320, 180)
    assert colour_error(picture) < 10


def test_a_repair_keeps_the_orientation(seen):
    turned = save(card().rotate(90, expand=True), "PNG", exif=orientation(6))
    assert colour_error(seen(with_chunk(turned, PNG_CHUNKS["huge zTXt"]))) < 10


def test_a_profile_too_large_for_pillow_is_still_applied(seen):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    no_red = srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    profile = no_red.replace("sRGB".encode("utf-16-be"), bytes(8)) + bytes(2_000_000)
    red = save(Image.new("RGB", (8, 8), "red"), "PNG", icc_profile=profile)
    assert seen(red).getpixel((4, 4)) == pytest.approx((0, 255, 0), abs=5)


def test_an_orientation_after_the_pixels_does_not_distort(seen):
    image = card().convert("RGBA")
    image.putpixel((0, 0), 0)
    late = chunk(b"eXIf", orientation(6)[6:])
    assert colour_error(seen(with_chunk(save(image, "PNG"), late, after_pixels=True))) < 10


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8))
JPEGS = {
    "baseline": {},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
    "progressive with restarts": {"progressive": True, "restart_marker_rows": 1},
}


@pytest.mark.parametrize("options", JPEGS.values(), ids=JPEGS)
@pytest.mark.parametrize("size", [(320, 180), (4032, 3024)])
def test_a_jpeg_needs_no_end_marker(seen, options, size):
    assert colour_error(seen(save(card(*size), **options)[:-2])) < 10


def test_frames_of_a_sequence_need_no_end_marker(send):
    frames = ",".join([media.b64(save(card(), progressive=True)[:-2])] * 2)
    (video,), _ = send(part("video", f"data:video/jpeg;base64,{frames}"))
    assert colour_error(video.pictures[0]) < 10


@pytest.mark.parametrize("options", JPEGS.values(), ids=JPEGS)
def test_a_whole_grey_jpeg_is_not_taken_for_a_cut_one(send, options):
    data = save(Image.new("RGB", (64, 64), (128, 128, 128)), **options)
    assert send(part("image", data))[0][0].data == data


def cut_before_last(marker, **options):
    data = save(NOISE, **options)
    return data[: data.rindex(marker)]


CUT = {
    **{
        kind: lambda kind=kind: save(NOISE, kind)[:3000]
        for kind in ("JPEG", "PNG", "GIF", "WEBP", "BMP")
    },
    "last blocks": lambda: save(NOISE)[:-60],
    "with an end marker": lambda: save(NOISE)[:3000] + b"\xff\xd9",
    "between scans": lambda: cut_before_last(b"\xff\xc4", progressive=True),
    "in the last scan": lambda: save(NOISE, progressive=True)[:-600],
    "at a restart": lambda: cut_before_last(b"\xff\xd3", restart_marker_rows=1),
    "PNG with huge text": lambda: with_chunk(save(NOISE, "PNG"), PNG_CHUNKS["huge zTXt"])[:-900],
}


@pytest.mark.parametrize("make", CUT.values(), ids=CUT)
def test_a_file_that_lacks_pixels_is_refused(gateway, make):
    assert "The image is damaged" in gateway.refusal(user(part("image", make())), model="omni")


@given(st.sampled_from([PNG, JPEG, media.image(kind="WEBP")]), st.integers(12, 200), st.binary())
def test_a_repair_takes_any_bytes_and_adds_none_but_padding(file, kept, rest):
    data = file[:kept] + rest
    assert len(repair.metadata_remover(data)(data)) <= len(data) + 12
