"""The schemas of POST /v1/audio/transcriptions."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from gateway.formats import schema as common
from gateway.formats.schema import FORM, JSON, SSE, Schema, blank, optional
from gateway.formats.transcriptions.decode import FORMATS, MAX_HINT_CHARS

_ABOUT_FILE_ID = "The id of an upload to /v1/files"


class TranscriptionOptionsSchema(Schema):
    model: str = blank(common.ABOUT_MODEL)
    response_format: str = optional(default="json", json_schema_extra={"enum": list(FORMATS)})
    stream: bool = False
    language: str = blank()
    prompt: str = blank("Names and terms to expect", max_length=MAX_HINT_CHARS)
    temperature: float = optional(default=0, ge=0, le=2)
    timestamp_granularities: list[Literal["segment", "word"]] = optional(
        "`segment` adds `segments` to a stream's deltas. "
        "`word` adds `words` to `verbose_json`, and needs the extra `align`"
    )


class TranscriptionForm(TranscriptionOptionsSchema):
    file: bytes = optional()
    file_id: str = blank(f"{_ABOUT_FILE_ID}, in place of `file`")


class TranscriptionBody(TranscriptionOptionsSchema):
    file_id: str = Field(description=_ABOUT_FILE_ID)


class SegmentSchema(Schema):
    id: common.Count
    start: NonNegativeFloat
    end: NonNegativeFloat
    text: str


class CueSchema(Schema):
    """A subtitle, as `srt` and `vtt` hold it. Its lines are plain text, with nothing escaped."""

    start: NonNegativeFloat
    end: NonNegativeFloat
    lines: list[str]


class WordSchema(Schema):
    word: str
    start: NonNegativeFloat
    end: NonNegativeFloat


class TranscriptUsage(Schema):
    """The recording's length, and the tokens of the pieces that were not cached."""

    type: Literal["duration", "tokens"]
    seconds: NonNegativeFloat
    input_tokens: common.Count
    output_tokens: common.Count
    total_tokens: common.Count


class TranscriptSchema(Schema):
    """The text. `verbose_json` adds the language, duration, segments and words."""

    text: str
    language: str = optional("As the request gave it, or `unknown`")
    duration: NonNegativeFloat = optional()
    segments: list[SegmentSchema] = optional()
    words: list[WordSchema] = optional()
    usage: TranscriptUsage
    gateway: common.Report


class TranscriptEvent(Schema):
    """A delta for each piece, then all the text, and then `[DONE]`."""

    type: Literal["transcript.text.delta", "transcript.text.done"]
    delta: str = optional()
    segments: list[CueSchema] = optional("A delta's, if `timestamp_granularities` has `segment`")
    text: str = optional()
    usage: TranscriptUsage = optional()
    gateway: common.Report = optional()


OPERATION = common.Operation(
    id="transcribe",
    tag="Audio",
    summary="Transcribe a recording or a video",
    bodies=common.Bodies(
        "The transcript. Its cues and segments follow the speech.",
        request={FORM: TranscriptionForm, JSON: TranscriptionBody},
        reply={JSON: TranscriptSchema, "text/plain": str, "text/vtt": str, SSE: TranscriptEvent},
    ),
)
