"""Real files of every kind, damaged in ways that a seed decides."""

import random
from functools import cache

from tests.support import awkward, documents, media
from tests.support.pdf_parts import Pdf, annotation, lines

SEEDS = {
    "mp4": lambda: media.video(2, sound="tones", rotation=90, size=(90, 160)),
    "mkv": lambda: media.video(2, container="matroska", sound="tones"),
    "ts": lambda: media.video(2, container="mpegts", sound="tones"),
    "avi": lambda: media.video(2, container="avi", codec="mpeg4"),
    "hdr": lambda: awkward.hdr_video(media.card(), "pq"),
    "interlaced": awkward.interlaced_video,
    "mp3": lambda: media.audio(1),
    "ogg": lambda: media.audio(1, "ogg", "libopus", 48000),
    "wav": lambda: media.wav(media.tones(0.1, 16000)),
    "pdf": lambda: documents.pdf("One", documents.SCAN, field=("Name", "Value")),
    "portfolio": lambda: bytes(
        Pdf()
        .page(lines("Cover"), [annotation("Text", Contents="Note")])
        .attach({"a.pdf": documents.pdf("One"), "b.png": media.image(64, 36, "PNG"), "c": b"Text"})
        .xfa(datasets="<datasets><data><name>Value</name></data></datasets>")
    ),
    "pages": lambda: documents.tiff(2, (32, 48), dpi=(200, 200)),
    **{
        kind: lambda kind=kind: media.image(64, 36, kind) for kind in ("JPEG", "PNG", "BMP", "AVIF")
    },
    **{f"moving {k}": lambda k=k: awkward.animation(k) for k in ("GIF", "PNG", "WEBP", "AVIF")},
}


@cache
def _intact(name):
    return SEEDS[name]()


def damaged(name, seed):
    dice, data = random.Random(f"{name}{seed}"), bytearray(_intact(name))
    for _ in range(dice.choice((1, 2, 8))):
        # Headers and indexes are at the ends.
        reach = min(len(data), dice.choice((64, 1024, len(data))))
        at = dice.choice((dice.randrange(reach), len(data) - 1 - dice.randrange(reach)))
        patch = dice.choice((dice.randbytes(1), dice.randbytes(4), bytes(4), b"\xff" * 4, b"\x7f"))
        data[at : at + len(patch)] = patch
    return bytes(data[: dice.randrange(1, len(data))] if seed % 4 == 3 else data)
