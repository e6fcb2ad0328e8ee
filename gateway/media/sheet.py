"""Each picture that a plan considered, and whether the model gets it: as a sheet, or a strip."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pybase64
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gateway.fit.pieces import Form, ImageForm, VideoForm
from gateway.fit.savings import fates_of
from gateway.fit.video import spread
from gateway.media.files import read_spans
from gateway.media.render import draw_image

MAX_CELLS = 1024
_THUMBNAIL = (192, 192)
_WIDTH, _MARGIN, _GAP, _LABEL, _TITLE = 1920, 20, 10, 24, 48
_PAPER, _INK, _KEPT, _FAINT = "#15171c", "#f2f2f2", "#5fd38d", "#8b909c"


class _Cell(NamedTuple):
    data: bytes
    label: str
    kept: bool


class Thumbnail(NamedTuple):
    time_s: float
    fate: str
    url: str


def draw_thumbnails(video: VideoForm, out: Path) -> list[Thumbnail]:
    strip = []
    for jpeg, time_s, fate in _fates(video, _samples_shown(video)):
        picture, small = Image.open(io.BytesIO(jpeg)), io.BytesIO()
        picture.thumbnail(_THUMBNAIL)
        picture.save(small, "JPEG", quality=70)
        encoded = pybase64.b64encode(small.getvalue()).decode()
        strip.append(Thumbnail(time_s, fate, f"data:image/jpeg;base64,{encoded}"))
    return strip


def draw_sheet(title: str, forms: Sequence[Form], max_pixels: int) -> Image.Image | None:
    """None if there are no pictures."""
    videos = [form for form in forms if isinstance(form, VideoForm)]
    images = [form for form in forms if isinstance(form, ImageForm)][:MAX_CELLS]
    samples = [_samples_shown(video) for video in videos]
    shapes = [video.facts.size for video in videos] + [image.size for image in images]
    if not shapes:
        return None
    count = len(images) + sum(map(len, samples))
    aspect = min(3, max(0.5, shapes[0].width / shapes[0].height))
    columns = min(12, max(2, math.ceil(math.sqrt(count * 1.5 / aspect))))
    width = (_WIDTH - 2 * _MARGIN + _GAP) // columns - _GAP
    height = round(width / aspect)
    step = height + _LABEL + _GAP
    sheet = Image.new("RGB", (_WIDTH, _TITLE + step * math.ceil(count / columns) + _GAP), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    pen.text((_MARGIN, 12), " ".join(title.split()), _INK, ImageFont.load_default(22))

    cells = chain(*map(_frames, videos, samples), (_image(image, max_pixels) for image in images))
    for at, cell in enumerate(cells):
        left, top = _MARGIN + at % columns * (width + _GAP), _TITLE + at // columns * step
        picture = Image.open(io.BytesIO(cell.data)).convert("RGB")
        picture = ImageOps.pad(picture, (width, height), color=_PAPER)
        if cell.kept:
            pen.rectangle((left - 3, top - 3, left + width + 2, top + height + 2), _KEPT)
        else:
            picture = Image.blend(picture, Image.new("RGB", picture.size, _PAPER), 0.65)
        sheet.paste(picture, (left, top))
        pen.text((left, top + height + 5), cell.label, _KEPT if cell.kept else _FAINT, font)
    return sheet


def _samples_shown(video: VideoForm) -> list[int]:
    scanned = len(video.facts.spans)
    return sorted({*video.frames.picks, *spread(scanned, min(scanned, MAX_CELLS))})


def _frames(video: VideoForm, samples: list[int]) -> Iterator[_Cell]:
    for jpeg, time_s, fate in _fates(video, samples):
        yield _Cell(jpeg, f"{time_s:.2f} s  {fate}", fate == "kept")


def _fates(video: VideoForm, samples: list[int]) -> Iterator[tuple[bytes, float, str]]:
    facts, fates = video.facts, fates_of(video)
    jpegs = read_spans(facts.file.path, (facts.spans[sample] for sample in samples))
    for sample, jpeg in zip(samples, jpegs, strict=True):
        yield jpeg, facts.times_ms[sample] / 1000, fates[sample]


def _image(form: ImageForm, max_pixels: int) -> _Cell:
    label = f"page {form.page}  {form.size}" if form.page else str(form.size)
    return _Cell(draw_image(form, max_pixels)[1], label, kept=True)
