"""What the formats' schemas share: the base class, the `Operation`, and OpenAI's common objects.

Schemas only describe, and nothing is decoded with them. Building them is slow, so only
`server/openapi.py` imports them. Class names are public, and docstrings are shown to clients.
A class whose name another type has ends in `Schema`, which the document leaves off.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from gateway.core.options import PartOptions
from gateway.core.request import Json
from gateway.formats.request import MAX_STOPS

JSON, FORM, SSE = "application/json", "multipart/form-data", "text/event-stream"


@dataclass(frozen=True)
class Bodies:
    """The types that a route takes and returns, by media type."""

    returns: str  # what a 200 holds
    reply: Mapping[str, type]
    request: Mapping[str, type] = field(default_factory=dict)
    statuses: Mapping[int, str] = field(default_factory=dict)  # others with the same `reply`
    error: type | None = None  # if it is not OpenAI's
    headers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # of a 200, by name


@dataclass(frozen=True)
class Operation:
    """A format's route. The `schema` module beside each `format` module has one, as `OPERATION`."""

    id: str
    tag: str
    summary: str
    bodies: Bodies


def optional(description: str | None = None, default: object = None, **rules: Any) -> Any:
    """Return a field that may be absent. Only a type that includes None may also be null."""
    return Field(default, description=description, **rules)


def blank(description: str | None = None, **rules: Any) -> Any:
    """Return a form's optional text, in which Swagger UI would otherwise send "string"."""
    return optional(description, examples=[""], **rules)


Count = NonNegativeInt
ABOUT_MODEL = "Optional when there is only one"
Notes = Annotated[list[str], Field(description="All that was dropped, changed or not applied")]
Effort = Annotated[str | None, Field(description="`none` turns reasoning off")]
ToolChoice = Literal["auto", "none", "required"] | Json
OutputType = Literal["text", "json_object", "json_schema"]


class Schema(BaseModel):
    """An object that may also have fields which are not listed."""


class MediaSource(PartOptions):
    """A media part's source, with the part's own options beside it."""

    model_config = ConfigDict(extra="ignore")


class ErrorDetail(Schema):
    message: str
    type: Literal["invalid_request_error", "rate_limit_error", "server_error"]
    param: str | None = Field(description="The path of the field or part at fault")
    code: str


class Error(Schema):
    error: ErrorDetail


class ExaminedSpanSchema(Schema):
    """A stretch of a video that one call examined closely, in seconds of the file."""

    part: str = Field(description="The path of the video's part")
    start_s: float
    end_s: float


class SearchReportSchema(Schema):
    """What a search of the request's videos examined."""

    spans: list[ExaminedSpanSchema] = Field(description="Empty if the notes say why")


class Report(Schema):
    """How the request was served."""

    backend: str
    media_tokens: Count
    notes: Notes
    search: SearchReportSchema = optional("Only with `gateway.video.search`, and a video")


class SamplingSchema(Schema):
    model: str = optional(ABOUT_MODEL)
    stream: bool = optional()
    temperature: float = optional()
    top_p: float = optional("0 is greedy decoding")
    top_k: int = optional()
    seed: int = optional()
    stop: str | Annotated[list[str], Field(max_length=MAX_STOPS)] = optional()


class StreamOptions(Schema):
    include_usage: bool = optional()


class Function(Schema):
    name: str
    description: str | None = None
    parameters: Json | None = optional("A JSON Schema")


class CustomTool(Schema):
    """A tool whose input is free text."""

    name: str
    description: str | None = None
    format: Json = optional("A grammar is shown to the model, but not enforced")


class Choice(Schema):
    index: Count
    finish_reason: Literal["stop", "length", "tool_calls", "content_filter", "function_call"] | None
    logprobs: Json | None = None


class UsageSchema(Schema):
    prompt_tokens: Count
    completion_tokens: Count
    total_tokens: Count


class Reply(Schema):
    id: str
    object: str
    created: Count
    model: str
    choices: Sequence[Choice]
    usage: UsageSchema | None = None
    gateway: Report = optional()
