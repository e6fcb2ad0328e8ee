"""Decode a transcription request. No I/O."""

import math
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from gateway.core.errors import InvalidRequestError
from gateway.core.media import Upload
from gateway.core.request import Media, Message, Request, TranscriptionOptions
from gateway.formats.fields import check_text_size, parse_object
from gateway.formats.form import Form
from gateway.formats.repairs import NOTES

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
MAX_HINT_CHARS = 4096
_LIST_FIELDS = ("timestamp_granularities", "languages", "keywords")
_KNOWN_FIELDS = {"model", "language", "prompt", "response_format", "temperature", "stream"}
_KNOWN_FIELDS |= {"file_id", *_LIST_FIELDS, *(f"{name}[]" for name in _LIST_FIELDS)}
_URL_ENCODED = re.compile(rb"[\w%\[\]]{1,64}=")
_LANGUAGE = re.compile(r"[^\W\d][\w -]{0,39}")


@dataclass(frozen=True)
class TranscriptionRequest(Request):
    """A request for a transcript, with the format to encode it in."""

    response_format: str = "json"


def read_fields(body: bytes, max_text_bytes: int) -> Form:
    """Return the fields of a JSON or URL-encoded body, as a multipart form would give them."""
    form = Form()
    if _URL_ENCODED.match(body):  # what curl -d and Python's clients send when there is no file
        form.entries += parse_qsl(body[:max_text_bytes].decode(errors="replace"))
    elif body[:64].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"["):
        for name, given in parse_object(body, form.repairs).items():
            values = given if isinstance(given, list) else [given]
            form.entries += [(name, str(value)) for value in values if value is not None]
    else:
        raise InvalidRequestError(
            "This route takes a multipart form, as in curl -F file=@NAME, or JSON with a file_id."
        )
    check_text_size(form.entries, [], max_text_bytes)
    return form


def decode_transcription(form: Form) -> TranscriptionRequest:
    """Validate the form and return its request. Fields that are not applied get a note."""
    recording, stream = _recording(form), bool(form.switch("stream"))
    response_format = form.text("response_format") or "json"
    formats = FORMATS[:2] if stream else FORMATS
    if response_format not in formats:
        raise InvalidRequestError(
            f"response_format is {response_format[:40]!r}. "
            f"{'A stream takes' if stream else 'Use'} one of: {', '.join(formats)}.",
            "response_format",
        )
    granularities = _granularities(form)
    notes = _timestamp_notes(granularities, response_format)
    automatic = {"chunking_strategy"} if form.texts("chunking_strategy") == ["auto"] else set()
    if unused := form.others(_KNOWN_FIELDS | automatic):
        notes.append(f"{', '.join(unused)[:200]}: not applied to a transcription.")
    return TranscriptionRequest(
        messages=[Message("user", (recording,), listed=True)],
        text_tokens=0,
        model=form.text("model") or None,
        task="transcription",
        stream=stream,
        transcription=TranscriptionOptions(
            _language(form),
            _hints(form),
            _temperature(form),
            timed=response_format in FORMATS[2:] or (stream and "segment" in granularities),
            granularities=granularities,
        ),
        notes=(*notes, *(NOTES[repair] for repair in form.repairs)),
        response_format=response_format,
    )


def _recording(form: Form) -> Media:
    """Return the part for the form's file, or for the upload that it names."""
    file_id = (form.text("file_id") or "").strip()
    has_file = any(isinstance(value, Upload) for _, value in form.entries)
    if file_id and has_file:
        raise InvalidRequestError("Send file or file_id, not both.", "file_id")
    if not (file_id or has_file):
        raise InvalidRequestError(
            "Send a file, as in curl -F file=@NAME, or the file_id of an upload to /v1/files.",
            "file",
        )
    if file_id:
        return Media("file_id", "", "audio", file_id=file_id)
    return Media("file", form.upload().file, "audio")


def _listed(form: Form, name: str) -> list[str]:
    """Return a list field's values, sent as `name` or as `name[]`."""
    return [text for text in form.texts(name) + form.texts(f"{name}[]") if text]


def _granularities(form: Form) -> frozenset[str]:
    asked = frozenset(_listed(form, "timestamp_granularities"))
    if unknown := asked - {"segment", "word"}:
        raise InvalidRequestError(
            f"timestamp_granularities takes segment and word, not {min(unknown)[:40]!r}.",
            "timestamp_granularities",
        )
    return asked


def _timestamp_notes(granularities: frozenset[str], response_format: str) -> list[str]:
    notes = []
    if "word" in granularities and response_format != "verbose_json":
        notes.append("timestamp_granularities: only verbose_json lists the words.")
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
