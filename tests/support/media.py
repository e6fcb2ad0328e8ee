"""Small real media files whose content says what they should look and sound like.

Upright, a picture is red at the top left, green at the top right and blue at the bottom left.
The bottom right holds a number as ten black or white bars: in a video, the frame's own number.
Sound is 440 Hz for its first half and 880 Hz for its second.
"""

import base64
import io
import wave
from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image

COLOURS = ((210, 40, 40), (40, 190, 40), (40, 40, 210))
BARS = 10


def card(width=320, height=180, number=0):
    pixels = np.zeros((height, width, 3), np.uint8)
    x, y = width // 2, height // 2
    pixels[:y, :x], pixels[:y, x:], pixels[y:, :x] = COLOURS
    for bar in range(BARS):
        if number >> (BARS - 1 - bar) & 1:
            pixels[y:, x + bar * x // BARS : x + (bar + 1) * x // BARS] = 255
    return Image.fromarray(pixels)


def _colour_at(picture, x, y):
    point = int(x * picture.width), int(y * picture.height)
    return np.array(picture.convert("RGB").getpixel(point), int)


def colours(picture):
    return np.array(
        [_colour_at(picture, x, y) for x, y in ((0.25, 0.25), (0.75, 0.25), (0.25, 0.75))]
    )


def colour_error(picture):
    """Under 10 for a right decode. A wrong turn, range or matrix gives more."""
    return np.abs(colours(picture) - COLOURS).max()


def is_vivid(picture):
    """Any fair tone curve passes. HDR that was never mapped looks washed out, and fails."""
    return all(
        seen[own] > 110 and np.delete(seen, own).max() < 0.55 * seen[own]
        for own, seen in enumerate(colours(picture))
    )


def number_on(picture, count=BARS):
    bars = (_colour_at(picture, 0.5 + (bar + 0.5) / count / 2, 0.75) for bar in range(count))
    return int("".join("01"[int(bar.mean() > 112)] for bar in bars), 2)


def save(picture, kind="JPEG", **options):
    out = io.BytesIO()
    picture.save(out, kind, **options)
    return out.getvalue()


def image(width=320, height=180, kind="JPEG", number=0):
    return save(card(width, height, number), kind)


def tones(seconds, rate):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * np.where(time < seconds / 2, 440, 880) * time)


def pitch(samples, rate=16000):
    """The strongest frequency, or 0 for silence."""
    if np.abs(samples).max() < 0.002:
        return 0
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), -1)


def wav(*channels, rate=16000):
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((len(channels), 2, rate, 0, "NONE", ""))
        sound.writeframes((np.stack(channels, axis=1) * 32767).astype("<i2").tobytes())
    return out.getvalue()


def add_sound(container, stream, samples, start_s=0):
    rate = stream.rate
    planes = np.tile(samples.astype(np.float32), (stream.layout.nb_channels, 1))
    frame = av.AudioFrame.from_ndarray(planes, "fltp", stream.layout.name)
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start_s * rate)
    container.mux(stream.encode(frame) + stream.encode())


@cache
def audio(seconds=2, container="mp3", codec="libmp3lame", rate=44100, layout="stereo"):
    out = io.BytesIO()
    with av.open(out, "w", container) as muxer:
        add_sound(muxer, muxer.add_stream(codec, rate, layout=layout), tones(seconds, rate))
    return out.getvalue()


@cache
def video(
    seconds=3,
    *,
    fps=10,
    size=(160, 90),
    container="mp4",
    codec="libx264",
    pix_fmt="yuv420p",
    options=(),
    muxer_options=(),
    matrix="ITU709",
    full_range=False,
    tagged=True,
    rotation=0,
    mirrored=False,
    pixel_aspect=None,
    numbers=None,
    start_s=0,
    sound=None,
    sound_start_s=0,
):
    """`numbers` keeps only those frames. `sound` is "tones" or "silence"."""
    out = io.BytesIO()
    with av.open(out, "w", container, container_options=dict(muxer_options)) as muxer:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = muxer.add_stream(codec, fps, quiet | dict(options))
        stored = size[::-1] if rotation % 180 else size
        stream.width, stream.height = round(stored[0] / (pixel_aspect or 1)), stored[1]
        stream.pix_fmt = pix_fmt
        if tagged:
            stream.codec_context.colorspace = {"ITU709": 1, "ITU601": 6}[matrix]
            stream.codec_context.color_range = 2 if full_range else 1
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        track = sound and muxer.add_stream("aac", 48000, layout="stereo")
        for number in numbers or range(round(seconds * fps)):
            picture = card(*size, number % 2**BARS)
            if mirrored:
                picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            frame = av.VideoFrame.from_image(picture.rotate(-rotation, expand=True)).reformat(
                stream.width,
                stream.height,
                pix_fmt,
                dst_colorspace=matrix,
                dst_color_range="JPEG" if full_range else "MPEG",
            )
            frame.pts, frame.time_base = number + round(start_s * fps), 1 / Fraction(fps)
            muxer.mux(stream.encode(frame))
        muxer.mux(stream.encode())
        if track:
            samples = tones(seconds - sound_start_s, 48000) * (sound == "tones")
            add_sound(muxer, track, samples, start_s + sound_start_s)
    return out.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def part(kind, data, mime="application/octet-stream"):
    url = data if isinstance(data, str) else f"data:{mime};base64,{b64(data)}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def file(data, name=None, mime="application/octet-stream"):
    named = {"filename": name} if name else {}
    return {"type": "file", "file": {"file_data": f"data:{mime};base64,{b64(data)}", **named}}


def sequence(count, size=(160, 90)):
    frames = ",".join(b64(image(*size, number=number)) for number in range(count))
    return part("video", f"data:video/jpeg;base64,{frames}")


def user(*parts, text="What is this?"):
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}
