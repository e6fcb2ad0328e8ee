"""Validate a Responses request's input items, and normalise each to one spelling.

Afterwards an item is a message, a tool call, a tool's output, a list of tools, reasoning or a
reference. A media part is an `input_image` or an `input_file` whose `media` is a `Media`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gateway.core.errors import InvalidRequestError
from gateway.core.media import MediaKind, is_sequence
from gateway.core.request import Json, Media
from gateway.formats.fields import optional, required
from gateway.formats.parts import read_media
from gateway.formats.past_reasoning import decode_reasoning, is_reasoning, read_reasoning
from gateway.formats.responses.tools import read_tools

MAX_ITEMS = 16_384
CALLS = {"function_call": "arguments", "custom_tool_call": "input"}  # each with its text's key
OUTPUTS = ("function_call_output", "custom_tool_call_output")
TOOL_ITEMS = ("tool_search_call", "tool_search_output", "additional_tools")
_ROLES = ("user", "assistant", "system", "developer")
_TEXT_KEYS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
# Part type -> the kind it declares, and the keys that may hold its source. Chat's spellings are
# here too, since OpenAI has none for inline video.
_MEDIA: dict[str, tuple[MediaKind | None, tuple[str, ...]]] = {
    "input_image": ("image", ("image_url",)),
    "input_file": (None, ("file_data", "file_url")),
    "input_audio": ("audio", ("input_audio", "audio_url", "data")),
    "input_video": ("video", ("video_url",)),
    "input_video_reference": ("video", ("video_url",)),
    "image_url": ("image", ("image_url",)),
    "video_url": ("video", ("video_url",)),
    "audio_url": ("audio", ("audio_url",)),
}


def read_items(given: object, notes: list[str]) -> list[Json]:
    """Return a request's `input` as normalised items."""
    listed = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(listed, list):
        raise InvalidRequestError("input must be a string or an array of items.", "input")
    check_items(len(listed))
    return [item for at, each in enumerate(listed) for item in _items(each, f"input[{at}]", notes)]


def check_items(count: int) -> None:
    """Refuse a conversation of more than MAX_ITEMS items."""
    if count > MAX_ITEMS:
        raise InvalidRequestError(
            f"The conversation has {count} items, and the limit is {MAX_ITEMS}.", "input"
        )


def parts_of(item: Json) -> list[Json]:
    """Return an item's content parts, or a tool output's, if it has a list of them."""
    parts = item.get(_parts_key(item))
    return parts if isinstance(parts, list) else []


def media_in(items: list[Json]) -> Iterator[Media]:
    """Return the media of all the items, in order."""
    return (part["media"] for item in items for part in parts_of(item) if "media" in part)


def map_media(items: list[Json], change: Callable[[Any], Json]) -> list[Json]:
    """Return a copy in which each part's `media` is replaced by the keys that `change` gives."""

    def changed(part: Json) -> Json:
        rest = {key: value for key, value in part.items() if key != "media"}
        return rest | change(part["media"])

    def with_changes(item: Json) -> Json:
        parts = parts_of(item)
        if not any("media" in part for part in parts):
            return item
        return item | {_parts_key(item): [changed(p) if "media" in p else p for p in parts]}

    return list(map(with_changes, items))


def _parts_key(item: Json) -> str:
    return "output" if item["type"] in OUTPUTS else "content"


def _items(given: object, param: str, notes: list[str]) -> list[Json]:
    """Return one item, after an item for each reasoning part that it holds."""
    item = required(given, dict, param)

    def text(key: str) -> str:
        return required(item.get(key), str, f"{param}.{key}")

    kind = item.get("type") or (
        "message" if "role" in item or "id" not in item else "item_reference"
    )
    match kind:
        case "message":
            return _message(text("role"), item.get("content"), param)
        case "agent_message":
            return _message("user", _agent_parts(item.get("content"), f"{param}.content"), param)
        case "function_call" | "custom_tool_call":
            keys = {key: text(key) for key in ("call_id", "name", CALLS[kind])}
            return [{"type": kind, **keys, **_namespace(item, param)}]
        case "function_call_output" | "custom_tool_call_output":
            output = item.get("output")
            if not isinstance(output, str):
                output = [_part(p, "tool", path) for p, path in _listed(output, f"{param}.output")]
            if item.get("call_id") is None and item.get("name") and kind == OUTPUTS[0]:
                call = {"call_id": None, "name": text("name"), **_namespace(item, param)}
            else:
                call = {"call_id": text("call_id")}
            return [{"type": kind, **call, "output": output}]
        case "tool_search_call":
            arguments = _search_arguments(item.get("arguments"), f"{param}.arguments")
            return [{"type": kind, **_search_keys(item, param), "arguments": arguments}]
        case "tool_search_output":
            return [{"type": kind, **_search_keys(item, param), **_tools(item, param, notes)}]
        case "additional_tools":
            return [{"type": kind, "role": "developer", **_tools(item, param, notes)}]
        case "item_reference":
            return [{"type": kind, "id": text("id"), "param": param}]
        case _ if is_reasoning(item):
            return [_reasoning(item, param)]
    raise InvalidRequestError(
        f"{param}: {str(kind)[:40]!r} items are not supported. Use message, reasoning, "
        f"item_reference, {', '.join((*CALLS, *OUTPUTS, *TOOL_ITEMS))}.",
        f"{param}.type",
    )


def _message(role: str, content: object, param: str) -> list[Json]:
    if role not in _ROLES:
        raise InvalidRequestError(
            f"{param}.role must be one of: {', '.join(_ROLES)}.", f"{param}.role"
        )
    reasoning, parts = [], []
    for part, path in _listed(content, f"{param}.content"):
        if role == "assistant" and is_reasoning(part):
            reasoning.append(_reasoning(part, path))
        else:
            parts.append(_part(part, role, path))
    return [*reasoning, {"type": "message", "role": role, "content": parts}]


def _agent_parts(content: object, param: str) -> list[object]:
    """Return the parts of a message from one of Codex's agents to another. It names its sender.

    An encrypted part repeats an argument of the sender's call, which here is plain text.
    """

    def plain(part: object, path: str) -> object:
        if not (isinstance(part, dict) and part.get("type") == "encrypted_content"):
            return part
        text = required(part.get("encrypted_content"), str, f"{path}.encrypted_content")
        return {"type": "input_text", "text": text}

    return [plain(part, path) for part, path in _listed(content, param)]


def _namespace(item: Json, param: str) -> Json:
    name = optional(item.get("namespace"), str, f"{param}.namespace")
    return {"namespace": name} if name else {}


def _search_keys(item: Json, param: str) -> Json:
    """Return the keys of a tool search's call or output. A hosted search has no call id."""
    call_id = optional(item.get("call_id"), str, f"{param}.call_id")
    return {"call_id": call_id, "execution": "client" if call_id else "server"}


def _search_arguments(given: object, param: str) -> Json | str:
    return given if isinstance(given, str) else required(given, dict, param)


def _tools(item: Json, param: str, notes: list[str]) -> Json:
    tools = read_tools(item.get("tools"), f"{param}.tools")
    notes += tools.notes
    return {"tools": tools.echo}


def _reasoning(given: Json, param: str) -> Json:
    """Return a reasoning item. Its own text comes first, then the encrypted, then its summary."""
    encrypted = decode_reasoning(given.get("encrypted_content"), f"{param}.encrypted_content")
    text = read_reasoning(given | {"summary": encrypted} if encrypted else given, param)
    content = [{"type": "reasoning_text", "text": text}] if text else []
    return {"type": "reasoning", "summary": [], "content": content}


def _listed(given: object, param: str) -> list[tuple[Any, str]]:
    """Return each part of some content with its path. A string is one text part."""
    listed = [{"type": "text", "text": given}] if isinstance(given, str) else given
    return [(part, f"{param}[{at}]") for at, part in enumerate(required(listed, list, param))]


def _part(given: object, role: str, param: str) -> Json:
    part = required(given, dict, param)
    spelling = required(part.get("type"), str, f"{param}.type")
    if key := _TEXT_KEYS.get(spelling):
        text = required(part.get(key), str, f"{param}.{key}")
        if role == "assistant":
            return {"type": "output_text", "text": text, "annotations": []}
        return {"type": "input_text", "text": text}
    if spelling not in _MEDIA:
        raise InvalidRequestError(
            f"{param}: {spelling[:40]!r} is not a known part type. Use one of: input_text, "
            "input_image, input_file, input_audio, input_video.",
            param,
        )
    if role not in ("user", "tool"):
        raise InvalidRequestError(
            f"{param}: media may be in user messages and function outputs, and this one's role "
            f"is {role!r}. Move the part to a user message.",
            param,
        )
    media = _media(part, spelling, param)
    if media.declared == "image":
        return {"type": "input_image", "detail": media.extra.get("detail", "auto"), "media": media}
    return {"type": "input_file", "media": media}


def _media(part: Json, spelling: str, param: str) -> Media:
    declared, names = _MEDIA[spelling]
    name = next((name for name in names if part.get(name)), names[0])
    if isinstance(nested := part.get(name), dict):
        keys, name = nested, "data" if name == "input_audio" else "url"
    else:
        keys = part
    audio_format = keys.get("format")
    if "pcm" in str(audio_format.get("type") if isinstance(audio_format, dict) else audio_format):
        raise InvalidRequestError(f"{param}: raw PCM is not accepted. Send it as WAV.", param)
    media = read_media(part, keys, name, declared, param, param)
    if is_sequence(media.source):
        raise InvalidRequestError(
            f"{param}: a JPEG sequence works only in chat completions. Send the video file.", param
        )
    detail = optional(keys.get("detail"), str, f"{param}.detail")
    return replace(media, extra={"detail": detail} if detail and declared == "image" else {})
