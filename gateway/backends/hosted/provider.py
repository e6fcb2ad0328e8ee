"""Find out from litellm what a provider's model takes. No request reaches the provider.

Its table of models gives the limits. Which efforts and sampling fields a model takes is in its
code, so each is tried on its parameter mapping.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gateway.core.request import Json

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
JSON_OBJECT = {"type": "json_object"}
_RARE_EFFORTS = ("xhigh", "max")  # litellm passes them on, and most models refuse them
# A value that is not the default, for each field that a model may take only at some efforts.
_SAMPLES: dict[str, Json] = {
    "temperature": {"temperature": 0.5},
    "top_p": {"top_p": 0.5},
    "frequency_penalty": {"frequency_penalty": 0.5},
    "presence_penalty": {"presence_penalty": 0.5},
    "logprobs": {"logprobs": True},
    "top_logprobs": {"logprobs": True, "top_logprobs": 1},
}


@dataclass(frozen=True)
class ProviderInfo:
    """What litellm knows about a provider and its model."""

    model: str
    fields: frozenset[str]  # OpenAI's fields that litellm can express for it
    like_vllm: bool  # it serves an open model, and reads vLLM's own fields
    max_output_tokens: int | None
    formats_with_tools: bool = False  # the model can call a tool in spite of a response_format
    json_object: bool = True  # litellm can ask it for JSON with no schema
    # Those that it takes, least first, each with the thinking budget that it stands for, if any.
    efforts: dict[str, int | None] = field(default_factory=dict)
    # The fields that it does not take at each effort, and with no effort (None).
    refused: dict[str | None, set[str]] = field(default_factory=dict)

    @property
    def claude(self) -> bool:
        return "claude" in self.model

    @property
    def least_budget(self) -> int | None:
        """The smallest thinking budget that the model takes, or None if it takes none."""
        budgets = filter(None, self.efforts.values())
        return min(budgets, default=None) if "thinking" in self.fields else None


def describe_provider(litellm: Any, model: str, listed: Json, *, open_model: bool) -> ProviderInfo:
    """Ask litellm about a model, whose row in its table is `listed`. This blocks."""
    name, provider = litellm.get_llm_provider(model)[:2]
    fields = frozenset(litellm.get_supported_openai_params(model) or ())
    like_vllm, limit = open_model or provider == "hosted_vllm", listed.get("max_output_tokens")
    if like_vllm:
        return ProviderInfo(name, fields, like_vllm, limit)

    def mapped(**given: object) -> Json | None:
        """Return the provider's own parameters for these, or None if litellm refuses them."""
        try:
            return dict(litellm.get_optional_params(name, custom_llm_provider=provider, **given))
        except Exception:  # each provider's mapping raises errors of its own
            return None

    efforts = _efforts(mapped, listed) if listed.get("supports_reasoning") else {}
    refused = {e: _refused(partial(mapped, reasoning_effort=e)) for e in (None, *efforts)}
    # Other providers force JSON with a grammar or a tool of litellm's, or refuse the pair.
    with_tools = (provider in ("openai", "azure") and listed.get("supports_response_schema")) or (
        "claude" in name and listed.get("supports_native_structured_output")
    )
    # `json_mode` is only litellm's reminder to itself, and is all that it makes of this for Claude.
    as_json = mapped(response_format=dict(JSON_OBJECT)) or {}
    json_object = bool(as_json.keys() - (mapped() or {}).keys() - {"json_mode"})
    return ProviderInfo(
        name, fields, like_vllm, limit, bool(with_tools), json_object, efforts, refused
    )


def _efforts(mapped: Callable[..., Json | None], listed: Json) -> dict[str, int | None]:
    efforts = {}
    for effort in EFFORTS:
        if (sent := mapped(reasoning_effort=effort)) is None:
            continue
        thinking = sent.get("thinking") or sent.get("thinkingConfig") or {}
        if effort == "none" and "thinkingLevel" in thinking:
            continue  # litellm sends Gemini 3 its lowest level, at which it still thinks
        budget = thinking.get("budget_tokens") or thinking.get("thinkingBudget") or None
        supported = listed.get(f"supports_{effort}_reasoning_effort")
        if supported is None and (levels := listed.get("reasoning_effort_levels")):
            supported = effort in levels
        if supported or (supported is None and (budget or effort not in _RARE_EFFORTS)):
            efforts[effort] = budget
    return efforts


def _refused(mapped: Callable[..., Json | None]) -> set[str]:
    """Return the fields that litellm refuses, or leaves out with no word."""
    if (plain := mapped()) is None:
        return set()
    return {name for name, sample in _SAMPLES.items() if mapped(**sample) in (None, plain)}
