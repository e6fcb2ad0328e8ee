"""Files with several tracks, many channels, a container's crop or transparency."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
from av.stream import Disposition
from PIL import Image, ImageDraw

from tests.support.awkward import from_frames
from tests.support.media import card, save, tones, video

RATE = 16000
NO_REORDERING = (("bf", "0"),)


def tone(hz, level=0.3, seconds=1, rate=RATE):
    return level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def level_at(samples, hz):
    """The amplitude of one frequency."""
    wave = np.exp(2j * np.pi * hz * np.arange(len(samples)) / RATE)
    return 2 * abs(samples @ wave) / len(samples)


def distortion(samples, *wanted):
    """The strongest other frequency in the middle half, as a share of the strongest wanted one."""
    middle = samples[len(samples) // 4 : -len(samples) // 4]
    levels = np.abs(np.fft.rfft(middle * np.hanning(len(middle))))
    own = np.abs(np.fft.rfftfreq(len(middle), 1 / RATE)[:, None] - wanted).min(axis=1) < 30
    return levels[~own].max() / levels[own].max()


def recording(channels, layout, container="wav", codec="pcm_f32le", rate=RATE):
    """`channels` has a row for each channel of the layout."""
    frame = av.AudioFrame.from_ndarray(np.array(channels, np.float32), "fltp", layout)
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), 0
    out = io.BytesIO()
    with av.open(out, "w", container) as file:
        stream = file.add_stream(codec, rate, layout=layout)
        if codec == "libopus":
            stream.format = "flt"  # its default clips
        file.mux(stream.encode(frame) + stream.encode())
    return out.getvalue()


def muxed(container, *sources, default=None, delays_s=None):
    """One file with the first stream of each source. `default` is a position among them."""
    out, packets = io.BytesIO(), []
    with av.open(out, "w", container) as file:
        for position, data in enumerate(sources):
            with av.open(io.BytesIO(data)) as source:
                stream = file.add_stream_from_template(source.streams[0])
                stream.disposition = Disposition.default if position == default else Disposition(0)
                delay = round(delays_s[position] / source.streams[0].time_base) if delays_s else 0
                for packet in source.demux(source.streams[0]):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + delay, packet.dts + delay
                        packets.append((packet, stream))
        for packet, stream in sorted(packets, key=lambda pair: pair[0].dts * pair[0].time_base):
            packet.stream = stream
            file.mux(packet)
    return out.getvalue()


def with_clean_aperture(mp4, stored, box):
    """Hide all but a (left, top, width, height) box. The index must follow the H.264 frames."""
    left, top, width, height = box
    offsets = 2 * left + width - stored[0], 2, 2 * top + height - stored[1], 2
    clap = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, *offsets)
    data, at = bytearray(mp4), mp4.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(name, at)
        length = int.from_bytes(data[at - 4 : at])
        data[at - 4 : at] = (length + len(clap)).to_bytes(4)
    end = at - 4 + length
    return bytes(data[:end] + clap + data[end:])


def cropped_video(container, rotation=0, pixel_aspect=1):
    """Shows a card of 160x120, from off the centre of a white frame."""
    shown = card(160, 120).rotate(-rotation, expand=True)
    shown = shown.resize((shown.width // pixel_aspect, shown.height))
    stored = Image.new("RGB", (320, 240), "white")
    stored.paste(shown, (20, 60))
    frame = av.VideoFrame.from_image(stored).reformat(format="yuv420p")
    aspect = Fraction(pixel_aspect)
    mp4 = from_frames(
        [frame], options=dict(NO_REORDERING), rotation=rotation, sample_aspect_ratio=aspect
    )
    return muxed(container, with_clean_aperture(mp4, stored.size, (20, 60, *shown.size)))


def late_picture(container, lead_s, picture_s=2):
    """The sound changes from 440 to 880 Hz as the picture starts."""
    samples = tones(2 * lead_s, RATE)
    sound = recording([samples], "mono", "ipod", "aac")
    return muxed(container, video(picture_s, options=NO_REORDERING), sound, delays_s=(lead_s, 0))


def title(grey, hidden=0):
    """An oval in the middle of a clear picture, or with None no oval."""
    picture = Image.new("RGBA", (160, 96), (hidden, hidden, hidden, 0))
    if grey is not None:
        ImageDraw.Draw(picture).ellipse((32, 32, 127, 63), (grey, grey, grey, 255))
    return picture


def transparent_video(pictures, container, codec=None, pix_fmt=None, rotation=0):
    """At 2 fps. With no codec, `container` is one of Pillow's formats."""
    if codec is None:
        options = {"GIF": {"disposal": 2}, "WEBP": {"lossless": True}}.get(container, {})
        first, *rest = pictures
        return save(first, container, save_all=True, append_images=rest, duration=500, **options)
    out = io.BytesIO()
    with av.open(out, "w", container) as file:
        stream = file.add_stream(codec, 2, {"auto-alt-ref": "0"} if "vpx" in codec else {})
        (stream.width, stream.height), stream.pix_fmt = pictures[0].size, pix_fmt
        if rotation:
            stream.set_display_rotation(rotation)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgba").reformat(format=pix_fmt)
            frame.pts, frame.time_base = number, Fraction(1, 2)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()
