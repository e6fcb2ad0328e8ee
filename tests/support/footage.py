"""Long fixed-camera recordings with brief events, made in seconds.

Each different ten-second stretch is encoded once, and its packets are repeated.

    events = record(path, minutes=5, events=4, seed=1, camera=Camera(constant_rate=True))
    record(path, minutes=5, events=[Event("parcel", 100, 102, "green")])
"""

import io
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Literal

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

STRETCH_S = 10
VISITOR_S, PARCEL_S = 3, 2
COLOURS = {
    "red": (215, 30, 30),
    "green": (30, 180, 50),
    "blue": (30, 70, 225),
    "yellow": (245, 220, 20),
    "magenta": (255, 0, 255),
}
_QUIET_STRETCHES = 2


@dataclass(frozen=True)
class Camera:
    size: tuple[int, int] = (640, 360)
    fps: int = 15
    key_every_s: int = 2  # a divisor of STRETCH_S
    constant_rate: bool = False  # packet sizes then say little
    b_frames: int = 0
    clock: bool = False  # burnt in; it ticks each second, and repeats with the quiet stretches
    noise: int = 3  # the most by which a sample is off, of 255


@dataclass(frozen=True)
class Film:
    """Real footage from a fixed camera: its first frame is the room, and it shows the visitors."""

    path: Path
    visitors_at_s: tuple[float, ...]


@dataclass(frozen=True)
class Event:
    kind: Literal["visitor", "parcel"]
    start_s: float
    end_s: float
    colour: str = "magenta"  # of the parcel, or of a drawn visitor's coat
    place: tuple[float, float] = (0.5, 0.7)  # its left and top, as shares of the picture's size
    scale: float = 1  # at 1, a parcel is 48x40 in a picture of 1280x720

    def shown_in(self, times_s: Iterable[float]) -> bool:
        """Return whether a frame at any of these times shows the event."""
        return any(self.start_s <= time_s + 1e-3 < self.end_s for time_s in times_s)


def record(
    path: Path,
    *,
    minutes: float = 3,
    events: int | Sequence[Event] = 4,
    seed: int = 1,
    camera: Camera = Camera(),
    film: Film | None = None,
) -> list[Event]:
    """Write an MP4, and return its events. A count of them alternates visitors and parcels."""
    count = round(minutes * 60 / STRETCH_S)
    chosen = scatter(events, count, seed) if isinstance(events, int) else list(events)
    stretches = (
        _stretch(camera, film, seed, number % _QUIET_STRETCHES, _during(chosen, number))
        for number in range(count)
    )
    join(stretches, path)
    return chosen


def scatter(count: int, stretches: int, seed: int) -> list[Event]:
    """Return events at random times, each in a stretch of its own and none in the first or last."""
    rng, events = random.Random(seed), []
    for number, stretch in enumerate(sorted(rng.sample(range(1, stretches - 1), count))):
        start_s = stretch * STRETCH_S + round(rng.uniform(1, 6), 1)
        place = round(rng.uniform(0.15, 0.75), 2), round(rng.uniform(0.6, 0.85), 2)
        kind, length_s = ("parcel", PARCEL_S) if number % 2 else ("visitor", VISITOR_S)
        events.append(Event(kind, start_s, start_s + length_s, rng.choice(list(COLOURS)), place))
    return events


def encode(pictures: Iterable[Image.Image], camera: Camera, seed: int = 0) -> bytes:
    """Return an MP4 of the pictures with the camera's noise, which `join` can put beside others."""
    width, height = camera.size
    group = camera.fps * camera.key_every_s
    settings = f"keyint={group}:scenecut=0:bframes={camera.b_frames}:stitchable=1"
    if camera.constant_rate:
        kilobits = max(50, width * height * camera.fps // 13_824)  # 1 Mbit/s for 720p at 15 fps
        settings += f":bitrate={kilobits}:vbv-maxrate={kilobits}:vbv-bufsize={kilobits}:nal-hrd=cbr"
    else:
        settings += ":crf=26"
    rng, samples = np.random.default_rng(seed), width * height * 3 // 2
    # Each frame takes another slice of this, which is much cheaper than new random numbers.
    grain = rng.integers(0, 2 * camera.noise + 1, 2 * samples, np.uint8)
    out, last = io.BytesIO(), None
    with av.open(out, "w", "mp4") as file:
        options = {"x264-params": settings, "preset": "veryfast"}
        stream = file.add_stream("libx264", camera.fps, options)
        stream.width, stream.height = width, height
        stream.codec_context.colorspace, stream.codec_context.thread_count = 6, 1  # BT.601
        for number, picture in enumerate(pictures):
            if picture is not last:
                clean = av.VideoFrame.from_image(picture).to_ndarray(format="yuv420p")
                last, darkest = picture, clean - camera.noise
            offset = rng.integers(samples)
            pixels = darkest + grain[offset : offset + samples].reshape(darkest.shape)
            frame = av.VideoFrame.from_numpy_buffer(pixels, "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, camera.fps)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()


def join(stretches: Iterable[bytes], path: Path) -> None:
    """Write MP4s of STRETCH_S each as one, without encoding them again."""
    with av.open(path, "w", "mp4") as file:
        for number, stretch in enumerate(stretches):
            # Probing the codec would decode a frame of each, which takes longer than the copy.
            options = {"probesize": "32", "skip_frame": "all"} if number else {}
            with av.open(io.BytesIO(stretch), options=options) as source:
                if not number:
                    stream = file.add_stream_from_template(source.streams[0])
                shift = round(number * STRETCH_S / source.streams[0].time_base)
                for packet in source.demux():
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        file.mux(packet)


def _during(events: Sequence[Event], stretch: int) -> tuple[Event, ...]:
    """Return the events of a stretch, on its own clock."""
    shift_s, found = stretch * STRETCH_S, []
    for event in events:
        start_s, end_s = round(event.start_s - shift_s, 6), round(event.end_s - shift_s, 6)
        if start_s < STRETCH_S and end_s > 0:
            if event.kind == "parcel":  # so that one that stays gives equal stretches
                start_s, end_s = max(0, start_s), min(STRETCH_S, end_s)
            found.append(replace(event, start_s=start_s, end_s=end_s))
    return tuple(found)


@lru_cache(64)
def _stretch(
    camera: Camera, film: Film | None, seed: int, variant: int, events: tuple[Event, ...]
) -> bytes:
    return encode(_pictures(camera, film, variant, events), camera, seed * 10 + variant)


def _pictures(
    camera: Camera, film: Film | None, variant: int, events: tuple[Event, ...]
) -> Iterator[Image.Image]:
    room = next(_filmed(film.path, 0, camera)) if film else _room(camera.size)
    visits = {
        event: _filmed(film.path, _visit_s(film, event), camera)
        for event in events
        if film and event.kind == "visitor"
    }
    drawn = None
    for number in range(STRETCH_S * camera.fps):
        time_s = number / camera.fps
        shown = [event for event in events if event.start_s <= time_s < event.end_s]
        clock = f"CAM 2  03:14:{variant}{int(time_s)}" if camera.clock else ""
        if drawn != (shown, clock) or any(event.kind == "visitor" for event in shown):
            drawn, picture = (shown, clock), room.copy()
            for event in sorted(shown, key=lambda event: event.kind == "parcel"):
                if event in visits:
                    picture.paste(next(visits[event]))
                elif event.kind == "visitor":
                    _draw_visitor(picture, event, time_s)
                else:
                    _draw_parcel(picture, event)
            if clock:
                _draw_clock(picture, clock)
        yield picture


def _visit_s(film: Film, event: Event) -> float:
    """Return the time in the film of this visitor, whom the event's place chooses."""
    visits_s = film.visitors_at_s
    return visits_s[round(event.place[0] * 100) % len(visits_s)] - min(0, event.start_s)


def _filmed(path: Path, start_s: float, camera: Camera) -> Iterator[Image.Image]:
    with av.open(path) as file:
        file.seek(round(start_s * av.time_base))
        given = 0
        for frame in file.decode(video=0):
            while start_s + given / camera.fps <= frame.time:
                yield frame.to_image(width=camera.size[0], height=camera.size[1])
                given += 1


@lru_cache(4)
def _room(size: tuple[int, int]) -> Image.Image:
    """Draw a hall with a door and a table, in dull colours that no event has."""
    picture = Image.new("RGB", (1280, 720), (196, 192, 184))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 430, 1280, 720), (134, 124, 114))
    for x in range(-640, 1920, 110):
        pen.line((x, 430, 640 + (x - 640) * 1.7, 720), (108, 100, 92), 2)
    pen.rectangle((0, 416, 1280, 430), (228, 226, 220))
    pen.rectangle((520, 70, 720, 430), (98, 84, 74), (232, 230, 226), 10)
    for top in (104, 262):
        pen.rectangle((556, top, 684, top + 134), None, (72, 62, 54), 4)
    pen.ellipse((688, 244, 704, 260), (205, 205, 205))
    for left, top in ((130, 110), (240, 110), (130, 210), (240, 210)):
        pen.rectangle((left, top, left + 110, top + 100), (222, 226, 230), (90, 90, 90), 5)
    pen.rectangle((900, 330, 1160, 348), (84, 76, 70))
    for left in (912, 1136):
        pen.rectangle((left, 348, left + 12, 462), (84, 76, 70))
    texture = np.random.default_rng(0).integers(0, 256, (180, 320), np.uint8)
    mottled = Image.fromarray(texture).resize(picture.size, Image.Resampling.BICUBIC).convert("RGB")
    picture = Image.blend(picture, mottled, 0.06).filter(ImageFilter.GaussianBlur(0.8))
    return picture.resize(size, Image.Resampling.LANCZOS)


def _draw_parcel(picture: Image.Image, event: Event) -> None:
    left, top = event.place[0] * picture.width, event.place[1] * picture.height
    unit = picture.height / 720 * event.scale
    box = left, top, left + 48 * unit - 1, top + 40 * unit - 1
    ImageDraw.Draw(picture).rectangle(box, COLOURS[event.colour])


def _draw_visitor(picture: Image.Image, event: Event, time_s: float) -> None:
    """Draw a person, half as tall as the picture, who walks to the right."""
    progress = (time_s - event.start_s) / (event.end_s - event.start_s)
    x = (event.place[0] + 0.15 * progress) * picture.width
    unit, stride = picture.height / 100 * event.scale, 5 * np.sin(time_s * 6)
    pen, feet = ImageDraw.Draw(picture), picture.height * 0.88

    def at(right: float, up: float) -> tuple[float, float]:
        return x + right * unit, feet - up * unit

    for side in (-1, 1):
        pen.line((at(2 * side, 24), at(side * (3 + stride), 0)), (44, 44, 50), round(4 * unit))
        pen.line((at(6 * side, 43), at(10 * side, 26)), COLOURS[event.colour], round(3 * unit))
    pen.rounded_rectangle((at(-6, 45), at(6, 22)), 3 * unit, COLOURS[event.colour])
    pen.ellipse((at(-4, 54), at(4, 45)), (222, 178, 150))
    pen.chord((at(-4, 55), at(4, 47)), 180, 360, (52, 40, 32))


def _draw_clock(picture: Image.Image, text: str) -> None:
    pen, margin = ImageDraw.Draw(picture), picture.height // 30
    font = ImageFont.load_default(picture.height // 20)
    pen.rectangle(pen.textbbox((margin, margin), "CAM 2  00:00:00", font), "black")
    pen.text((margin, margin), text, "white", font)
