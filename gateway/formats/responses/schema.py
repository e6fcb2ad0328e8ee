"""The schemas of POST /v1/responses."""

from typing import Literal

from pydantic import PositiveInt

from gateway.core.options import GatewayOptions
from gateway.core.request import Json
from gateway.formats import schema as common
from gateway.formats.schema import JSON, SSE, Count, Schema, optional

_MediaType = Literal[
    "input_image", "input_file", "input_audio", "input_video", "input_video_reference"
]
_TextType = Literal[
    "input_text", "output_text", "refusal", "reasoning_text", "summary_text", "encrypted_content"
]
_ItemType = Literal[
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "tool_search_call",
    "tool_search_output",
    "additional_tools",
    "agent_message",
    "item_reference",
]


class ItemPart(common.MediaSource):
    """Text, or media with its own options."""

    type: Literal[_TextType, _MediaType]
    text: str = optional()
    file_id: str | None = None
    filename: str | None = None
    file_data: str = optional("Base64 or a data URL")
    file_url: str = optional()
    image_url: str = optional()
    audio_url: str = optional()
    video_url: str = optional()


class Item(Schema):
    type: _ItemType = optional()
    id: str = optional()
    status: Literal["in_progress", "completed", "incomplete"] = optional()
    role: Literal["system", "developer", "user", "assistant"] = optional()
    content: str | list[ItemPart] = optional()
    summary: str | list[ItemPart] = optional()
    call_id: str | None = None
    name: str = optional()
    namespace: str = optional()
    arguments: str | Json = optional("A tool search's are an object")
    execution: Literal["client", "server"] = optional("Of a tool search")
    tools: list[Json] = optional("Those that a search found, or that the item adds")
    encrypted_content: str | None = optional("Of reasoning, if `include` asks for it")
    input: str = optional("Of a custom tool call")
    output: str | list[ItemPart] = optional()


class ReasoningSettings(Schema):
    effort: common.Effort = None
    summary: str | None = optional("Puts all the reasoning in the summary")
    context: Literal["auto", "current_turn", "all_turns"] | None = optional(
        "Which past reasoning the model reads"
    )


class TextFormat(Schema):
    type: common.OutputType = optional()
    name: str = optional()
    json_schema: Json = optional(alias="schema")


class TextSettings(Schema):
    format: TextFormat = optional()


class NamespaceMember(common.Function, common.CustomTool):
    type: Literal["function", "custom"]


class ResponseTool(common.Function, common.CustomTool):
    """A function, a custom tool, a namespace of those, or a tool search."""

    type: str = optional(
        "`function`, `custom`, `namespace` or `tool_search`. A hosted tool is left out"
    )
    name: str = optional()
    execution: Literal["client", "server"] = optional("Of a tool search")
    defer_loading: bool = optional("The model sees it once a tool search has found it")
    tools: list[NamespaceMember] = optional("Of a namespace")


class ResponseSettings(Schema):
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    background: bool = optional("Return at once, and run it with no connection open")
    max_output_tokens: PositiveInt | None = None
    reasoning: ReasoningSettings = optional()
    text: TextSettings = optional()
    tools: list[ResponseTool] = optional()
    tool_choice: common.ToolChoice = optional()
    parallel_tool_calls: bool = optional()
    top_logprobs: Count = optional()
    metadata: Json = optional()


class ResponseRequest(ResponseSettings, common.SamplingSchema):
    input: str | list[Item] = optional()
    include: list[str] | None = optional(
        "`reasoning.encrypted_content` or `message.output_text.logprobs`"
    )
    gateway: GatewayOptions = optional()


class ResponseError(Schema):
    code: str
    message: str


class IncompleteDetails(Schema):
    reason: str


class ResponseUsage(Schema):
    input_tokens: Count
    output_tokens: Count
    total_tokens: Count


class Response(ResponseSettings):
    id: str
    object: Literal["response"]
    created_at: Count
    status: Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
    model: str
    output: list[Item]
    error: ResponseError | None = None
    incomplete_details: IncompleteDetails | None = None
    usage: ResponseUsage | None = None
    gateway: common.Report = optional()


class ResponseEvent(Schema):
    type: Literal[
        "response.created",
        "response.in_progress",
        "response.output_item.added",
        "response.output_item.done",
        "response.content_part.added",
        "response.content_part.done",
        "response.output_text.delta",
        "response.output_text.done",
        "response.reasoning_text.delta",
        "response.reasoning_text.done",
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_part.done",
        "response.reasoning_summary_text.delta",
        "response.reasoning_summary_text.done",
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "response.custom_tool_call_input.delta",
        "response.custom_tool_call_input.done",
        "response.completed",
        "response.incomplete",
        "response.failed",
        "error",
    ]
    sequence_number: Count
    response: Response = optional()
    output_index: Count = optional()
    item_id: str = optional()
    item: Item = optional()
    part: ItemPart = optional()
    delta: str = optional()


class InputTokens(Schema):
    object: Literal["response.input_tokens"]
    input_tokens: Count
    gateway: common.Report


OPERATION = common.Operation(
    id="createResponse",
    tag="Responses",
    summary="Make a response",
    bodies=common.Bodies(
        "The response, or the events that build it",
        request={JSON: ResponseRequest},
        reply={JSON: Response, SSE: ResponseEvent},
    ),
)
