"""From the payload that vLLM would get to litellm's arguments, and from its replies to chunks."""

from dataclasses import dataclass

from gateway.backends.base import FRAME_TIMES
from gateway.chat.decode import is_sequence
from gateway.chat.request import Json
from gateway.models.others import Generic

# litellm reads keys, addresses and callbacks from the same arguments, so only these are passed.
_OPENAI = {
    *("max_tokens", "max_completion_tokens", "n", "stop", "response_format", "user"),
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("tools", "tool_choice", "parallel_tool_calls", "logprobs", "top_logprobs"),
}
_VLLM = {
    *("top_k", "min_p", "repetition_penalty", "min_tokens", "ignore_eos", "stop_token_ids"),
    *("chat_template_kwargs", "add_generation_prompt", "continue_final_message"),
    *("include_stop_str_in_output", "skip_special_tokens", "structured_outputs", "cache_salt"),
    *("thinking_token_budget", "media_io_kwargs", "mm_processor_kwargs", "vllm_xargs"),
}
_OUR_KWARGS = {"enable_thinking", *dict(Generic.keep_thoughts)}


@dataclass(frozen=True)
class Provider:
    fields: frozenset[str]  # OpenAI's fields that litellm can express for it
    like_vllm: bool  # it serves an open model, and reads vLLM's own fields
    reasons: bool
    max_output_tokens: int | None


def arguments_for(payload: Json, provider: Provider, notes: list[str]) -> Json:
    """Reads the attachments, and so blocks."""
    given = {key: value for key, value in payload.items() if value is not None}
    messages = [_message(message, provider) for message in given.pop("messages")]
    arguments: Json = {"messages": messages}
    del given["model"]
    given.pop("stream_options", None)
    if given.pop("stream", False):
        arguments |= {"stream": True, "stream_options": {"include_usage": True}}
    arguments |= {key: given.pop(key) for key in given.keys() & _OPENAI & provider.fields}
    if tools := arguments.get("tools"):  # litellm would run a tool of some other types itself
        arguments["tools"] = [{"type": "function", "function": tool["function"]} for tool in tools]
    if provider.like_vllm:
        arguments["extra_body"] = {key: given.pop(key) for key in given.keys() & _VLLM}
    else:
        arguments |= _effort(given, provider, notes)
    most = provider.max_output_tokens
    for key in ("max_tokens", "max_completion_tokens"):
        if most and arguments.get(key, 0) > most:
            notes.append(f"{key} was lowered from {arguments[key]} to the provider's {most}.")
            arguments[key] = most
    if given:
        notes.append(f"{', '.join(sorted(given))[:300]}: not applied by this provider.")
    return arguments


def _effort(given: Json, provider: Provider, notes: list[str]) -> Json:
    kwargs = given.get("chat_template_kwargs") or {}
    if kwargs.keys() <= _OUR_KWARGS:
        given.pop("chat_template_kwargs", None)
    thinking = kwargs.get("enable_thinking")
    if thinking is not None and provider.reasons:
        return {"reasoning_effort": "medium" if thinking else "none"}
    if thinking:
        notes.append("Thinking was not switched on: litellm knows no switch for this model.")
    return {}


def _message(message: Json, provider: Provider) -> Json:
    message = dict(message)
    if "reasoning" in message and not provider.like_vllm:
        message["reasoning_content"] = message.pop("reasoning")
    if isinstance(message.get("content"), list):
        message["content"] = [new for part in message["content"] for new in _parts(part)]
    return message


def _parts(part: Json) -> list[Json]:
    kind = part.get("type")
    if kind not in ("image_url", "video_url", "audio_url"):
        return [part]
    keys = part[kind]
    url = keys["url"].path.read_text("ascii")
    if kind == "audio_url":
        sound = {"data": url.partition(",")[2], "format": "wav"}
        return [{"type": "input_audio", "input_audio": sound}]
    if FRAME_TIMES not in keys or not is_sequence(url):
        detail = {"detail": keys["detail"]} if "detail" in keys else {}
        return [{"type": kind, kind: {"url": url, **detail}}]
    parts: list[Json] = []
    for time_ms, frame in zip(keys[FRAME_TIMES], url.split(",")[1:], strict=True):
        parts += [
            {"type": "text", "text": f"[Video frame at {time_ms / 1000:.2f} s]"},
            {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{frame}"}},
        ]
    return parts


def tidy(dump: Json, *, keep_thought: bool) -> bool:
    """Takes litellm's own keys out of `dump`. Returns whether a thought was dropped."""
    dropped = False
    for choice in dump.get("choices", ()):
        choice.pop("provider_specific_fields", None)
        message = choice.get("message") or choice.get("delta") or {}
        for key in ("provider_specific_fields", "thinking_blocks"):
            message.pop(key, None)
        if not keep_thought:
            thoughts = [message.pop(key, None) for key in ("reasoning", "reasoning_content")]
            dropped |= any(thoughts)
    return dropped
