"""Read a text completion into updates. It had no template, so nothing in it is parsed."""

from typing import Any

from gateway.errors import BackendError
from gateway.reply.events import Finish, Step, Text, Update
from gateway.reply.reader import check_endings, check_index, check_reason, count_in


class CompletionReader:
    may_stop = False  # the server applies stop strings itself

    def __init__(self, n: int) -> None:
        self._n = n
        self.repairs: set[str] = set()
        self._endings: dict[int, Step] = {}
        self._fields: dict[str, Any] = {}

    def feed(self, chunk: dict[str, Any]) -> Update:
        try:
            steps = [
                step for each in chunk.pop("choices", None) or () if (step := self._step(each))
            ]
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a text completion.") from error
        self._fields = self._fields | chunk if not steps else chunk
        return Update(chunk, steps)

    @property
    def read(self) -> int:
        return count_in(self._fields.get("usage"), "prompt_tokens")

    @property
    def used(self) -> int:
        return count_in(self._fields.get("usage"), "completion_tokens")

    def close(self) -> Update:
        check_endings(len(self._endings), self._n)
        return Update(self._fields, [step for _, step in sorted(self._endings.items())], last=True)

    def _step(self, choice: dict[str, Any]) -> Step | None:
        index, reason = choice.pop("index", 0), choice.pop("finish_reason", None)
        check_index(index, self._n)
        check_reason(reason)
        text = "" + (choice.pop("text", None) or "")
        step = Step(index, [Text(text)] if text else [], choice, {})
        if reason is None:
            return step
        step.events.append(Finish(reason if reason in ("stop", "content_filter") else "length"))
        self._endings[index] = step
        return None
