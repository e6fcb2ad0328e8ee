"""Translate a Responses request's settings to chat's, and collect those the response echoes."""

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.fields import integer, optional, positive, required

_REFUSED = {
    "background": "Stream the response instead.",
    "conversation": "Use previous_response_id.",
    "prompt": "Prompt templates are stored at OpenAI. Send instructions and input.",
    "moderation": "This gateway runs no moderation model.",
    "messages": "The conversation goes in input.",
}
# These ask for things that only OpenAI's own service has.
_NOT_APPLIED = (
    "access_programs",
    "background_options",
    "context_management",
    "image",
    "max_tool_calls",
    "prompt_cache_options",
    "prompt_cache_retention",
    "storage_routing",
)
_LABELS = ("user", "safety_identifier", "prompt_cache_key")
_FUNCTION_KEYS = ("name", "description", "parameters", "strict")
_LOGPROBS = "message.output_text.logprobs"


def translate(fields: Json, notes: list[str]) -> Json:
    """Rewrite `fields` for chat, and return what the response echoes. Unknown fields stay."""
    for name, advice in _REFUSED.items():
        if fields.pop(name, None):
            raise InvalidRequestError(f"{name} is not supported. {advice}", name)
    if fields.pop("n", None) not in (None, 1):
        raise InvalidRequestError("A response has one answer. For n, use chat completions.", "n")
    unused = [name for name in _NOT_APPLIED if fields.pop(name, None) is not None]
    if fields.pop("truncation", None) == "auto":
        unused.append("truncation (of text)")
    if fields.pop("service_tier", None) not in (None, "auto", "default"):
        unused.append("service_tier")
    fields.pop("stream_options", None)  # its one key asks for padding against eavesdroppers

    echo: Json = {name: optional(fields.pop(name, None), str, name) for name in _LABELS}
    echo["metadata"] = optional(fields.pop("metadata", None), dict, "metadata") or {}
    echo |= {name: fields.get(name) for name in ("temperature", "top_p")}
    limit = positive(fields.pop("max_output_tokens", None), "max_output_tokens")
    if limit:
        fields["max_tokens"] = limit
    echo |= {"max_output_tokens": limit, "truncation": "disabled", "background": False}
    echo |= _tools(fields) | _text(fields, unused) | _reasoning(fields) | _logprobs(fields)
    if unused:
        notes.append(f"{', '.join(unused)}: not applied; this gateway has no such setting.")
    return echo


def _tools(fields: Json) -> Json:
    listed = optional(fields.pop("tools", None), list, "tools") or []
    functions = [_function(tool, f"tools[{at}]") for at, tool in enumerate(listed)]
    choice = fields.pop("tool_choice", None) or "auto"
    echo = {
        "tools": [{"type": "function", "parameters": None, "strict": None} | f for f in functions],
        "tool_choice": choice,
        "parallel_tool_calls": fields.get("parallel_tool_calls") is not False,
    }
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = required(choice.get("tools"), list, "tool_choice.tools")
        names = [_function(tool, "tool_choice.tools")["name"] for tool in allowed]
        functions = [function for function in functions if function["name"] in names]
        choice = choice.get("mode") or "auto"
    elif isinstance(choice, dict):
        choice = {
            "type": "function",
            "function": {"name": _function(choice, "tool_choice")["name"]},
        }
    fields["tools"] = [{"type": "function", "function": function} for function in functions]
    fields["tool_choice"] = choice
    return echo


def _function(given: object, param: str) -> Json:
    tool = required(given, dict, param)
    if tool.get("type") != "function":
        raise InvalidRequestError(
            f"{param}: the gateway cannot run {str(tool.get('type'))[:40]!r} tools. "
            "Offer a 'function' tool, and run it in your own program.",
            f"{param}.type",
        )
    required(tool.get("name"), str, f"{param}.name")
    optional(tool.get("parameters"), dict, f"{param}.parameters")
    return {key: tool[key] for key in _FUNCTION_KEYS if tool.get(key) is not None}


def _text(fields: Json, unused: list[str]) -> Json:
    text = optional(fields.pop("text", None), dict, "text") or {}
    text_format = optional(text.get("format"), dict, "text.format") or {"type": "text"}
    if text.get("verbosity") not in (None, "medium"):
        unused.append("text.verbosity")
    match text_format.get("type"):
        case "json_schema":
            required(text_format.get("schema"), dict, "text.format.schema")
            text_format = {"name": "response"} | text_format
            schema = {key: value for key, value in text_format.items() if key != "type"}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        case "json_object":
            fields["response_format"] = {"type": "json_object"}
        case "text":
            pass
        case _:
            raise InvalidRequestError(
                "text.format.type must be text, json_object or json_schema.", "text.format.type"
            )
    return {"text": {"format": text_format}}


def _reasoning(fields: Json) -> Json:
    """Take out `reasoning.summary`. The effort stays, since chat reads it from the same object."""
    asked = optional(fields.get("reasoning"), dict, "reasoning") or {}
    summaries = asked.pop("summary", None), asked.pop("generate_summary", None)
    return {"reasoning": {"effort": asked.get("effort"), "summary": summaries[0] or summaries[1]}}


def _logprobs(fields: Json) -> Json:
    # The other things to include belong to hosted tools, or hide reasoning that we show.
    included = optional(fields.pop("include", None), list, "include") or []
    top = integer(fields.pop("top_logprobs", None), "top_logprobs") or 0
    if top or _LOGPROBS in included:
        fields |= {"logprobs": True, "top_logprobs": top}
    return {"top_logprobs": top}
