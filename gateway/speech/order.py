"""Decode a transcription form. No I/O."""

import math
import re
from dataclasses import dataclass

from gateway.chat.form import Form, Upload
from gateway.errors import InvalidRequestError
from gateway.speech.pieces import MAX_HINT_CHARS, Dictation

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
_LISTS = ("timestamp_granularities", "languages", "keywords")
_READ = {"model", "language", "prompt", "response_format", "temperature", "stream"}
_READ |= {*_LISTS, *(f"{name}[]" for name in _LISTS)}
_LANGUAGE = re.compile(r"[^\W\d][\w -]{0,39}")


@dataclass(frozen=True)
class Order:
    upload: Upload
    dictation: Dictation
    format: str
    stream: bool
    notes: list[str]


def decode_order(form: Form) -> Order:
    upload, stream = form.upload(), bool(form.switch("stream"))
    wanted = form.text("response_format") or "json"
    formats = FORMATS[:2] if stream else FORMATS
    if wanted not in formats:
        raise InvalidRequestError(
            f"response_format is {wanted[:40]!r}. {'A stream takes' if stream else 'Use'} one of: "
            f"{', '.join(formats)}.",
            "response_format",
        )
    notes = _time_notes(_listed(form, "timestamp_granularities"), wanted)
    automatic = {"chunking_strategy"} if form.texts("chunking_strategy") == ["auto"] else set()
    if unused := form.others(_READ | automatic):
        notes.append(f"{', '.join(unused)[:200]}: not applied to a transcription.")
    model = form.text("model") or None
    dictation = Dictation(model, _language(form), _context(form), _temperature(form))
    return Order(upload, dictation, wanted, stream, notes)


def _listed(form: Form, name: str) -> list[str]:
    return [text for text in form.texts(name) + form.texts(f"{name}[]") if text]


def _time_notes(asked: list[str], wanted: str) -> list[str]:
    if asked and ("segment" not in asked or set(asked) - {"segment", "word"}):
        raise InvalidRequestError(
            "timestamp_granularities must be segment. The model gives no word times.",
            "timestamp_granularities",
        )
    notes = ["No word times are given: the model has none."] * ("word" in asked)
    if wanted in FORMATS[2:]:
        notes.append("Segment times are those of the cuts at pauses, and not of the speech itself.")
    if wanted == "verbose_json":
        notes.append("tokens, avg_logprob and no_speech_prob are not measured, and are empty or 0.")
    return notes


def _language(form: Form) -> str:
    names = [name.strip() for name in _listed(form, "language") + _listed(form, "languages")]
    if len(names) > 16 or not all(map(_LANGUAGE.fullmatch, names)):
        raise InvalidRequestError("language must be a code such as en, or a name.", "language")
    return ", ".join(name for name in names if name != "auto")


def _context(form: Form) -> str:
    context = "\n".join(filter(None, (form.text("prompt"), ", ".join(_listed(form, "keywords")))))
    if len(context) > MAX_HINT_CHARS:
        raise InvalidRequestError(
            f"prompt and keywords have {len(context)} characters, and the limit is "
            f"{MAX_HINT_CHARS}. They go with every piece of the recording.",
            "prompt",
        )
    return context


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
