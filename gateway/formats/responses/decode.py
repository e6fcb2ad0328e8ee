"""Decode a Responses body, and turn its conversation's items into a request.

These are two steps, because what a body continues is in the store, and decoding is pure.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gateway.core.errors import InvalidRequestError
from gateway.core.request import (
    Content,
    Json,
    Media,
    Message,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from gateway.families.template import template_message
from gateway.families.tokens import estimate_message_tokens
from gateway.formats.custom_tools import custom_arguments
from gateway.formats.fields import check_text_size, optional, parse_object
from gateway.formats.parts import check_count
from gateway.formats.past_reasoning import NO_TEXT_NOTE
from gateway.formats.repairs import Repair
from gateway.formats.request import build_request
from gateway.formats.responses.items import (
    CALLS,
    OUTPUTS,
    map_media,
    media_in,
    parts_of,
    read_items,
)
from gateway.formats.responses.settings import translate
from gateway.formats.responses.tools import ToolNames, translate_tools


@dataclass(frozen=True)
class ResponsesRequest:
    items: list[Json]
    settings: Json  # as chat spells them
    echo: Json  # the settings that the response object repeats
    tool_names: ToolNames
    notes: list[str]
    repairs: list[Repair]
    text_bytes: int

    @property
    def media(self) -> list[Media]:
        return list(media_in(self.items))

    def with_media(self, media: Iterable[Media]) -> "ResponsesRequest":
        new = {part.param: part for part in media}
        return replace(self, items=map_media(self.items, lambda p: {"media": new.get(p.param, p)}))


def decode_responses(body: bytes, max_text_bytes: int) -> ResponsesRequest:
    repairs: list[Repair] = []
    fields = parse_object(body, repairs)
    texts = ("instructions", "previous_response_id")
    echo: Json = {name: optional(fields.pop(name, None), str, name) or None for name in texts}
    echo["store"] = optional(fields.pop("store", None), bool, "store") is not False
    given = fields.pop("input", None)
    notes: list[str] = []
    echo |= translate(fields, notes)
    tools, tool_names = translate_tools(fields, notes)
    echo |= tools
    items = read_items([] if given is None and any(map(echo.get, texts)) else given)
    labels = {key: value for key, value in echo.items() if key not in ("tools", "text")}
    text = [map_media(items, lambda _: {}), fields, labels]
    size = check_text_size(text, _counted_media(items), max_text_bytes)
    return ResponsesRequest(items, fields, echo, tool_names, notes, repairs, size)


def request_for(decoded: ResponsesRequest, items: list[Json], max_text_bytes: int) -> Request:
    """Return the request that continues `items`: the whole conversation, with no references."""
    media = _counted_media(items)
    messages = _messages(decoded.echo["instructions"], items, decoded.tool_names)
    if not messages:
        raise InvalidRequestError("input is empty; send at least one item.", "input")
    notes, settings = list(decoded.notes), decoded.settings
    if any(item["type"] == "reasoning" and not _reasoning_of(item) for item in items):
        notes.append(NO_TEXT_NOTE)
    check_text_size([list(map(template_message, messages)), settings], media, max_text_bytes)
    text_tokens = estimate_message_tokens(messages, settings.get("tools"))
    return build_request(settings, messages, media, text_tokens, notes, decoded.repairs)


def text_chars(items: list[Json]) -> int:
    texts = [
        part.get("text") for item in items for part in parts_of(item) or item.get("summary", ())
    ]
    texts += [item.get("arguments") or item.get("input") or item.get("output") for item in items]
    return sum(len(text) for text in texts if isinstance(text, str))


def _counted_media(items: list[Json]) -> list[Media]:
    media = list(media_in(items))
    for count, part in enumerate(media, 1):
        check_count(count, part.param)
    return media


def _messages(instructions: str | None, items: list[Json], names: ToolNames) -> list[Message]:
    """Return the items as messages. Reasoning, text and calls in a row are one answer."""
    messages = [Message("system", (Text(instructions),))] if instructions else []
    answer: list[Part] = []

    def end_answer() -> None:
        if answer:
            messages.append(Message("assistant", tuple(answer)))
            answer.clear()

    for item in items:
        if item["type"] in CALLS:
            arguments = custom_arguments(item["input"]) if "input" in item else item["arguments"]
            answer.append(ToolCall(item["call_id"], _model_name(item, names), arguments))
        elif item["type"] == "reasoning":
            answer += [Reasoning(text)] if (text := _reasoning_of(item)) else []
        elif item.get("role") == "assistant":
            answer += _content(item) or [Text("")]
        else:
            end_answer()
            content = _content(item)
            listed = not (len(content) == 1 and isinstance(content[0], Text))
            if item["type"] in OUTPUTS:
                result = ToolResult(item["call_id"], content)
                extra = {"name": _model_name(item, names)} if "name" in item else {}
                messages.append(Message("tool", (result,), listed, extra))
            else:
                messages.append(Message(item["role"], content, listed))
    end_answer()
    return messages


def _model_name(item: Json, names: ToolNames) -> str:
    return names.for_model(item["name"], item.get("namespace"))


def _content(item: Json) -> tuple[Content, ...]:
    if isinstance(output := item.get("output"), str):
        return (Text(output),)
    return tuple(
        part["media"] if "media" in part else Text(part["text"]) for part in parts_of(item)
    )


def _reasoning_of(item: Json) -> str:
    return "\n".join(part["text"] for part in item.get("content") or item["summary"])
