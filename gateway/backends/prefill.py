"""Add a half-written reply to a payload, for another server to continue. No I/O."""

from gateway.core.request import Json
from gateway.families.base import Family
from gateway.families.omni import Omni
from gateway.families.qwen import Qwen3VL
from gateway.families.template import REASONING_KEYS, THINK_CLOSE, THINK_OPEN
from gateway.parsing.resume import Prefill

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


def with_prefill(
    turns: list[Json], prefill: Prefill, family: Family, *, prefilled: bool, thinking: bool | None
) -> list[Json]:
    """Return the messages with the reply so far at their end. `prefilled` is the client's own."""
    *earlier, last = turns
    text, is_nemotron = prefill.text, isinstance(family, Omni) and family.opens_reasoning
    if prefilled:
        # If the template stripped the client's white space, the model has written its own.
        return [*earlier, _extended(last, text, strip=is_nemotron or text[:1].isspace())]
    if isinstance(family, Qwen3VL) and prefill.has_reasoning:
        # Its templates close the reasoning of a last answer, and rewrite the white space in it.
        closing = "\n</tool_response>" if last["role"] == "tool" else ""
        return [*earlier, _extended(last, f"{closing}<|im_end|>\n<|im_start|>assistant\n{text}")]
    if is_nemotron and not thinking and (THINK_OPEN in text or THINK_CLOSE in text):
        text = THINK_OPEN + THINK_CLOSE + text  # the template adds these only to a text with none
    reasoning = dict.fromkeys(REASONING_KEYS, prefill.reasoning) if prefill.reasoning else {}
    return [*turns, {"role": "assistant", "content": text, **reasoning}]


def with_tokens_left(payload: Json, written: int, *, lower_budget: bool) -> Json | None:
    """Return the payload with its limits less the tokens written, or None if none are left."""
    lowered = dict(payload)
    keys = ["max_tokens", "max_completion_tokens", "min_tokens"]
    for key in keys + ["thinking_token_budget"] * lower_budget:
        if isinstance(limit := payload.get(key), int) and limit > 0:
            lowered[key] = max(0, limit - written)
    return None if 0 in (lowered.get(key) for key in keys[:2]) else lowered


def _extended(turn: Json, text: str, *, strip: bool = False) -> Json:
    def joined(before: str) -> str:
        return (before.rstrip() if strip else before) + text

    content = turn["content"]
    if isinstance(content, str):
        return turn | {"content": joined(content)}
    if content and content[-1]["type"] == "text":
        return turn | {
            "content": [*content[:-1], content[-1] | {"text": joined(content[-1]["text"])}]
        }
    return turn | {"content": [*content, {"type": "text", "text": text}]}
