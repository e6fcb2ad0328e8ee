"""Draw previews of a plan, which show each frame or image and whether the model gets it."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pybase64
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gateway.media.files import read_samples
from gateway.media.render import draw_image
from gateway.media.timestamps import BLANK, spread
from gateway.media.types import ImageSpec, RenderSpec, Thumbnail, VideoSpec, fates_of

MAX_CELLS = 1024
_THUMBNAIL = (192, 192)
_WIDTH, _MARGIN, _GAP, _LABEL, _TITLE = 1920, 20, 10, 24, 48
_BACKGROUND, _TITLE_COLOUR, _KEPT_COLOUR, _DROPPED_COLOUR = (
    "#15171c",
    "#f2f2f2",
    "#5fd38d",
    "#8b909c",
)


class _Cell(NamedTuple):
    data: bytes
    label: str
    kept: bool


def draw_thumbnails(video: VideoSpec, out: Path) -> list[Thumbnail]:
    """Return thumbnails of the stored frames. Every job takes `out`; this one ignores it."""
    thumbnails = []
    for jpeg, time_s, fate in _read_samples(video, _samples_shown(video)):
        picture, small = Image.open(io.BytesIO(jpeg)), io.BytesIO()
        picture.thumbnail(_THUMBNAIL)
        picture.save(small, "JPEG", quality=70)
        encoded = pybase64.b64encode(small.getvalue()).decode()
        thumbnails.append(Thumbnail(time_s, fate, f"data:image/jpeg;base64,{encoded}"))
    return thumbnails


def draw_sheet(title: str, specs: Sequence[RenderSpec], max_pixels: int) -> Image.Image | None:
    """Return a contact sheet of the frames and images, or None if there are none."""
    videos = [spec for spec in specs if isinstance(spec, VideoSpec)]
    images = [spec for spec in specs if isinstance(spec, ImageSpec)][:MAX_CELLS]
    samples = [_samples_shown(video) for video in videos]
    shapes = [video.info.size for video in videos] + [image.size for image in images]
    if not shapes:
        return None
    count = len(images) + sum(map(len, samples))
    aspect = min(3, max(0.5, shapes[0].width / shapes[0].height))
    columns = min(12, max(2, math.ceil(math.sqrt(count * 1.5 / aspect))))
    width = (_WIDTH - 2 * _MARGIN + _GAP) // columns - _GAP
    height = round(width / aspect)
    step = height + _LABEL + _GAP
    sheet = Image.new(
        "RGB", (_WIDTH, _TITLE + step * math.ceil(count / columns) + _GAP), _BACKGROUND
    )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    draw.text((_MARGIN, 12), " ".join(title.split()), _TITLE_COLOUR, ImageFont.load_default(22))

    cells = chain(
        *map(_video_cells, videos, samples), (_image_cell(image, max_pixels) for image in images)
    )
    for at, cell in enumerate(cells):
        left, top = _MARGIN + at % columns * (width + _GAP), _TITLE + at // columns * step
        picture = Image.open(io.BytesIO(cell.data)).convert("RGB")
        picture = ImageOps.pad(picture, (width, height), color=_BACKGROUND)
        if cell.kept:
            draw.rectangle((left - 3, top - 3, left + width + 2, top + height + 2), _KEPT_COLOUR)
        else:
            picture = Image.blend(picture, Image.new("RGB", picture.size, _BACKGROUND), 0.65)
        sheet.paste(picture, (left, top))
        draw.text(
            (left, top + height + 5),
            cell.label,
            _KEPT_COLOUR if cell.kept else _DROPPED_COLOUR,
            font,
        )
    return sheet


def _samples_shown(video: VideoSpec) -> list[int]:
    """Return every sample that is sent, and an even spread of those that were stored."""
    stored, times = len(video.info.spans), video.sample_times_ms
    shown = {*video.frames.picks, *spread(stored, min(stored, MAX_CELLS))} - {BLANK}
    return sorted(shown, key=lambda sample: (times[sample], sample))


def _video_cells(video: VideoSpec, samples: list[int]) -> Iterator[_Cell]:
    for jpeg, time_s, fate in _read_samples(video, samples):
        yield _Cell(jpeg, f"{time_s:.2f} s  {fate}", fate == "kept")


def _read_samples(video: VideoSpec, samples: list[int]) -> Iterator[tuple[bytes, float, str]]:
    times, fates = video.sample_times_ms, fates_of(video)
    for sample, (_, jpeg) in zip(samples, read_samples(video, samples), strict=True):
        yield jpeg, times[sample] / 1000, fates[sample]


def _image_cell(spec: ImageSpec, max_pixels: int) -> _Cell:
    label = f"page {spec.page}  {spec.size}" if spec.page else str(spec.size)
    return _Cell(draw_image(spec, max_pixels)[1], label, kept=True)
