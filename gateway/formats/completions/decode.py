"""Decode a text-completions body: a prompt that goes to the model with no template."""

from typing import Any

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Message, Request, Text, ThinkingOptions
from gateway.families.tokens import estimate_prompt_tokens
from gateway.formats.fields import check_text_size, integer, parse_object, positive
from gateway.formats.repairs import NOTES, Repair
from gateway.formats.request import MAX_CHOICES, replace_zero_top_p, take_model, take_stream

_REFUSED = {
    "messages": "Send messages to /v1/chat/completions.",
    "gateway": "A text completion holds no media.",
    "prompt_embeds": "The server would load it as a serialized tensor; send text or token ids.",
}


def decode_completion(body: bytes, max_text_bytes: int) -> Request:
    repairs: list[Repair] = []
    fields = parse_object(body, repairs)
    size = check_text_size(fields, [], max_text_bytes)
    for name, advice in _REFUSED.items():
        if fields.get(name):
            raise InvalidRequestError(f"{name} is not accepted here. {advice}", name)
    prompts = _prompts(fields.get("prompt"))
    n = positive(fields.get("n"), "n") or 1
    sequences = len(prompts) * n
    if sequences > MAX_CHOICES:
        raise InvalidRequestError(
            f"The prompts times n make {sequences} choices, and the limit is {MAX_CHOICES}.", "n"
        )
    notes = [NOTES[repair] for repair in repairs]
    replace_zero_top_p(fields, n, notes)
    lengths = [
        estimate_prompt_tokens(p.encode()) if isinstance(p, str) else len(p) for p in prompts
    ]
    return Request(
        # No template reads this message. The router does, for affinity.
        messages=[Message("prompt", (Text(str(prompts[0])),))],
        text_tokens=max(lengths),
        other_prompt_tokens=sum(lengths) - max(lengths),
        task="completion",
        model=take_model(fields),
        stream=take_stream(fields),
        n=sequences,
        max_tokens=max(integer(fields.get("max_tokens"), "max_tokens") or 0, 0) or None,
        thinking=ThinkingOptions(switch=False),
        extra=fields,
        notes=tuple(notes),
        repairs=tuple(repairs),
        text_bytes=size,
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
