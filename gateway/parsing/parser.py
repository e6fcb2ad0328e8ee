"""Parse a backend's reply, streamed or not, into chunks. A broken reply never ends as a success.

Both parsers are fed each raw chunk, and then closed. A non-streaming reply is one raw chunk.
"""

import math
from typing import Any

from msgspec import structs

from gateway.core.errors import BackendError
from gateway.core.events import (
    ChoiceDelta,
    Chunk,
    Finish,
    TextDelta,
    TextEvent,
    Usage,
    finish_reason,
)
from gateway.core.plain import PlainDelta
from gateway.parsing.choice import ChoiceParser, ParserConfig, make_choice_parser
from gateway.parsing.fields import (
    ChatLogprobs,
    CompletionLogprobs,
    check_index,
    checked_logprobs,
    checked_reason,
    parse_usage,
)
from gateway.parsing.unescape import Escapes
from gateway.parsing.written import WrittenText


class ChatParser:
    """Parses a chat completion, with one `ChoiceParser` for each choice."""

    def __init__(self, config: ParserConfig) -> None:
        self.config = config
        self._choices: dict[int, ChoiceParser] = {}
        self._endings: dict[int, tuple[str, ChoiceDelta]] = {}
        self._choice_tokens: dict[object, int] = {}
        self._latest: list[ChoiceDelta] = []  # those of the last chunk, which a plain delta repeats
        self.extra: dict[str, Any] = {}  # the reply's own fields, such as its id
        self.usage: Usage | None = None  # the latest that the backend has reported
        self.notes: list[str] = []  # on whatever was left out of the reply
        self.repairs: set[str] = set()  # their kinds, for metrics
        self.runs: list[str] = []  # of one token over and over, for the caller to check and clear
        self.intact = True  # every delta that was parsed has been returned
        self.may_stop = False  # stop strings have ended the reply, so the model need not go on

    def feed(self, raw: dict[str, Any]) -> Chunk:
        """Parse one upstream chunk into events. Mutates `raw`."""
        try:
            choices, usage = raw.pop("choices", None) or [], raw.pop("usage", None)
            if usage and (usage := parse_usage(usage, self.notes)):
                if len(choices) == 1 and self.config.stops:
                    usage = self._sum_usage(choices[0].get("index"), usage)
                self.usage = usage
            deltas = []
            for choice in choices:
                if delta := self._delta(choice):
                    deltas.append(delta)
        except BackendError:
            self.intact = len(choices) == 1
            raise
        except (AttributeError, TypeError, LookupError) as error:
            self.intact = False
            raise BackendError("The backend's reply is not a chat completion.") from error
        if type(raw.get("model", "")) is not str:
            del raw["model"]
        # The fields of a chunk with no deltas, such as the usage chunk, go out with the last.
        self.extra = self.extra | raw if self.extra and not deltas else raw
        if usage and len(self._endings) == self.config.n:
            self.may_stop = any(each.stopped_at is not None for each in self._choices.values())
        self._latest = deltas
        return Chunk(deltas, raw, usage or None)

    def feed_plain(self, plain: PlainDelta) -> Chunk | None:
        """Do as `feed` would with the delta's chunk, or return None if that takes the chunk.

        The result shares its other fields with the chunk before, so that an encoder can tell.
        """
        if plain.token is not None or self.config.stops or not self._latest:
            return None
        before = self._latest[0]
        events = self._choices[before.index].feed_plain(plain.field, plain.text)
        return Chunk([ChoiceDelta(before.index, events, before.extra)], self.extra)

    def pass_through(self, plain: PlainDelta) -> TextEvent | None:
        """Return the delta's event if it differs from the last only in its text, or do nothing."""
        if plain.token is not None or not self._latest:
            return None
        return self._choices[self._latest[0].index].pass_through(plain.field, plain.text)

    def written(self, index: int) -> WrittenText:
        """Return what the model has written of a choice. The config must have `kept_bytes`."""
        parser = self._choices.get(index)
        return (parser and parser.written) or WrittenText(self.config.kept_bytes)

    def ending(self, index: int) -> str | None:
        """Return the backend's finish reason for a choice, once it has one."""
        return self._endings[index][0] if index in self._endings else None

    def restore(self, index: int, content: str, escapes: Escapes) -> ChoiceParser:
        """Put a choice back to the end of `content`, and return its new parser.

        The client has seen all that parsing it gives. `escapes` are those of the next prompt.
        """
        release = type(self._choices.get(index)) is ChoiceParser
        self.config = structs.replace(self.config, escapes=self.config.escapes | escapes)
        config = structs.replace(self.config, joins_fields=False)
        parser = make_choice_parser(config, self.notes, self.repairs, self.runs)
        parser.replay(self.written(index), content, release=release)
        self._choices[index] = parser
        return parser

    def close(self) -> Chunk:
        """Return the last chunk, which finishes every choice.

        Finishing waits for the end, because only the usage shows a call cut by max_tokens.
        """
        config, usage = self.config, self.usage or Usage()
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
        return Chunk(deltas, self.extra, self.usage, last=True)

    def _sum_usage(self, index: object, usage: Usage) -> Usage:
        """Add up vLLM's running usage, which is for one choice. After a stop no total comes."""
        self._choice_tokens[index] = usage.completion_tokens
        if len(self._choice_tokens) == 1:
            return usage
        generated = sum(self._choice_tokens.values())
        totals = {"completion_tokens": generated, "total_tokens": generated + usage.prompt_tokens}
        return structs.replace(usage, completion_tokens=generated, reported=usage.reported | totals)

    def _delta(self, choice: dict[str, Any]) -> ChoiceDelta | None:
        index = choice.pop("index", 0)
        parser = self._choices.get(index)
        if parser is None or type(index) is not int:
            check_index(index, self.config.n)
            parser = make_choice_parser(self.config, self.notes, self.repairs, self.runs)
            self._choices[index] = parser
        if parser.stopped_at is not None:
            return None
        message = choice.pop("delta", None) or {}
        if complete := "message" in choice:
            message = choice.pop("message") or {}
        message.pop("role", None)
        # Some versions send the same text under both names.
        names = message.pop("reasoning", None), message.pop("reasoning_content", None)
        content, calls = message.pop("content", None), message.pop("tool_calls", None)
        reasoning = names[0] or names[1] or None
        if (content and type(content) is not str) or (reasoning and type(reasoning) is not str):
            raise BackendError("The backend's reply has text that is not a string.")
        if (reason := choice.pop("finish_reason", None)) is not None:
            reason = checked_reason(reason) or ("stop" if complete else None)
        if choice.get("logprobs") is not None:
            choice["logprobs"] = checked_logprobs(choice["logprobs"], ChatLogprobs, self.notes)
        if not (content or reasoning or calls) and parser.written:
            parser.written.blanks += bool(choice.get("logprobs") or choice.get("token_ids"))
        events = parser.feed(reasoning, content, calls, complete=complete)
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

    def __init__(self, n: int, kept_bytes: int = 0) -> None:
        self._n = n
        self._endings: dict[int, ChoiceDelta] = {}
        self._written = [WrittenText(kept_bytes) for _ in range(n if kept_bytes else 0)]
        self.extra: dict[str, Any] = {}
        self.usage: Usage | None = None
        self.notes: list[str] = []
        self.repairs: set[str] = set()
        self.runs: list[str] = []  # none are looked for
        self.intact = True

    def written(self, index: int) -> WrittenText:
        return self._written[index]

    def ending(self, index: int) -> str | None:
        return finish_reason(self._endings[index].events) if index in self._endings else None

    def feed(self, raw: dict[str, Any]) -> Chunk:
        """Parse one upstream chunk into events. Mutates `raw`."""
        try:
            choices = raw.pop("choices", None) or ()
            deltas = [delta for choice in choices if (delta := self._delta(choice))]
        except BackendError:
            self.intact = len(choices) == 1
            raise
        except (AttributeError, TypeError) as error:
            self.intact = False
            raise BackendError("The backend's reply is not a text completion.") from error
        usage = parse_usage(raw.pop("usage", None), self.notes)
        self.usage = usage or self.usage
        self.extra = raw if deltas else self.extra | raw
        return Chunk(deltas, raw, usage)

    def feed_plain(self, plain: PlainDelta) -> None:
        """Decline, since only a chat has plain deltas."""

    pass_through = feed_plain

    def close(self) -> Chunk:
        _check_endings(len(self._endings), self._n)
        endings = [delta for _, delta in sorted(self._endings.items())]
        return Chunk(endings, self.extra, self.usage, last=True)

    def _delta(self, choice: dict[str, Any]) -> ChoiceDelta | None:
        index, reason = choice.pop("index", 0), choice.pop("finish_reason", None)
        check_index(index, self._n)
        reason = None if reason is None else checked_reason(reason)
        if (logprobs := choice.get("logprobs")) is not None:
            choice["logprobs"] = checked_logprobs(logprobs, CompletionLogprobs, self.notes)
        text = "" + (choice.pop("text", None) or "")
        if text and self._written:
            self._written[index].add(text)
        delta = ChoiceDelta(index, [TextDelta(text)] if text else [], choice)
        if reason is None:
            return delta
        delta.events.append(Finish(reason if reason in ("stop", "content_filter") else "length"))
        self._endings[index] = delta
        return None


Parser = ChatParser | CompletionParser


def _check_endings(count: int, n: int) -> None:
    if count < n:
        raise BackendError("The backend's reply ended before the model had finished.")
