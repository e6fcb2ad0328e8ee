"""The thinking switch and budget in all their spellings, and what the template will really do."""

from dataclasses import dataclass

from gateway.chat.fields import optional, required, whole
from gateway.chat.request import QUOTED, Json, Thinking
from gateway.errors import InvalidRequestError
from gateway.models.base import Family

OPEN, CLOSE = "<think>", "</think>"
NO_LIMIT = -1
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
    *("reasoning_effort", "include_reasoning", "force_nonempty_content", *_BUDGETS),
}
_TYPES = {"enabled": True, "adaptive": True, "disabled": False}


@dataclass
class _Section:
    """An object in the request. Reading a key removes it, since it is sent in another form."""

    keys: Json
    path: str = ""

    def switch(self, key: str) -> bool | None:
        return optional(self.keys.pop(key, None), bool, self.path + key)

    def effort(self, key: str) -> bool | None:
        effort = optional(self.keys.pop(key, None), str, self.path + key)
        return None if effort is None else effort != "none"

    def budget(self, key: str) -> int | None:
        param = self.path + key
        budget = whole(self.keys.pop(key, None), param)
        if budget is not None and not NO_LIMIT <= budget < 2**31:
            raise InvalidRequestError(f"{param} must be a number of tokens, or -1 for any.", param)
        return budget

    def section(self, key: str) -> "_Section":
        value = self.keys.pop(key, None)
        keys = {"enabled": value} if isinstance(value, bool) else optional(value, dict, key)
        return _Section(keys or {}, f"{key}.")


def take_thinking(fields: Json, notes: list[str]) -> Thinking:
    """Of each thing's spellings, the first that is set wins."""
    if _FIELDS.isdisjoint(fields):
        return Thinking()
    kwargs = optional(fields.get("chat_template_kwargs"), dict, "chat_template_kwargs") or {}
    top, template = _Section(fields), _Section(kwargs, "chat_template_kwargs.")
    anthropic, openai = top.section("thinking"), top.section("reasoning")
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
    budgets = (
        anthropic.budget("budget_tokens"),
        openai.budget("max_tokens"),
        *map(top.budget, _BUDGETS),
        # Omni's template prints this one as a hint, and enforces nothing.
        _Section(dict(kwargs), template.path).budget("reasoning_budget"),
    )
    budget = next((each for each in budgets if each is not None), None)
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
    return Thinking(
        switch=next((each for each in switches if each is not None), implied),
        budget=budget,
        hidden=any(hidden),
        as_answer=any(copied),
    )


def _type_of(section: _Section) -> bool | None:
    kind = section.keys.pop("type", None)
    if kind is not None and required(kind, str, "thinking.type") not in _TYPES:
        raise InvalidRequestError("thinking.type must be 'enabled' or 'disabled'.", "thinking.type")
    return _TYPES.get(kind)


def switch_in_text(messages: list[Json], family: Family) -> bool | None:
    """The last switch written in user or system text, which the template lets win."""
    if family.switch_word is None:
        return None
    for message in reversed(messages):
        if message["role"] in ("user", "system"):
            texts = texts_of(message, quoted=False)
            words = {word[0] for text in texts for word in family.switch_word.finditer(text)}
            if words:
                return "/think" in words
    return None


def texts_of(message: Json, *, quoted: bool = True) -> list[str]:
    content = message["content"]
    if isinstance(content, str):
        return [content]
    return [part.get("text", "") for part in content if quoted or QUOTED not in part]
