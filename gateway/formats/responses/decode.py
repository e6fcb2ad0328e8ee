"""Decode a Responses body, and turn its conversation's items into a request.

These are two steps, because what a body continues is in the store, and decoding is pure.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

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
from gateway.families.tokens import estimate_prompt_tokens
from gateway.formats.custom_tools import custom_arguments
from gateway.formats.fields import check_text_size, optional, parse_object
from gateway.formats.parts import check_count
from gateway.formats.past_reasoning import NO_TEXT_NOTE
from gateway.formats.repairs import Repair
from gateway.formats.request import build_request
from gateway.formats.responses.items import (
    CALLS,
    OUTPUTS,
    TOOL_ITEMS,
    map_media,
    media_in,
    parts_of,
    read_items,
)
from gateway.formats.responses.settings import ENCRYPTED_CONTENT, translate
from gateway.formats.responses.tool_names import TOOL_SEARCH, ClientTool, ToolNames
from gateway.formats.responses.tool_offer import offer_tools, search_result
from gateway.formats.responses.tools import ToolList, read_tools


@dataclass(frozen=True)
class ResponsesRequest:
    items: list[Json]
    settings: Json  # as chat spells them
    echo: Json  # the settings that the response object repeats
    tools: ToolList
    encrypts_reasoning: bool
    notes: list[str]
    repairs: list[Repair]
    text_bytes: int

    @property
    def background(self) -> bool:
        return bool(self.echo["background"])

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
    included = optional(fields.pop("include", None), list, "include") or []
    echo |= translate(fields, included, notes)
    if echo["background"]:
        _check_background(fields, stored=echo["store"])
    tools = read_tools(optional(fields.pop("tools", None), list, "tools") or [], "tools")
    items = read_items([] if given is None and any(map(echo.get, texts)) else given, notes)
    echo["tools"] = tools.echo
    labels = {key: value for key, value in echo.items() if key != "text"}
    text = [map_media(items, lambda _: {}), fields, labels]
    size = check_text_size(text, _counted_media(items), max_text_bytes)
    encrypts = ENCRYPTED_CONTENT in included
    return ResponsesRequest(items, fields, echo, tools, encrypts, notes, repairs, size)


def _check_background(fields: Json, *, stored: bool) -> None:
    if not stored:
        raise InvalidRequestError(
            "A background response is read from the store, so store cannot be false.", "store"
        )
    if fields.get("stream"):
        raise InvalidRequestError(
            "A background response cannot stream. Poll it, or stream with no background.", "stream"
        )


def request_for(
    decoded: ResponsesRequest, items: list[Json], max_text_bytes: int
) -> tuple[Request, ToolNames]:
    """Return the request that continues `items`, and the names that it gives to the tools.

    `items` is the whole conversation, with no references.
    """
    media = _counted_media(items)
    declared = [decoded.tools, *_tool_lists(items, "additional_tools")]
    loaded = _tool_lists(items, "tool_search_output")
    offer = offer_tools(declared, loaded, decoded.echo["tool_choice"])
    messages = _messages(decoded.echo["instructions"], items, offer.names)
    if not messages:
        raise InvalidRequestError("input is empty; send at least one item.", "input")
    notes = list(dict.fromkeys([*decoded.notes, *offer.notes]))
    settings = decoded.settings | offer.settings
    if any(item["type"] == "reasoning" and not _reasoning_of(item) for item in items):
        notes.append(NO_TEXT_NOTE)
    written = list(map(template_message, messages))
    size = check_text_size([written, settings], media, max_text_bytes)
    text_tokens = estimate_prompt_tokens(msgspec.json.encode([written, settings.get("tools")]))
    request = build_request(
        Request, settings, messages, media, text_tokens, size, notes, decoded.repairs
    )
    if decoded.echo["reasoning"]["context"] == "all_turns":
        request = replace(request, thinking=replace(request.thinking, keep_history=True))
    return request, offer.names


def text_chars(items: list[Json]) -> int:
    """Return the length of the items' text. One that references repeat is measured once."""
    distinct = {id(item): item for item in items}
    chars = {key: _item_chars(item) for key, item in distinct.items()}
    return sum(chars[id(item)] for item in items)


def _item_chars(item: Json) -> int:
    if item["type"] in TOOL_ITEMS:
        return len(msgspec.json.encode(item))
    texts = [part.get("text") for part in parts_of(item) or item.get("summary", ())]
    texts.append(item.get("arguments") or item.get("input") or item.get("output"))
    return sum(len(text) for text in texts if isinstance(text, str))


def _tool_lists(items: list[Json], kind: str) -> list[ToolList]:
    return [read_tools(item["tools"], "input") for item in items if item["type"] == kind]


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
        if item["type"] in CALLS or item["type"] == TOOL_SEARCH.call_type:
            answer.append(_call(item, names))
        elif item["type"] == "reasoning":
            answer += [Reasoning(text)] if (text := _reasoning_of(item)) else []
        elif item.get("role") == "assistant":
            answer += _content(item) or [Text("")]
        elif item["type"] != "additional_tools":
            end_answer()
            messages.append(_message(item, names))
    end_answer()
    return messages


def _call(item: Json, names: ToolNames) -> ToolCall:
    arguments = custom_arguments(item["input"]) if "input" in item else item["arguments"]
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(_call_id(item), _model_name(item, names), arguments)


def _message(item: Json, names: ToolNames) -> Message:
    """Return the message for a tool's output, or for a turn that is not the model's."""
    if item["type"] == "tool_search_output":
        found = search_result(read_tools(item["tools"], "input"), names)
        return Message("tool", (ToolResult(_call_id(item), (Text(found),)),))
    content = _content(item)
    listed = not (len(content) == 1 and isinstance(content[0], Text))
    if item["type"] not in OUTPUTS:
        return Message(item["role"], content, listed)
    extra = {"name": _model_name(item, names)} if "name" in item else {}
    return Message("tool", (ToolResult(item["call_id"], content),), listed, extra)


def _call_id(item: Json) -> str:
    """Return an item's call id. A hosted tool search has none, and backends require one."""
    call_id: str | None = item["call_id"]
    return TOOL_SEARCH.name if call_id is None else call_id


def _model_name(item: Json, names: ToolNames) -> str:
    call_type = item["type"].removesuffix("_output")
    name = item.get("name", TOOL_SEARCH.name)
    return names.for_model(ClientTool(name, item.get("namespace"), call_type))


def _content(item: Json) -> tuple[Content, ...]:
    if isinstance(output := item.get("output"), str):
        return (Text(output),)
    return tuple(
        part["media"] if "media" in part else Text(part["text"]) for part in parts_of(item)
    )


def _reasoning_of(item: Json) -> str:
    return "\n".join(part["text"] for part in item.get("content") or item["summary"])
