"""Find the media in a conversation, whichever way the client spelled it."""

import re
from typing import Any
from urllib.parse import unquote

from gateway.chat.fields import required
from gateway.chat.request import Json, MediaPart
from gateway.errors import InvalidRequestError, MediaLimitError
from gateway.models.base import Kind

MAX_PARTS = 1024
MAX_NAME = 200
_ADDRESS = re.compile(r"\w+://[^/]*([^?#]*)")
_DATA_HEADER = re.compile(r"data:([^;,]*)", re.IGNORECASE)
_TEXT_TYPES = {"text", "input_text", "output_text", "refusal", "thinking"}
# Part type -> the kind it declares, the key of its payload, and the key of the source in that.
_MEDIA_TYPES: dict[str, tuple[Kind | None, str, str]] = {
    "image_url": ("image", "image_url", "url"),
    "input_image": ("image", "image_url", "url"),
    "video_url": ("video", "video_url", "url"),
    "audio_url": ("audio", "audio_url", "url"),
    "input_audio": ("audio", "input_audio", "data"),
    "file": (None, "file", "file_data"),
}
# vLLM 0.20 to 0.35 serve the old media for a reused `uuid`; the others describe the old bytes.
_NOT_FORWARDED = {"uuid", "format", "filename", "file_id"}


def take_media(messages: list[Any], notes: list[str]) -> list[MediaPart]:
    """Empty each media part of `messages`, and return what it held."""
    roles = [
        required(required(message, dict, f"messages[{i}]").get("role"), str, f"messages[{i}].role")
        for i, message in enumerate(messages)
    ]
    last_answer = max((i for i, role in enumerate(roles) if role == "assistant"), default=-1)
    found: list[MediaPart] = []
    for at, message in enumerate(messages):
        content = message.get("content")
        if content is None or isinstance(content, str):
            continue
        for index, part in enumerate(required(content, list, f"messages[{at}].content")):
            param = f"messages[{at}].content[{index}]"
            spelling = None if isinstance(part, str) else _media_type(part, param)
            if spelling is None:
                continue
            if roles[at] not in ("user", "tool"):
                raise InvalidRequestError(
                    f"{param}: media may be in user messages and tool results, and this "
                    f"one's role is {roles[at][:20]!r}. Move the part to a user message.",
                    param,
                )
            check_count(len(found) + 1, param)
            if part.get("uuid") is not None:
                notes.append(f"{param}: uuid was not forwarded; the content identifies the media.")
            declared, payload_key, source_key = _MEDIA_TYPES[spelling]
            payload, path = part.get(payload_key), f"{param}.{payload_key}"
            keys = {source_key: payload} if isinstance(payload, str) else payload
            item = read_part(required(keys, dict, path), source_key, declared, path)
            item.message, item.index, item.old = at, index, at < last_answer
            found.append(item)
            content[index] = {}
    return found


def check_count(count: int, param: str) -> None:
    if count > MAX_PARTS:
        raise MediaLimitError(
            f"{param}: a request may hold {MAX_PARTS} media parts, and this is one more.", param
        )


def read_part(keys: Json, source_key: str, declared: Kind | None, param: str) -> MediaPart:
    """A part that has no place in a conversation yet. `param` is the path of `keys`."""
    source = file_id = ""
    if keys.get("file_id") and not keys.get(source_key):
        file_id = required(keys["file_id"], str, f"{param}.file_id")[:MAX_NAME]
    else:
        source = required(keys.get(source_key), str, f"{param}.{source_key}")
        if not source_key.endswith("url") and ":" not in source[:16]:
            source = f"data:;base64,{source}"
    return MediaPart(
        message=0,
        index=0,
        declared=declared,
        source=source,
        old=False,
        extra={k: v for k, v in keys.items() if k != source_key and k not in _NOT_FORWARDED},
        name=_name(keys.get("filename"), source),
        mime=_mime(source),
        file_id=file_id,
    )


def _media_type(part: object, param: str) -> str | None:
    keys = required(part, dict, param)
    # vLLM also reads media from a part that has no type, or whose type is wrong and has a uuid.
    if keys.get("type") is None or keys.get("uuid") is not None:
        for spelling in _MEDIA_TYPES:
            if keys.get(spelling) is not None:
                return spelling
    spelling = required(keys.get("type"), str, f"{param}.type")
    if spelling in _MEDIA_TYPES:
        return spelling
    if spelling in _TEXT_TYPES:
        return None
    raise InvalidRequestError(
        f"{param}: {spelling[:40]!r} is not a known part type. "
        f"Use one of: text, {', '.join(_MEDIA_TYPES)}.",
        param,
    )


def _name(filename: object, source: str) -> str:
    if not isinstance(filename, str):
        address = _ADDRESS.match(source[:4096])
        filename = unquote(address[1].rpartition("/")[2]) if address else ""
    return filename[-MAX_NAME:]


def _mime(source: str) -> str:
    header = _DATA_HEADER.match(source[:256])
    return header[1].strip().lower() if header else ""
