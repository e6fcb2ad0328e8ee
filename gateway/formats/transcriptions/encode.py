"""Encode a transcript's segments as JSON, text, subtitles or a stream of deltas."""

import html
import zlib
from collections.abc import Sequence

import msgspec

from gateway.core.context import ResponseMetadata
from gateway.core.events import Chunk, Segment, events_in
from gateway.core.request import Json, TranscriptionOptions
from gateway.formats.base import DONE, Encoder, sse
from gateway.formats.transcriptions.decode import TranscriptionRequest

_PLAIN = "text/plain; charset=utf-8"
_CONTENT_TYPES = {"text": _PLAIN, "srt": _PLAIN, "vtt": "text/vtt; charset=utf-8"}
# Scripts that are written without spaces, with their punctuation.
_UNSPACED = (("\u0e00", "\u0eff"), ("\u3000", "\u30ff"), ("\u3400", "\u9fff"), ("\uff00", "\uffef"))


class TranscriptEncoder(Encoder):
    """Collects a transcript's segments, streaming each as a delta if asked to."""

    def __init__(self, request: TranscriptionRequest) -> None:
        self._request = request
        self._segments: list[Segment] = []
        self._duration_s = 0.0
        self.content_type = _CONTENT_TYPES.get(request.response_format, self.content_type)

    def feed(self, chunks: list[Chunk]) -> bytes:
        events = []
        for segment in events_in(chunks):
            if isinstance(segment, Segment):
                if self._request.stream:
                    events.append(_delta(continuation(self._segments, segment.text)))
                self._segments.append(segment)
        if usage := chunks[-1].usage:
            self._duration_s = round(usage.audio_s, 3)
        return b"".join(events)

    def heartbeat(self) -> bytes:
        return _delta("")

    def finish(self, metadata: ResponseMetadata) -> bytes:
        request, segments = self._request, self._segments
        body: Json = {"text": joined(segments), "gateway": metadata}
        if request.stream:
            return sse({"type": "transcript.text.done"} | body) + DONE
        match request.response_format:
            case "text":
                return f"{body['text']}\n".encode()
            case "srt":
                return srt(segments).encode()
            case "vtt":
                return vtt(segments).encode()
            case "verbose_json":
                options = request.transcription or TranscriptionOptions()
                body |= {
                    "task": "transcribe",
                    "language": options.language or "unknown",
                    "duration": self._duration_s,
                    "segments": verbose_segments(segments, options.temperature),
                }
        usage = {"type": "duration", "seconds": self._duration_s}
        return msgspec.json.encode(body | {"usage": usage})


def _delta(text: str) -> bytes:
    return sse({"type": "transcript.text.delta", "delta": text})


def continuation(before: Sequence[Segment], text: str) -> str:
    """Return `text` as it joins on to the segments before it."""
    if not before or (_is_unspaced(before[-1].text[-1]) and _is_unspaced(text[0])):
        return text
    return f" {text}"


def _is_unspaced(character: str) -> bool:
    return any(first <= character <= last for first, last in _UNSPACED)


def joined(segments: Sequence[Segment]) -> str:
    """Return the segments' text, with spaces between them unless the script uses none."""
    return "".join(
        continuation(segments[max(0, n - 1) : n], s.text) for n, s in enumerate(segments)
    )


def verbose_segments(segments: Sequence[Segment], temperature: float) -> list[Json]:
    """Return the `segments` of a verbose_json reply."""
    return [
        {
            "id": number,
            "seek": round(segment.start_s * 100),
            "start": round(segment.start_s, 3),
            "end": round(segment.end_s, 3),
            "text": segment.text,
            "temperature": temperature,
            "compression_ratio": _compression_ratio(segment.text.encode()),
            # The SDK's type requires these three, and only Whisper has them.
            "tokens": [],
            "avg_logprob": 0.0,
            "no_speech_prob": 0.0,
        }
        for number, segment in enumerate(segments)
    ]


def _compression_ratio(data: bytes) -> float:
    return round(len(data) / len(zlib.compress(data)), 3)


def srt(segments: Sequence[Segment]) -> str:
    """Return the segments as SubRip subtitles."""
    # SubRip has no escapes, and some players take any line with an arrow for times.
    texts = (segment.text.replace("-->", "--\u200b>") for segment in segments)
    cues = enumerate(zip(segments, texts, strict=True), 1)
    return "".join(f"{number}\n{_cue_times(cue, ',')}\n{text}\n\n" for number, (cue, text) in cues)


def vtt(segments: Sequence[Segment]) -> str:
    """Return the segments as WebVTT subtitles."""
    cues = (f"{_cue_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _cue_times(segment: Segment, point: str) -> str:
    def clock(time_s: float) -> str:
        seconds, ms = divmod(round(time_s * 1000), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"

    return f"{clock(segment.start_s)} --> {clock(segment.end_s)}"
