"""Generated media, whose right answers are known."""

import io
import re
import wave

import av
import numpy as np
import pybase64
from PIL import Image, ImageDraw

from gateway.chat.request import Json
from gateway.models.base import SAMPLE_RATE

CLIP_S, EVENT_S, EVENT_LASTS_S = 12, 7, 2
QUESTION = "At what time does the red circle first appear? Answer with the seconds, as a number."
_SIZE, _FPS = (640, 360), 4


def is_right(answer: str) -> bool:
    """By the last number, since a model may think aloud first."""
    numbers = re.findall(r"\d{1,6}(?:\.\d{1,6})?", answer)
    return bool(numbers) and abs(float(numbers[-1]) - EVENT_S) <= 1


def video() -> Json:
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", _FPS, width=_SIZE[0], height=_SIZE[1])
        stream.bit_rate = 2_000_000
        for number in range(CLIP_S * _FPS):
            scene = _scene(circle=EVENT_S <= number / _FPS < EVENT_S + EVENT_LASTS_S)
            container.mux(stream.encode(av.VideoFrame.from_image(scene)))  # type: ignore[no-untyped-call]
        container.mux(stream.encode())
    return _part("video", "mp4", out)


def image() -> Json:
    out = io.BytesIO()
    _scene(circle=True).save(out, "PNG")
    return _part("image", "png", out)


def audio() -> Json:
    out, times = io.BytesIO(), np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes((8000 * np.sin(2 * np.pi * 440 * times)).astype("<i2").tobytes())
    return _part("audio", "wav", out)


def _scene(*, circle: bool) -> Image.Image:
    picture = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((60, 120, 180, 240), "royalblue")
    if circle:
        pen.circle((420, 180), 90, "red")
    return picture


def _part(kind: str, subtype: str, file: io.BytesIO) -> Json:
    url = f"data:{kind}/{subtype};base64,{pybase64.b64encode_as_string(file.getvalue())}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}
