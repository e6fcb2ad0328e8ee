"""Parse a backend's reply, streamed or not, into chunks. A broken reply never ends as a success.

Both parsers are fed each raw chunk, and then closed. A non-streaming reply is one raw chunk.
"""

import math
from typing import Any

from gateway.core.errors import BackendError
from gateway.core.events import ChoiceDelta, Chunk, Finish, TextDelta, Usage
from gateway.parsing.choice import ChoiceParser, ParserConfig, UnescapingChoiceParser

_FAILED = ("abort", "error")


class ChatParser:
    """Parses a chat completion, with one `ChoiceParser` for each choice."""

    def __init__(self, config: ParserConfig) -> None:
        self._config = config
        self._choices: dict[int, ChoiceParser] = {}
        self._endings: dict[int, tuple[str, ChoiceDelta]] = {}
        self._extra: dict[str, Any] = {}
        self._choice_tokens: dict[object, int] = {}
        self.usage: Usage | None = None  # the latest that the backend has reported
        self.notes: list[str] = []  # on whatever was left out of the reply
        self.repairs: set[str] = set()  # their kinds, for metrics
        self.may_stop = False  # stop strings have ended the reply, so the model need not go on

    def feed(self, raw: dict[str, Any]) -> Chunk:
        """Parse one upstream chunk into events. Mutates `raw`."""
        try:
            choices, usage = raw.pop("choices", None) or [], raw.pop("usage", None)
            if usage:
                if len(choices) == 1 and self._config.stops:
                    usage = self._sum_usage(choices[0].get("index"), usage)
                usage = self.usage = parse_usage(usage)
            deltas = []
            for choice in choices:
                if delta := self._delta(choice):
                    deltas.append(delta)
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a chat completion.") from error
        # The fields of a chunk with no deltas, such as the usage chunk, go out with the last.
        self._extra = self._extra | raw if self._extra and not deltas else raw
        if usage and len(self._endings) == self._config.n:
            self.may_stop = any(each.stopped_at is not None for each in self._choices.values())
        return Chunk(deltas, raw, usage or None)

    def close(self) -> Chunk:
        """Return the last chunk, which finishes every choice.

        Finishing waits for the end, because only the usage shows a call cut by max_tokens.
        """
        config, usage = self._config, self.usage or Usage()
        _check_endings(len(self._endings), config.n)
        prompt, generated = usage.prompt_tokens, usage.completion_tokens
        limit = min(config.max_tokens or math.inf, (config.context or math.inf) - prompt)
        at_limit = bool(generated) and generated >= limit * config.n
        if config.default_budget and generated > config.default_budget * config.n:
            self.notes.append(
                f"The thought was limited to {config.default_budget} tokens, to leave room for the "
                "answer. Set thinking_token_budget to change that."
            )
        if config.trusted_context and prompt > config.trusted_context:
            self.notes.append(
                f"The prompt came to {prompt} tokens, which is over this backend's trusted_context "
                f"of {config.trusted_context}. The model may have missed parts of it."
            )
        deltas = []
        for index, (reason, delta) in sorted(self._endings.items()):
            delta.events += self._choices[index].finish(
                reason, generated / config.n, at_token_limit=at_limit
            )
            deltas.append(delta)
        return Chunk(deltas, self._extra, self.usage, last=True)

    def _sum_usage(self, index: object, usage: dict[str, Any]) -> dict[str, Any]:
        """Add up vLLM's running usage, which is for one choice. After a stop no total comes."""
        self._choice_tokens[index] = _count(usage, "completion_tokens")
        if len(self._choice_tokens) == 1:
            return usage
        generated = sum(self._choice_tokens.values())
        total = generated + _count(usage, "prompt_tokens")
        return usage | {"completion_tokens": generated, "total_tokens": total}

    def _delta(self, choice: dict[str, Any]) -> ChoiceDelta | None:
        index = choice.pop("index", 0)
        parser = self._choices.get(index)
        if parser is None:
            _check_index(index, self._config.n)
            make = UnescapingChoiceParser if self._config.escapes else ChoiceParser
            parser = self._choices[index] = make(self._config, self.notes, self.repairs)
        if parser.stopped_at is not None:
            return None
        complete = "message" in choice
        message = choice.pop("message" if complete else "delta", None) or {}
        message.pop("role", None)
        # Some versions send the same text under both names.
        names = message.pop("reasoning", None), message.pop("reasoning_content", None)
        content, calls = message.pop("content", None), message.pop("tool_calls", None)
        reason = choice.pop("finish_reason", None)
        if reason:
            _check_reason(reason)
        events = parser.feed(names[0] or names[1], content, calls, complete=complete)
        delta = ChoiceDelta(index, events, choice, message)
        if parser.stopped_at is not None:
            choice["stop_reason"] = parser.stopped_at
            self._endings[index] = "stop", ChoiceDelta(index, [])
        elif reason is not None and index not in self._endings:
            self._endings[index] = reason, delta
            return None
        return delta


class CompletionParser:
    """Parses a text completion. Its prompt had no template, so its text holds no markup."""

    may_stop = False  # the server applies stop strings itself

    def __init__(self, n: int) -> None:
        self._n = n
        self._endings: dict[int, ChoiceDelta] = {}
        self._extra: dict[str, Any] = {}
        self.usage: Usage | None = None
        self.notes: list[str] = []
        self.repairs: set[str] = set()

    def feed(self, raw: dict[str, Any]) -> Chunk:
        """Parse one upstream chunk into events. Mutates `raw`."""
        try:
            choices = raw.pop("choices", None) or ()
            deltas = [delta for choice in choices if (delta := self._delta(choice))]
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a text completion.") from error
        usage = parse_usage(raw.pop("usage", None))
        self.usage = usage or self.usage
        self._extra = raw if deltas else self._extra | raw
        return Chunk(deltas, raw, usage)

    def close(self) -> Chunk:
        _check_endings(len(self._endings), self._n)
        endings = [delta for _, delta in sorted(self._endings.items())]
        return Chunk(endings, self._extra, self.usage, last=True)

    def _delta(self, choice: dict[str, Any]) -> ChoiceDelta | None:
        index, reason = choice.pop("index", 0), choice.pop("finish_reason", None)
        _check_index(index, self._n)
        _check_reason(reason)
        text = "" + (choice.pop("text", None) or "")
        delta = ChoiceDelta(index, [TextDelta(text)] if text else [], choice)
        if reason is None:
            return delta
        delta.events.append(Finish(reason if reason in ("stop", "content_filter") else "length"))
        self._endings[index] = delta
        return None


Parser = ChatParser | CompletionParser


def parse_usage(reported: object) -> Usage | None:
    """Return a backend's `usage` object as `Usage`. A missing or malformed count is 0."""
    if not (reported and isinstance(reported, dict)):
        return None
    return Usage(
        prompt_tokens=_count(reported, "prompt_tokens"),
        completion_tokens=_count(reported, "completion_tokens"),
        cached_tokens=_count(reported.get("prompt_tokens_details"), "cached_tokens"),
        reasoning_tokens=_count(reported.get("completion_tokens_details"), "reasoning_tokens"),
        reported=reported,
    )


def _count(counts: object, key: str) -> int:
    count = counts.get(key) if isinstance(counts, dict) else 0
    return max(0, count) if isinstance(count, int) else 0


def _check_reason(reason: object) -> None:
    if reason in _FAILED:
        raise BackendError(f"The backend gave up on the request (finish reason {reason!r}).")


def _check_index(index: object, n: int) -> None:
    if index not in range(n):
        raise BackendError(f"The backend sent choice {index!r}, which was not asked for.")


def _check_endings(count: int, n: int) -> None:
    if count < n:
        raise BackendError("The backend's reply ended before the model had finished.")
