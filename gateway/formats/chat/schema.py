"""The schemas of POST /v1/chat/completions."""

from typing import Literal

from pydantic import Field, PositiveInt

from gateway.core.options import GatewayOptions
from gateway.core.request import Json
from gateway.formats import schema as common
from gateway.formats.request import MAX_CHOICES
from gateway.formats.schema import FORM, JSON, SSE, MediaSource, Schema, blank, optional

Role = Literal["system", "developer", "user", "assistant", "tool", "function"]


class UrlSource(MediaSource):
    url: str = Field(description="A data, http(s), s3 or file URL")


class AudioSource(MediaSource):
    data: str = Field(description="Base64")


class FileSource(MediaSource):
    file_id: str = optional()
    file_data: str = optional("Base64 or a URL")
    filename: str = optional()


class Part(Schema):
    """Text, media or past reasoning. The media's content decides what kind it is."""

    type: Literal["text", "image_url", "video_url", "audio_url", "input_audio", "file", "reasoning"]
    text: str = optional()
    image_url: UrlSource = optional()
    video_url: UrlSource = optional()
    audio_url: UrlSource = optional()
    input_audio: AudioSource = optional()
    file: FileSource = optional()


class FunctionCall(Schema):
    name: str
    arguments: str = Field(description="A complete JSON object")


class CustomCall(Schema):
    name: str
    input: str


class ToolCallSchema(Schema):
    """A call, under the key that `type` names."""

    id: str
    type: Literal["function", "custom"]
    function: FunctionCall = optional()
    custom: CustomCall = optional()


class MessageSchema(Schema):
    role: Role = optional()
    content: str | list[Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCallSchema] = optional()
    tool_call_id: str = optional()
    function_call: FunctionCall | None = optional("For a request with `functions`")


class RequestMessage(MessageSchema):
    role: Role


class ChatTool(Schema):
    """A tool, under the key that `type` names."""

    type: Literal["function", "custom"] = optional()
    function: common.Function = optional()
    custom: common.CustomTool = optional()


class ResponseFormat(Schema):
    type: common.OutputType = optional()
    json_schema: Json = optional()


class ChatRequest(common.SamplingSchema):
    messages: list[RequestMessage] = Field(min_length=1)
    gateway: GatewayOptions = optional()
    max_tokens: PositiveInt = optional()
    max_completion_tokens: PositiveInt = optional()
    n: int = optional(ge=1, le=MAX_CHOICES)
    stream_options: common.StreamOptions = optional()
    enable_thinking: bool = optional()
    reasoning_effort: common.Effort = None
    thinking_token_budget: int = optional(ge=-1)
    tools: list[ChatTool] = optional()
    tool_choice: common.ToolChoice = optional()
    parallel_tool_calls: bool = optional()
    functions: list[common.Function] = optional("The older form of `tools`")
    function_call: Literal["auto", "none"] | Json = optional("The older form of `tool_choice`")
    response_format: ResponseFormat = optional()
    logprobs: bool = optional()
    top_logprobs: common.Count = optional()


class ChatForm(Schema):
    file: list[bytes] = optional("Attachments, URLs or file ids, in order", examples=[[]])
    prompt: str = blank()
    model: str = blank(common.ABOUT_MODEL)
    stream: bool = False
    request: str = blank("Any other chat fields, as a JSON object")


class ChatChoice(common.Choice):
    message: MessageSchema


class ChatCompletion(common.Reply):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    gateway: common.Report


class ChunkChoice(common.Choice):
    delta: MessageSchema


class ChatChunk(common.Reply):
    """One event of a stream. The last has `gateway`."""

    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]


OPERATION = common.Operation(
    id="chat",
    tag="Chat",
    summary="Chat, as JSON or as a form with attachments",
    bodies=common.Bodies(
        "The reply. A stream is of chunks, and then `[DONE]`.",
        request={JSON: ChatRequest, FORM: ChatForm},
        reply={JSON: ChatCompletion, SSE: ChatChunk},
    ),
)
