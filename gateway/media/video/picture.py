"""Turn a decoded frame into what a player shows, at the model's size."""

import struct
from copy import copy
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from PIL import Image, ImageOps

from gateway.core.errors import MediaLimitError
from gateway.core.media import Size
from gateway.families.base import Family
from gateway.media.colour import needs_conversion, to_srgb
from gateway.media.container import Crop
from gateway.media.image import SIDEWAYS, decoding, to_picture

MAX_ASPECT = 200
_UNTAGGED_MATRIX = 2
_SAME_SHAPE = 0.04  # encoders round sizes to whole blocks
_OPAQUE = 250  # lossy alpha is out by a few levels
_CHROMA_420 = ("yuv420p", "yuvj420p", "yuv420p10le")
# FFmpeg's quick conversion rounds down, which darkens a picture by a level or two.
_ACCURATE = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_ROTATIONS = (
    None,
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_180,
    Image.Transpose.ROTATE_270,
)
# The signs of a display matrix's a, b, c and d.
_TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def frame_size(family: Family, source: Size) -> Size:
    """Return the size at which to send frames. Refuses an extreme aspect ratio."""
    if not min(source) or max(source) > MAX_ASPECT * min(source):
        raise MediaLimitError(
            f"The video is {source}, and one side may be at most {MAX_ASPECT} times the other."
        )
    return family.frame_size(source)


class FrameConverter:
    """Converts decoded frames to upright sRGB images at the model's size.

    The first frame sets the size for all, since vLLM needs frames of one size. For a recording
    that is joined to an earlier one, `canvas` is that one's.
    """

    def __init__(
        self,
        first: av.VideoFrame,
        pixel_aspect: Fraction | None,
        family: Family,
        crop: Crop | None = None,
        canvas: Size | None = None,
    ) -> None:
        self._transpose = display_transpose(first)
        self._square_pixels = pixel_aspect in (None, 0, 1)
        self._crop = crop
        width, height = self._visible_size(first)
        self._display_size = self._oriented(Size(round(width * (pixel_aspect or 1)), height))
        self.canvas = canvas or self._display_size
        self.size = frame_size(family, self.canvas)
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()

    def clone(self) -> "FrameConverter":
        """Return a copy for another thread, since FFmpeg's scalers cannot be shared."""
        clone = copy(self)
        clone._scaler, clone._converter = VideoReformatter(), VideoReformatter()
        return clone

    def convert(self, frame: av.VideoFrame) -> Image.Image:
        """Return the frame as a player shows it, at `self.size`: RGBA if it is transparent."""
        if frame.side_data.get("DISPLAYMATRIX") is not None:
            self._transpose = display_transpose(frame)
        inner = self._inner_size(frame)
        picture = self._scaled(frame, self._oriented(inner))
        picture = to_srgb(picture, frame.color_trc, frame.color_primaries)
        if self._transpose is not None:
            picture = picture.transpose(self._transpose)
        if inner == self.size:
            return picture
        boxed = Image.new(picture.mode, self.size)
        boxed.paste(picture, ((boxed.width - inner.width) // 2, (boxed.height - inner.height) // 2))
        return boxed

    def _scaled(self, frame: av.VideoFrame, size: Size) -> Image.Image:
        """Return what is visible of the frame, at this size."""
        matrix, visible = guess_matrix(frame), self._visible_size(frame)
        if self._crop and visible != (frame.width, frame.height):
            left, top = self._crop.left, self._crop.top
            frame = _filtered(frame, "crop", f"{visible.width}:{visible.height}:{left}:{top}:0:1")
        if frame.interlaced_frame:  # its two fields show different moments
            frame = _filtered(frame, "field", "top")
        picture = _to_image(self._pixels(frame, size, matrix))
        if picture.mode == "RGB":
            return picture
        if _is_opaque(picture):
            return picture.convert("RGB")
        # FFmpeg's scaler blends hidden colours into the edges. Pillow's weighs them by alpha.
        unscaled = self._pixels(frame, Size(frame.width, frame.height), matrix)
        return _to_image(unscaled).resize(size, Image.Resampling.BICUBIC)

    def _pixels(self, frame: av.VideoFrame, size: Size, matrix: Colorspace | None) -> av.VideoFrame:
        """Scale the frame, and then convert it to RGB by its own range and matrix."""
        # Going straight to JPEG's YCbCr saves nothing: its matrix and range differ from a video's.
        interpolation, mode = int(Interpolation.BICUBIC), "rgb24"
        if frame.format.name in _CHROMA_420:
            # JPEG keeps colour at half size too, so scaling it to full size would be wasted.
            frame = self._scaler.reformat(frame, *size, interpolation=interpolation, threads=1)
            interpolation, mode = _ACCURATE, "gbrp"  # FFmpeg writes planes in half the time
        elif _has_alpha(frame):
            mode = "rgba"
        return self._converter.reformat(
            frame, *size, mode, src_colorspace=matrix, interpolation=interpolation, threads=1
        )

    def _inner_size(self, frame: av.VideoFrame) -> Size:
        """Return the frame's size inside the output. Another shape gets bars, not a stretch."""
        shape = self._oriented(self._visible_size(frame))
        # Broadcasts change their width and their pixel aspect together.
        width, height = shape if self._square_pixels else self._display_size
        wider = width / height / (self.canvas.width / self.canvas.height)
        if abs(wider - 1) < _SAME_SHAPE:
            return self.size
        scales = min(1, wider), min(1, 1 / wider)
        return Size(*(max(1, round(n * scale)) for n, scale in zip(self.size, scales, strict=True)))

    def _visible_size(self, frame: av.VideoFrame) -> Size:
        """Return the frame's size after the crop. One that would leave nothing is ignored."""
        left, right, top, bottom = self._crop or (0, 0, 0, 0)
        cropped = Size(frame.width - left - right, frame.height - top - bottom)
        return cropped if min(cropped) > 0 else Size(frame.width, frame.height)

    def _oriented(self, size: Size) -> Size:
        return Size(size.height, size.width) if self._transpose in SIDEWAYS else size


def image_frame(image: Image.Image, size: Size) -> Image.Image:
    """Return a frame from Pillow as a viewer shows it, at `size`: RGBA if it is transparent."""
    with decoding():
        rgba = image.convert("RGBA") if image.has_transparency_data else None
        if rgba is None or _is_opaque(rgba):
            return to_picture(image, size)
        rgba = ImageOps.exif_transpose(rgba).resize(size, Image.Resampling.BICUBIC)
    picture = to_picture(rgba.convert("RGB"), size)
    picture.putalpha(rgba.getchannel("A"))
    return picture


def special_trait(frame: av.VideoFrame) -> str | None:
    """Name what a plain RGB conversion and a rotation would get wrong in this frame, if any."""
    traits = {
        "HDR or wide colour": needs_conversion(frame.color_trc, frame.color_primaries),
        "interlacing": frame.interlaced_frame,
        "mirroring": display_transpose(frame) not in _ROTATIONS,
        "a palette": frame.format.has_palette,  # it may hold transparent colours
        "transparency": _has_alpha(frame),
        "high definition with no matrix": guess_matrix(frame) == Colorspace.ITU709,
    }
    return next((trait for trait, present in traits.items() if present), None)


def _to_image(frame: av.VideoFrame) -> Image.Image:
    if frame.format.name != "gbrp":
        return Image.fromarray(frame.to_ndarray())
    size = frame.width, frame.height
    green, blue, red = (
        Image.frombuffer("L", size, np.asarray(plane, np.uint8), "raw", "L", plane.line_size, 1)
        for plane in frame.planes
    )
    return Image.merge("RGB", (red, green, blue))


def _is_opaque(rgba: Image.Image) -> bool:
    return not any(rgba.getchannel("A").histogram()[:_OPAQUE])


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(each.is_alpha for each in frame.format.components)


def _filtered(frame: av.VideoFrame, name: str, arguments: str) -> av.VideoFrame:
    """Return the frame after one of FFmpeg's filters."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def guess_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the matrix that players assume for an untagged frame: BT.709 in high definition."""
    if frame.colorspace != _UNTAGGED_MATRIX or frame.format.is_rgb:
        return None
    high_definition = frame.width >= 1280 or frame.height > 576
    return Colorspace.ITU709 if high_definition else Colorspace.ITU601


def display_transpose(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    scale = max(abs(a), abs(b), abs(c), abs(d), 1)
    return _TRANSPOSES.get((round(a / scale), round(b / scale), round(c / scale), round(d / scale)))
