"""Translate a Responses request's settings to chat's, and collect those the response echoes."""

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Json
from gateway.formats.fields import (
    integer,
    optional,
    positive,
    refuse_unsupported,
    required,
    unused_notes,
)

ENCRYPTED_CONTENT = "reasoning.encrypted_content"  # in `include`
_REFUSED = {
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
    "personality",
    "prompt_cache_options",
    "prompt_cache_retention",
    "storage_routing",
)
_LABELS = ("user", "safety_identifier", "prompt_cache_key")
_SAMPLING_DEFAULTS = {
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_LOGPROBS = "message.output_text.logprobs"


def translate(fields: Json, included: list[object], notes: list[str]) -> Json:
    """Rewrite `fields` for chat, and return what the response echoes. Tools and unknowns stay."""
    refuse_unsupported(fields, _REFUSED)
    if fields.pop("n", None) not in (None, 1):
        raise InvalidRequestError("A response has one answer. For n, use chat completions.", "n")
    unused = [name for name in _NOT_APPLIED if fields.pop(name, None) is not None]
    if fields.pop("truncation", None) == "auto":
        unused.append("truncation (of text)")
    if fields.pop("service_tier", None) not in (None, "auto", "default"):
        unused.append("service_tier")
    fields.pop("stream_options", None)  # its one key asks for padding against eavesdroppers
    # Codex's ids of its installation and session, which are neither the backend's nor to be stored.
    optional(fields.pop("client_metadata", None), dict, "client_metadata")

    echo: Json = {name: optional(fields.pop(name, None), str, name) for name in _LABELS}
    echo["metadata"] = optional(fields.pop("metadata", None), dict, "metadata") or {}
    echo["tool_choice"] = fields.pop("tool_choice", None) or "auto"
    echo["parallel_tool_calls"] = fields.get("parallel_tool_calls") is not False
    echo |= sampling_echo(fields)
    limit = positive(fields.pop("max_output_tokens", None), "max_output_tokens")
    if limit:
        fields["max_tokens"] = limit
    echo |= {"max_output_tokens": limit, "truncation": "disabled"}
    echo["background"] = bool(optional(fields.pop("background", None), bool, "background"))
    echo |= {"max_tool_calls": None, "service_tier": "default"}
    echo |= _text(fields, unused) | _reasoning(fields, included) | _logprobs(fields, included)
    notes += unused_notes(unused)
    return echo


def sampling_echo(settings: Json) -> Json:
    """Return the sampling that a response reports. An unset one has OpenAI's default."""
    return {
        name: settings[name] if type(settings.get(name)) in (int, float) else default
        for name, default in _SAMPLING_DEFAULTS.items()
    }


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


def _reasoning(fields: Json, included: list[object]) -> Json:
    """Take out the summary and the context. Chat reads the effort from the same object."""
    asked = optional(fields.get("reasoning"), dict, "reasoning") or {}
    summaries = asked.pop("summary", None), asked.pop("generate_summary", None)
    context = asked.pop("context", None)
    if context in (None, "auto"):
        # A client that carries reasoning sends all of it back. If the template dropped the earlier
        # turns', each new question would change the prompt and miss the prefix cache.
        context = "all_turns" if ENCRYPTED_CONTENT in included else "current_turn"
    elif context not in ("current_turn", "all_turns"):
        raise InvalidRequestError(
            "reasoning.context must be auto, current_turn or all_turns.", "reasoning.context"
        )
    summary = summaries[0] or summaries[1]
    return {"reasoning": {"effort": asked.get("effort"), "summary": summary, "context": context}}


def _logprobs(fields: Json, included: list[object]) -> Json:
    top = integer(fields.pop("top_logprobs", None), "top_logprobs") or 0
    if top or _LOGPROBS in included:
        fields |= {"logprobs": True, "top_logprobs": top}
    return {"top_logprobs": top}
