"""The video reader on NVDEC. It gives every frame that is asked for, or raises `NvdecError`."""

import av
import numpy as np
from PIL import Image

from gateway.config.media import NvdecSettings
from gateway.core.errors import NvdecError
from gateway.core.media import Size
from gateway.families.base import Family
from gateway.media.joins import Recording
from gateway.media.nvdec.cuda import open_gpu
from gateway.media.nvdec.decoder import NvdecDecoder
from gateway.media.nvdec.scaler import GpuScaler, whole
from gateway.media.nvdec.taps import LUMA_WEIGHTS
from gateway.media.video.decode import DecodedFrames
from gateway.media.video.index import PacketIndex
from gateway.media.video.picture import FrameConverter, display_transpose, guess_matrix
from gateway.media.video.readers import Pictures
from gateway.media.video.screen import FINE


class NvdecReader:
    """A `VideoReader` that decodes and scales on the GPU."""

    notes: tuple[str, ...] = ()

    def __init__(
        self, recording: Recording, index: PacketIndex, family: Family, settings: NvdecSettings
    ) -> None:
        self.index = index
        self.canvas: Size | None = None  # the shape of the output, once a frame has set it
        self._family = family
        self._gpu = open_gpu(settings.gpu)
        self._decoder = NvdecDecoder(recording, index, self._gpu, settings.max_pixels)

    def pictures(self, frames: list[int], within_ms: float) -> Pictures:
        index, converter = self.index, None
        for frame, decoded in self._decoder.decode(frames):
            if converter is None:
                first = self._decoder.tagged or decoded
                converter = _Converter(
                    first, index.pixel_aspect, self._family, index.crop, self.canvas
                )
                converter.gpu_scaler, self.canvas = GpuScaler(self._gpu), converter.canvas
            yield frame, converter.convert(decoded)

    def in_order(self, frames: list[int], *, deblock: bool) -> DecodedFrames:
        """Yield the frames as small as the scan compares them, and upright. All are deblocked."""
        scaler, transpose = GpuScaler(self._gpu), None
        for frame, decoded in self._decoder.decode(frames):
            if frame == frames[0]:  # a codec may name the rotation only on its key frames
                transpose = display_transpose(self._decoder.tagged or decoded)
            planes = scaler.planes(decoded, Size(FINE, FINE))
            if transpose is not None:
                planes = np.array([Image.fromarray(plane).transpose(transpose) for plane in planes])
            yield frame, av.VideoFrame.from_ndarray(planes, "yuv444p")


class _Converter(FrameConverter):
    """Leaves the crop, the choice of a field, scaling and the colour matrix to the GPU."""

    gpu_scaler: GpuScaler

    def _scaled(self, frame: av.VideoFrame, size: Size) -> Image.Image:
        source = whole(frame)
        if self._crop and (visible := self._visible_size(frame)) != source.size:
            source = source._replace(left=self._crop.left, top=self._crop.top, size=visible)
        if frame.interlaced_frame:
            field = Size(source.size.width, (source.size.height + 1) // 2)
            source = source._replace(
                top=source.top // 2, size=field, row_bytes=2 * source.row_bytes
            )
        # FFmpeg's scaler numbers the two matrices that are guessed as H.273 does.
        matrix = guess_matrix(frame) or frame.colorspace
        if matrix not in LUMA_WEIGHTS:
            raise NvdecError("unsupported", f"its colour matrix is number {matrix}")
        return self.gpu_scaler.picture(frame, source, size, matrix)
