"""Decode and scale one small frame on the GPU, as a request would."""

import tempfile
from pathlib import Path

import av
import numpy as np

from gateway.config.media import NvdecSettings
from gateway.core.errors import NvdecError
from gateway.families import FAMILIES
from gateway.media.nvdec.cuda import open_gpu
from gateway.media.nvdec.reader import NvdecReader
from gateway.media.video.index import read_index

_SIDE, _COLOUR, _TOLERANCE = 256, (200, 120, 40), 8


def try_nvdec(number: int) -> str:
    """Return the GPU's name, or raise `NvdecError`."""
    name = open_gpu(number).name
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trial")
        with av.open(path, "w", "mp4") as file:
            stream = file.add_stream("libx264", 1, {"threads": "1"})
            stream.width = stream.height = _SIDE
            frame = av.VideoFrame.from_ndarray(np.full((_SIDE, _SIDE, 3), _COLOUR, np.uint8))
            file.mux(stream.encode(frame) + stream.encode())
        settings = NvdecSettings(gpu=number)
        reader = NvdecReader(path, read_index(path), FAMILIES["generic"], settings)
        ((_, picture),) = reader.pictures([0], within_ms=0)
    if np.abs(np.asarray(picture.convert("RGB"), int) - _COLOUR).max() > _TOLERANCE:
        raise NvdecError("gpu_error", "it decoded a test frame wrongly")
    return name
