"""Scale decoded frames where they are, on the GPU, and copy back only the small result."""

from itertools import accumulate

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gateway.core.media import Size
from gateway.media.nvdec.cuda import Gpu
from gateway.media.nvdec.taps import KEEP_COLOURS, Filter, FramePart, scaling_taps, to_rgb

_FULL_RANGE = 2


def whole(frame: av.VideoFrame) -> FramePart:
    """Return all of a frame that is on the GPU."""
    sample_bytes = 1 if frame.sw_format and frame.sw_format.name == "nv12" else 2
    return FramePart(0, 0, Size(frame.width, frame.height), frame.planes[0].line_size, sample_bytes)


class GpuScaler:
    """Runs the kernel. It keeps its tables in the GPU's reserved memory, so use one at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._loaded: object = None
        self._tables: tuple[int, ...] = ()  # as the kernel takes them
        self._out = 0

    def picture(
        self, frame: av.VideoFrame, source: FramePart, size: Size, matrix: int
    ) -> Image.Image:
        """Return this part of the frame in RGBX, by its own range and this matrix."""
        mix = to_rgb(matrix, full_range=frame.color_range == _FULL_RANGE)
        self._load(source, size, "bicubic", mix)
        # Pillow takes RGBX with no copy, and encodes the same JPEG from it as from RGB.
        pixels = self._run(frame, size, np.empty((size.height, size.width, 4), np.uint8), 4, 1)
        return Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", 0, 1)

    def planes(self, frame: av.VideoFrame, size: Size) -> NDArray[np.uint8]:
        """Return the frame's own Y, Cb and Cr, each averaged down to this size."""
        self._load(whole(frame), size, "area", KEEP_COLOURS)
        planes = np.empty((3, size.height, size.width), np.uint8)
        return self._run(frame, size, planes, 1, size.area)

    def _load(self, source: FramePart, size: Size, kind: Filter, mix: NDArray[np.float32]) -> None:
        """Put the tables on the GPU, unless they are those of the frame before."""
        if self._loaded == (wanted := (source, size, kind, mix.tobytes())):
            return
        rows, columns = scaling_taps(source, size, kind)
        tables = mix, rows, columns
        sizes = [table.nbytes for table in tables]
        start = self._gpu.reserve(sum(sizes) + 4 * size.area)
        mix_at, rows_at, columns_at, self._out = accumulate(sizes, initial=start)
        for table, address in zip(tables, (mix_at, rows_at, columns_at), strict=True):
            self._gpu.upload(table, address)
        self._tables = rows_at, rows.shape[1], columns_at, columns.shape[1], mix_at
        self._loaded = wanted

    def _run(
        self,
        frame: av.VideoFrame,
        size: Size,
        out: NDArray[np.uint8],
        pixel_step: int,
        channel_step: int,
    ) -> NDArray[np.uint8]:
        planes = [plane.buffer_ptr for plane in frame.planes]
        layout = self._out, size.width, pixel_step, channel_step
        self._gpu.launch(size, (*planes, *self._tables, *layout))
        self._gpu.download(self._out, out)
        return out
