"""The schemas of POST /v1/messages, and of counting its tokens."""

from typing import Literal

from pydantic import Field, PositiveInt

from gateway.core.options import GatewayOptions
from gateway.core.request import Json
from gateway.formats import schema as common
from gateway.formats.request import MAX_STOPS
from gateway.formats.schema import JSON, SSE, Count, Schema, optional

_MediaType = Literal["image", "document", "video", "audio"]
_ChatMediaType = Literal["image_url", "video_url", "audio_url", "input_audio", "file"]
_OtherType = Literal[
    "text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_result",
    "tool_reference",
    "search_result",
]
_StopReason = Literal[
    "end_turn",
    "stop_sequence",
    "tool_use",
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
]


class BlockSource(common.MediaSource):
    type: Literal["base64", "url", "file", "text", "content"]
    media_type: str = optional()
    data: str = optional()
    url: str = optional()
    file_id: str = optional()
    content: "str | list[ContentBlock]" = optional("Of a document")


class ContentBlock(common.MediaSource):
    """Text, media with its own options, reasoning, a call or a result. Chat's media parts work."""

    type: Literal[_OtherType, _MediaType, _ChatMediaType]
    text: str = optional()
    source: BlockSource | str = optional()
    title: str | None = None
    thinking: str = optional()
    signature: str = optional("It holds the reasoning, if that was omitted")
    id: str = optional()
    name: str = optional()
    input: Json = optional()
    tool_use_id: str = optional()
    content: "str | list[ContentBlock]" = optional("Of a tool result or a search result")
    is_error: bool = optional()


class MessagesTurn(Schema):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock]


class MessagesTool(Schema):
    name: str
    description: str = optional()
    input_schema: Json = optional("A JSON Schema")
    type: str | None = optional("A tool of any type but `custom` is left out, with a note")


class MessagesToolChoice(Schema):
    type: Literal["auto", "any", "tool", "none"]
    name: str = optional()
    disable_parallel_tool_use: bool = optional()


class MessagesThinking(Schema):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Count = optional()
    display: Literal["summarized", "omitted"] | None = None


class OutputConfig(Schema):
    effort: str | None = None
    format: Json | None = optional("With the type `json_schema`, and a `schema`")


class CountTokensRequest(Schema):
    model: str = optional(common.ABOUT_MODEL)
    system: str | list[ContentBlock] = optional()
    messages: list[MessagesTurn] = Field(min_length=1)
    tools: list[MessagesTool] = optional()
    tool_choice: MessagesToolChoice = optional()
    thinking: MessagesThinking = optional("Off if this is absent")
    output_config: OutputConfig = optional()
    gateway: GatewayOptions = optional()


class MessagesRequestSchema(CountTokensRequest):
    max_tokens: PositiveInt = Field(description="Lowered if the context has fewer tokens left")
    stream: bool = optional()
    stop_sequences: list[str] = optional(max_length=MAX_STOPS)
    temperature: float = optional()
    top_p: float = optional()
    top_k: int = optional()


class MessagesUsage(Schema):
    input_tokens: Count = Field(description="Those that were not read from the cache")
    cache_creation_input_tokens: Count
    cache_read_input_tokens: Count
    output_tokens: Count


class MessagesReply(Schema):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ContentBlock]
    stop_reason: _StopReason | None
    stop_sequence: str | None
    usage: MessagesUsage
    gateway: common.Report = optional()


class MessagesErrorDetail(Schema):
    type: str
    message: str
    param: str | None = Field(description="The path of the field or block at fault")
    code: str
    detail: str = optional("Why a prompt is too long")


class MessagesError(Schema):
    type: Literal["error"]
    error: MessagesErrorDetail


class MessagesEvent(Schema):
    type: Literal[
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
        "ping",
        "error",
    ]
    message: MessagesReply = optional()
    index: Count = optional()
    content_block: ContentBlock = optional()
    delta: Json = optional()
    usage: MessagesUsage = optional()
    gateway: common.Report = optional()
    error: MessagesErrorDetail = optional()


class TokenCount(Schema):
    input_tokens: Count
    gateway: common.Report


OPERATION = common.Operation(
    id="createMessage",
    tag="Messages",
    summary="Reply as Anthropic's Messages API does",
    bodies=common.Bodies(
        "The message, or the events that build it",
        request={JSON: MessagesRequestSchema},
        reply={JSON: MessagesReply, SSE: MessagesEvent},
        error=MessagesError,
    ),
)
COUNT_BODIES = common.Bodies(
    "The count", {JSON: TokenCount}, {JSON: CountTokensRequest}, error=MessagesError
)
