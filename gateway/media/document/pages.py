"""The interface of a paged format, and the formats that need no more than Pillow."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple, Protocol

from PIL import ExifTags, Image

from gateway.core.errors import MediaLimitError
from gateway.core.media import Size
from gateway.media.document.embedded import Embedded
from gateway.media.image import check_size, decoding, to_picture, upright_size
from gateway.media.types import PageUnit

MAX_TIFF_FRAMES = 20_000
_THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType


class PageContent(NamedTuple):
    """What one page holds."""

    size: Size  # in pixels, at full detail; 0x0 for text that has no image
    text: str
    scanned: bool  # it shows something, and has no text layer
    pictures: float  # the share of it that pictures and drawings cover
    unread: float = 0  # the share of it that `text` misses, being a stamp or gibberish
    unshown: str = ""  # more text, which its image may not show
    notes: tuple[str, ...] = ()
    needs_image: bool = False  # it is a scan under a stamp, or its text is gibberish or absent
    frame: int = 0  # its index in its file, by which it is drawn
    unit: PageUnit = "page"
    title: str = ""
    embedded: Sequence[Embedded] = ()  # what the placeholders in `text` stand for


class PagedDocument(Protocol):
    """The interface of a paged format. Pages are numbered from 1."""

    total: int

    def inspect(self, number: int, dpi: float) -> PageContent:
        """Return the page's text, and its size at `dpi`."""

    def draw(self, frame: int, size: Size) -> Image.Image:
        """Return the page that has this `PageContent.frame`, as an RGB image of `size`."""


def is_paged(image: Image.Image) -> bool:
    """Return True for a TIFF with more than one page."""
    return len(list(islice(_page_frames(image), 2))) > 1


class ImageDocument:
    """The pages of a TIFF, as scanners and fax machines write them, or another image as one."""

    def __init__(self, image: Image.Image, max_pixels: int) -> None:
        self._image = image
        self._max_pixels = max_pixels
        with decoding():
            self._frames = list(_page_frames(image)) if image.format == "TIFF" else [0]
        self.total = len(self._frames)

    def inspect(self, number: int, dpi: float) -> PageContent:
        with decoding():
            image = _seek(self._image, frame := self._frames[number - 1], self._max_pixels)
            across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
            # A fax has half as many lines an inch as it has dots.
            known = 50 <= across <= 2400 and 50 <= down <= 2400
            scale = min(1, dpi / max(across, down)) if known and image.format == "TIFF" else 1
            size = Size(*(max(1, round(side * scale)) for side in upright_size(image)))
            animated = image.format != "TIFF" and getattr(image, "is_animated", False)
        notes = ("only the first of its frames was sent.",) if animated else ()
        return PageContent(
            size, "", scanned=True, pictures=1, notes=notes, needs_image=True, frame=frame
        )

    def draw(self, frame: int, size: Size) -> Image.Image:
        return draw_frame(self._image, frame, size, self._max_pixels)


def draw_frame(image: Image.Image, frame: int, size: Size, max_pixels: int) -> Image.Image:
    """Return one frame as an RGB image of `size`, and inspect no other."""
    with decoding():
        return to_picture(_seek(image, frame, max_pixels), size)


def _seek(image: Image.Image, frame: int, max_pixels: int) -> Image.Image:
    image.seek(frame)
    check_size(Size(*image.size), max_pixels)
    return image


def _page_frames(image: Image.Image) -> Iterator[int]:
    """Yield the numbers of the frames that are pages, and not thumbnails or masks."""
    for frame in count():
        if frame == MAX_TIFF_FRAMES:
            raise MediaLimitError(f"The TIFF has over {MAX_TIFF_FRAMES} pages. Send a part of it.")
        try:
            image.seek(frame)
        except EOFError:
            return
        if (
            not frame
            or not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK
        ):
            yield frame
