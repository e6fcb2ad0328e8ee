"""Encode a transcript's segments."""

import html
import zlib
from collections.abc import Sequence

from gateway.chat.request import Json
from gateway.fit.speech import Segment

# Scripts that are written without spaces, with their punctuation.
_UNSPACED = (("\u0e00", "\u0eff"), ("\u3000", "\u30ff"), ("\u3400", "\u9fff"), ("\uff00", "\uffef"))


def continuation(before: Sequence[Segment], text: str) -> str:
    """`text` as it joins on to the segments before it."""
    if not before or (_is_unspaced(before[-1].text[-1]) and _is_unspaced(text[0])):
        return text
    return f" {text}"


def _is_unspaced(character: str) -> bool:
    return any(first <= character <= last for first, last in _UNSPACED)


def joined(segments: Sequence[Segment]) -> str:
    return "".join(
        continuation(segments[max(0, n - 1) : n], s.text) for n, s in enumerate(segments)
    )


def verbose_segments(segments: Sequence[Segment], temperature: float) -> list[Json]:
    return [
        {
            "id": number,
            "seek": round(segment.start_s * 100),
            "start": round(segment.start_s, 3),
            "end": round(segment.end_s, 3),
            "text": segment.text,
            "temperature": temperature,
            "compression_ratio": _compression(segment.text.encode()),
            # The SDK's type requires these three, and only Whisper has them.
            "tokens": [],
            "avg_logprob": 0.0,
            "no_speech_prob": 0.0,
        }
        for number, segment in enumerate(segments)
    ]


def _compression(data: bytes) -> float:
    return round(len(data) / len(zlib.compress(data)), 3)


def srt(segments: Sequence[Segment]) -> str:
    # SubRip has no escapes, and some readers take any line with an arrow for times.
    texts = (segment.text.replace("-->", "--\u200b>") for segment in segments)
    cues = enumerate(zip(segments, texts, strict=True), 1)
    return "".join(f"{number}\n{_times(cue, ',')}\n{text}\n\n" for number, (cue, text) in cues)


def vtt(segments: Sequence[Segment]) -> str:
    cues = (f"{_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _times(segment: Segment, point: str) -> str:
    def clock(time_s: float) -> str:
        seconds, ms = divmod(round(time_s * 1000), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"

    return f"{clock(segment.start_s)} --> {clock(segment.end_s)}"
