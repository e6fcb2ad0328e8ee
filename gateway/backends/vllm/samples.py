"""The smallest media that vLLM accepts, for probes."""

import io
import wave
from fractions import Fraction

import av
import pybase64
from PIL import Image

from gateway.models.base import SAMPLE_RATE

NOT_MEDIA = "AAAA"
_SIDE = 32


def frame(width: int = _SIDE) -> str:
    """In base64. vLLM reads a sequence's frames by their content, and a PNG is smaller."""
    return pybase64.b64encode_as_string(_picture(width, "PNG"))


def sequence(*frames: str) -> str:
    return "data:video/jpeg;base64," + ",".join(frames)


def silence() -> str:
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes(bytes(SAMPLE_RATE // 5))
    return "data:audio/wav;base64," + pybase64.b64encode_as_string(out.getvalue())


def mp4(frames: int, fps: int) -> str:
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as container:
        stream = container.add_mux_stream("mjpeg", fps, width=_SIDE, height=_SIDE)
        for number in range(frames):
            packet = av.Packet(_picture(_SIDE, "JPEG"))
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, fps), True
            packet.pts, packet.dts, packet.duration = number, number, 1
            container.mux(packet)
    return "data:video/mp4;base64," + pybase64.b64encode_as_string(out.getvalue())


def _picture(width: int, form: str) -> bytes:
    out = io.BytesIO()
    Image.new("RGB", (width, _SIDE)).save(out, form)
    return out.getvalue()
