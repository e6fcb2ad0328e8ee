"""The schemas of POST /v1/audio/transcriptions."""

from typing import Literal

from pydantic import NonNegativeFloat

from gateway.formats import schema as common
from gateway.formats.schema import FORM, JSON, SSE, Schema, blank, optional
from gateway.formats.transcriptions.decode import FORMATS, MAX_HINT_CHARS


class TranscriptionForm(Schema):
    file: bytes
    model: str = blank(common.ABOUT_MODEL)
    response_format: str = optional(default="json", json_schema_extra={"enum": list(FORMATS)})
    stream: bool = False
    language: str = blank()
    prompt: str = blank("Names and terms to expect", max_length=MAX_HINT_CHARS)
    temperature: float = optional(default=0, ge=0, le=2)


class SegmentSchema(Schema):
    id: common.Count
    start: NonNegativeFloat
    end: NonNegativeFloat
    text: str


class TranscriptUsage(Schema):
    type: Literal["duration"]
    seconds: NonNegativeFloat


class TranscriptSchema(Schema):
    """The text. `verbose_json` adds the language, duration and segments."""

    text: str
    language: str = optional("As the request gave it, or `unknown`")
    duration: NonNegativeFloat = optional()
    segments: list[SegmentSchema] = optional()
    usage: TranscriptUsage
    gateway: common.Report


class TranscriptEvent(Schema):
    """A delta for each segment, then all the text, and then `[DONE]`."""

    type: Literal["transcript.text.delta", "transcript.text.done"]
    delta: str = optional()
    text: str = optional()
    gateway: common.Report = optional()


OPERATION = common.Operation(
    id="transcribe",
    tag="Audio",
    summary="Transcribe a recording or a video",
    bodies=common.Bodies(
        "The transcript. Segment times are those of the cuts at pauses.",
        request={FORM: TranscriptionForm},
        reply={JSON: TranscriptSchema, "text/plain": str, "text/vtt": str, SSE: TranscriptEvent},
    ),
)
