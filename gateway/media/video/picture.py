"""Turn a decoded frame into what a player shows, at the model's size."""

import struct
from copy import copy
from fractions import Fraction

import av
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from PIL import Image

from gateway.errors import MediaLimitError
from gateway.media.colour import is_foreign, to_srgb
from gateway.media.image import SIDEWAYS, on_white
from gateway.models.base import Family, Size

MAX_ASPECT = 200
_UNTAGGED_MATRIX = 2
_SAME_SHAPE = 0.04  # encoders round sizes to whole blocks
_HALF_COLOUR = ("yuv420p", "yuvj420p", "yuv420p10le")
# FFmpeg's quick conversion rounds down, which darkens a picture by a level or two.
_EXACTLY = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_ROTATIONS = (
    None,
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_180,
    Image.Transpose.ROTATE_270,
)
# The signs of a display matrix's a, b, c and d.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def frame_size(family: Family, shown: Size) -> Size:
    if not min(shown) or max(shown) > MAX_ASPECT * min(shown):
        raise MediaLimitError(
            f"The video is {shown}, and one side may be at most {MAX_ASPECT} times the other."
        )
    return family.frame_size(shown)


class Painter:
    """The first frame sets the size for all, since vLLM needs frames of one size."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction | None, family: Family) -> None:
        self._turn = _turn(first)
        self._square_pixels = pixel_aspect in (None, 0, 1)
        self._shown = self._turned(Size(round(first.width * (pixel_aspect or 1)), first.height))
        self.size = frame_size(family, self._shown)
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()

    def twin(self) -> "Painter":
        """For another thread."""
        twin = copy(self)
        twin._scaler, twin._converter = VideoReformatter(), VideoReformatter()
        return twin

    def paint(self, frame: av.VideoFrame) -> Image.Image:
        if frame.side_data.get("DISPLAYMATRIX") is not None:
            self._turn = _turn(frame)
        inner = self._inner_size(frame)
        picture = on_white(Image.fromarray(self._pixels(frame, self._turned(inner)).to_ndarray()))
        picture = to_srgb(picture, frame.color_trc, frame.color_primaries)
        if self._turn is not None:
            picture = picture.transpose(self._turn)
        if inner == self.size:
            return picture
        boxed = Image.new("RGB", self.size)
        boxed.paste(picture, ((boxed.width - inner.width) // 2, (boxed.height - inner.height) // 2))
        return boxed

    def _pixels(self, frame: av.VideoFrame, size: Size) -> av.VideoFrame:
        """Scaled first and converted after, by the frame's own range and matrix."""
        see_through = frame.format.has_palette or any(c.is_alpha for c in frame.format.components)
        matrix, how = _guess_matrix(frame), int(Interpolation.BICUBIC)
        frame = _one_field(frame) if frame.interlaced_frame else frame
        if frame.format.name in _HALF_COLOUR:
            # JPEG keeps colour at half size too, so scaling it to full size would be wasted.
            frame, how = self._scaler.reformat(frame, *size, interpolation=how, threads=1), _EXACTLY
        mode = "rgba" if see_through else "rgb24"
        return self._converter.reformat(
            frame, *size, mode, src_colorspace=matrix, interpolation=how, threads=1
        )

    def _inner_size(self, frame: av.VideoFrame) -> Size:
        """A frame of another shape, as when a phone turns in a call, gets bars and no stretch."""
        width, height = self._turned(Size(frame.width, frame.height))
        wider = width / height / (self._shown.width / self._shown.height)
        # Broadcasts change their width and their pixel aspect together.
        if not self._square_pixels or abs(wider - 1) < _SAME_SHAPE:
            return self.size
        scales = min(1, wider), min(1, 1 / wider)
        return Size(*(max(1, round(n * scale)) for n, scale in zip(self.size, scales, strict=True)))

    def _turned(self, size: Size) -> Size:
        return Size(size.height, size.width) if self._turn in SIDEWAYS else size


def needs_care(frame: av.VideoFrame) -> str | None:
    """What a plain conversion to RGB and a rotation would get wrong in this frame."""
    traits = {
        "HDR or wide colour": is_foreign(frame.color_trc, frame.color_primaries),
        "interlacing": frame.interlaced_frame,
        "mirroring": _turn(frame) not in _ROTATIONS,
        "transparency": any(component.is_alpha for component in frame.format.components),
        "high definition with no matrix": _guess_matrix(frame) == Colorspace.ITU709,
    }
    return next((trait for trait, present in traits.items() if present), None)


def _one_field(frame: av.VideoFrame) -> av.VideoFrame:
    """The two fields are from two moments. One has lines enough for the model's size."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("field"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _guess_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """For a frame that names no matrix, players assume BT.709 in high definition."""
    if frame.colorspace != _UNTAGGED_MATRIX or frame.format.is_rgb:
        return None
    high_definition = frame.width >= 1280 or frame.height > 576
    return Colorspace.ITU709 if high_definition else Colorspace.ITU601


def _turn(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    scale = max(abs(a), abs(b), abs(c), abs(d), 1)
    return _TURNS.get((round(a / scale), round(b / scale), round(c / scale), round(d / scale)))
