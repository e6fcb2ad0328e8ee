"""Fit a request's thinking and other settings to what a provider's model takes. No I/O.

Claude's rules and Gemini's largest budgets are written here, because litellm does not apply them.
"""

from dataclasses import dataclass

from gateway.backends.hosted.provider import EFFORTS, JSON_OBJECT, ProviderInfo
from gateway.core.request import Json

DEFAULT_EFFORT = "medium"
GEMINI_PRO_BUDGET, GEMINI_FLASH_BUDGET = 32_768, 24_576  # the most that version 2.5 takes
CLAUDE_ANSWER_TOKENS = 4096  # with no max_tokens, litellm sends Claude the budget and this many
CLAUDE_LEAST_TOP_P = 0.95  # while it thinks


@dataclass(frozen=True)
class Thinking:
    """An effort, and a budget to send in its place. With no effort the model keeps its default."""

    effort: str | None = None
    budget: int | None = None

    @property
    def arguments(self) -> Json:
        if self.budget:
            return {"thinking": {"type": "enabled", "budget_tokens": self.budget}}
        return {"reasoning_effort": self.effort} if self.effort else {}


def fit_thinking(
    switch: bool | None, asked: Thinking, arguments: Json, provider: ProviderInfo
) -> tuple[Thinking, list[str]]:
    """Return the nearest thinking that the model takes beside litellm's other `arguments`."""
    levels = [effort for effort in provider.efforts if effort != "none"]
    if switch is None or not (levels or switch):
        return Thinking(), []
    if not levels:
        return Thinking(), ["Thinking was not switched on: litellm knows no switch for this model."]
    if not switch:
        if "none" in provider.efforts:
            return Thinking("none"), []
        note = f"Thinking cannot be switched off on this model, so its effort is {levels[0]}."
        return Thinking(levels[0]), [note]
    if why := _why_claude_cannot_think(arguments, provider):
        return Thinking("none"), [f"Thinking was switched off: {why}."]

    wanted = EFFORTS.index(asked.effort if asked.effort in EFFORTS else DEFAULT_EFFORT)
    effort = min(levels, key=lambda level: abs(EFFORTS.index(level) - wanted))
    notes = []
    if asked.effort not in (None, effort):
        notes.append(f"The effort was changed to {effort}, the nearest that this model takes.")
    if not (least := provider.least_budget):
        return Thinking(effort), notes
    # A budget is a cap, so it never raises an effort that the client chose.
    usual = provider.efforts[effort] or least
    budget = usual if asked.budget is None else asked.budget
    budget = min(budget, usual) if asked.effort else budget
    fitted = max(least, min(budget, _most_budget(arguments, provider) or budget))
    if fitted != budget:
        notes.append(
            f"The thinking budget was changed from {budget} to {fitted} tokens, to fit this model."
        )
    return Thinking(effort, None if fitted == usual else fitted), notes


def refused_fields(arguments: Json, effort: str | None, provider: ProviderInfo) -> set[str]:
    """Return those of litellm's `arguments` that the model does not take at this effort."""
    refused = arguments.keys() & provider.refused.get(effort, ())
    temperature, top_p = arguments.get("temperature"), arguments.get("top_p")
    if temperature == 1:  # the default, which every model takes
        refused.discard("temperature")
    if arguments.get("response_format") == JSON_OBJECT and not provider.json_object:
        refused.add("response_format")
    if provider.claude:
        thinks = effort not in (None, "none")
        if isinstance(temperature, int | float) and (
            temperature > 1 or (thinks and temperature < 1)
        ):
            refused.add("temperature")
        with_temperature = temperature is not None and "temperature" not in refused
        if isinstance(top_p, int | float) and (
            with_temperature or (thinks and top_p < CLAUDE_LEAST_TOP_P)
        ):
            refused.add("top_p")
    return refused


def _why_claude_cannot_think(arguments: Json, provider: ProviderInfo) -> str | None:
    """Return the rule of thinking within a budget that the request breaks, if it breaks one."""
    if not (provider.claude and (least := provider.least_budget)):
        return None
    if arguments.get("tool_choice", "auto") not in ("auto", "none"):
        return "this model cannot think when tool_choice demands a call"
    if (max_tokens := _max_tokens(arguments)) and max_tokens <= least:
        return f"this model can think only if max_tokens is over {least}"
    return None


def _most_budget(arguments: Json, provider: ProviderInfo) -> int | None:
    if "gemini" in provider.model:
        return GEMINI_PRO_BUDGET if "-pro" in provider.model else GEMINI_FLASH_BUDGET
    if max_tokens := _max_tokens(arguments):
        return max_tokens - 1
    return provider.max_output_tokens and provider.max_output_tokens - CLAUDE_ANSWER_TOKENS


def _max_tokens(arguments: Json) -> int | None:
    return arguments.get("max_completion_tokens") or arguments.get("max_tokens")
