"""Decode a transcription form. No I/O."""

import math
import re
from dataclasses import dataclass

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Media, Message, Request, TranscriptionOptions
from gateway.formats.form import Form
from gateway.formats.repairs import NOTES

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
MAX_HINT_CHARS = 4096
_LIST_FIELDS = ("timestamp_granularities", "languages", "keywords")
_KNOWN_FIELDS = {"model", "language", "prompt", "response_format", "temperature", "stream"}
_KNOWN_FIELDS |= {*_LIST_FIELDS, *(f"{name}[]" for name in _LIST_FIELDS)}
_LANGUAGE = re.compile(r"[^\W\d][\w -]{0,39}")


@dataclass(frozen=True)
class TranscriptionRequest(Request):
    """A request for a transcript, with the format to encode it in."""

    response_format: str = "json"


def decode_transcription(form: Form) -> TranscriptionRequest:
    """Validate the form and return its request. Fields that are not applied get a note."""
    upload, stream = form.upload(), bool(form.switch("stream"))
    response_format = form.text("response_format") or "json"
    formats = FORMATS[:2] if stream else FORMATS
    if response_format not in formats:
        raise InvalidRequestError(
            f"response_format is {response_format[:40]!r}. "
            f"{'A stream takes' if stream else 'Use'} one of: {', '.join(formats)}.",
            "response_format",
        )
    notes = _timestamp_notes(_listed(form, "timestamp_granularities"), response_format)
    automatic = {"chunking_strategy"} if form.texts("chunking_strategy") == ["auto"] else set()
    if unused := form.others(_KNOWN_FIELDS | automatic):
        notes.append(f"{', '.join(unused)[:200]}: not applied to a transcription.")
    return TranscriptionRequest(
        messages=[Message("user", (Media("file", upload.file, "audio"),), listed=True)],
        text_tokens=0,
        model=form.text("model") or None,
        task="transcription",
        stream=stream,
        transcription=TranscriptionOptions(_language(form), _hints(form), _temperature(form)),
        notes=(*notes, *(NOTES[repair] for repair in form.repairs)),
        response_format=response_format,
    )


def _listed(form: Form, name: str) -> list[str]:
    """Return a list field's values, sent as `name` or as `name[]`."""
    return [text for text in form.texts(name) + form.texts(f"{name}[]") if text]


def _timestamp_notes(asked: list[str], response_format: str) -> list[str]:
    """Validate `timestamp_granularities`, and return notes on what the times mean."""
    if asked and ("segment" not in asked or set(asked) - {"segment", "word"}):
        raise InvalidRequestError(
            "timestamp_granularities must be segment. The gateway does not ask for word times.",
            "timestamp_granularities",
        )
    notes = ["No word times are given: the gateway does not ask for them."] * ("word" in asked)
    if response_format in FORMATS[2:]:
        notes.append("Segment times are those of the cuts at pauses, and not of the speech itself.")
    if response_format == "verbose_json":
        notes.append("tokens, avg_logprob and no_speech_prob are not measured, and are empty or 0.")
    return notes


def _language(form: Form) -> str:
    names = [name.strip() for name in _listed(form, "language") + _listed(form, "languages")]
    if len(names) > 16 or not all(map(_LANGUAGE.fullmatch, names)):
        raise InvalidRequestError("language must be a code such as en, or a name.", "language")
    return ", ".join(name for name in names if name.lower() != "auto")


def _hints(form: Form) -> str:
    """Return `prompt` and `keywords` as one text."""
    hints = "\n".join(filter(None, (form.text("prompt"), ", ".join(_listed(form, "keywords")))))
    if len(hints) > MAX_HINT_CHARS:
        raise InvalidRequestError(
            f"prompt and keywords have {len(hints)} characters, and the limit is "
            f"{MAX_HINT_CHARS}. They go with every piece of the recording.",
            "prompt",
        )
    return hints


def _temperature(form: Form) -> float:
    text = form.text("temperature") or "0"
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 2:
        raise InvalidRequestError(
            f"temperature must be from 0 to 2, not {text[:20]!r}.", "temperature"
        )
    return value
