"""Read the generation options that the built-in model supports. No I/O."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from gateway.core.errors import BackendRefusedError
from gateway.core.request import Json
from gateway.core.validation import path_of, problems

Penalty = Annotated[float, Field(ge=-2, le=2)]
# Handled by the gateway, or without effect on any model's output.
_HANDLED = {"model", "messages", "stream", "stream_options", "chat_template_kwargs", "user"}
_HANDLED |= {"media_io_kwargs", "tools", "tool_choice", "response_format", "metadata", "store"}


class GenerationOptions(BaseModel):
    """The payload fields that the built-in model applies."""

    n: Annotated[int, Field(le=8)] = 1
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    # A model this small wanders when it samples, so it is greedy unless asked.
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1
    top_k: int = 0
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    stop: str | list[str] = ""
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0

    @property
    def stops(self) -> list[str]:
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]


def read_options(payload: Json) -> GenerationOptions:
    """Return the payload's options, or raise if the model cannot follow one."""
    given: dict[str, Any] = {key: value for key, value in payload.items() if value is not None}
    try:
        return GenerationOptions.model_validate(given)
    except ValidationError as error:
        at, why = problems(error, GenerationOptions)[0]
        raise BackendRefusedError(f"{path_of(at[:1])}: {why}", str(at[0])) from None


def read_schema(payload: Json) -> Json | None:
    """Return the JSON schema that the answer must obey, or None for free text."""
    asked = payload.get("response_format") or {}
    match asked.get("type", "text"), asked.get("json_schema"):
        case "text", _:
            return None
        case "json_object", _:
            return {"type": "object"}
        case "json_schema", {"schema": dict(schema)}:
            return schema
        case "json_schema", _:
            param, why = "response_format.json_schema.schema", "should be a JSON schema object"
        case _:
            param = "response_format.type"
            why = "the built-in model takes 'text', 'json_object' or 'json_schema'"
    raise BackendRefusedError(f"{param}: {why}.", param)


def unused_fields(payload: Json) -> list[str]:
    """Return the fields that will have no effect."""
    given = {key for key, value in payload.items() if value is not None}
    unused = sorted(given - _HANDLED - GenerationOptions.model_fields.keys())
    return unused + ["tools"] * bool(payload.get("tools"))
