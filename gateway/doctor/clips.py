"""Generate the doctor's test media, for which the correct answers are known."""

import io
import re

import av
import numpy as np
import pybase64
import soundfile
from PIL import Image, ImageDraw

from gateway.core.media import SAMPLE_RATE, MediaKind
from gateway.core.request import Media

CLIP_S, EVENT_S, EVENT_LASTS_S = 12, 7, 2
QUESTION = "At what time does the red circle first appear? Answer with the seconds, as a number."
_SIZE, _FPS = (640, 360), 4


def is_correct(answer: str) -> bool:
    """Return True if the answer's last number is the event's time. A model may reason first."""
    numbers = re.findall(r"\d{1,6}(?:\.\d{1,6})?", answer)
    return bool(numbers) and abs(float(numbers[-1]) - EVENT_S) <= 1


def video() -> Media:
    """Return a clip in which a red circle appears at `EVENT_S`."""
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", _FPS, width=_SIZE[0], height=_SIZE[1])
        stream.bit_rate = 2_000_000
        for number in range(CLIP_S * _FPS):
            scene = _scene(circle=EVENT_S <= number / _FPS < EVENT_S + EVENT_LASTS_S)
            container.mux(stream.encode(av.VideoFrame.from_image(scene)))  # type: ignore[no-untyped-call]
        container.mux(stream.encode())
    return _part("video", "mp4", out)


def image() -> Media:
    out = io.BytesIO()
    _scene(circle=True).save(out, "PNG")
    return _part("image", "png", out)


def audio() -> Media:
    out, times = io.BytesIO(), np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    soundfile.write(out, np.sin(2 * np.pi * 440 * times) / 4, SAMPLE_RATE, "PCM_16", format="WAV")
    return _part("audio", "wav", out)


def _scene(*, circle: bool) -> Image.Image:
    picture = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((60, 120, 180, 240), "royalblue")
    if circle:
        pen.circle((420, 180), 90, "red")
    return picture


def _part(kind: MediaKind, subtype: str, file: io.BytesIO) -> Media:
    url = f"data:{kind}/{subtype};base64,{pybase64.b64encode_as_string(file.getvalue())}"
    return Media(kind, url, kind)
