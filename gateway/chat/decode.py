"""Decode a chat-completions body. Fields that the gateway does not act on are left as they are."""

import msgspec

from gateway.chat.fields import optional, positive, required
from gateway.chat.history import repair_history
from gateway.chat.length import estimate_prompt
from gateway.chat.media_kwargs import take_wishes
from gateway.chat.messages import take_media
from gateway.chat.request import ChatRequest, Json, MediaPart
from gateway.chat.thinking import take_thinking
from gateway.chat.tools import read_tools
from gateway.errors import BodyTooLargeError, InvalidRequestError

MAX_CHOICES = 1024
MAX_DEPTH = 100
MAX_STOPS, MAX_STOP_CHARS = 64, 256


def decode_chat(body: bytes | memoryview, max_text_bytes: int) -> ChatRequest:
    return chat_from(parse_object(body), max_text_bytes)


def chat_from(fields: Json, max_text_bytes: int) -> ChatRequest:
    messages = required(fields.pop("messages", None), list, "messages")
    if not messages:
        raise InvalidRequestError("messages is empty; send at least one.", "messages")
    notes: list[str] = []
    return build_request(fields, messages, take_media(messages, notes), notes, max_text_bytes)


def build_request(
    fields: Json,
    messages: list[Json],
    media: list[MediaPart],
    notes: list[str],
    max_text_bytes: int,
) -> ChatRequest:
    """From chat's `fields`, and `messages` whose media has been taken out."""
    text_tokens = estimate_prompt(msgspec.json.encode([messages, fields.get("tools")]))
    check_text_size([messages, fields], media, max_text_bytes)
    repairs = repair_history(messages, notes, prefilled=bool(fields.get("continue_final_message")))
    has_sequence = any(is_sequence(part.source) for part in media)
    wishes, clock, media_kwargs = take_wishes(fields, notes, has_sequence=has_sequence)
    options = optional(fields.get("stream_options"), dict, "stream_options") or {}
    n = positive(fields.get("n"), "n") or 1
    if n > MAX_CHOICES:
        raise InvalidRequestError(f"n is {n}, and the limit is {MAX_CHOICES}.", "n")
    limits = [positive(fields.get(key), key) for key in ("max_completion_tokens", "max_tokens")]
    return ChatRequest(
        model=optional(fields.pop("model", None), str, "model") or None,
        messages=messages,
        media=media,
        fields=fields,
        media_kwargs=media_kwargs,
        stream=bool(optional(fields.get("stream"), bool, "stream")),
        include_usage=bool(options.get("include_usage")),
        n=n,
        max_tokens=limits[0] or limits[1],
        thinking=take_thinking(fields, notes),
        stops=_stops(fields.get("stop")),
        structured=_is_structured(fields),
        tools=read_tools(fields),
        wishes=wishes,
        clock=clock,
        text_tokens=text_tokens,
        notes=notes,
        repairs=repairs,
    )


def check_text_size(text: object, media: list[MediaPart], max_text_bytes: int) -> int:
    """What is left after the media travels through the event loop, so it has a limit of its own."""
    urls = [p.source for p in media if isinstance(p.source, str) and not is_data_url(p.source)]
    size = len(msgspec.json.encode([text, urls, [part.extra for part in media]]))
    if size > max_text_bytes:
        raise BodyTooLargeError(
            f"Apart from its media the request is {size} bytes, and the limit is "
            f"{max_text_bytes} (server.max_text_bytes). Send less text."
        )
    return size


def is_data_url(source: object) -> bool:
    return isinstance(source, str) and source[:5].lower() == "data:"


def is_sequence(source: object) -> bool:
    """Whether this is vLLM's own video form: JPEG frames in base64, with commas between."""
    return isinstance(source, str) and source[:16].lower() == "data:video/jpeg;"


def parse_object(body: bytes | memoryview, param: str | None = None) -> Json:
    """`param` names the form field that holds it, if it is not the whole body."""
    what = param or "The body"
    try:
        # Windows tools start their files with a byte order mark.
        document = msgspec.json.decode(body[3:] if body[:3] == b"\xef\xbb\xbf" else body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(f"{what} is not valid JSON: {error}.", param) from None
    except RecursionError:
        raise _too_deep() from None
    if not isinstance(document, dict):
        raise InvalidRequestError(f"{what} must be a JSON object.", param)
    _check_depth(document)
    return document


def _check_depth(document: Json) -> None:
    level: list[Json | list[object]] = [document]
    for _ in range(MAX_DEPTH):
        children = (
            c for node in level for c in (node.values() if isinstance(node, dict) else node)
        )
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> InvalidRequestError:
    return InvalidRequestError(f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def _is_structured(fields: Json) -> bool:
    form = optional(fields.get("response_format"), dict, "response_format") or {}
    wanted = form.get("type") in ("json_object", "json_schema")
    return wanted or bool(fields.get("structured_outputs"))


def _stops(given: object) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else optional(given, list, "stop") or []
    stops = tuple(filter(None, (required(stop, str, "stop") for stop in listed)))
    if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_CHARS for stop in stops):
        raise InvalidRequestError(
            f"stop may hold {MAX_STOPS} strings of {MAX_STOP_CHARS} characters each.", "stop"
        )
    return stops
