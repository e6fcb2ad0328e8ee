"""Find out what a file really is from its headers. Its name and declared type are only hints."""

from pathlib import Path

from PIL import Image

from gateway.chat.request import Stored
from gateway.errors import MediaError
from gateway.fit.facts import Headers
from gateway.media.container import open_media, picture_stream, sound_stream
from gateway.media.document.tiff import is_paged
from gateway.media.image import check_size, decoding, identify, upright_size
from gateway.media.sniff import HEAD_BYTES, sniff
from gateway.models.base import Kind, Size

_ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
_CAUSES = {
    "empty": "The file is empty.",
    "playlist": "The file is a playlist, which only names other files. Send the media itself.",
    "html": "The file is an HTML page, not media. A download may have failed.",
    "text": "The file is text, not media in a known format. A download may have failed; "
    "to send text, use a 'file' part with a text file's name.",
    "mp4": "The file is an incomplete MP4: its index (the moov box) is missing or damaged.",
    "binary": "The file is not an image, audio, video, PDF or text in a known format.",
}


def probe(file: Stored, declared: Kind | None, may_be_text: bool, max_pixels: int) -> Headers:
    if file.frame_bytes:
        return Headers("video")
    with file.path.open("rb") as opened:
        sniffed = sniff(opened.read(HEAD_BYTES))
    if sniffed == "pdf":
        return Headers("document")
    if sniffed in ("text", "html") and may_be_text:
        return Headers("text")
    if sniffed not in ("mp4", "binary"):
        raise MediaError(_CAUSES[sniffed])
    if (image := identify(file.path)) is None:
        return _probe_container(file.path, declared, max_pixels, _CAUSES[sniffed])
    with image, decoding():
        return _probe_image(image, declared, max_pixels)


def _probe_image(image: Image.Image, declared: Kind | None, max_pixels: int) -> Headers:
    check_size(Size(*image.size), max_pixels)
    size = upright_size(image)
    moves = image.format in _ANIMATIONS and getattr(image, "is_animated", False)
    paged = image.format == "TIFF" and is_paged(image)
    if declared != "image" and (moves or paged):
        return Headers("video" if moves else "document")
    several = moves or paged or (image.format == "HEIF" and getattr(image, "n_frames", 1) > 1)
    notes = ("only the first of its frames or pages was sent.",) if several else ()
    return Headers("image", size, notes=notes)


def _probe_container(path: Path, declared: Kind | None, max_pixels: int, cause: str) -> Headers:
    try:
        with open_media(path) as container:
            picture, sound = picture_stream(container), sound_stream(container)
            size = Size(picture.width, picture.height) if picture else None
            start_s = (
                float((picture.start_time or 0) * (picture.time_base or 0)) if picture else None
            )
            streams = {stream.type for stream in container.streams}
    except MediaError:
        raise MediaError(cause) from None
    if sound and (size is None or declared == "audio"):
        lost_picture = size is not None or ("video" in streams and declared == "video")
        notes = ("only the sound of this file was sent.",) if lost_picture else ()
        return Headers("audio", picture_start_s=start_s, notes=notes)
    if size is None:
        unknown = "The file has no picture or sound that can be decoded. It may be damaged."
        raise MediaError(unknown if streams else cause)
    check_size(size, max_pixels)
    lost_sound = sound is None and "audio" in streams
    notes = ("the soundtrack was not sent: its codec cannot be decoded.",) if lost_sound else ()
    return Headers("video", has_sound=sound is not None, notes=notes)
