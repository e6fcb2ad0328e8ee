"""Tell whether a WAV goes on beyond the length in its header."""

import re

from gateway.media.container import audio_streams, open_media, packets
from gateway.media.joins import Recording, as_range

_TAG = re.compile(rb"\0?(?:ID3|TAG|APETAGEX)")
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")


def understates_length(recording: Recording) -> bool:
    """Return True for a WAV that holds samples beyond the length in its header.

    A recorder that is interrupted leaves a stale length, and both libsndfile and FFmpeg stop
    there without an error. So look at what follows that point: metadata, or more samples.
    """
    path, start, end = as_range(recording)
    with path.open("rb") as file:
        file.seek(start)
        if file.read(4) != b"RIFF":
            return False
        with open_media(recording) as container:
            streams = audio_streams(container) if container.format.name == "wav" else []
            first = next(packets(container, streams[0]), None) if streams else None
        if first is None or not first.pos:
            return False
        file.seek(start + first.pos - 4)  # the length stands just before the first sample
        bytes_left = end - file.seek(start + first.pos + int.from_bytes(file.read(4), "little"))
        tail = file.read(16)
    return bytes_left > len(tail) and not _is_metadata(tail, bytes_left)


def _is_metadata(tail: bytes, bytes_left: int) -> bool:
    """Return True if `tail` starts a tag, or a RIFF chunk that fits in the rest of the file."""
    # Writers disagree on the padding byte after an odd length.
    return bool(_TAG.match(tail)) or any(
        _CHUNK_NAME.match(header) and int.from_bytes(header[4:], "little") <= bytes_left
        for header in (tail[:8], tail[1:9])
    )
