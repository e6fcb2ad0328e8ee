"""The interface of a paged format, and the formats that need no more than Pillow."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple, Protocol

from PIL import ExifTags, Image

from gateway.core.errors import MediaLimitError
from gateway.core.media import Size
from gateway.media.image import check_size, decoding, to_picture, upright_size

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


class PagedDocument(Protocol):
    """The interface of a paged format. Pages are numbered from 1."""

    total: int

    def inspect(self, number: int, dpi: float) -> PageContent:
        """Return the page's text, and its size at `dpi`."""

    def draw(self, number: int, size: Size) -> Image.Image:
        """Return the page as an RGB image of `size`."""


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
            image = self._page(number)
            across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
            # A fax has half as many lines an inch as it has dots.
            known = 50 <= across <= 2400 and 50 <= down <= 2400
            scale = min(1, dpi / max(across, down)) if known and image.format == "TIFF" else 1
            size = Size(*(max(1, round(side * scale)) for side in upright_size(image)))
            animated = image.format != "TIFF" and getattr(image, "is_animated", False)
        notes = ("only the first of its frames was sent.",) if animated else ()
        return PageContent(size, "", scanned=True, pictures=1, notes=notes)

    def draw(self, number: int, size: Size) -> Image.Image:
        with decoding():
            return to_picture(self._page(number), size)

    def _page(self, number: int) -> Image.Image:
        self._image.seek(self._frames[number - 1])
        check_size(Size(*self._image.size), self._max_pixels)
        return self._image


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
