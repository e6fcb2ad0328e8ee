"""Build a request from typed messages and the settings that vLLM's chat API has.

A format with names of its own for those settings translates them first. Each setting that the
gateway acts on is taken out and typed, and the rest pass through.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from gateway.core.errors import InvalidRequestError
from gateway.core.media import is_sequence
from gateway.core.request import Json, Media, Message, Request, Tool, Tools
from gateway.families import FAMILIES
from gateway.families.template import switch_in_text
from gateway.formats.fields import optional, positive, required
from gateway.formats.history import repair_history
from gateway.formats.media_options import parse_options
from gateway.formats.repairs import NOTES, Repair
from gateway.formats.thinking import parse_thinking
from gateway.workers.offload import SMALL_BYTES

MAX_CHOICES = 1024
MAX_STOPS, MAX_STOP_CHARS = 64, 256
R = TypeVar("R", bound=Request)


def build_request(
    make: Callable[..., R],
    settings: Json,
    messages: list[Message],
    media: list[Media],
    text_tokens: int,
    text_bytes: int,
    notes: Sequence[str],
    repairs: Sequence[Repair],
) -> R:
    """Return the request from `make`. Mutates `settings`. `media` is all the messages' media."""
    prefilled = bool(settings.get("continue_final_message"))
    repairs = list(repairs)
    messages = repair_history(messages, repairs, prefilled=prefilled)
    repairs = list(dict.fromkeys(repairs))
    notes = [*notes, *(NOTES[repair] for repair in repairs)]
    has_sequence = any(is_sequence(part.source) for part in media)
    options, clock, media_kwargs = parse_options(settings, notes, has_sequence=has_sequence)
    thinking = parse_thinking(settings, notes)
    n = positive(settings.get("n"), "n") or 1
    if n > MAX_CHOICES:
        raise InvalidRequestError(f"n is {n}, and the limit is {MAX_CHOICES}.", "n")
    replace_zero_top_p(settings, n, notes)
    if n > 1:
        del settings["n"]
    # These two stay, as `stop` does, so that the backend gets the client's own spelling.
    limits = [positive(settings.get(key), key) for key in ("max_completion_tokens", "max_tokens")]
    request = make(
        messages=messages,
        text_tokens=text_tokens,
        model=take_model(settings),
        stream=take_stream(settings),
        n=n,
        max_tokens=limits[0] or limits[1],
        thinking=thinking,
        stops=read_stops(settings.get("stop"), "stop"),
        structured=_is_structured(settings),
        tools=_take_tools(settings),
        options=options,
        clock=clock,
        extra=settings,
        media_kwargs=media_kwargs,
        notes=tuple(notes),
        repairs=tuple(repairs),
        text_bytes=text_bytes,
    )
    if text_bytes > SMALL_BYTES:
        _work_ahead(request)
    return request


def _work_ahead(request: Request) -> None:
    """Fill a large request's caches in its worker, so that the event loop need not."""
    for family in FAMILIES.values():
        switch_in_text(request, family)
    if request.tools:
        _ = request.tools.schemas


def take_model(settings: Json) -> str | None:
    return optional(settings.pop("model", None), str, "model") or None


def take_stream(settings: Json) -> bool:
    optional(settings.get("stream_options"), dict, "stream_options")
    return bool(optional(settings.get("stream"), bool, "stream") and settings.pop("stream"))


def replace_zero_top_p(settings: Json, n: int, notes: list[str]) -> None:
    """Replace `top_p: 0`, which OpenAI takes and vLLM refuses, by greedy decoding."""
    if settings.get("top_p") != 0 or settings["top_p"] is False:
        return
    del settings["top_p"]
    # Every backend knows a temperature of 0, but vLLM refuses one with several choices.
    key, value = ("temperature", 0) if n == 1 else ("top_k", 1)
    settings[key] = value
    notes.append(f"top_p: 0 was sent as {key}: {value}, which also takes the likeliest token.")


def allowed_choice(mode: object, param: str) -> Json:
    """Return the `tool_choice` of settings whose `tools` have been cut to the allowed ones."""
    if mode not in (None, "", "auto", "none", "required"):
        raise InvalidRequestError(f"{param} must be 'auto' or 'required'.", param)
    return {"type": "allowed_tools", "mode": mode or "auto"}


def _is_structured(settings: Json) -> bool:
    asked = optional(settings.get("response_format"), dict, "response_format") or {}
    wanted = asked.get("type") in ("json_object", "json_schema")
    return wanted or bool(settings.get("structured_outputs"))


def read_stops(given: object, param: str) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else optional(given, list, param) or []
    stops = tuple(filter(None, (required(stop, str, param) for stop in listed)))
    if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_CHARS for stop in stops):
        raise InvalidRequestError(
            f"{param} may hold {MAX_STOPS} strings of {MAX_STOP_CHARS} characters each.", param
        )
    return stops


def _take_tools(settings: Json) -> Tools | None:
    listed = optional(settings.pop("tools", None), list, "tools") or ()
    offered = tuple(_tool(tool, f"tools[{index}]") for index, tool in enumerate(listed))
    given = settings.pop("tool_choice", None)
    if restricted := isinstance(given, dict) and given.get("type") == "allowed_tools":
        given = given["mode"]
    choice, name = _tool_choice(given)
    if choice == "required" and not offered:
        raise InvalidRequestError("tool_choice is 'required', but tools is empty.", "tool_choice")
    if choice == "named" and all(tool.name != name for tool in offered):
        raise InvalidRequestError(
            f"tool_choice names {name[:100]!r}, which is not in tools.", "tool_choice"
        )
    if not offered:
        # Agents send an empty list while they compact a conversation, and vLLM 0.20 refuses it.
        return None
    if given == "auto":  # but never null, on whose meaning vLLM's versions disagree
        settings["tool_choice"] = given
    parallel = optional(settings.get("parallel_tool_calls"), bool, "parallel_tool_calls")
    return Tools(offered, choice, parallel is not False, name, restricted)


def _tool(given: object, param: str) -> Tool:
    tool, path = dict(required(given, dict, param)), f"{param}.function"
    function = dict(required(tool.pop("function", None), dict, path))
    name = required(function.pop("name", None), str, f"{path}.name")
    parameters = optional(function.pop("parameters", None), dict, f"{path}.parameters")
    if function.get("description") is None:
        function["description"] = ""  # vLLM fills in None, which the template prints
    return Tool(name, parameters, tool, function)


def _tool_choice(given: object) -> tuple[Literal["auto", "none", "required", "named"], str]:
    match given:
        case dict():
            function = required(given.get("function"), dict, "tool_choice.function")
            return "named", required(function.get("name"), str, "tool_choice.function.name")
        case None | "auto":
            return "auto", ""
        case "none":
            return "none", ""
        case "required":
            return "required", ""
    raise InvalidRequestError(
        "tool_choice must be 'auto', 'none', 'required' or a named function.", "tool_choice"
    )
