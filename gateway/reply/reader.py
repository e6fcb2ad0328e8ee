"""Read a reply, streamed or whole, into updates. A broken reply never ends as a success."""

import math
from typing import Any

from gateway.errors import BackendError
from gateway.reply.choice import ChoiceReader
from gateway.reply.events import Step, Update
from gateway.reply.expectation import Expectation

_FAILED = ("abort", "error")


def check_reason(reason: object) -> None:
    if reason in _FAILED:
        raise BackendError(f"The backend gave up on the request (finish reason {reason!r}).")


def check_index(index: object, n: int) -> None:
    if index not in range(n):
        raise BackendError(f"The backend sent choice {index!r}, which was not asked for.")


def check_endings(count: int, n: int) -> None:
    if count < n:
        raise BackendError("The backend's reply ended before the model had finished.")


class ReplyReader:
    def __init__(self, expect: Expectation, notes: list[str]) -> None:
        """Anything left out of the reply is explained in `notes`."""
        self._expect = expect
        self._notes = notes
        self.repairs: set[str] = set()  # their kinds, for metrics
        self._choices: dict[int, ChoiceReader] = {}
        self._endings: dict[int, tuple[str, Step]] = {}
        self._fields: dict[str, Any] = {}
        self._used: dict[object, int] = {}
        self.may_stop = False  # stop strings have ended the reply, so the model need not go on

    def feed(self, chunk: dict[str, Any]) -> Update:
        """Takes `chunk` apart. A whole reply is a single chunk."""
        try:
            choices = chunk.pop("choices", None) or []
            if len(choices) == 1 and self._expect.stops and chunk.get("usage"):
                self._add_up(choices[0].get("index"), chunk)
            steps = []
            for choice in choices:
                if step := self._step(choice):
                    steps.append(step)
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a chat completion.") from error
        # A chunk that yields nothing, such as the one with the usage, hands its fields on.
        self._fields = self._fields | chunk if self._fields and not steps else chunk
        if len(self._endings) == self._expect.n and self._fields.get("usage"):
            self.may_stop = any(each.stopped_at is not None for each in self._choices.values())
        return Update(chunk, steps)

    @property
    def read(self) -> int:
        """The tokens of the prompt, or 0 if the backend has not said."""
        return count_in(self._fields.get("usage"), "prompt_tokens")

    @property
    def used(self) -> int:
        """The tokens that the model wrote, or 0 if the backend has not said."""
        return count_in(self._fields.get("usage"), "completion_tokens")

    def close(self) -> Update:
        """Finishing waits for this, because only the usage shows a call cut by max_tokens."""
        expect = self._expect
        check_endings(len(self._endings), expect.n)
        prompt, used = self.read, self.used
        limit = min(expect.max_tokens or math.inf, (expect.context or math.inf) - prompt)
        at_limit = bool(used) and used >= limit * expect.n
        if expect.own_budget and used > expect.own_budget * expect.n:
            self._notes.append(
                f"The thought was limited to {expect.own_budget} tokens, to leave room for the "
                "answer. Set thinking_token_budget to change that."
            )
        if expect.trusted_context and prompt > expect.trusted_context:
            self._notes.append(
                f"The prompt came to {prompt} tokens, which is over this backend's trusted_context "
                f"of {expect.trusted_context}. The model may have missed parts of it."
            )
        steps = []
        for index, (reason, step) in sorted(self._endings.items()):
            step.events += self._choices[index].finish(
                reason, used / expect.n, at_token_limit=at_limit
            )
            steps.append(step)
        return Update(self._fields, steps, last=True)

    def _add_up(self, index: object, chunk: dict[str, Any]) -> None:
        """vLLM's running usage is for one choice, and a stop string keeps its total from coming."""
        usage = chunk["usage"]
        self._used[index] = count_in(usage, "completion_tokens")
        if len(self._used) > 1:
            used = sum(self._used.values())
            total = used + count_in(usage, "prompt_tokens")
            chunk["usage"] = usage | {"completion_tokens": used, "total_tokens": total}

    def _step(self, choice: dict[str, Any]) -> Step | None:
        index = choice.pop("index", 0)
        reader = self._choices.get(index)
        if reader is None:
            check_index(index, self._expect.n)
            reader = self._choices[index] = ChoiceReader(self._expect, self._notes, self.repairs)
        if reader.stopped_at is not None:
            return None
        whole = "message" in choice
        message = choice.pop("message" if whole else "delta", None) or {}
        message.pop("role", None)
        # Some versions send the same text under both names.
        names = message.pop("reasoning", None), message.pop("reasoning_content", None)
        content, calls = message.pop("content", None), message.pop("tool_calls", None)
        reason = choice.pop("finish_reason", None)
        if reason:
            check_reason(reason)
        events = reader.feed(names[0] or names[1], content, calls, whole=whole)
        if reader.stopped_at is not None:
            choice["stop_reason"] = reader.stopped_at
            self._endings[index] = "stop", Step(index, [], {}, {})
            return Step(index, events, choice, message)
        step = Step(index, events, choice, message)
        if reason is None or index in self._endings:
            return step
        self._endings[index] = reason, step
        return None


def count_in(usage: object, key: str) -> int:
    count = usage.get(key) if isinstance(usage, dict) else 0
    return count if isinstance(count, int) else 0
