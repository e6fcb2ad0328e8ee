"""Encode a transcript's segments as JSON, text, subtitles or a stream of deltas."""

import html
import zlib
from collections.abc import Sequence

import msgspec

from gateway.core.context import ResponseMetadata
from gateway.core.events import Chunk, Cue, Segment, Usage, Word, events_in
from gateway.core.plain import sse
from gateway.core.request import Json, TranscriptionOptions
from gateway.formats.base import DONE, Encoder
from gateway.formats.transcriptions.decode import TranscriptionRequest
from gateway.planning.words import is_unspaced

_PLAIN = "text/plain; charset=utf-8"
_CONTENT_TYPES = {"text": _PLAIN, "srt": _PLAIN, "vtt": "text/vtt; charset=utf-8"}


class TranscriptEncoder(Encoder):
    """Encodes each segment as it comes, so that little is left to do at the end of hours."""

    def __init__(self, request: TranscriptionRequest, *, can_align: bool) -> None:
        self._request = request
        self._options = request.transcription or TranscriptionOptions()
        self._lists_words = can_align and "word" in self._options.granularities
        self._texts: list[str] = []
        self._cues: list[bytes] = []
        self._words: list[bytes] = []  # of each segment
        self._usage = Usage()
        self.content_type = _CONTENT_TYPES.get(request.response_format, self.content_type)

    def feed(self, chunks: list[Chunk]) -> bytes:
        events = []
        for segment in events_in(chunks):
            if isinstance(segment, Segment):
                self._add(segment)
                if self._request.stream:
                    events.append(self._delta(self._texts[-1], segment.cues))
        self._usage = chunks[-1].usage or self._usage
        return b"".join(events)

    def heartbeat(self) -> bytes:
        return self._delta("", ())

    def finish(self, metadata: ResponseMetadata) -> bytes:
        text, seconds = "".join(self._texts), round(self._usage.audio_s, 3)
        body: Json = {"text": text, "gateway": metadata}
        usage = {
            "type": "duration",
            "seconds": seconds,
            "input_tokens": self._usage.prompt_tokens,
            "output_tokens": self._usage.completion_tokens,
            "total_tokens": self._usage.prompt_tokens + self._usage.completion_tokens,
        }
        if self._request.stream:  # OpenAI's event has no other type of usage
            done = {"type": "transcript.text.done", "usage": usage | {"type": "tokens"}}
            return sse(done | body) + DONE
        match self._request.response_format:
            case "text":
                return f"{text}\n".encode()
            case "srt":
                return b"".join(self._cues)
            case "vtt":
                return b"".join([b"WEBVTT\n\n", *self._cues])
            case "verbose_json":
                body |= {
                    "task": "transcribe",
                    "language": self._options.language or "unknown",
                    "duration": seconds,
                    "segments": _array(self._cues),
                }
                if self._lists_words:
                    body["words"] = _array(self._words)
        return msgspec.json.encode(body | {"usage": usage})

    def _delta(self, text: str, cues: Sequence[Cue]) -> bytes:
        event: Json = {"type": "transcript.text.delta", "delta": text}
        if self._options.timed:
            event["segments"] = [
                {"start": cue.start_s, "end": cue.end_s, "lines": cue.lines} for cue in cues
            ]
        return sse(event)

    def _add(self, segment: Segment) -> None:
        self._texts.append(continuation(self._texts[-1] if self._texts else "", segment.text))
        if self._request.stream:  # its cues go in its deltas
            return
        self._cues += [self._cue(*each) for each in enumerate(segment.cues, len(self._cues))]
        if self._lists_words and segment.words:
            self._words.append(msgspec.json.encode(list(map(_word, segment.words)))[1:-1])

    def _cue(self, number: int, cue: Cue) -> bytes:
        match self._request.response_format:
            case "srt":
                return srt_cue(number + 1, cue).encode()
            case "vtt":
                return vtt_cue(cue).encode()
        return msgspec.json.encode(_verbose_segment(number, cue, self._options.temperature))


def _array(items: Sequence[bytes]) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % b",".join(items))


def continuation(before: str, text: str) -> str:
    """Return `text` as it joins on to the text before: with a space, if its script has them."""
    if not before or (is_unspaced(before[-1]) and is_unspaced(text[0])):
        return text
    return f" {text}"


def _word(word: Word) -> Json:
    return {"word": word.text, "start": round(word.start_s, 3), "end": round(word.end_s, 3)}


def _verbose_segment(number: int, cue: Cue, temperature: float) -> Json:
    return {
        "id": number,
        "seek": round(cue.start_s * 100),
        "start": cue.start_s,
        "end": cue.end_s,
        "text": cue.text,
        "temperature": temperature,
        "compression_ratio": _compression_ratio(cue.text.encode()),
        # The SDK's type requires these three, and only Whisper has them.
        "tokens": [],
        "avg_logprob": 0.0,
        "no_speech_prob": 0.0,
    }


def _compression_ratio(data: bytes) -> float:
    return round(len(data) / len(zlib.compress(data)), 3)


def srt_cue(number: int, cue: Cue) -> str:
    # SubRip has no escapes, and some players take any line with an arrow for times.
    text = "\n".join(cue.lines).replace("-->", "--\u200b>")
    return f"{number}\n{_cue_times(cue, ',')}\n{text}\n\n"


def vtt_cue(cue: Cue) -> str:
    text = html.escape("\n".join(cue.lines), quote=False)
    return f"{_cue_times(cue, '.')}\n{text}\n\n"


def _cue_times(cue: Cue, point: str) -> str:
    def clock(time_s: float) -> str:
        seconds, ms = divmod(round(time_s * 1000), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"

    return f"{clock(cue.start_s)} --> {clock(cue.end_s)}"
