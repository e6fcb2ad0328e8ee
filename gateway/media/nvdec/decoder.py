"""Decode the sampled frames of a recording on the GPU, where they stay.

FFmpeg reads the headers and orders the frames, as it does in software. Whatever goes wrong raises
`NvdecError`, so that software alone decides what a damaged or unusual file shows.
"""

import errno
from bisect import bisect_left
from collections.abc import Generator
from contextlib import ExitStack, closing
from itertools import chain

import av
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

from gateway.core.errors import MediaError, NvdecError
from gateway.media.joins import Recording
from gateway.media.nvdec.cuda import Gpu
from gateway.media.video.decode import (
    DecodedFrames,
    PacketReader,
    decode_sparsely,
    may_skip_frames,
    runs_for,
)
from gateway.media.video.index import PacketIndex

# Their standards fix every pixel. Those of older codecs leave the rounding to the decoder.
_CODECS = ("h264", "hevc", "vp9", "av1")
_GPU_FORMATS = ("nv12", "p010le")
# These allow more colour. They are refused early, since their decoder takes twice the memory.
_WIDE_PROFILES = ("High 4:", "Rext", "SCC", "Profile 1", "Profile 3")
_PADDING = 1.15  # FFmpeg rounds a frame up to whole blocks before it applies `max_pixels`
_MAX_BYTES_PER_PIXEL, _MIN_FREE_BYTES = 100, 64 * 2**20


class NvdecDecoder:
    """Decodes one recording. Each call ends the one before, so a process has one decoder."""

    def __init__(self, recording: Recording, index: PacketIndex, gpu: Gpu, max_pixels: int) -> None:
        self._recording = recording
        self._index = index
        self._gpu = gpu
        self._max_pixels = max_pixels
        self._size: tuple[int, int] | None = None  # of the frame before
        self._coded_sizes: set[tuple[int, int]] = set()
        # For AV1, a frame from the stream's own decoder, which alone knows the container's tags.
        self.tagged: av.VideoFrame | None = None

    def decode(self, frames: list[int]) -> DecodedFrames:
        """Yield all of these frames in display order, or raise `NvdecError`."""
        self._check_index()
        wanted = {self._index.packets[frame]: frame for frame in frames}
        expected = iter(frames)
        self._gpu.decoding.close()
        for picture in self._gpu.decoding.enter_context(closing(self._pictures(frames, wanted))):
            self._check_frame(picture)
            if picture.pts in wanted:
                if (frame := wanted[picture.pts]) != next(expected, None):
                    raise NvdecError("decode_error", "a frame is missing or out of order")
                yield frame, self._with_tags(picture)
        if next(expected, None) is not None:
            raise NvdecError("decode_error", "a frame is missing")

    def _pictures(self, frames: list[int], wanted: dict[int, int]) -> Generator[av.VideoFrame]:
        with ExitStack() as files:
            # PyAV's fallback stays on, since a software frame is how it tells of a refusal.
            cuda = HWAccel("cuda", str(self._gpu.number), is_hw_owned=True)
            try:
                reader = PacketReader(self._recording, self._index, files, cuda)
                codec = self._open(reader.stream, cuda, frames[0])
                skips = may_skip_frames(codec)
                for run in runs_for(self._index, frames):
                    codec.flush_buffers()
                    for number, packet in enumerate(chain(reader.read(run), [None]), run.start):
                        if packet is not None:
                            packet.pts, packet.dts = number, None
                        codec.skip_frame = "NONREF" if skips and number not in wanted else "DEFAULT"
                        pictures = codec.decode(packet)
                        self._coded_sizes.add((codec.width, codec.height))
                        yield from pictures
            except (av.FFmpegError, MediaError) as error:
                # FFmpeg's AV1 decoder has no software to fall back to.
                refused = getattr(error, "errno", None) == errno.ENOSYS
                raise self._explain(
                    _refusal() if refused else NvdecError("decode_error", str(error))
                ) from None

    def _open(self, stream: av.VideoStream, cuda: HWAccel, frame: int) -> VideoCodecContext:
        codec = stream.codec_context
        name = codec.codec.canonical_name
        if name not in _CODECS:
            raise NvdecError("unsupported", f"the codec is {name}")
        if (codec.profile or "").startswith(_WIDE_PROFILES):
            raise NvdecError("unsupported", f"the profile is {codec.profile}")
        if name == "av1":  # the stream's own decoder is dav1d, which has no hardware support
            first = bisect_left(self._index.entries, self._index.entries[frame], hi=frame)
            self.tagged = next(
                (p for _, p in decode_sparsely(self._recording, self._index, [first])), None
            )
            codec = av.CodecContext.create("av1", "r", cuda)
            codec.extradata = stream.codec_context.extradata
            codec.pix_fmt = "yuv420p"  # left as PyAV sets it, FFmpeg never starts the hardware
        codec.thread_count = 1
        # The index knows only the first size, and a stream may grow.
        codec.options = {"max_pixels": str(round(self._max_pixels * _PADDING))}
        return codec

    def _check_index(self) -> None:
        if self._index.pixels > self._max_pixels:
            raise NvdecError("too_large", "its frames pass media.video.nvdec.max_pixels")
        if self._index.alpha_layer:
            raise NvdecError("unsupported", "it is transparent")
        if self._index.unordered:
            raise NvdecError("unsupported", "it has reordered frames with no times")

    def _check_frame(self, picture: av.VideoFrame) -> None:
        if picture.sw_format is None:
            raise self._explain(_refusal())
        if picture.sw_format.name not in _GPU_FORMATS:
            raise NvdecError("unsupported", "its colour is not 4:2:0 in 8 or 10 bits")
        size = picture.width, picture.height
        if size not in self._coded_sizes:  # FFmpeg pads such a frame, or leaves it uncropped
            raise NvdecError("unsupported", "a side is odd, or its codec crops the top or left")
        if size != self._size and self._size and not picture.key_frame:
            # FFmpeg starts a new hardware decoder then, which lacks the reference frames.
            raise NvdecError("unsupported", "its size changes between key frames")
        self._size = size

    def _with_tags(self, picture: av.VideoFrame) -> av.VideoFrame:
        if self.tagged:
            for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
                setattr(picture, tag, getattr(self.tagged, tag))
        return picture

    def _explain(self, error: NvdecError) -> NvdecError:
        """Return `error`, unless the GPU is short of memory, which FFmpeg tells only its log."""
        if self._gpu.free_bytes < _MIN_FREE_BYTES + _MAX_BYTES_PER_PIXEL * self._index.pixels:
            return NvdecError("out_of_memory", "the GPU has too little memory free")
        return error


def _refusal() -> NvdecError:
    return NvdecError("unsupported", "the GPU refuses its codec, profile or size")
