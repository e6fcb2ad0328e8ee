"""Translate vLLM payloads for llama.cpp's server, and mend its replies. No I/O."""

import json
from typing import Any

from gateway.backends import fields
from gateway.backends.history import without_tools
from gateway.core.events import usage_of
from gateway.core.request import Json, Task

SERVER = "llama.cpp"
_SHARED = {"top_k", "min_p", "ignore_eos", "chat_template_kwargs", "add_generation_prompt"}
_OWN_NAMES = {"repetition_penalty": "repeat_penalty"}


def translate(payload: Json, task: Task, *, takes_tools: bool) -> tuple[Json, list[str]]:
    """Return the body for the server, but for its media, and notes on what it will not apply."""
    body, notes = fields.given_fields(payload), []
    fields.rename(body, _OWN_NAMES)
    kind, constraint, unused = fields.take_constraint(body)
    if kind == "json":
        # Its chat route lets the reasoning come first, which the other knows nothing of.
        as_format = {"type": "json_schema", "json_schema": {"schema": constraint}}
        body |= (
            {"json_schema": constraint} if task == "completion" else {"response_format": as_format}
        )
    elif kind in ("choice", "grammar"):
        notes += _apply_grammar(body, constraint)
    elif kind:
        unused[f"structured_outputs.{kind}"] = constraint
    if task != "completion":
        notes += _apply_tools(body) if takes_tools else without_tools(body, SERVER)
        notes += _apply_prefill(body)
        _apply_thinking(body)
        if body.get("tools") and body.get("stream"):  # it refuses the three together
            unused |= fields.take(body, ("logprobs", "top_logprobs"))
        if not body.get("logprobs"):
            body.pop("top_logprobs", None)
    if options := body.get("stream_options"):
        body["stream_options"] = {"include_usage": True}
        if options.get("continuous_usage_stats"):
            body["timings_per_token"] = True  # `running_usage` reads them
    unused |= fields.take(body, fields.VLLM_FIELDS - _SHARED)
    return body, notes + fields.not_applied(unused, SERVER)


def with_gateway_stops(payload: Json, task: Task) -> Json:
    """Leave stop strings to the gateway's parser, since the server does not say which one it met.

    That needs a stream with running usage, which several choices and logprobs rule out.
    """
    if task == "completion" or not payload.get("stop") or payload.get("logprobs") or "n" in payload:
        return payload
    kept = {k: v for k, v in payload.items() if k not in ("stop", "include_stop_str_in_output")}
    return kept | {"stream": True, "stream_options": {"continuous_usage_stats": True}}


def _apply_grammar(body: Json, constraint: Any) -> list[str]:
    notes = []
    if isinstance(constraint, list):
        literals = (json.dumps(choice, ensure_ascii=False) for choice in constraint)
        body["grammar"] = f"root ::= {' | '.join(literals)}"
    else:
        body["grammar"] = constraint
        notes.append("The grammar went to llama.cpp, which ignores one that is not valid GBNF.")
    if fields.thinking_switch(body):
        body["chat_template_kwargs"] = body["chat_template_kwargs"] | {"enable_thinking": False}
        notes.append("Thinking was switched off: llama.cpp starts a grammar at the first token.")
    return notes


def _apply_tools(body: Json) -> list[str]:
    """Demand a named tool as `required`, since the server reads any object as `auto`."""
    if not (demanded := fields.take_demanded_tools(body)):
        return []
    others = len(body["tools"]) - len(demanded)
    body |= {"tools": demanded, "tool_choice": "required"}
    note = "Only the tool that tool_choice names was offered, since llama.cpp cannot demand one."
    return [note] if others else []


def _apply_prefill(body: Json) -> list[str]:
    """The server continues any last answer by itself, and some builds not while it may think."""
    asked = body.pop("continue_final_message", False)
    if body["messages"][-1]["role"] != "assistant":
        return []
    body.pop("add_generation_prompt", None)
    body["chat_template_kwargs"] = body.get("chat_template_kwargs", {}) | {"enable_thinking": False}
    return [] if asked else ["llama.cpp continued the last assistant message, as it always does."]


def _apply_thinking(body: Json) -> None:
    body.setdefault("reasoning_format", "deepseek")  # apart from the answer, whatever its flag says
    if (budget := body.pop("thinking_token_budget", -1)) >= 0:
        # The newline after the template's <think> counts, and with none to spare it never stops.
        body["thinking_budget_tokens"] = budget + 1


def prefill_of(body: Json) -> str:
    """Return the text of a last answer, which the server continues."""
    last = body["messages"][-1]
    if last["role"] != "assistant":
        return ""
    content = last["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def remove_prefill(reply: Json, prefill: str) -> None:
    """Take the client's own text off a non-streaming reply. A stream does not repeat it."""
    match reply.get("choices"):
        case [{"message": {"content": str(content)} as message}]:
            message["content"] = content.removeprefix(prefill)


def running_usage(chunk: Json) -> None:
    """Give a chunk the usage so far, from its timings, so that the gateway can end the reply."""
    match chunk:
        case {"choices": [_], "timings": {"prompt_n": int(read), "predicted_n": int(written)}}:
            cached = chunk.pop("timings").get("cache_n")
            read += cached if isinstance(cached, int) else 0
            chunk.setdefault("usage", usage_of(read, written))
