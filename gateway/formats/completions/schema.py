"""The schemas of POST /v1/completions."""

from typing import Literal

from pydantic import Field, PositiveInt

from gateway.formats import schema as common
from gateway.formats.schema import JSON, SSE, Count, optional


class CompletionRequest(common.SamplingSchema):
    prompt: str | list[str | int | list[int]] = Field(
        description="Text or token ids, or an array of either"
    )
    max_tokens: Count = optional()
    n: PositiveInt = optional()
    echo: bool = optional()
    logprobs: Count = optional()
    stream_options: common.StreamOptions = optional()


class CompletionChoice(common.Choice):
    text: str


class Completion(common.Reply):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]


OPERATION = common.Operation(
    id="completion",
    tag="Chat",
    summary="Continue a prompt, with no template and no parsing",
    bodies=common.Bodies(
        "The reply. A stream is of the same objects, and then `[DONE]`.",
        request={JSON: CompletionRequest},
        reply={JSON: Completion, SSE: Completion},
    ),
)
