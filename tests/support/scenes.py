"""Videos that are mostly still, each with the moments in which a frame must be kept."""

import io
from datetime import datetime, timedelta
from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

LIGHT, DARK, DIM = ((250,) * 3, (20,) * 3), ((24, 26, 32), (200,) * 3), ((30,) * 3, (110,) * 3)


def encode(draw, seconds, *, fps=2, crf=26, key_every_s=4):
    """`draw(time_s)` gives each frame as an array."""
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as file:
        options = {"crf": str(crf), "g": str(fps * key_every_s), "preset": "veryfast"}
        stream = file.add_stream("libx264", fps, options)
        stream.height, stream.width = draw(0).shape[:2]
        stream.codec_context.colorspace = 6
        for number in range(seconds * fps):
            pixels = draw(number / fps).clip(0, 255).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, fps)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()


@cache
def table(theme, stock, size=(1280, 720)):
    """A screen full of small print, in which one number is `stock`."""
    paper, ink = theme
    picture = Image.new("RGB", size, paper)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for row in range(size[1] // 30 - 1):
        pen.text((40, 20 + 30 * row), f"Item {100 + row}, shelf {row * 7}, checked", ink, font)
        pen.text((901, 20 + 30 * row), str(stock if row == 7 else 11 + 3 * row), ink, font)
    return np.asarray(picture)


def screen(theme, stocks, hold_s=5, size=(1280, 720), **encoding):
    """Returns the video and its events."""
    data = encode(
        lambda time: table(theme, stocks[int(time // hold_s)], size),
        hold_s * len(stocks),
        **encoding,
    )
    return data, [(hold_s * at, hold_s * (at + 1)) for at in range(len(stocks))]


@cache
def room(brightness=1.0):
    random = np.random.default_rng(1)
    picture = Image.fromarray(random.integers(70, 170, (9, 16, 3), np.uint8))
    picture = picture.resize((640, 360), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    for x, y, width, height, shade in random.integers(
        10, (600, 150, 90, 60, 220), (25, 5)
    ).tolist():
        pen.rectangle((x, y, x + width, y + height), (shade,) * 3)
    pen.rectangle((300, 230, 560, 330), (120,) * 3)
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(0.8)), np.float32) * brightness


def camera(seconds, *, light=None, visitor=None, brightness=1.0, noise=3, **encoding):
    """A fixed camera. `light(time_s)` is a gain, and `visitor(time_s)` a box and its colour."""
    random = np.random.default_rng(2)

    def draw(time):
        pixels = room(brightness).copy()
        if visitor and (seen := visitor(time)):
            (left, top, right, bottom), colour = seen
            pixels[top:bottom, left:right] = colour
        grain = random.standard_normal(pixels.shape, np.float32) * noise
        return pixels * (light(time) if light else 1) + grain

    return encode(draw, seconds, **encoding)


def briefly(start_s, end_s, colour, box=(420, 250, 436, 276)):
    return lambda time: (box, colour) if start_s <= time < end_s else None


def cloud(time):
    """Light that fades more on one side than on the other."""
    return 1 + 0.12 * np.sin(time / 8) * np.linspace(0.2, 1, 640, dtype=np.float32)[:, None]


def layered(*layers, paper=None):
    """Return a `draw` for `encode`: the room or plain paper, with each `layer(pen, time_s)`."""
    ground = Image.fromarray(room().astype(np.uint8))
    if paper:
        ground = Image.new("RGB", ground.size, paper)

    def draw(time):
        picture = ground.copy()
        for layer in layers:
            layer(ImageDraw.Draw(picture), time)
        return np.asarray(picture)

    return draw


def caption(text, at, anchor="la"):
    """A layer of outlined print. `text(time_s)` gives its words."""
    font = ImageFont.load_default(18)
    return lambda pen, time: pen.text(
        at, text(time), "white", font, anchor, stroke_width=1, stroke_fill="black"
    )


def clock(at=(12, 8), anchor="la", *, tenths=False):
    """A layer with a date and a time whose every digit changes after ten seconds."""

    def text(time):
        now = datetime(2025, 3, 4, 19, 59, 50) + timedelta(seconds=time)
        return now.strftime("%Y-%m-%d %H:%M:%S.%f")[: 21 if tenths else 19]

    return caption(text, at, anchor)


def shape(box, colour, shown=lambda time: True):
    """A layer with a rectangle. `box` may be a function of the time."""

    def layer(pen, time):
        if shown(time):
            pen.rectangle(box(time) if callable(box) else box, colour)

    return layer


def blinking(box, colour, period_s):
    return shape(box, colour, lambda time: (time + 0.01) % period_s < period_s / 2)
