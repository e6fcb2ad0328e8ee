"""Read the reasoning of a past answer, in the spellings that clients keep it in."""

from gateway.core.request import Json
from gateway.formats.fields import required

NO_TEXT_NOTE = "Past reasoning with no text, such as a redacted part, was left out."
_PART_TYPES = {
    *("reasoning", "reasoning_text", "summary_text", "reasoning_content"),
    *("thinking", "think", "thought"),
    *("redacted_thinking", "redacted_reasoning", "redacted-reasoning"),
    *("reasoning.text", "reasoning.summary", "reasoning.encrypted"),
}
# The first that has text is read, so a summary counts only where the reasoning itself is absent.
_TEXT_KEYS = ("reasoning", "thinking", "think", "reasoning_content", "text", "content", "summary")


def is_reasoning(part: object) -> bool:
    """Return whether a content part of an assistant message is reasoning."""
    if not isinstance(part, dict):
        return False
    spelling = part.get("type")
    return part.get("thought") is True or (isinstance(spelling, str) and spelling in _PART_TYPES)


def read_reasoning(part: Json, param: str) -> str:
    """Return the text of the reasoning part or item at `param`. A redacted one has none."""
    for key in _TEXT_KEYS:
        if isinstance(part.get(key), int | float):
            required(part[key], str, f"{param}.{key}")
    return reasoning_text(part)


def reasoning_text(value: object) -> str:
    """Return the text of a string, a part, or a list of either. Parts may hold further parts."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(filter(None, map(reasoning_text, value)))
    if isinstance(value, dict):
        return next(filter(None, (reasoning_text(value.get(key)) for key in _TEXT_KEYS)), "")
    return ""
