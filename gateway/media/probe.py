"""Identify a file from its headers. Its name and declared type are only hints."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from gateway.core.errors import MediaError
from gateway.core.media import MediaKind, Size, StoredFile
from gateway.media.container import audio_streams, main_video_stream, open_media
from gateway.media.document.mail import is_mail
from gateway.media.document.office.document import check_office
from gateway.media.document.pages import is_paged
from gateway.media.files import read_head
from gateway.media.image import check_size, decoding, identify, image_notes, upright_size
from gateway.media.joins import Recording, find_recordings
from gateway.media.sniff import OLD_OFFICE_SUFFIXES, sniff
from gateway.media.types import ProbeResult

_ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
_REFUSALS = {
    "empty": "The file is empty.",
    "playlist": "The file is a playlist, which only names other files. Send the media itself.",
    "html": "The file is an HTML page, not media. A download may have failed.",
    "text": "The file is text, not media in a known format. A download may have failed; "
    "to send text, use a 'file' part with a text file's name.",
    "mp4": "The file is an incomplete MP4: its index (the moov box) is missing or damaged.",
    "binary": "The file is not an image, audio, video, document or text in a known format.",
}


def probe(
    file: StoredFile,
    declared: MediaKind | None,
    may_be_text: bool,
    max_pixels: int,
    office_suffix: str = "",
) -> ProbeResult:
    """Return what kind of media the file is, or raise `MediaError` with the likely cause.

    `declared` settles files that can be taken two ways, such as an animation or a video sent as
    audio. `office_suffix` is that of the file's name, if it has one.
    """
    if file.frame_bytes:
        return ProbeResult("video")
    sniffed = sniff(head := read_head(file.path))
    if sniffed == "office":
        check_office(file.path)
    if sniffed in ("pdf", "office") or is_mail(head):
        return ProbeResult("document")
    if sniffed in ("text", "html") and may_be_text:
        return _probe_text(office_suffix, is_html=sniffed == "html")
    if sniffed not in ("mp4", "binary"):
        raise MediaError(_REFUSALS[sniffed])
    if (image := identify(file.path)) is None:
        return _probe_container(file.path, declared, max_pixels, _REFUSALS[sniffed])
    with image, decoding():
        return _probe_image(image, declared, max_pixels)


def _probe_text(office_suffix: str, *, is_html: bool) -> ProbeResult:
    """Accept a text file, unless it is a web page that was saved in place of an office file."""
    if not office_suffix:
        return ProbeResult("text")
    if is_html and office_suffix not in OLD_OFFICE_SUFFIXES:
        raise MediaError(
            f"The file is an HTML page, not a {office_suffix} file. A download may have failed."
        )
    note = (
        f"it is named {office_suffix} but holds {'HTML' if is_html else 'plain text'}, and was "
        "sent as that. If it should not, a download may have failed."
    )
    return ProbeResult("text", notes=(note,))


def _probe_image(image: Image.Image, declared: MediaKind | None, max_pixels: int) -> ProbeResult:
    check_size(Size(*image.size), max_pixels)
    size = upright_size(image)
    animated = image.format in _ANIMATIONS and getattr(image, "is_animated", False)
    paged = image.format == "TIFF" and is_paged(image)
    if declared != "image" and (animated or paged):
        return ProbeResult("video" if animated else "document")
    several = animated or paged or (image.format == "HEIF" and getattr(image, "n_frames", 1) > 1)
    notes = ("only the first of its frames or pages was sent.",) if several else ()
    return ProbeResult("image", size, notes=notes + image_notes(image))


class _Contents(NamedTuple):
    """What one recording holds."""

    size: Size | None
    has_sound: bool
    stream_types: set[str]  # also of those that cannot be decoded


def _probe_container(
    path: Path, declared: MediaKind | None, max_pixels: int, refusal: str
) -> ProbeResult:
    recordings = []
    for recording in find_recordings(path):
        with suppress(MediaError):  # analysis has a note for it, if others can be played
            recordings.append(_read_contents(recording))
    sizes = {each.size for each in recordings if each.size}
    has_sound = any(each.has_sound for each in recordings)
    streams = {kind for each in recordings for kind in each.stream_types}
    if has_sound and (not sizes or declared == "audio"):
        dropped_video = sizes or ("video" in streams and declared == "video")
        notes = ("only the sound of this file was sent.",) if dropped_video else ()
        return ProbeResult("audio", notes=notes)
    if not sizes:
        unknown = "The file has no picture or sound that can be decoded. It may be damaged."
        raise MediaError(unknown if streams else refusal)
    for size in sorted(sizes):
        check_size(size, max_pixels)
    dropped_audio = any("audio" in each.stream_types and not each.has_sound for each in recordings)
    what = "part of the soundtrack" if has_sound else "the soundtrack"
    notes = (f"{what} was not sent: its codec cannot be decoded.",) if dropped_audio else ()
    return ProbeResult("video", has_sound=has_sound, notes=notes)


def _read_contents(recording: Recording) -> _Contents:
    with open_media(recording) as container:
        video = main_video_stream(container, recording)
        return _Contents(
            size=Size(video.width, video.height) if video else None,
            has_sound=bool(audio_streams(container)),
            stream_types={stream.type for stream in container.streams},
        )
