"""Decode a text-completions body: a prompt that goes to the model with no template."""

from dataclasses import replace
from typing import Any

from gateway.chat.decode import MAX_CHOICES, build_request, check_text_size, parse_object
from gateway.chat.fields import positive, whole
from gateway.chat.length import estimate_prompt
from gateway.chat.request import ChatRequest, Thinking
from gateway.errors import InvalidRequestError

_SHARED = ("model", "stream", "stream_options")
_REFUSED = {
    "messages": "Send messages to /v1/chat/completions.",
    "gateway": "A text completion holds no media.",
    "prompt_embeds": "The server would load it as a serialized tensor; send text or token ids.",
}


def decode_completion(body: bytes, max_text_bytes: int) -> ChatRequest:
    fields = parse_object(body)
    check_text_size(fields, [], max_text_bytes)
    for name, advice in _REFUSED.items():
        if fields.get(name):
            raise InvalidRequestError(f"{name} is not accepted here. {advice}", name)
    prompts = _prompts(fields.get("prompt"))
    sequences = len(prompts) * (positive(fields.get("n"), "n") or 1)
    if sequences > MAX_CHOICES:
        raise InvalidRequestError(
            f"The prompts times n make {sequences} choices, and the limit is {MAX_CHOICES}.", "n"
        )
    lengths = (estimate_prompt(p.encode()) if isinstance(p, str) else len(p) for p in prompts)
    # No template reads this message. The router does, to find a backend that has seen its start.
    messages = [{"role": "prompt", "content": str(prompts[0])}]
    shared = {name: fields[name] for name in _SHARED if name in fields}
    fields.pop("model", None)
    return replace(
        build_request(shared, messages, [], [], 2 * max_text_bytes),  # str() adds spaces
        task="completion",
        fields=fields,
        n=sequences,
        max_tokens=max(whole(fields.get("max_tokens"), "max_tokens") or 0, 0) or None,
        thinking=Thinking(switch=False),
        text_tokens=max(lengths),
    )


def _prompts(given: object) -> list[str | list[int]]:
    listed: list[Any] = given if isinstance(given, list) and not _is_ids(given) else [given]
    if not listed or not (all(isinstance(p, str) for p in listed) or all(map(_is_ids, listed))):
        raise InvalidRequestError(
            "prompt must be a string, an array of token ids, or an array of either.", "prompt"
        )
    return listed


def _is_ids(prompt: object) -> bool:
    return isinstance(prompt, list) and bool(prompt) and set(map(type, prompt)) == {int}
