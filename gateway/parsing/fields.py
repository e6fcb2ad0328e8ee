"""Check the fields of a backend's reply, so that no later step meets a value of the wrong type.

A fault in the text or the finish reason fails the reply. One in the counts or the logprobs does
not, since the answer is still good: they are left out, with a note.
"""

from typing import Any

import msgspec

from gateway.core.errors import BackendError
from gateway.core.events import Usage

USAGE_NOTE = "Some of the backend's token counts were malformed, and are given as 0 or left out."
LOGPROBS_NOTE = "Some of the backend's logprobs were malformed, and were left out."
_MAX_COUNT = 2**40
_TOTALS = ("prompt_tokens", "completion_tokens", "total_tokens")
_FAILED = ("abort", "error")


class _Alternative(msgspec.Struct):
    token: str
    logprob: float | None = None  # JSON has no minus infinity
    bytes: list[int] | None = None


class _Token(_Alternative):
    top_logprobs: list[_Alternative] | None = None


class ChatLogprobs(msgspec.Struct):
    content: list[_Token] | None = None


class CompletionLogprobs(msgspec.Struct):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    text_offset: list[int] | None = None


def checked_logprobs(given: object, shape: type, notes: list[str]) -> object:
    """Return the logprobs as they came, or None if they do not have OpenAI's shape."""
    try:
        msgspec.convert(given, shape)
    except msgspec.ValidationError:
        add_note(notes, LOGPROBS_NOTE)
        return None
    return given


def checked_reason(reason: object) -> str | None:
    """Return a choice's finish reason. Raises `BackendError` if that is malformed or a failure."""
    if not isinstance(reason, str):
        raise BackendError(f"The backend's finish reason is not a string: {reason!r:.100}.")
    if reason in _FAILED:
        raise BackendError(f"The backend gave up on the request (finish reason {reason!r}).")
    return reason or None  # some servers write "" for null


def check_index(index: object, n: int) -> None:
    if type(index) is not int or not 0 <= index < n:
        raise BackendError(f"The backend sent choice {index!r:.100}, which was not asked for.")


def parse_usage(reported: object, notes: list[str] | None = None) -> Usage | None:
    """Return a backend's `usage` object as `Usage`. A missing or malformed count is 0."""
    if not reported:
        return None
    counts = _well_formed(reported) if isinstance(reported, dict) else {}
    if counts != reported and notes is not None:
        add_note(notes, USAGE_NOTE)
    if not counts:
        return None
    return Usage(
        prompt_tokens=counts.get("prompt_tokens") or 0,
        completion_tokens=counts.get("completion_tokens") or 0,
        cached_tokens=(counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        reasoning_tokens=(counts.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or 0,
        reported=counts,
    )


def add_note(notes: list[str], text: str) -> None:
    if text not in notes:
        notes.append(text)


def _well_formed(usage: dict[str, Any]) -> dict[str, Any]:
    """Return the object with a whole number in each of OpenAI's counts. Other keys pass."""
    counts: dict[str, Any] = {}
    for key, value in usage.items():
        if key in _TOTALS:
            counts[key] = _count(value)
        elif key not in ("prompt_tokens_details", "completion_tokens_details") or value is None:
            counts[key] = value
        elif isinstance(value, dict):
            known = (name for name in ("cached_tokens", "reasoning_tokens") if value.get(name))
            counts[key] = value | {name: _count(value[name]) for name in known}
    return counts


def _count(value: Any) -> int:
    return int(value) if type(value) in (int, float) and 0 <= value < _MAX_COUNT else 0
