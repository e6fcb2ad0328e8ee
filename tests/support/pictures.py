"""Picture files that Pillow does not write: deep colour, odd chunks and damage."""

import struct
import zlib

import av
import numpy as np


def chunk(kind, body, checksum=None):
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)


def with_chunk(png, added, *, after_pixels=False):
    at = len(png) - 12 if after_pixels else png.index(b"IDAT") - 4
    return png[:at] + added + png[at:]


def with_segment(jpeg, code, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, code, len(body) + 2) + body + jpeg[2:]


def deep_colour(samples, codec, **options):
    """A PNG or TIFF of 16-bit RGB or RGBA samples."""
    layout = "rgb48" if samples.shape[2] == 3 else "rgba64"
    frame = av.VideoFrame.from_ndarray(samples.astype(np.uint16), f"{layout}le")
    return encode(frame, codec, layout + ("be" if codec == "png" else "le"), options=options)


def encode(frame, codec, pixel_format, **settings):
    """One picture, as FFmpeg writes it."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, pixel_format
    for name, value in settings.items():
        setattr(encoder, name, value)
    return bytes(encoder.encode(frame)[0])
