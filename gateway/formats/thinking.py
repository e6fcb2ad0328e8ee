"""Read the thinking switch and budget out of a request, in every client's spelling."""

from dataclasses import dataclass

from gateway.core.errors import InvalidRequestError
from gateway.core.request import DEFAULT_THINKING, NO_THINKING_LIMIT, Json, ThinkingOptions
from gateway.formats.fields import integer, optional, required

_BUDGETS = (
    "thinking_token_budget",
    "reasoning_budget",
    "thinking_budget_tokens",
    "max_thinking_tokens",
    "thinking_budget",
)
# Every top-level field that is read below. Most requests have none, and skip the reading.
_FIELDS = {
    *("chat_template_kwargs", "enable_thinking", "think", "thinking", "reasoning"),
    *("reasoning_effort", "include_reasoning", "force_nonempty_content", "grace_period"),
    *_BUDGETS,
}
_TYPES = {"enabled": True, "adaptive": True, "disabled": False}


@dataclass
class _Section:
    """An object in the request. Reading a key removes it, since it is sent in another spelling."""

    keys: Json
    path: str = ""

    def switch(self, key: str) -> bool | None:
        return optional(self.keys.pop(key, None), bool, self.path + key)

    def effort(self, key: str) -> bool | None:
        effort = optional(self.keys.pop(key, None), str, self.path + key)
        return None if effort is None else effort != "none"

    def budget(self, key: str) -> int | None:
        param = self.path + key
        budget = integer(self.keys.pop(key, None), param)
        if budget is not None and not NO_THINKING_LIMIT <= budget < 2**31:
            raise InvalidRequestError(f"{param} must be a number of tokens, or -1 for any.", param)
        return budget

    def section(self, key: str) -> "_Section":
        value = self.keys.pop(key, None)
        keys = {"enabled": value} if isinstance(value, bool) else optional(value, dict, key)
        return _Section(keys or {}, f"{key}.")


def parse_thinking(fields: Json, notes: list[str]) -> ThinkingOptions:
    """Remove the thinking fields from `fields`, and return them as options.

    Of each option's spellings, the first that is set wins.
    """
    if _FIELDS.isdisjoint(fields):
        return DEFAULT_THINKING
    kwargs = optional(fields.get("chat_template_kwargs"), dict, "chat_template_kwargs") or {}
    top, template = _Section(fields), _Section(kwargs, "chat_template_kwargs.")
    anthropic, openai = top.section("thinking"), top.section("reasoning")
    efforts = openai.keys.get("effort"), fields.get("reasoning_effort"), fields.get("think")
    switches = (
        template.switch("enable_thinking"),
        top.switch("enable_thinking"),
        # Kept, because some other models' templates do read this one.
        _Section(dict(kwargs), template.path).switch("thinking"),
        top.effort("think") if isinstance(fields.get("think"), str) else top.switch("think"),
        _type_of(anthropic),
        anthropic.switch("enabled"),
        openai.switch("enabled"),
        openai.effort("effort"),
        top.effort("reasoning_effort"),
    )
    hard_limit = _Section(dict(fields)).budget("thinking_token_budget")
    budgets = (
        anthropic.budget("budget_tokens"),
        openai.budget("max_tokens"),
        *map(top.budget, _BUDGETS),
        # Omni's template prints this one as a hint, and enforces nothing.
        _Section(dict(kwargs), template.path).budget("reasoning_budget"),
    )
    budget = next((each for each in budgets if each is not None), None)
    graces = top.budget("grace_period"), template.budget("grace_period")
    grace = next((max(0, each) for each in graces if each is not None), None)
    if budget is not None and budget == hard_limit:
        grace = 0  # vLLM's own field, into which the card's formula has already added it
    implied = None if budget is None else budget != 0
    hidden = openai.switch("exclude"), top.switch("include_reasoning") is False
    copied = template.switch("force_nonempty_content"), top.switch("force_nonempty_content")
    for section in (anthropic, openai):
        if unread := [
            section.path + key for key, value in section.keys.items() if value is not None
        ]:
            notes.append(
                f"{', '.join(unread)[:200]}: not applied; these models have no such setting."
            )
    return ThinkingOptions(
        switch=next((each for each in switches if each is not None), implied),
        budget=budget,
        grace=grace,
        effort=next((each for each in efforts if isinstance(each, str) and each != "none"), None),
        hidden=any(hidden),
        as_answer=any(copied),
    )


def _type_of(section: _Section) -> bool | None:
    kind = section.keys.pop("type", None)
    if kind is not None and required(kind, str, "thinking.type") not in _TYPES:
        raise InvalidRequestError("thinking.type must be 'enabled' or 'disabled'.", "thinking.type")
    return _TYPES.get(kind)
