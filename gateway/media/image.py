"""Convert images to upright 8-bit sRGB on white, no larger than the model uses."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from gateway.core.errors import MediaError, MediaLimitError
from gateway.core.media import Size
from gateway.media.colour import to_srgb

JPEG_QUALITY = 90
MAX_SIDE = 65_500  # JPEG's own limit
# Pillow's other readers include some that run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_READ_BY_VLLM = {"JPEG": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}
_LOSSLESS = ("PNG", "GIF", "BMP", "TIFF")
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow has no one error for a damaged file.
_DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    ArithmeticError,
    struct.error,
)
SIDEWAYS = {_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)}


def identify(source: Path | io.BytesIO) -> Image.Image | None:
    """Open an image and read only its headers. Return None if the source is not an image."""
    _set_up_pillow()
    with decoding():
        try:
            return Image.open(source, formats=_FORMATS)
        except UnidentifiedImageError:
            return None


@contextmanager
def decoding() -> Iterator[None]:
    """Turn Pillow's errors inside the block into `MediaError`."""
    try:
        yield
    except _DECODE_ERRORS as error:
        raise MediaError(f"The image is damaged: {error}.") from None


def check_size(size: Size, max_pixels: int) -> None:
    """Raise `MediaLimitError` for a picture that is too large to decode."""
    if size.area > max_pixels or max(size) > MAX_SIDE:
        raise MediaLimitError(
            f"The picture is {size}, and the limit is {max_pixels} pixels (media.max_pixels) "
            f"and {MAX_SIDE} on a side. Scale it down."
        )


def upright_size(image: Image.Image) -> Size:
    """Return the image's size after its EXIF orientation is applied."""
    width, height = image.size
    return Size(height, width) if _exif_transpose(image) in SIDEWAYS else Size(width, height)


def prepare_image(path: Path, size: Size) -> tuple[str, bytes]:
    """Return the MIME type and bytes to send. An image that needs no change keeps its own."""
    image = identify(path)
    assert image is not None, "probing found an image here"
    with image:
        mime = _READ_BY_VLLM.get(image.format or "")
        if mime and _can_pass_through(image, size):
            return mime, path.read_bytes()
        picture = to_picture(image, size)
        if image.format not in _LOSSLESS:
            return "image/jpeg", to_jpeg(picture)
        # Screenshots and drawings keep their sharp edges.
        out = io.BytesIO()
        picture.save(out, "PNG", compress_level=3, icc_profile=None)
        return "image/png", out.getvalue()


def to_picture(image: Image.Image, size: Size) -> Image.Image:
    """Return the image as a viewer shows it, in RGB at `size`."""
    with decoding():
        transpose, profile, codes = (
            _exif_transpose(image),
            _non_srgb_profile(image),
            _colour_codes(image),
        )
        stored_size = (size.height, size.width) if transpose in SIDEWAYS else size
        image.draft(None, stored_size)  # a JPEG decodes several times faster at 1/2 to 1/8 scale
        image = on_white(_to_eight_bit(image))
        image = image.resize(stored_size, Image.Resampling.BICUBIC, reducing_gap=3)
        if profile:
            image = _apply_profile(image, profile)
        image = to_srgb(image.convert("RGB"), *codes)
        return image if transpose is None else image.transpose(transpose)


def to_jpeg(picture: Image.Image) -> bytes:
    out = io.BytesIO()
    picture.save(out, "JPEG", quality=JPEG_QUALITY)
    return out.getvalue()


def on_white(image: Image.Image) -> Image.Image:
    """Return the image with any transparency composited onto white."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


@cache
def _set_up_pillow() -> None:
    pillow_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None  # check_size applies the operator's limit instead


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    # Pillow turns a TIFF by itself. Asking a PNG for EXIF it has not shown yet decodes it all.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return None
    with decoding():
        return _TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def _can_pass_through(image: Image.Image, size: Size) -> bool:
    if image.size != size or image.mode not in ("RGB", "RGBA", "L", "P"):
        return False
    if (
        _exif_transpose(image) is not None
        or _non_srgb_profile(image)
        or getattr(image, "is_animated", False)
    ):
        return False
    with decoding():
        image.load()  # so that a damaged file is refused here, by name
        alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    return alpha is None or alpha.getextrema()[0] == 255


def _to_eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep greyscale to 8 bits, which Pillow would clip to white."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        # These have no fixed white, so take the first usual one that holds every value.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        peak = float(values.max())
        white = next((white for white in (1, 255, 65535) if peak <= white * 1.001), peak)
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    return image


def _non_srgb_profile(image: Image.Image) -> ImageCms.ImageCmsProfile | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info.get("icc_profile") or b""))
    except OSError:  # none, or unreadable: viewers then assume sRGB too
        return None
    return None if "sRGB" in (profile.profile.profile_description or "") else profile


def _colour_codes(image: Image.Image) -> tuple[int, int]:
    """Return the H.273 transfer and primaries that a HEIC declares. 0 means unknown."""
    nclx = not image.info.get("icc_profile") and image.info.get("nclx_profile")
    return (nclx["transfer_characteristics"], nclx["color_primaries"]) if nclx else (0, 0)


def _apply_profile(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError:  # a profile for another colour model, which viewers ignore
        return image
