"""Decode a chat-completions body, or the form that `curl -F` sends in its place."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from gateway.core.errors import InvalidRequestError
from gateway.core.media import Upload
from gateway.core.request import Json, Request
from gateway.families.tokens import estimate_prompt_tokens
from gateway.formats.base import INLINE_BYTES
from gateway.formats.chat.messages import MediaByIndex, read_messages
from gateway.formats.chat.tools import FUNCTION_CALLS, CallFormat, translate_tools
from gateway.formats.fields import check_text_size, optional, parse_object, required, unused_notes
from gateway.formats.form import Form
from gateway.formats.json_size import JsonMeter, check_objects
from gateway.formats.parts import CHAT_MEDIA_TYPES, check_count, read_chat_media
from gateway.formats.past_reasoning import is_reasoning
from gateway.formats.repairs import Repair
from gateway.formats.request import build_request

FORM_TEXTS = ("prompt", "model", "stream", "request")
_TEXT_TYPES = {"text", "input_text", "output_text", "refusal", "thinking"}
_URL = re.compile(r"(?:https?|file|s3)://|data:", re.IGNORECASE)
_FILE_ID = re.compile(r"file-[0-9a-f]+")
# OpenAI's fields that vLLM takes and ignores, each with the values that ask for nothing.
_IGNORED: dict[str, tuple[object, ...]] = {
    "audio": (),
    "metadata": ({},),
    "modalities": ([], ["text"]),
    "moderation": (),
    "prediction": (),
    "prompt_cache_key": (),
    "prompt_cache_options": (),
    "prompt_cache_retention": (),
    "safety_identifier": (),
    "service_tier": ("auto", "default"),
    "store": (False,),
    "verbosity": ("medium",),
    "web_search_options": (),
}


@dataclass(frozen=True)
class ChatCompletionRequest(Request):
    """A chat request, with the format to encode its reply's calls in."""

    call_format: CallFormat = FUNCTION_CALLS


def decode_chat(body: bytes | memoryview, max_text_bytes: int) -> ChatCompletionRequest:
    repairs: list[Repair] = []
    return _request(parse_object(body, repairs), max_text_bytes, repairs)


def _request(fields: Json, max_text_bytes: int, repairs: list[Repair]) -> ChatCompletionRequest:
    given = required(fields.pop("messages", None), list, "messages")
    if not given:
        raise InvalidRequestError("messages is empty; send at least one.", "messages")
    # The media comes out first, so that the text is measured before any more is spent on it.
    found, notes = _take_media(given, max_text_bytes)
    media = list(found.values())
    size = check_text_size([given, fields], media, max_text_bytes)
    call_format = translate_tools(fields, notes)
    notes += _ignored_notes(fields)
    text_tokens = estimate_prompt_tokens(msgspec.json.encode([given, fields.get("tools")]))
    messages = read_messages(given, found, notes)
    make = partial(ChatCompletionRequest, call_format=call_format)
    return build_request(make, fields, messages, media, text_tokens, size, notes, repairs)


def _ignored_notes(fields: Json) -> list[str]:
    """Return a note on the fields that will have no effect. They still pass through."""
    names = [key for key in fields if key in _IGNORED and fields[key] not in (None, *_IGNORED[key])]
    return unused_notes(names)


def _take_media(messages: list[Any], max_text_bytes: int) -> tuple[MediaByIndex, list[str]]:
    """Empty each media part of `messages`, and return what they held, with notes."""
    found: MediaByIndex = {}
    notes, parts = [], 0
    for at, message in enumerate(messages):
        where = f"messages[{at}]"
        role = required(required(message, dict, where).get("role"), str, f"{where}.role")
        content = message.get("content")
        if content is None or isinstance(content, str):
            continue
        parts += len(required(content, list, f"{where}.content"))
        check_objects(parts, max_text_bytes)  # a bare string is a part too
        for index, part in enumerate(content):
            param = f"{where}.content[{index}]"
            if isinstance(part, str) or (role == "assistant" and is_reasoning(part)):
                continue
            if (spelling := _media_type(part, param)) is None:
                continue
            if role not in ("user", "tool", "function"):
                raise InvalidRequestError(
                    f"{param}: media may be in user messages and tool results, and this "
                    f"one's role is {role[:20]!r}. Move the part to a user message.",
                    param,
                )
            check_count(len(found) + 1, param)
            if part.get("uuid") is not None:
                notes.append(f"{param}: uuid was not forwarded; the content identifies the media.")
            found[at, index] = read_chat_media(part, spelling, param)
            content[index] = {}
    return found, notes


def _media_type(part: object, param: str) -> str | None:
    """Return the type of a media part, or None for a text part."""
    keys = required(part, dict, param)
    # vLLM also reads media from a part that has no type, or whose type is wrong and has a uuid.
    if keys.get("type") is None or keys.get("uuid") is not None:
        for spelling in CHAT_MEDIA_TYPES:
            if keys.get(spelling) is not None:
                return spelling
    spelling = required(keys.get("type"), str, f"{param}.type")
    if spelling in CHAT_MEDIA_TYPES:
        return spelling
    if spelling in _TEXT_TYPES:
        return None
    raise InvalidRequestError(
        f"{param}: {spelling[:40]!r} is not a known part type. "
        f"Use one of: text, {', '.join(CHAT_MEDIA_TYPES)}.",
        param,
    )


def decode_form(form: Form, max_text_bytes: int) -> ChatCompletionRequest:
    """Decode a form. Its files and prompt are a user's turn, after any messages in `request`."""
    if unknown := form.others((*FORM_TEXTS, "file")):
        raise InvalidRequestError(
            f"{unknown[0]!r} is not a form field here. Use file, {', '.join(FORM_TEXTS)}. Any "
            """other chat field goes in the last, as in -F 'request={"max_tokens": 100}'.""",
            unknown[0],
        )
    repairs = list(form.repairs)
    given = (form.text("request") or "{}").encode()
    if len(given) > INLINE_BYTES:
        JsonMeter(max_text_bytes).feed(given, last=True)
    fields = parse_object(given, repairs, "request")
    shortcuts = {"model": form.text("model") or None, "stream": form.switch("stream")}
    for name, value in shortcuts.items():
        if value is not None:
            if fields.get(name) not in (None, value):
                raise InvalidRequestError(f"{name} differs from request.{name}; keep one.", name)
            fields[name] = value
    files = [value for key, value in form.entries if key not in FORM_TEXTS]
    messages = fields["messages"] = optional(fields.get("messages"), list, "messages") or []
    _add_turn(messages, list(map(_file_part, files)), form.text("prompt"))
    request = _request(fields, max_text_bytes, repairs)
    # They lead the client's last message, so they are the first of its media.
    last = f"messages[{len(messages) - 1}]."
    attached = (part for part in request.media if part.param.startswith(last))
    return request.with_media(
        replace(part, source=file.file, name=file.name, mime=file.mime)
        for part, file in zip(attached, files, strict=False)
        if isinstance(file, Upload)
    )


def _file_part(file: str | Upload) -> Json:
    if isinstance(file, Upload):
        return {"type": "file", "file": {"file_data": ""}}
    if _FILE_ID.fullmatch(file):
        return {"type": "file", "file": {"file_id": file}}
    if _URL.match(file):
        return {"type": "file", "file": {"file_data": file}}
    raise InvalidRequestError(
        f"file is the text {file[:80]!r}, which is neither a URL nor a file id. "
        "To attach a file with curl, put @ before its name: -F file=@clip.mov.",
        "file",
    )


def _add_turn(messages: list[Json], parts: list[Json], prompt: str | None) -> None:
    last = messages[-1] if messages else None
    if prompt:
        messages.append({"role": "user", "content": [*parts, {"type": "text", "text": prompt}]})
    elif parts and isinstance(last, dict) and last.get("role") == "user":
        content = last.get("content") or []
        last["content"] = [*parts, *(content if isinstance(content, list) else [content])]
    elif parts:
        messages.append({"role": "user", "content": parts})
    elif not messages:
        raise InvalidRequestError(
            'The form is empty. Send -F file=@clip.mov -F prompt="What happens?".', "prompt"
        )
